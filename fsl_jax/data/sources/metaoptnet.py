"""MetaOptNet's `miniImageNet_category_split_*.pickle` and `CIFAR_FS_*.pickle`, which DPGN uses too."""

from collections.abc import Iterator

from fsl_jax.data.pickles import holding
from fsl_jax.data.sources.parts import array_samples, matching, one_per_split
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import Tree

NAME = "MetaOptNet's pickles"
# This leaves out `train_phase_val` and `train_phase_test`, which hold more images of the training classes.
FILES = r"(miniImageNet_category_split|CIFAR_FS)_{split}(_phase_train)?\.pickle"


def recognise(tree: Tree) -> bool:
    return bool(matching(tree, FILES))


def read(tree: Tree) -> Iterator[Sample]:
    for split, name in one_per_split(tree, matching(tree, FILES)).items():
        yield from _read_split(tree, name, split)


def _read_split(tree: Tree, name: str, split: str) -> Iterator[Sample]:
    with holding(tree, name, "uint8 RGB data and as many labels") as content:
        yield from array_samples(name, content["data"], (f"class {label}" for label in content["labels"]), split)
