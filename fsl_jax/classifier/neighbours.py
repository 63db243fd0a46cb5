"""Cosines between feature vectors, a block of rows at a time, and the duplicates that they show."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

BLOCK_ROWS = 512
# Two images are duplicates if they are this many times closer than images usually are to another class.
DUPLICATE_RATIO = 20
# Cosines in float32 are about this exact.
ROUNDING = 2e-6

Vectors = Float[np.ndarray, "items dim"]
Labels = Int[np.ndarray, " items"]


def unit(x: Vectors) -> Vectors:
    """Scales each vector to length 1. A zero vector stays zero."""
    return x / np.sqrt(np.square(x).sum(axis=-1, keepdims=True) + 1e-12)


def cosine_blocks(a: Vectors, b: Vectors) -> Iterator[tuple[slice, Float[np.ndarray, "rows others"]]]:
    """Some rows of `a`, and their cosines with all of `b`. Both hold unit vectors."""
    for start in range(0, len(a), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        yield rows, a[rows] @ b.T


def highest_cosines(a: Vectors, b: Vectors) -> Float[np.ndarray, " items"]:
    """For each of `a`, with any of `b`; or −1 if there is none."""
    return np.concatenate([np.zeros(0, np.float32), *(x.max(axis=1, initial=-1) for _, x in cosine_blocks(a, b))])


def is_among(a: Vectors, b: Vectors) -> Bool[np.ndarray, " items"]:
    return highest_cosines(a, b) >= 1 - ROUNDING


def duplicate_cosine(vectors: Vectors, labels: Labels) -> float:
    """The cosine from which two images count as duplicates. Being relative, it suits any backbone."""
    blocks = cosine_blocks(vectors, vectors)
    nearest = [cosines.max(axis=1, where=labels[rows, None] != labels, initial=-1) for rows, cosines in blocks]
    usual = float(np.median(np.concatenate(nearest))) if len(np.unique(labels)) > 1 else 1.0
    return 1 - ROUNDING - (1 - usual) / DUPLICATE_RATIO


def duplicate_groups(vectors: Vectors, cosine: float) -> Int[np.ndarray, " items"]:
    """For each vector, the first one that it duplicates, directly or through others; or else itself."""
    first = np.arange(len(vectors))
    for rows, cosines in cosine_blocks(vectors, vectors):
        cosines[np.arange(len(cosines)), first[rows]] = 1  # Also for a zero vector.
        first[rows] = (cosines >= cosine).argmax(axis=1)
    while (first != first[first]).any():
        first = first[first]
    return first


def members(groups: Labels) -> list[Int[np.ndarray, " members"]]:
    """The positions of each distinct value."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
