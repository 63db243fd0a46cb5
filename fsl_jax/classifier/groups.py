"""Photos of one object or occasion. They give each other's class away, so they are left out together.

docs/classifier.md gives the method, and the photos that its constants were chosen on.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from fsl_jax.classifier.neighbours import ROUNDING, Labels, Vectors, cosine_blocks, members

# The cosine distances below suit features whose classes are at least this far apart. They shrink for closer ones.
USUAL_DISTANCE = 0.36
# Photos this close are one group in any class.
NEAR_COPY = 0.07
# Signs of bursts. A photo's nearest classmate is much nearer than any other class, and it is also either
# very near, or much nearer than its other classmates.
OVER_OTHER_CLASS, NEAREST, OVER_CLASSMATES = 0.45, 0.1, 0.4
# A burst reaches this far, or to this share of the mean distance between classmates if that is further.
BURST, BURST_SHARE = 0.2, 0.55


class Fold(NamedTuple):
    """One group of supports, and those of its members whose class has other photos to be recognised by."""

    left_out: Int[np.ndarray, " members"]
    tested: Bool[np.ndarray, " members"]


def find_groups(vectors: Vectors, labels: Labels, given: Sequence[Hashable | None]) -> Labels:
    """Each photo's group, as a number. Those with no `given` group are grouped within their class by likeness."""
    groups = number(given)
    unknown = np.array([group is None for group in given])
    if not unknown.any():
        return groups
    import scipy.cluster.hierarchy as hierarchy  # A saved classifier answers without it.

    labels = np.unique(labels, return_inverse=True)[1]  # A class may have a name and no photos.
    for own, cut in zip(members(labels), _cuts(vectors, labels), strict=True):
        if len(own := own[unknown[own]]) > 1:
            rows = vectors[own]
            distances = np.concatenate([1 - rows[i + 1 :] @ row for i, row in enumerate(rows)])
            tree = hierarchy.linkage(distances.clip(0), "average")
            groups[own] = groups.max() + hierarchy.fcluster(tree, cut, "distance")
    return groups


def number(groups: Sequence[Hashable | None]) -> Labels:
    """A number for each distinct group, and one of its own for each None."""
    first: dict[Hashable, int] = {}
    return np.array([i if group is None else first.setdefault(group, i) for i, group in enumerate(groups)], int)


def within_classes(groups: Labels, labels: Labels) -> Labels:
    """Numbers from 0 for the groups, where one that spans several classes counts once for each."""
    return np.unique(groups * (labels.max(initial=0) + 1) + labels, return_inverse=True)[1]


def count_by_class(groups: Labels, labels: Labels, classes: int = 0) -> Int[np.ndarray, " classes"]:
    return np.bincount(labels[np.unique(within_classes(groups, labels), return_index=True)[1]], minlength=classes)


def folds(groups: Labels, labels: Labels) -> list[Fold]:
    """What leave-one-out takes away in turn."""
    tested = count_by_class(groups, labels)[labels] > 1
    return [Fold(group, tested[group]) for group in members(groups) if tested[group].any()]


def _cuts(vectors: Vectors, labels: Labels) -> Float[np.ndarray, " classes"]:
    """For each class, the mean distance under which two sets of its photos are one group."""
    nearest, classmates, other_class, other_classes = _distances(vectors, labels).T
    scale = min(float(np.median(other_classes)) / USUAL_DISTANCE, 1) ** 1.5
    several = np.bincount(labels) > 1
    if not several.any():
        return np.zeros(len(several))

    def typical(values: np.ndarray) -> Float[np.ndarray, " classes"]:
        """Between each class's own median and that of all classes, since a few photos show little."""
        own = np.array([np.median(values[rows]) for rows in members(labels)])
        return np.sqrt(own * np.median(own[several]))

    nearest, classmates, other_class = map(typical, (nearest, classmates, other_class))
    close = (nearest < NEAREST * scale) | (nearest < OVER_CLASSMATES * classmates)
    bursts = close & (nearest < OVER_OTHER_CLASS * other_class)
    reach = np.maximum(BURST * scale, BURST_SHARE * classmates)
    # An odd one out is no second object where its class, or most classes, are one burst.
    one_burst = bursts & (classmates < reach)
    one_burst |= one_burst[several].mean() > 0.5
    return np.select([one_burst, bursts], [np.inf, reach], NEAR_COPY * scale) + ROUNDING


def _distances(vectors: Vectors, labels: Labels) -> Float[np.ndarray, "items 4"]:
    """Each photo's distance from its nearest classmate and its mean one from them all; then the same for the others."""
    parts = []
    for rows, cosines in cosine_blocks(vectors, vectors):
        others = labels[rows, None] != labels
        classmates = ~others & (np.arange(len(labels))[rows, None] != np.arange(len(labels)))
        columns = []
        for among in (classmates, others):
            mean = cosines.sum(axis=1, where=among) / np.maximum(among.sum(axis=1), 1)
            columns += [cosines.max(axis=1, where=among, initial=-1), mean]
        parts.append(np.stack(columns, axis=1))
    return np.maximum(1 - np.concatenate(parts), ROUNDING)
