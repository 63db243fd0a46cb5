"""Ren's mini-ImageNet: `mini-imagenet-cache-{train,val,test}.pkl`."""

from collections.abc import Iterator

from fsl_jax.data.pickles import as_text, holding
from fsl_jax.data.sources.parts import array_samples, matching, one_per_split
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import Tree

NAME = "Ren's mini-ImageNet pickles"
FILES = r"mini-imagenet-cache-{split}\.pkl"


def recognise(tree: Tree) -> bool:
    return bool(matching(tree, FILES))


def read(tree: Tree) -> Iterator[Sample]:
    for split, name in one_per_split(tree, matching(tree, FILES)).items():
        yield from _read_split(tree, name, split)


def _read_split(tree: Tree, name: str, split: str) -> Iterator[Sample]:
    with holding(tree, name, "uint8 RGB image_data and a class_dict of its rows") as content:
        labelled = sorted((row, str(as_text(label))) for label, rows in content["class_dict"].items() for row in rows)
        if [row for row, _ in labelled] != list(range(len(content["image_data"]))):
            raise ValueError("each row must be in one class")
        yield from array_samples(name, content["image_data"], (label for _, label in labelled), split)
