"""How much the regression's scores and the classes' names count in the logits. docs/classifier.md gives the method."""

import functools

import numpy as np
from jaxtyping import Float

from fsl_jax.classifier.neighbours import Labels, Vectors, members

# The standard deviation of the prior on the log of the temperature.
PRIOR_DEVIATION = 0.5
# The 1 / temperature of names alone. It is 0 for the share of tasks whose names are no help, and else about normal.
UNHELPFUL, USUAL_SCALE, SCALE_DEVIATION = 0.3, 90.0, 35.0
# The share of photos on which even good names are no guide, so that one such photo does not discredit them all.
MISNAMED = 0.05
NAME_SCALES = np.linspace(0, 180, 19)
# Beside photos, which tell much the same, names usually count for this much of that; and the deviation of its log.
BESIDE_PHOTOS, BESIDE_DEVIATION = 0.6, 0.7
# Beside names that are always right, one photo per class counts for this much less.
OVERLAP = 0.8
# The 1 / temperature of photos that only correct the names.
CORRECTING = 4.0

Scores = Float[np.ndarray, "items classes"]
Shares = Float[np.ndarray, " items"]


def softmax(logits: Scores) -> Scores:
    exponentials = np.exp(logits - logits.max(axis=1, keepdims=True))
    return exponentials / exponentials.sum(axis=1, keepdims=True)


def usual_scale(vectors: Vectors, labels: Labels, groups: float, explained: float) -> float:
    """The usual 1 / temperature: near 16, but with few groups per class it is lower the more the classes are alike.

    It is also lower the more the classes' names have `explained` already.
    """
    means = np.stack([vectors[own].mean(axis=0) for own in members(labels)])
    pairs = len(means) * (len(means) - 1)
    cosine = (np.square(means.sum(axis=0)).sum() - np.square(means).sum()) / pairs if pairs else 1
    one_shot = 4.5 / max(float(cosine), 0.08) ** 0.75 * (1 - OVERLAP * explained)
    return float(16 * (one_shot / 16) ** (1 / groups))


def name_scale(cosines: Scores, labels: Labels, shares: Shares) -> float:
    """The expected 1 / temperature of names alone. They saw no support, so even a class's only photo tests them."""
    prior = np.exp(-(((NAME_SCALES - USUAL_SCALE) / SCALE_DEVIATION) ** 2) / 2)
    prior *= (1 - UNHELPFUL) / prior.sum()
    prior[0] += UNHELPFUL
    right = np.array([softmax(np.float32(scale) * cosines)[np.arange(len(labels)), labels] for scale in NAME_SCALES])
    evidence = np.log((1 - MISNAMED) * right + MISNAMED / cosines.shape[1]) @ shares
    return float(softmax((np.log(prior) + evidence)[None])[0] @ NAME_SCALES)


def explained(logits: Scores, labels: Labels, shares: Shares) -> float:
    """The right class's mean probability, on a scale from 0 for chance to 1."""
    right, chance = softmax(logits)[np.arange(len(labels)), labels], 1 / logits.shape[1]
    return max(float(shares @ (right - chance)) / max(shares.sum(), 1) / (1 - chance), 0)


def name_prior(alone: float, bare: float) -> tuple[float, float]:
    """The names' factor beside photos, as `most_probable` takes it, if the share `bare` of the classes has none."""
    return (alone, BESIDE_DEVIATION * (1 - bare) ** 2) if bare else (BESIDE_PHOTOS * alone, BESIDE_DEVIATION)


def most_probable(
    logits: list[Scores], priors: list[tuple[float, float]], labels: Labels, shares: Shares
) -> list[float]:
    """What to multiply each of these held-out logits by, given each factor's median and the deviation of its log."""
    import scipy.optimize

    medians, deviations = np.transpose(priors)

    def loss(log_ratios: np.ndarray) -> tuple[float, np.ndarray]:
        factors = medians * np.exp(log_ratios)
        total = combined(factors.tolist(), logits)
        errors = softmax(total)
        errors[np.arange(len(labels)), labels] -= 1
        slopes = factors * [shares @ np.einsum("ic,ic->i", errors, x) for x in logits]
        penalty = np.square(log_ratios / deviations).sum() / 2
        return _loss(total, labels, shares) + penalty, slopes + log_ratios / deviations**2

    found = scipy.optimize.minimize(loss, np.zeros(len(logits)), jac=True, bounds=[(-4, 4)] * len(logits))
    return (medians * np.exp(found.x)).tolist()


def combined(factors: list[float], logits: list[Scores]) -> Scores:
    return functools.reduce(np.add, (factor * x for factor, x in zip(factors, logits, strict=True)))


def _loss(logits: Scores, labels: Labels, shares: Shares) -> float:
    gaps = logits - logits.max(axis=1, keepdims=True)
    return shares @ (np.log(np.exp(gaps).sum(axis=1, dtype=np.float64)) - gaps[np.arange(len(labels)), labels])
