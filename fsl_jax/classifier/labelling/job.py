"""The loop of labelling: the classifier so far, the batches of photos to show, and saving."""

import itertools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fsl_jax.classifier import suggesting
from fsl_jax.classifier.classes import natural_order
from fsl_jax.classifier.classifier import Classifier
from fsl_jax.classifier.encoder import Item, unit_vectors
from fsl_jax.classifier.examples import Examples
from fsl_jax.classifier.labelling.editing import Editor
from fsl_jax.classifier.labelling.label_files import CHECK, SKIPPED, SUPPORT, Row, write_table
from fsl_jax.classifier.labelling.photos import Photos, shuffled
from fsl_jax.classifier.neighbours import BLOCK_ROWS
from fsl_jax.classifier.origins import ANSWER_HEADINGS, DRAWN, SUGGESTED
from fsl_jax.classifier.sorting import numbered
from fsl_jax.errors import UserError

BATCH = 20
# Suggestions wait until this many photos are embedded.
FIRST_PHOTOS = 200
# The kinds of batch, each with what the label file says of its photos.
KINDS = {"suggested": "suggested", "check": "at random", "doubtful": "doubtful", "doubted": "seen again"}
CLASSIFIER = "classifier.safetensors"


class Question(NamedTuple):
    """A photo to label, with its row when it was chosen, and the classifier's guess if that may be shown."""

    photo: str
    row: Row | None
    guess: str | None = None
    probability: float | None = None


