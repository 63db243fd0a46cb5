"""How well a classifier does on labelled images: its accuracy, its confusions and its mistakes."""

import dataclasses
import functools
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from fsl_jax.classifier import intervals, origins, page
from fsl_jax.classifier.examples import Examples
from fsl_jax.classifier.groups import count_by_class, number, within_classes
from fsl_jax.classifier.neighbours import ROUNDING, Vectors, highest_cosines
from fsl_jax.classifier.origins import ADDED, DRAWN, GUESSED, SUGGESTED
from fsl_jax.classifier.ridge import HeldOut
from fsl_jax.classifier.sorting import REJECTED
from fsl_jax.classifier.support import Photo, Support
from fsl_jax.errors import UserError, some

# Supports shown with a mistake, of the predicted class and of the right one.
NEAREST = 3
# Lines of each list in the text.
SHOWN = 10
PHOTOGRAPH = "Photograph other objects of each class, on other occasions"
CHECK = "Label a check set of random photos"


class Mistake(NamedTuple):
    """A wrong answer.

    Attributes:
        probability: that of the `predicted` class.
        nearest_predicted, nearest_right: the supports of those two classes that are most like the image.
    """

    name: str
    label: Any
    predicted: Any
    probability: float
    nearest_predicted: tuple[Photo, ...]
    nearest_right: tuple[Photo, ...]
    digest: bytes

    @property
    def photo(self) -> Photo:
        return Photo(self.name, self.digest)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `Classifier.evaluate` gives. Printing it shows a summary.

    Attributes:
        truth, predicted: each scored image's class, as a place in `classes`.
        mistakes: the most confident first.
        interval: where the accuracy on new photos is likely to lie, for this support.
        measures: what the accuracy and the interval tell, in a sentence or two.
        warnings: which images could not be scored, and what else affects the accuracy.
    """

    classes: tuple[Any, ...]
    truth: Int[np.ndarray, " images"]
    predicted: Int[np.ndarray, " images"]
    mistakes: list[Mistake]
    leave_one_out: bool
    interval: intervals.Interval
    measures: str
    warnings: list[str]

    @property
    def accuracy(self) -> float:
        """The share of right answers, from 0 to 1."""
        return float(np.mean(self.truth == self.predicted))

    @functools.cached_property
    def per_class(self) -> dict[Any, tuple[int, int]]:
        """The right answers and the images of each class that has any."""
        right, total = (Counter(x.tolist()) for x in (self.truth[self.truth == self.predicted], self.truth))
        return {self.classes[i]: (right[i], total[i]) for i in sorted(total)}

    @property
    def confusion(self) -> Int[np.ndarray, "true predicted"]:
        count = len(self.classes)
        return np.bincount(self.truth * count + self.predicted, minlength=count**2).reshape(count, count)

    @property
    def confused_pairs(self) -> list[tuple[Any, Any, int]]:
        """A class, the class that it was taken for, and how often; the most frequent first."""
        return [(*pair, count) for pair, count in Counter((x.label, x.predicted) for x in self.mistakes).most_common()]

    @property
    def headline(self) -> str:
        low, high = self.interval
        kind, images = ("range", "supports, left out in turn") if self.leave_one_out else ("95% interval", "images")
        return f"Accuracy {self.accuracy:.1%} ({kind} {low:.1%} to {high:.1%}) on {len(self.truth):,} {images}"

    def worst_classes(self) -> list[tuple[Any, int, int]]:
        """`per_class`, the least accurate first."""
        return sorted(((label, *counts) for label, counts in self.per_class.items()), key=lambda x: x[1] / x[2])

    def to_dict(self) -> dict[str, Any]:
        """The figures and the mistakes, for JSON."""
        fields = ("name", "label", "predicted", "probability")
        return {
            "accuracy": self.accuracy,
            "interval": list(self.interval),
            "images": len(self.truth),
            "leave_one_out": self.leave_one_out,
            "measures": self.measures,
            "per_class": [{"label": label, "right": a, "images": b} for label, (a, b) in self.per_class.items()],
            "confused_pairs": [{"label": a, "predicted": b, "images": count} for a, b, count in self.confused_pairs],
            "mistakes": [{field: getattr(mistake, field) for field in fields} for mistake in self.mistakes],
            "warnings": self.warnings,
        }

    def save_page(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes one HTML page that needs no other file, with each mistake beside its nearest supports.

        Args:
            force: also replaces a file that is not an unedited page of ours.
        """
        shown = self.mistakes[: page.MOST_MISTAKES]
        thumbnails = page.thumbnails(one for x in shown for one in (x.photo, *x.nearest_predicted, *x.nearest_right))
        matrix, pairs = page.lay_out_matrix(self.classes, self.confusion), self.confused_pairs[: page.MOST_PAIRS]
        page.write(path, force, evaluation=self, matrix=matrix, pairs=pairs, mistakes=shown, thumbnails=thumbnails)

    def __repr__(self) -> str:
        classes = [f"{right / total:6.1%}  {name} ({right} of {total})" for name, right, total in self.worst_classes()]
        pairs = [f"{count:6}  {label} taken for {predicted}" for label, predicted, count in self.confused_pairs]
        mistakes = [f"{x.probability:6.2f}  {x.name}: {x.label} taken for {x.predicted}" for x in self.mistakes]
        return "\n".join(
            [
                self.headline,
                self.measures,
                *(f"warning: {warning}" for warning in self.warnings),
                *section("Classes, the least accurate first", classes),
                *section("Most confused", pairs),
                *section("Mistakes, the most confident first", mistakes),
            ]
        )


