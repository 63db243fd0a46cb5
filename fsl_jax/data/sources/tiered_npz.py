"""tiered-ImageNet as Ren's code unpacks it: `{split}_images.npz`, in BGR, and `{split}_labels.pkl`."""

import math
from collections.abc import Iterator
from typing import IO

import numpy as np

from fsl_jax.data.archives import open_archive
from fsl_jax.data.images import Pixels
from fsl_jax.data.sources import tiered_png
from fsl_jax.data.sources.parts import array_samples, check_pixels, matching, one_per_split
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import Tree
from fsl_jax.errors import UserError

NAME = "tiered-ImageNet's npz files, in BGR"
FILES = r"(tiered-imagenet-)?{split}_images\.npz"


def recognise(tree: Tree) -> bool:
    """Ren's code writes these beside the PNG pickles, which hold the same images."""
    return bool(matching(tree, FILES)) and not tiered_png.recognise(tree)


def read(tree: Tree) -> Iterator[Sample]:
    files, labels = one_per_split(tree, matching(tree, FILES)), tiered_png.read_labels(tree)
    for split, name in files.items():
        with tree.open(name) as file, open_archive(tree.path / name, file, tree.sizes[name]) as arrays:
            try:
                with arrays.open("images.npy") as array:
                    yield from array_samples(name, _images(array, len(labels[split])), labels[split], split)
            except (KeyError, ValueError) as error:
                raise UserError(
                    f"{name} in {tree.path} does not hold uint8 images, one for each label ({error}).\n"
                    "Get a copy in one of the layouts in docs/data.md."
                ) from error


def _images(file: IO[bytes], count: int) -> Iterator[Pixels]:
    """One at a time, since `np.load` would take 9.5 GB for the training split."""
    np.lib.format.read_magic(file)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    check_pixels(shape[1:], dtype)
    if fortran or shape[0] != count:
        raise ValueError("it is in Fortran order" if fortran else f"it has {shape[0]:,} for {count:,} labels")
    for _ in range(count):
        yield np.frombuffer(file.read(math.prod(shape[1:])), dtype).reshape(shape[1:])[..., ::-1]
