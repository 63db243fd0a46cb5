"""`KernelRidge` for one support of any size: solved once, in NumPy, and calibrated by leave-one-out.

Nothing here is compiled, so a new size of support costs no time and leaves nothing behind.
docs/classifier.md gives its measurements.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fsl_jax.classifier import calibration
from fsl_jax.classifier.calibration import Scores, softmax
from fsl_jax.classifier.groups import Fold, count_by_class, folds, within_classes
from fsl_jax.classifier.neighbours import Labels, Vectors, cosine_blocks, members, unit
from fsl_jax.classifier.support import Support
from fsl_jax.errors import UserError
from fsl_jax.methods.kernel_ridge import KernelRidge, shot_correction

# Solving takes 8 × this² bytes.
MOST_SUPPORTS = 30_000
# From here on it takes some seconds.
SLOW_SUPPORTS = 5_000
# Familiarity mixes the top score, the kernel at the nearest support and the kernel at the nearest class mean.
FAMILIARITY_WEIGHTS = (0.7, 0.15, 0.15)
# A class of few photos scores lower, so familiarity takes a root of its score, of at most this degree.
HIGHEST_ROOT = 7


@dataclasses.dataclass(frozen=True, eq=False)
class Ridge:
    """A solved regression: all that answering needs.

    Attributes:
        support, means: unit vectors.
        gains: what each class's score is multiplied by to give its logit.
        powers: what each class's score is raised to in the familiarity.
        held_out_familiarity: that of each group of supports, without it. The rejection threshold comes from these.
        names: for a model that reads, the vectors whose products with a query are added to its logits; or none.
        pile, pile_weights: a second regression, on labelled and unlabelled photos, whose scores are added too.
    """

    sharpness: float
    support: Vectors
    weights: Float[np.ndarray, "support classes"]
    means: Float[np.ndarray, "classes dim"]
    gains: Float[np.ndarray, " classes"]
    powers: Float[np.ndarray, " classes"]
    held_out_familiarity: Float[np.ndarray, " held_out"]
    names: Float[np.ndarray, "named dim"]
    pile: Vectors
    pile_weights: Float[np.ndarray, "pile classes"]

    def __call__(self, queries: Vectors) -> tuple[Scores, Float[np.ndarray, " items"]]:
        """Each query's probabilities and familiarity."""
        queries = unit(queries)
        similarities = kernel(queries @ self.support.T, self.sharpness)
        scores = similarities @ self.weights
        nearest_mean = kernel((queries @ self.means.T).max(axis=1), self.sharpness)
        familiarity = _familiarity(scores, self.powers, similarities.max(axis=1, initial=0), nearest_mean)
        from_pile = kernel(queries @ self.pile.T, self.sharpness) @ self.pile_weights
        return softmax(scores * self.gains + self.by_name(queries) + from_pile), familiarity

    def by_name(self, queries: Vectors) -> Scores | float:
        return queries @ self.names.T if len(self.names) else 0.0

    @property
    def can_reject(self) -> bool:
        return len(self.held_out_familiarity) > 1

    def threshold(self, reject: float) -> float:
        """The familiarity that the share `reject` of the known classes' images fall below."""
        values, count = self.held_out_familiarity, len(self.held_out_familiarity)
        # A new image falls below the i-th of n values with probability i / (n + 1), as this method has it.
        quantile = float(np.quantile(values, reject, method="weibull"))
        if reject * (count + 1) >= 1:
            return quantile
        from scipy.special import stdtrit

        # So a smaller share lies below them all. Student's prediction bound says how far.
        bound = values.mean() + stdtrit(count - 1, reject) * values.std(ddof=1) * (1 + 1 / count) ** 0.5
        return min(quantile, float(bound))


class HeldOut(NamedTuple):
    """Some supports, and the probabilities that each gets from the others."""

    rows: Int[np.ndarray, " items"]
    probabilities: Scores


