"""How far an accuracy may be from that on new photos. docs/classifier.md gives the reasons, and how often it holds."""

import numpy as np
from jaxtyping import Bool

from fsl_jax.classifier.neighbours import Labels

Interval = tuple[float, float]

# Photos of one occasion need not look alike. New photos may then have this many times the supports' errors...
HIDDEN_ERRORS = 4
# ...but more photos span more occasions, so this widens a range to at most this much, over the root of the shots.
WIDEST = 0.75


def wilson(right: Bool[np.ndarray, " images"], groups: Labels) -> Interval:
    """Wilson's 95% interval. A group counts as one photo, and uneven groups as fewer (Kish's effective size)."""
    size = len(groups) ** 2 / np.square(np.bincount(groups)).sum()
    p, spread = float(right.mean()), float(1.96**2 / size)
    half = (spread * p * (1 - p) + spread**2 / 4) ** 0.5
    low, high = ((p + spread / 2 + side * half) / (1 + spread) for side in (-1, 1))
    return low if p else 0.0, high if p < 1 else 1.0  # Rounding must not move these ends.


def leave_one_out(sampling: Interval, shots: float, tested: float, found: float | None, kept: float) -> Interval:
    """Widens the interval of leave-one-out by what that cannot see.

    Args:
        shots: the mean number of groups in a tested class.
        tested: the share of photos whose class was tested. The others may be all right or all wrong.
        found: the groups that were found, per photo; None if they were given.
        kept: the share of the supports that took part. The others were added to improve the classifier.
    """
    low, high = sampling
    # The whole classifier has one group more of each class than the one that was tested.
    errors = (1 - high) * (1 - 1 / shots) ** 1.5
    # Grouping by likeness also leaves out other objects that look alike, which would have helped.
    errors *= (found or 1) ** (1 / 3) * kept
    high = 1 - errors if errors > 0.005 else 1.0  # A test of a few hundred photos may well have no error.
    if found:
        low = min(low, max(1 - HIDDEN_ERRORS * (1 - low), high - WIDEST / shots**0.5, 0.0))
    return tested * low, 1 - tested * (1 - high)
