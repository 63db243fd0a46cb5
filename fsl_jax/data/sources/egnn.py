"""EGNN's and DPGN's `mini_imagenet_{split}.pickle` and `tiered_imagenet_{split}_{part}.pickle`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fsl_jax.data.pickles import holding
from fsl_jax.data.sources.parts import array_samples, matching, one_per_split
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import Tree

NAME = "EGNN's pickles"
FILES = r"(mini|tiered)_imagenet_{split}(_\d+)?\.pickle"


def recognise(tree: Tree) -> bool:
    return bool(matching(tree, FILES))


def read(tree: Tree) -> Iterator[Sample]:
    files = matching(tree, FILES)
    one_per_split(tree, {re.sub(r"_\d+(?=\.\w+$)", "_*", name): split for name, split in files.items()})
    for name, split in files.items():
        yield from _read_part(tree, name, split)


def _read_part(tree: Tree, name: str, split: str) -> Iterator[Sample]:
    with holding(tree, name, "each class's RGB images, from 0 to 255") as content:
        for key, images in content.items():
            # Numbers may start again in each split.
            label = key if isinstance(key, str) else f"{split} class {key}"
            yield from array_samples(f"{name}, {label}", _as_uint8(images), [label] * len(images), split)


def _as_uint8(images: list[Any]) -> Iterator[np.ndarray]:
    low, high = np.min([image.min() for image in images]), np.max([image.max() for image in images])
    if not (low >= 0 and 1 < high <= 255):
        raise ValueError(f"a class's values go from {low:g} to {high:g}")
    return (np.rint(image).astype(np.uint8) for image in images)
