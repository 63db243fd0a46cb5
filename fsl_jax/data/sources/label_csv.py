"""A csv of files and their labels."""

from collections.abc import Iterator

from fsl_jax.data.sources.class_folders import images_in_folders
from fsl_jax.data.sources.sample import SPLITS, Sample, file_sample
from fsl_jax.data.tables import Row, read_table
from fsl_jax.data.trees import Tree
from fsl_jax.errors import UserError, some

NAME = "a csv of files and labels"
SUFFIXES = (".csv", ".tsv")


def recognise(tree: Tree) -> bool:
    """A csv beside class folders may be anything, so there it counts only under the name `labels`."""
    if _named_labels(tree):
        return True
    return bool(_tables(tree)) and len(set(images_in_folders(tree).values())) < len(SPLITS)


def read(tree: Tree) -> Iterator[Sample]:
    name, *others = _named_labels(tree) or _tables(tree)
    if others:
        raise UserError(f"{tree.path} has more than one csv: {some([name, *others])}.\nSet data.path to one of them.")
    return listed(tree, read_table(tree, name))


def listed(tree: Tree, table: dict[str, Row]) -> Iterator[Sample]:
    """In the tree's order, since a compressed tar is read from its start for each step back."""
    return (file_sample(tree, name, *table[name]) for name in tree.names if name in table)


def _tables(tree: Tree) -> list[str]:
    return [name for name in tree.names if name.lower().endswith(SUFFIXES)]


def _named_labels(tree: Tree) -> list[str]:
    return [name for name in _tables(tree) if name.lower().split("/")[-1][:-4] == "labels"]
