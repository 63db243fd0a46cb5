"""The check set: photos drawn at random and kept out of the support, and the review threshold that they give."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float

from fsl_jax.backbones.features import Features
from fsl_jax.classifier.encoder import Item, check_width, stack, take, unit_vectors
from fsl_jax.classifier.examples import Examples, Label
from fsl_jax.classifier.neighbours import ROUNDING, Vectors, duplicate_groups, is_among
from fsl_jax.classifier.origins import SUGGESTED
from fsl_jax.classifier.paths import found_from, relative_to
from fsl_jax.classifier.support import Photo, Support
from fsl_jax.errors import UserError, some
from fsl_jax.runtime.buckets import AnyPath
from fsl_jax.runtime.progress import say
from fsl_jax.storage.model_file import Arrays

# The chance that one threshold passes although its accuracy is too low.
RISK = 0.05


class Checked(NamedTuple):
    """A photo of the check set. Its label is None if it belongs to no class, so that any answer is wrong."""

    item: Item
    label: Label | None
    group: str | None


CheckSet = tuple[Checked, ...]


@dataclasses.dataclass(frozen=True, repr=False)
class Review:
    """What `Classifier.review` gives: which answers can be accepted, and which need a person.

    Attributes:
        accuracy: what the accepted answers are to reach.
        threshold: the lowest probability that is accepted. It is infinite if none is.
        accepted: the share of the check set that reaches it.
        checked: the size of the check set.
    """

    accuracy: float
    threshold: float
    accepted: float
    checked: int

    @classmethod
    def of(cls, accuracy: float, confidence: Float[np.ndarray, " photos"], right: Bool[np.ndarray, " photos"]) -> Self:
        """The lowest threshold above which the check set has too few mistakes for a lower accuracy to be likely."""
        from scipy.special import bdtr

        if not 0 < accuracy < 1:
            raise UserError(f"accept is {accuracy}.\nGive the accuracy that accepted answers need, such as 0.97.")
        order = np.argsort(-confidence)
        confidence, counts = confidence[order], np.arange(1, len(order) + 1)
        mistakes = np.cumsum(~right[order])
        # Each further mistake gives a threshold another chance to pass by luck, so the test gets stricter.
        passes = bdtr(mistakes, counts, 1 - accuracy) <= RISK / np.sqrt(1 + mistakes)
        passes &= np.diff(confidence, append=-1) < 0  # A threshold cannot separate equal probabilities.
        count = int(counts[passes].max(initial=0))
        return cls(accuracy, float(confidence[count - 1]) if count else np.inf, count / len(order), len(order))

    def __repr__(self) -> str:
        start = f"At {100 * self.accuracy:g}% accuracy"
        if self.accepted:
            return (
                f"{start}, about {self.accepted:.0%} of the answers are accepted: those with a probability of at least "
                f"{self.threshold:.3g}. The other {1 - self.accepted:.0%} need a person."
            )
        needed = int(np.ceil(np.log(RISK) / np.log(self.accuracy)))
        return (
            f"{start}, no answer is accepted. The check set has {self.checked:,} photos, and its surest {needed:,} "
            "would have to be right. Label more photos, or ask for less."
        )


def extended(check_set: CheckSet, items: Sequence[Item], examples: Examples, support: Support) -> CheckSet:
    """With these photos, each in place of its copies. Copies of supports are left out."""
    if count := examples.origins.count(SUGGESTED):
        raise UserError(f"{count:,} of these photos were not drawn at random.\nLabel some under the page's Check set.")
    new, labelled = unit_vectors(items), list(map(Checked, items, examples.labels, examples.groups))
    check_width(new.shape[1], support.width)
    if (copies := is_among(new, support.vectors)).any():
        names = some([item.name for item in itertools.compress(items, copies)])
        say(f"warning: These are supports, so they stay out of the check set: {names}.")
    joined = (*check_set, *itertools.compress(labelled, ~copies))
    firsts = duplicate_groups(vectors(joined, support.width), 1 - ROUNDING).tolist()
    latest = dict(zip(firsts, joined, strict=True))
    if changed := [x.item.name for i, x in latest.items() if x.label != joined[i].label]:
        say(f"These photos of the check set take a new label: {some(changed)}.")
    return tuple(latest.values())


def refuse_as_supports(check_set: CheckSet, items: Sequence[Item], examples: Examples) -> None:
    """If its mistakes became supports, the rest of the check set would flatter the classifier."""
    if check_set and (labelled := [x for x, label in zip(items, examples.labels, strict=True) if label is not None]):
        new = unit_vectors(labelled)
        check_width(new.shape[1], (checked := unit_vectors(x.item for x in check_set)).shape[1])
        if names := [item.name for item in itertools.compress(labelled, is_among(new, checked))]:
            raise UserError(
                f"These are in the check set, which must stay apart from the support: {some(names)}.\n"
                "Add other photos. To correct one's label, use classifier.check(photo, label)."
            )


def vectors(check_set: CheckSet, width: int) -> Vectors:
    return unit_vectors(x.item for x in check_set) if check_set else np.zeros((0, width), np.float32)


def stored(check_set: CheckSet, file: AnyPath) -> tuple[Arrays, dict[str, str]]:
    """The arrays and the metadata to save in this file."""
    relative, rows = relative_to(file), []
    for (name, _, digest), label, group in check_set:
        is_file = Photo(name, digest).is_file
        rows.append((relative(name) if is_file else name, is_file, digest.hex(), label, group))
    features = vars(stack(x.item for x in check_set)) if check_set else {}
    return {f"check/{name}": x for name, x in features.items() if x is not None}, {"check": json.dumps(rows)}


def from_stored(arrays: Arrays, metadata: dict[str, str], file: AnyPath) -> CheckSet:
    found = found_from(file)
    rows: Sequence[Any] = json.loads(metadata["check"])
    features = Features(arrays.get("check/last"), arrays.get("check/early"))  # type: ignore[arg-type]
    return tuple(
        Checked(Item(found(name) if is_file else name, take(features, i), bytes.fromhex(digest)), label, group)
        for i, (name, is_file, digest, label, group) in enumerate(rows)
    )