class Job:
    """The classifier is fitted again for each batch, so that a single label takes no time."""

    def __init__(self, photos: Photos, editor: Editor) -> None:
        self.photos, self.editor = photos, editor
        self.latest: Classifier | None = None
        self.batches: dict[str, list[Question]] = {kind: [] for kind in KINDS}
        self._fitted_on: object = None
        self._check_order = shuffled(photos.files, "check")

    @property
    def rows(self) -> Mapping[str, Row]:
        return self.editor.labels.rows

    @property
    def waiting(self) -> bool:
        return self.photos.done < min(len(self.rows) + FIRST_PHOTOS, self.photos.total) and not self.photos.failure

    def question(self, kind: str) -> Question | None:
        """The first open one of the batch, or of a new batch."""
        while not (found := self._first_open(kind)) and (kind == "check" or not self.waiting):
            self.batches[kind] = [x for x in self._new_batch(kind) if x.photo not in self.photos.problems]
            if not self.batches[kind]:
                break
        return found

    def answer(self, kind: str, photo: str, label: str, shown: str, new_class: bool) -> None:
        row = Row(label, CHECK if kind == "check" else SUPPORT, KINDS[kind])
        self.editor.label(photo, row, shown, new_class)

    def undo(self, key: str) -> str | None:
        """If that takes back one photo's label, it is asked for again. Returns the kind of its batch."""
        change = self.editor.undo(key)
        (photo, row), *others = [*change.after.items()] or [("", None)]
        if others or not row or change.before[photo]:
            return None
        kind = next((kind for kind, chosen in KINDS.items() if chosen == row.chosen), "suggested")
        if all(x.photo != photo for x in self.batches[kind]):
            self.batches[kind].insert(0, Question(photo, None))
        return kind

    def classifier(self) -> Classifier | None:
        """From the labels as they are now. None until two classes have a photo."""
        if self._fitted_on != (state := (self.rows, len(self.photos.items))):
            self.latest, self._fitted_on = self._fit(), state
        return self.latest

    def save(self, accept: float | None) -> tuple[Path, Path, int]:
        """Writes the classifier and its answers. Returns their files, and how many photos are answered."""
        if (classifier := self.classifier()) is None:
            raise UserError("There is no classifier yet.\nLabel photos of at least two classes.")
        folder, lowest = self.editor.labels.folder, classifier.lowest_accepted(accept)
        lines = [(photo, row.label, "", "", "you") for photo, row in self.rows.items() if photo in self.photos.files]
        for photo, _, guess, probability in self._guesses(classifier, self._unlabelled()):
            label, to_review = (guess, "") if probability >= lowest else ("", guess)  # type: ignore[operator]
            lines.append((photo, label, f"{probability:.7g}", to_review, "classifier" if label else ""))  # type: ignore[arg-type]
        classifier.save(folder / CLASSIFIER)
        # Earlier answers stay, since a person may have filled them in.
        answers = next(folder / name for name in numbered("answers", ".csv") if not os.path.lexists(folder / name))
        write_table(answers, [(*ANSWER_HEADINGS, "to_review", "labelled_by"), *sorted(lines)])
        return folder / CLASSIFIER, answers, len(lines)

    def _first_open(self, kind: str) -> Question | None:
        still_open = (x for x in self.batches[kind] if self.rows.get(x.photo) == x.row)
        return next((x for x in still_open if self.photos.can_show(x.photo)), None)

    def _new_batch(self, kind: str) -> list[Question]:
        classifier = self.classifier()
        if kind == "check":  # It shows no guess, since people agree with one too readily.
            drawn = (x for x in self._check_order if x not in self.rows and x not in self.photos.problems)
            return [Question(photo, None) for photo in itertools.islice(drawn, BATCH)]
        checked = {item.digest for item in self._seen_as(CHECK)}  # Learning their copies would spoil the check set.
        pile = {photo: item for photo, item in self._unlabelled().items() if item.digest not in checked}
        if kind == "suggested" and pile:
            vectors, seen = unit_vectors(pile.values()), self._seen_as(SUPPORT)
            regression = classifier.regression if classifier else None
            picks = suggesting.suggest(vectors, BATCH, unit_vectors(seen) if seen else vectors[:0], regression)
            names = list(pile)
            chosen = {names[i]: pile[names[i]] for i in picks}
            return self._guesses(classifier, chosen) if classifier else [Question(x, None) for x in chosen]
        if kind == "doubtful" and classifier:
            return sorted(self._guesses(classifier, pile), key=lambda x: x.probability or 0)[:BATCH]
        return self._doubted(classifier) if kind == "doubted" and classifier else []

    def _doubted(self, classifier: Classifier) -> list[Question]:
        names = {item.name: photo for photo, item in self.photos.embedded(self.rows).items()}
        doubted = [(names[x.name], x.predicted) for x in classifier.audit().suspects if x.doubted]
        return [Question(x, self.rows[x], guess) for x, guess in doubted if self.rows[x].chosen != KINDS["doubted"]]

    def _fit(self) -> Classifier | None:
        # A photo that was skipped is no support, but in the check set it is a mistake.
        wanted = [photo for photo, row in self.rows.items() if row.label != SKIPPED or row.split == CHECK]
        items = self.photos.embedded(wanted)
        rows = [self.rows[photo] for photo in items]
        if len({row.label for row in rows if row.split == SUPPORT}) < 2:
            return None
        examples = Examples.of(list(items.values()), [None if row.label == SKIPPED else row.label for row in rows])
        examples = examples._replace(origins=[DRAWN if row.split == CHECK else SUGGESTED for row in rows])
        return Classifier.from_examples(
            self.photos.model, examples, natural_order, pile=list(self._unlabelled().values())
        )

    def _unlabelled(self) -> dict[str, Item]:
        items, problems = self.photos.items.copy(), self.photos.problems
        return {x: items[x] for x in self.photos.files if x in items and x not in self.rows and x not in problems}

    def _seen_as(self, split: str) -> list[Item]:
        return list(self.photos.embedded([x for x, row in self.rows.items() if row.split == split]).values())

    def _guesses(self, classifier: Classifier, photos: Mapping[str, Item]) -> list[Question]:
        items = list(photos.values())
        found: list[tuple[int, float]] = []
        for start in range(0, len(items), BLOCK_ROWS):
            block = classifier.regression(unit_vectors(items[start : start + BLOCK_ROWS]))[0]
            found += zip(np.argmax(block, axis=1).tolist(), block.max(axis=1).tolist(), strict=True)
        return [Question(x, None, classifier.classes[i], p) for x, (i, p) in zip(photos, found, strict=True)]
