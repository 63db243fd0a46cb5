"""Omniglot as its authors ship it: `images_background.zip` and `images_evaluation.zip`, side by side."""

import posixpath
from collections.abc import Iterator

from fsl_jax.data.archives import open_archive
from fsl_jax.data.images import SUFFIXES
from fsl_jax.data.sources.sample import Sample, file_sample
from fsl_jax.data.trees import Tree

NAME = "Omniglot's two zips"
FILES = ["images_background.zip", "images_evaluation.zip"]


def recognise(tree: Tree) -> bool:
    return sorted(map(posixpath.basename, _zips(tree))) == FILES


def read(tree: Tree) -> Iterator[Sample]:
    for name in _zips(tree):
        with tree.open(name) as file, open_archive(tree.path / name, file, tree.sizes[name]) as drawings:
            for drawing in drawings.names:
                if drawing.lower().endswith(SUFFIXES):
                    yield file_sample(drawings, drawing, "/".join(drawing.split("/")[-3:-1]))


def _zips(tree: Tree) -> list[str]:
    return [name for name in tree.names if name.rpartition("/")[2] in FILES]
