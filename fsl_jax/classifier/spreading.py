"""What unlabelled photos add to kernel ridge. docs/classifier.md gives the method and its measurements.

Labels spread over a graph of the pile, and a second regression learns the result. So a new photo needs no graph.
"""

import dataclasses

import numpy as np

from fsl_jax.classifier.calibration import Scores, softmax
from fsl_jax.classifier.neighbours import Vectors, cosine_blocks, unit
from fsl_jax.classifier.pile import GRAPH_PHOTOS, spread_over
from fsl_jax.classifier.ridge import Ridge, kernel
from fsl_jax.classifier.support import Support
from fsl_jax.methods.kernel_ridge import KernelRidge, shot_correction

NEIGHBOURS, PROPAGATION, STEPS = 5, 0.7, 12
# The 1 / temperature of the guesses, and the weight of a guess beside a label in the second regression.
GUESS_SCALE, GUESS_WEIGHT = 15.0, 0.5
# The second regression's largest share of the scores.
SHARE = 0.25
# Supports from the pile itself have a `_belonging` of about a half. Below this, the share falls.
BELONGING = 0.4


def smoothed(x: Vectors) -> Vectors:
    """`SmoothedRidge`'s (I − α Â)⁻¹ X, by passing messages over a sparse graph."""
    import scipy.sparse  # A saved classifier answers without it.

    count = min(NEIGHBOURS, len(x) - 1)
    neighbours = np.empty((len(x), count), int)
    for rows, cosines in cosine_blocks(x, x):
        np.fill_diagonal(cosines[:, rows], -2)
        neighbours[rows] = np.argpartition(-cosines, count, axis=1)[:, :count]
    ends = np.repeat(np.arange(len(x)), count), neighbours.ravel()
    links = scipy.sparse.csr_array((np.ones(neighbours.size, np.float32), ends), shape=(len(x), len(x)))
    links += links.T
    scale = scipy.sparse.diags_array(np.maximum(links.sum(axis=1), 1) ** -0.5)
    edges, moved = PROPAGATION * scale @ links @ scale, x
    for _ in range(STEPS):
        moved = x + edges @ moved
    return unit(moved)


def with_pile(ridge: Ridge, method: KernelRidge, support: Support) -> Ridge:
    """Changes the probabilities alone, so that a pile of other things does not make those familiar."""
    labelled, pile = len(support.known_labels), support.pile
    # So many labels leave the pile nothing to add. A class without photos has none to spread.
    if not len(pile) or labelled > GRAPH_PHOTOS or support.bare_classes:
        return ridge
    pile = pile[spread_over(len(pile))]
    nodes, labels = np.vstack([support.vectors, pile]), np.eye(len(support.classes))[support.known_labels]
    shots = labels.sum(axis=0)
    correction = shot_correction(shots, shots.mean())
    # Without the temperature, the logits are on the scale of a regression's scores.
    scale = float(np.mean(ridge.gains / correction))
    by_name = ridge.by_name(pile) / scale
    alone = kernel(pile @ ridge.support.T, ridge.sharpness) @ ridge.weights * correction + by_name

    moved = smoothed(nodes)  # Not centred: a class that fills most of the pile would lose what its photos share.
    similarities = kernel(moved @ moved[:labelled].T, ridge.sharpness)
    scores = similarities[labelled:] @ _solve(similarities[:labelled].copy(), method.ridge, labels)
    scores, chance = scores * correction, 1 / len(shots)
    # A photo that is like no class has low scores, and so teaches little.
    guesses = (softmax(GUESS_SCALE * (scores + by_name)) - chance) * scores.max(axis=1, keepdims=True).clip(0, 1)
    targets = np.vstack([labels - chance, guesses])

    ridges = method.ridge / np.where(np.arange(len(nodes)) < labelled, 1, GUESS_WEIGHT)
    weights = _solve(kernel(nodes @ nodes.T, ridge.sharpness), ridges, targets)
    share = SHARE * min(_belonging(support.vectors, pile) / BELONGING, 1) ** 2
    fitted = (targets - ridges[:, None] * weights)[labelled:]
    factor = _scale_for(softmax(scale * alone).max(axis=1).mean(), (1 - share) * alone + share * fitted, scale)
    own = np.float32(factor * (1 - share) / scale)
    changes = {"gains": own * ridge.gains, "names": own * ridge.names, "pile_weights": factor * share * weights}
    return dataclasses.replace(ridge, pile=nodes, **changes)


def _belonging(supports: Vectors, pile: Vectors) -> float:
    """How often a support is nearer to the pile than one of the pile's own photos is. Near 0, it holds other things."""
    count, own = min(NEIGHBOURS, len(pile) - 1), pile[spread_over(len(pile), 500)]
    # A photo of the pile is its own nearest.
    theirs, ours = (
        np.partition(own @ pile.T, -count - 1)[:, -count - 1],
        np.partition(supports @ pile.T, -count)[:, -count],
    )
    return float(np.mean(ours[:, None] > theirs))


def _solve(similarities: np.ndarray, ridges: np.ndarray | float, targets: Scores) -> Scores:
    """Overwrites the similarities."""
    import scipy.linalg

    similarities[np.diag_indices_from(similarities)] += ridges
    factor = scipy.linalg.cho_factor(similarities.T, overwrite_a=True, check_finite=False)
    return scipy.linalg.cho_solve(factor, np.float32(targets), check_finite=False)


def _scale_for(confidence: float, scores: Scores, usual: float) -> float:
    """The 1 / temperature that gives this mean confidence. Guesses agree with themselves, so they must add none."""
    import scipy.optimize

    def error(log_ratio: float) -> float:
        return (softmax(usual * np.exp(log_ratio) * scores).max(axis=1).mean() - confidence) ** 2

    return float(usual * np.exp(scipy.optimize.minimize_scalar(error, bounds=(-1, 1), options={"xatol": 1e-3}).x))
