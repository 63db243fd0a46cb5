"""`{train,val,test}/<class>/*`, also with the names `base`, `validation` and `novel`."""

from collections.abc import Iterator

from fsl_jax.data.sources.class_folders import class_images, images_in_folders
from fsl_jax.data.sources.sample import SPLIT_NAMES, Sample, file_sample
from fsl_jax.data.trees import Tree
from fsl_jax.errors import UserError, some

NAME = "split folders"


def recognise(tree: Tree) -> bool:
    return any(_split(folder) for folder in set(images_in_folders(tree).values()))


def read(tree: Tree) -> Iterator[Sample]:
    folders = class_images(tree)
    if strays := sorted(folder for folder in set(folders.values()) if not _split(folder)):
        raise UserError(
            f"{tree.path} has split folders, but these images are in no class of a split: {some(strays)}.\n"
            "Move them to {train,val,test}/<class>/, or out of the data set."
        )
    for name, folder in folders.items():
        yield file_sample(tree, name, folder.partition("/")[2], _split(folder))


def _split(folder: str) -> str | None:
    top, _, label = folder.partition("/")
    return SPLIT_NAMES.get(top.lower()) if label else None
