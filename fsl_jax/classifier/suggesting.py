"""Which photos of a pile to label. docs/classifier.md gives the method and its measurements."""

import numbers

import numpy as np
from jaxtyping import Float

from fsl_jax.classifier.neighbours import (
    DUPLICATE_RATIO,
    ROUNDING,
    Vectors,
    cosine_blocks,
    highest_cosines,
    is_among,
    unit,
)
from fsl_jax.classifier.pile import GRAPH_PHOTOS, Positions, spread_over
from fsl_jax.classifier.ridge import Ridge, kernel
from fsl_jax.classifier.spreading import smoothed
from fsl_jax.errors import UserError
from fsl_jax.methods.kernel_ridge import RIDGE, SHARPNESS

MOST_SUGGESTIONS = 1_000
# Of a large pile, this many of the graph's photos are those that are least like their nearest few of as many others.
UNUSUAL, NEAREST = 500, 3
# Centred fully, a class that fills most of the pile would spread out, and take all the picks.
CENTRING = 0.5
# A photo's weight is the size of the crowd around it to this power, so that a rare class gets its turn.
CROWDING = -0.75
# At most so many labelled photos are in the graph.
MOST_LABELLED = 1_000


def check_count(count: int, most: int = MOST_SUGGESTIONS) -> None:
    if not isinstance(count, numbers.Integral) or not 0 <= count <= most:
        raise UserError(f"count is {count!r}.\nGive a whole number of photos, up to {most:,}.")


def suggest(pile: Vectors, count: int, seen: Vectors, ridge: Ridge | None = None) -> Positions:
    """The photos whose labels would tell the most about the rest, the best first.

    Args:
        seen: the photos that have been looked at already.
        ridge: the classifier so far. Photos that it is unsure of count for more.
    """
    if not len(candidates := _candidates(pile, seen)):
        return candidates
    photos, labelled = pile[candidates], seen[spread_over(len(seen), MOST_LABELLED)]
    nodes = np.vstack([photos, labelled])
    moved = smoothed(unit(nodes - CENTRING * nodes.mean(axis=0)))
    new, old = np.split(moved, [len(photos)])
    covariance, across, among = (kernel(a @ b.T, SHARPNESS) for a, b in [(new, new), (new, old), (old, old)])
    weights = np.square(covariance).sum(axis=1) ** CROWDING
    if ridge is not None:
        second, first = np.sort(ridge(photos)[0], axis=1)[:, -2:].T
        weights *= 1.01 - first + second
    covariance -= across @ np.linalg.solve(among + np.float32(RIDGE) * np.eye(len(among), dtype=np.float32), across.T)
    return candidates[_reduce_variance(covariance, weights, min(count, len(photos)), photos, seen)]


def _candidates(pile: Vectors, seen: Vectors) -> Positions:
    """A sample of the photos that were not seen. A class too rare to be in a sample is among the unusual photos."""
    unseen = np.flatnonzero(~is_among(pile, seen))
    if len(unseen) <= GRAPH_PHOTOS:
        return unseen
    others = np.vstack([pile[unseen[spread_over(len(unseen), UNUSUAL)]], seen[spread_over(len(seen), UNUSUAL)]])
    likeness = np.concatenate([np.partition(x, -NEAREST)[:, -NEAREST] for _, x in cosine_blocks(pile, others)])
    usual = unseen[spread_over(len(unseen), GRAPH_PHOTOS - UNUSUAL)]
    return np.union1d(usual, unseen[np.argsort(likeness[unseen])[:UNUSUAL]])


def _reduce_variance(
    covariance: Float[np.ndarray, "photos photos"],
    weights: Float[np.ndarray, " photos"],
    count: int,
    photos: Vectors,
    seen: Vectors,
) -> Positions:
    """Picks, one by one, the photo i with the highest Σⱼ weightⱼ Cᵢⱼ² / (Cᵢᵢ + λ). Its label takes v vᵀ from C."""
    sums, variances = np.square(covariance) @ weights, covariance.diagonal() + np.float32(RIDGE)
    sample = np.vstack([photos[spread_over(len(photos), UNUSUAL)], seen[:UNUSUAL]])
    near_copy = 1 - ROUNDING - (1 - np.median(sample @ sample.T)) / DUPLICATE_RATIO
    nearest, taken, picks = highest_cosines(photos, seen), np.zeros((count, len(photos)), np.float32), []
    for step in range(count):
        gains = np.where(nearest < near_copy, sums / variances, -np.inf)
        # If only near copies are left, the least near one.
        picks.append(pick := gains.argmax() if nearest.min() < near_copy else nearest.argmin())
        before = taken[:step]
        v = (covariance[pick] - before[:, pick] @ before) / np.sqrt(variances[pick])
        weighted = weights * v
        sums += v * (v * (weighted @ v) - 2 * (covariance @ weighted - (before @ weighted) @ before))
        variances, taken[step] = variances - v**2, v
        nearest = np.maximum(nearest, photos @ photos[pick])
        nearest[pick] = np.inf
    return np.array(picks, int)
