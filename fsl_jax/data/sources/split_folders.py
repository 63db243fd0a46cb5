"""`{train,val,test}/<class>/*`, also with the names `base`, `validation` and `novel`."""

from collections.abc import Iterator

from fsl_jax.data.sources.class_folders import images_in_folders
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import Tree
from fsl_jax.errors import UserError, some

NAME = "split folders"
ALIASES = {
    "train": "train",
    "base": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "novel": "test",
}


def recognise(tree: Tree) -> bool:
    return any(_split(folder) for folder in set(images_in_folders(tree).values()))


def read(tree: Tree) -> Iterator[Sample]:
    folders = images_in_folders(tree)
    if strays := sorted(folder for folder in set(folders.values()) if not _split(folder)):
        raise UserError(
            f"{tree.path} has split folders, but these images are in no class of a split: {some(strays)}.\n"
            "Move them to {train,val,test}/<class>/, or out of the data set."
        )
    for name, folder in folders.items():
        yield Sample(name, tree.read(name), folder.partition("/")[2], _split(folder))


def _split(folder: str) -> str | None:
    top, _, label = folder.partition("/")
    return ALIASES.get(top.lower()) if label else None