def check_size(supports: int) -> None:
    if supports > MOST_SUPPORTS:
        raise UserError(
            f"The support has {supports:,} images; the limit of kernel ridge is {MOST_SUPPORTS:,}.\n"
            "Use fewer images of each class."
        )


def solve(method: KernelRidge, given: Support, groups: Labels) -> tuple[Ridge, HeldOut]:
    """Solves for the labelled supports, and also without each of their `groups`."""
    support, labels, names = given.vectors, given.known_labels, given.name_vectors
    check_size(len(labels))
    sharpness, shots = method.kernel_sharpness, np.bincount(labels, minlength=len(given.classes))
    if not len(labels):
        return _from_names(sharpness, names), HeldOut(labels, np.zeros((0, len(names)), np.float32))
    # A group counts as one photo, and only the supports that stand for new photos set the temperatures.
    objects, bare, left_out = within_classes(groups, labels), shots == 0, folds(groups, labels)
    shares, cosines = given.typical / np.bincount(objects)[objects], support @ names.T
    alone = calibration.name_scale(cosines, labels, shares) if len(names) else 0.0
    # Photos say nothing of the names of other classes, which have no more than those to go by.
    alone += float(bare.mean()) * (calibration.USUAL_SCALE - alone)

    weights, scores = _regress(method, support, _targets(labels, bare, alone * cosines), left_out)
    rows = np.concatenate([labels[:0], *(fold.left_out[fold.tested] for fold in left_out)])
    sums = np.zeros((len(shots), support.shape[1]), np.float32)
    sums[~bare] = [support[own].sum(axis=0) for own in members(labels)]
    remaining, nearest_mean = _classes_without(support, labels, sums, left_out)
    nearest = np.zeros(len(rows), np.float32)
    for block, others in cosine_blocks(support[rows], support):
        nearest[block] = others.max(axis=1, where=groups[rows[block], None] != groups, initial=-1)

    counts = count_by_class(groups, labels, len(shots))
    roots = shot_correction(np.where(bare, counts.max(), counts), counts.max()) ** 1.2
    powers = np.float32(1 / np.minimum(roots, HIGHEST_ROOT))
    familiarity = _familiarity(scores, powers, kernel(nearest, sharpness), kernel(nearest_mean, sharpness))  # type: ignore[arg-type]
    # Photos of a class that has only a name are unfamiliar, so no threshold would spare them.
    quartiles = [np.quantile(familiarity[own], 0.25) for own in members(objects[rows]) if len(own) and not bare.any()]

    def corrected(sizes: np.ndarray) -> np.ndarray:
        return np.where(bare.any(), 1, shot_correction(np.maximum(sizes, 1), shots.mean())).astype(np.float32)

    # With one group fewer the classifier is worse than it will be, which would make it too modest.
    logits = [scores * corrected(remaining) / (1 + 0.2 / (counts[labels[rows], None] - 1) ** 2)]
    explained = calibration.explained(alone * cosines, labels, shares) if len(names) else 0.0
    usual = calibration.usual_scale(given.first_vectors, labels, counts[~bare].mean(), explained)
    priors = [(usual, calibration.PRIOR_DEVIATION)]
    if len(names):
        logits.append(cosines[rows])
        priors.append(calibration.name_prior(alone, float(bare.mean())))
    if method.temperature:
        factors = [1 / method.temperature]
    else:
        factors = calibration.most_probable(logits, priors, labels[rows], shares[rows])
    if bare.any():  # Leave-one-out has not seen what the photos take from the other classes.
        factors[0] = max(calibration.CORRECTING, factors[0] * (1 - float(bare.mean())) ** 2)
    gains, thresholds = factors[0] * corrected(shots), np.array(quartiles, np.float32)
    no_pile = support[:0], weights[:0]
    ridge = Ridge(sharpness, support, weights, unit(sums), gains, powers, thresholds, factors[-1] * names, *no_pile)  # type: ignore[arg-type]
    return ridge, HeldOut(rows, softmax(calibration.combined(factors, logits)))


