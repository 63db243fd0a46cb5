"""What the layouts with a file for each split have in common."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fsl_jax.data.images import MOST_PIXELS
from fsl_jax.data.sources.sample import SPLIT_NAMES, SPLITS, Sample
from fsl_jax.data.trees import Tree
from fsl_jax.errors import UserError, some


def matching(tree: Tree, pattern: str) -> dict[str, str]:
    """The split of each file whose last name fits `pattern`, in which `{split}` stands for a split's name."""
    fits = re.compile(pattern.replace("{split}", f"(?P<split>{'|'.join(SPLIT_NAMES)})"), re.IGNORECASE).fullmatch
    matches = ((name, fits(name.rpartition("/")[2])) for name in tree.names)
    return {name: SPLIT_NAMES[match["split"].lower()] for name, match in matches if match}


def one_per_split(tree: Tree, files: dict[str, str]) -> dict[str, str]:
    """Each split's file, given each file's split."""
    for split in SPLITS:
        own = [name for name in files if files[name] == split]
        if not own:
            raise UserError(f"{tree.path} lacks the {split} file that goes with {some(list(files))}.\nPut it there.")
        if len(own) > 1:
            raise UserError(
                f"{tree.path} has more than one {split} file: {some(own)}.\n"
                "Set data.path to a folder with one copy of one data set."
            )
    return {split: name for name, split in files.items()}


def array_samples(origin: str, images: Iterable[Any], labels: Iterable[str], split: str) -> Iterator[Sample]:
    """Samples from uint8 RGB arrays. Each is a copy, so that none keeps a whole file in memory."""
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        check_pixels(image.shape, image.dtype)
        yield Sample(f"{origin}, image {row}", np.array(image), label, split)


def check_pixels(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype != np.uint8 or len(shape) != 3 or shape[2] != 3 or not 0 < shape[0] * shape[1] <= MOST_PIXELS:
        raise ValueError(f"an image is {dtype} of shape {shape}")
