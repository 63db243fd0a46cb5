"""`<class>/*`, possibly nested: every folder that holds images is a class."""

import posixpath
from collections.abc import Iterator

from fsl_jax.data.images import SUFFIXES
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import Tree

NAME = "class folders"


def recognise(tree: Tree) -> bool:
    return bool(images_in_folders(tree))


def read(tree: Tree) -> Iterator[Sample]:
    for name, folder in images_in_folders(tree).items():
        yield Sample(name, tree.read(name), folder)


def images_in_folders(tree: Tree) -> dict[str, str]:
    """Each image's folder, without the leading folders that all images share."""
    folders = {name: posixpath.dirname(name) for name in tree.names if "/" in name and name.lower().endswith(SUFFIXES)}
    distinct = set(folders.values())
    parents = [folder.split("/")[:-1] for folder in distinct]
    shared = next((i for i, parts in enumerate(zip(*parents, strict=False)) if len(set(parts)) > 1), None)
    shared = min(map(len, parents), default=0) if shared is None else shared
    short = {folder: folder.split("/", shared)[-1] for folder in distinct}
    return {name: short[folder] for name, folder in folders.items()}