def _from_names(sharpness: float, names: Vectors) -> Ridge:
    ones = np.ones(len(names), np.float32)
    empty = names[:0], np.zeros((0, len(names)), np.float32)
    return Ridge(sharpness, *empty, 0 * names, ones, ones, ones[:0], calibration.USUAL_SCALE * names, *empty)


def kernel(cosines: np.ndarray, sharpness: float) -> np.ndarray:
    return np.exp(sharpness * (cosines - 1))


def _targets(labels: Labels, bare: Bool[np.ndarray, " classes"], by_name: Scores) -> Scores:
    """One-hot. A class with no photos would then never win, so while there is one, photos only correct the names."""
    targets = np.eye(len(bare), dtype=np.float32)[labels]
    if not bare.any():
        return targets
    probabilities = softmax(by_name)
    # The last term changes no probability. It keeps a support's own score at 1, for the familiarity.
    return targets - probabilities + probabilities[np.arange(len(labels)), labels, None]


def _regress(method: KernelRidge, support: Vectors, targets: Scores, left_out: list[Fold]) -> tuple[Scores, Scores]:
    """W = A⁻¹ Y, where A = K + λ I; and the scores of each group g without it, which are Y_g − ((A⁻¹)_gg)⁻¹ W_g."""
    import scipy.linalg  # A saved classifier answers without it.

    # One matrix holds A, then its Cholesky factor L, then L⁻¹. LAPACK works in place only in column order.
    matrix, exact = np.empty((len(support),) * 2, order="F"), support.astype(np.float64)
    for rows, cosines in cosine_blocks(exact, exact):
        matrix[:, rows] = kernel(cosines.T, method.kernel_sharpness)
    matrix[np.diag_indices_from(matrix)] += method.ridge
    matrix = scipy.linalg.cholesky(matrix, lower=True, overwrite_a=True, check_finite=False)
    weights = scipy.linalg.cho_solve((matrix, True), targets, check_finite=False)
    inverse, _ = scipy.linalg.lapack.dtrtri(matrix, lower=True, overwrite_c=True)
    scores = [
        (targets[g] - np.linalg.solve(inverse[:, g].T @ inverse[:, g], weights[g]))[tested] for g, tested in left_out
    ]
    return np.ascontiguousarray(weights, np.float32), np.concatenate([targets[:0], *scores], dtype=np.float32)


def _classes_without(
    support: Vectors, labels: Labels, sums: Vectors, left_out: list[Fold]
) -> tuple[Int[np.ndarray, "items classes"], Float[np.ndarray, " items"]]:
    """For each tested photo, without its group: the classes' sizes, and its cosine with the nearest class mean."""
    shots, means = np.bincount(labels, minlength=len(sums)).astype(np.int16), unit(sums)
    sizes, nearest = [np.zeros((0, len(shots)), np.int16)], [np.zeros(0, np.float32)]
    for group, tested in left_out:
        remaining, cosines = shots.copy(), support[group[tested]] @ means.T
        for label in np.unique(labels[group]):
            own = group[labels[group] == label]
            remaining[label] -= len(own)
            mean = unit(sums[label] - support[own].sum(axis=0))
            cosines[:, label] = support[group[tested]] @ mean if remaining[label] else -1
        sizes.append(np.broadcast_to(remaining, cosines.shape))
        nearest.append(cosines.max(axis=1))
    return np.concatenate(sizes), np.concatenate(nearest)


def _familiarity(
    scores: Scores, powers: np.ndarray, nearest: np.ndarray, nearest_mean: np.ndarray
) -> Float[np.ndarray, " items"]:
    a, b, c = FAMILIARITY_WEIGHTS
    return a * (np.maximum(scores, 0) ** powers).max(axis=1) + b * nearest + c * nearest_mean