def section(title: str, lines: Sequence[str]) -> list[str]:
    """The first few lines under a title, or nothing if there are none."""
    rest = [f"and {len(lines) - SHOWN:,} more"] if len(lines) > SHOWN else []
    return ["", f"{title}:", *(f"  {line}" for line in [*lines[:SHOWN], *rest])] if lines else []


def refuse_guesses(examples: Examples) -> None:
    if count := examples.origins.count(GUESSED):
        raise UserError(f"{count:,} labels are a classifier's own answers, so they cannot test one.\n{origins.REMEDY}")


def scorable(support: Support, examples: Examples) -> tuple[Examples, list[str]]:
    """The examples whose labels are classes of the support, or all of a check set; and a warning of other labels."""
    if DRAWN in examples.origins:
        return support.relabelled(examples.apart_from_drawn()[1]), []
    examples = support.relabelled(examples.labelled())
    rows = [i for i, label in enumerate(examples.labels) if label in support.places]
    lacking = some(sorted({str(label) for label in examples.labels if label not in support.places}), 20)
    if not rows:
        raise UserError(
            f"The support has none of these labels: {lacking or 'there are no images'}.\n"
            f"Give images of its classes, spelt as they are: {some([str(label) for label in support.classes], 20)}."
        )
    refuse_guesses(examples.take(rows))
    skipped = len(examples.labels) - len(rows)
    warnings = [f"{skipped:,} images are not scored, since the support lacks their labels: {lacking}."]
    return examples.take(rows), warnings if skipped else []


def of_images(
    support: Support,
    photos: Sequence[Photo],
    vectors: Vectors,
    examples: Examples,
    probabilities: Float[np.ndarray, "images classes"],
    warnings: list[str],
) -> Evaluation:
    """A label that is None, or no class of the support, makes any answer a mistake."""
    nearest = highest_cosines(vectors, support.vectors)
    if copies := [photos[i].name for i in np.flatnonzero(nearest >= support.duplicate_cosine).tolist()]:
        warning = f"{len(copies):,} images are the same as a support, or nearly, which raises the accuracy"
        warnings = [*warnings, f"{warning}: {some([os.path.basename(name) for name in copies], 3)}."]
    labels = [REJECTED if label is None else label for label in examples.labels]
    if others := [label for label in labels if label not in support.places]:
        lacking = some(list(dict.fromkeys(map(str, others))))
        warnings = [
            *warnings,
            f"{len(others):,} images are of no class of the support, and count as mistakes: {lacking}.",
        ]
    classes = (*support.classes, *dict.fromkeys(others))
    places = {label: i for i, label in enumerate(classes)}
    truth, predicted = np.array([places[label] for label in labels]), probabilities.argmax(axis=1)
    new = nearest < 1 - ROUNDING  # From a fixed camera, new photos may be near copies too.
    right, groups = (truth == predicted)[new], within_classes(number(examples.groups), truth)[new]
    interval = intervals.wilson(right, groups) if new.any() else (0.0, 1.0)
    measures = "It holds for new photos that are taken and chosen as these were."
    if not new.any():
        measures = "It tells nothing of new photos, since these are all copies of supports."
    elif not new.all():
        measures = (
            f"It counts copies of supports. The other {len(right):,} have {right.mean():.1%}, and give the interval."
        )
    mistakes = _mistakes(support, classes, photos, vectors, truth, probabilities)
    return Evaluation(classes, truth, predicted, mistakes, False, interval, measures, warnings)


