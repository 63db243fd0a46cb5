"""Ren's tiered-ImageNet: `{split}_images_png.pkl` and `{split}_labels.pkl`."""

from collections.abc import Iterator

from fsl_jax.data.pickles import holding
from fsl_jax.data.sources.parts import matching, one_per_split
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import Tree
from fsl_jax.errors import UserError

NAME = "Ren's tiered-ImageNet pickles"
FILES = r"(tiered-imagenet-)?{split}_images_png\.pkl"
LABELS = r"(tiered-imagenet-)?{split}_labels\.pkl"


def recognise(tree: Tree) -> bool:
    return bool(matching(tree, FILES))


def read(tree: Tree) -> Iterator[Sample]:
    files, labels = one_per_split(tree, matching(tree, FILES)), read_labels(tree)
    for split, name in files.items():
        yield from _read_split(tree, name, labels[split], split)


def read_labels(tree: Tree) -> dict[str, list[str]]:
    """Each split's labels. Their numbers start again in each split."""
    labels = {}
    if not (files := matching(tree, LABELS)):
        raise UserError(f"{tree.path} has images but no {{train,val,test}}_labels.pkl.\nPut those beside them.")
    for split, name in one_per_split(tree, files).items():
        with holding(tree, name, "label_specific or labels") as content:
            numbers = content["label_specific" if "label_specific" in content else "labels"]
            labels[split] = [f"{split} class {number}" for number in numbers]
    return labels


def _read_split(tree: Tree, name: str, labels: list[str], split: str) -> Iterator[Sample]:
    with holding(tree, name, f"one PNG file for each of its {len(labels):,} labels") as files:
        if len(files) != len(labels):
            raise ValueError(f"it has {len(files):,}")
        for row, file in enumerate(files):
            yield Sample(f"{name}, image {row}", bytes(memoryview(file)), labels[row], split)
