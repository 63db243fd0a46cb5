"""Reading a pile: photos without labels, or their features."""

import os
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int

from fsl_jax.classifier.encoder import Embedder, embed_readable, unit_vectors
from fsl_jax.classifier.examples import Examples, are_features, feature_rows, is_folder, list_images
from fsl_jax.classifier.neighbours import Vectors
from fsl_jax.data import inputs
from fsl_jax.errors import UserError

MOST_PHOTOS = 200_000
# The graph over a pile has at most this many of its photos, so its time and memory have a bound.
GRAPH_PHOTOS = 3_000
GOLDEN_RATIO = (5**0.5 - 1) / 2

Positions = Int[np.ndarray, " chosen"]


def read_pile(source: Any) -> Examples:
    """From a folder, images, features or a feature file. Nothing is decoded yet."""
    if isinstance(source, Examples):
        return source
    if are_features(source, expected=True):
        items: Any = feature_rows(source)
    elif is_folder(source):
        items = list_images(source)
    elif isinstance(source, str | os.PathLike) and not Path(source).expanduser().exists():
        raise UserError(f"{source} does not exist.\nGive a folder of photos.")
    elif inputs.is_one(source) or not isinstance(source, Iterable) or isinstance(source, Set | Mapping):
        raise UserError("That is not a pile.\nGive a folder of photos, a list of images, or features [N, D].")
    elif any(map(is_folder, items := list(source))):
        raise UserError("The pile's list holds folders.\nGive one folder, or join each one's fsl_jax.list_images.")
    count = len(items) if isinstance(items, list) else len(items.values)
    if count > MOST_PHOTOS:
        raise UserError(
            f"The pile has {count:,} photos; the limit is {MOST_PHOTOS:,}.\n"
            "Give a random part of it. The classifier can then answer any number."
        )
    return Examples.of(items, [None] * count)._replace(skip_unreadable=True)


def sample_pile(source: Any) -> Examples:
    """The photos that the graph takes, so that only those are embedded. None is an empty pile."""
    pile = read_pile([] if source is None else source)
    return pile.take(spread_over(len(pile.labels)).tolist())


def embed_pile(model: Embedder | None, pile: Examples) -> tuple[Vectors, Positions]:
    """The unit vectors of the photos that can be read, and their positions in the pile."""
    items, positions = embed_readable(model, pile)
    return unit_vectors(items), np.array(positions)


def spread_over(count: int, most: int = GRAPH_PHOTOS) -> Positions:
    """At most so many of `count` positions, from all over. Unlike every n-th, they follow no period in the order."""
    return np.sort(np.argsort(np.arange(count) * GOLDEN_RATIO % 1)[:most])