def of_support(support: Support, held_out: HeldOut, whole: Support) -> Evaluation:
    """By leave-one-out on `support`, which is the part of the `whole` one that stands for new photos."""
    labels, (rows, probabilities) = support.known_labels, held_out
    if not len(rows):
        raise untestable(whole)
    truth, predicted = labels[rows], probabilities.argmax(axis=1)
    sampling = intervals.wilson(truth == predicted, within_classes(support.groups[rows], truth))
    shots = float(count_by_class(support.groups, labels)[np.unique(truth)].mean())
    tested = float(np.isin(labels, truth).mean())
    found = None if support.groups_given else len(np.unique(support.groups)) / len(labels)
    interval = intervals.leave_one_out(sampling, shots, tested, found, len(labels) / len(whole.known_labels))
    measures = "It tells how well the supports predict each other's labels, which it takes to be right. " + (
        "The range holds for new photos if the groups are a random sample of them."
        if support.groups_given
        else "The range allows for photos of one occasion; to narrow it, give groups or test on new photos."
    )
    photos = [support.photo(i) for i in rows]
    mistakes = _mistakes(
        support, support.classes, photos, support.vectors[rows], truth, probabilities, support.groups[rows]
    )
    warnings = _grouped(support) + _atypical(whole)
    if len(whole.labels) > len(whole.known_labels):
        warnings.append(f"It does not show what the pile adds, nor does it hold for suggested supports. {CHECK}.")
    return Evaluation(support.classes, truth, predicted, mistakes, True, interval, measures, warnings)


def untestable(support: Support, what: str = "how well new photos are classified") -> UserError:
    """Why no support can be tested on the others, and what to do."""
    return UserError("\n".join([f"Nothing shows {what}.", *_grouped(support), *_atypical(support)]))


def _grouped(support: Support) -> list[str]:
    """Which supports leave-one-out groups, and which it cannot score."""
    limits, count, single = [], len(support.known_labels), some([str(label) for label in support.single_classes], 20)
    found = len(np.unique(support.groups))
    if found < count and not support.groups_given:
        limits.append(
            f"The {count:,} supports look like {found:,} objects or occasions, so each of those is left out whole. "
            "If that is wrong, give groups."
        )
    if single:
        limits.append(f"These classes show one object or occasion, so they are not scored: {single}. {PHOTOGRAPH}.")
    if bare := some([str(label) for label in support.bare_classes], 20):
        limits.append(f"These classes have a name and no photos, so they are not scored: {bare}. Add photos of them.")
    return limits


def _atypical(support: Support) -> list[str]:
    limits = []
    if added := support.count(ADDED):
        limits.append(
            f"This is the accuracy without the {added:,} added supports, which may have been picked as hard or easy. "
            "To see what they gain, test on new photos; or, if they are a random sample, fit on all."
        )
    if guessed := support.count(GUESSED):
        limits.append(f"{guessed:,} labels are a classifier's own answers, so they are left out. {origins.REMEDY}")
    if suggested := support.count(SUGGESTED):
        limits.append(
            f"{suggested:,} supports were suggested, so they are no random sample, and are left out. {CHECK}."
        )
    return limits


def _mistakes(
    support: Support,
    classes: Sequence[Any],
    photos: Sequence[Photo],
    vectors: Vectors,
    truth: Int[np.ndarray, " images"],
    probabilities: Float[np.ndarray, "images classes"],
    left_out: Int[np.ndarray, " images"] | None = None,
) -> list[Mistake]:
    """The wrong answers, the most confident first. Each image was answered without the supports' group `left_out`."""
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)

    def nearest(i: int, label: int) -> tuple[Photo, ...]:
        own = np.flatnonzero(support.known_labels == label)
        own = own if left_out is None else own[support.groups[own] != left_out[i]]
        best = own[np.argsort(-support.vectors[own] @ vectors[i], kind="stable")[:NEAREST]]
        return tuple(map(support.photo, best))

    def mistake(i: int) -> Mistake:
        labels = classes[truth[i]], classes[predicted[i]]
        shown = nearest(i, predicted[i]), nearest(i, truth[i])
        return Mistake(photos[i].name, *labels, float(confidence[i]), *shown, photos[i].digest)

    return list(map(mistake, sorted(np.flatnonzero(predicted != truth).tolist(), key=lambda i: -confidence[i])))
