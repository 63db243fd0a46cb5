"""Changes to the labels and the classes, each of which can be undone."""

import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from fsl_jax.classifier.labelling.label_files import SKIPPED, Labels, Row, class_name
from fsl_jax.errors import UserError

Rows = Mapping[str, Row | None]


class Change(NamedTuple):
    """The rows that it changed, before and after it, and the classes before it.

    Attributes:
        key: by this a page names the change that it offered to undo, since another tab may have made a later one.
    """

    key: str
    description: str
    before: Rows
    after: Rows
    classes: tuple[str, ...]


class Editor:
    """Call `refresh` before each use, since the files may be edited meanwhile.

    Attributes:
        overwritten: the labels that another program has changed or removed, as when a spreadsheet saves an older copy.
    """

    def __init__(self, folder: Path) -> None:
        self.labels = Labels.read(folder)
        self.history: list[Change] = []
        self.overwritten: dict[str, Row] = {}

    def refresh(self) -> None:
        found = Labels.read(self.labels.folder)
        ours, theirs = {**self.labels.rows, **self.overwritten}, {x: row.label for x, row in found.rows.items()}
        self.overwritten = {photo: row for photo, row in ours.items() if theirs.get(photo) != row.label}
        self.labels = found

    def label(self, photo: str, row: Row, shown: str, new_class: bool = False) -> None:
        """`shown` is the label that the page showed the photo with. A photo that has a row keeps its split."""
        old, classes = self.labels.rows.get(photo), self.labels.classes
        if new_class:
            row = row._replace(label=class_name(row.label, classes))
        elif row.label not in (*classes, SKIPPED):
            raise UserError(f"The class {row.label!r} has been renamed or removed meanwhile.\nChoose again.")
        if old and old.label not in (shown, row.label):
            raise UserError(
                f"That photo was labelled {old.label!r} meanwhile, in another tab or in the file, and stays so.\n"
                "You can change it under Labels."
            )
        if old:
            row = old._replace(label=row.label, chosen=row.chosen if old.split == row.split else old.chosen)
        done = "Skipped" if row.label == SKIPPED else f"{row.label}:"
        self._apply(f"{done} {Path(photo).name}", {photo: row}, [*classes, *[row.label] * new_class])

    def add_classes(self, typed: Iterable[str]) -> None:
        classes = list(self.labels.classes)
        for name in filter(str.strip, typed):
            classes.append(class_name(name, classes))
        self._apply("Added classes", {}, classes)

    def rename(self, old: str, typed: str) -> None:
        if old not in self.labels.classes:
            raise UserError(f"The class {old!r} has been renamed or removed meanwhile.")
        new = class_name(typed, [name for name in self.labels.classes if name != old])
        rows = {photo: row._replace(label=new) for photo, row in self.labels.rows.items() if row.label == old}
        self._apply(f"Renamed {old} to {new}", rows, [new if name == old else name for name in self.labels.classes])

    def remove_class(self, name: str) -> None:
        if any(row.label == name for row in self.labels.rows.values()):
            raise UserError(f"The class {name!r} has photos.\nGive them other labels first.")
        self._apply(f"Removed {name}", {}, [other for other in self.labels.classes if other != name])

    def restore(self) -> None:
        rows = {x: self.labels.rows.get(x, row)._replace(label=row.label) for x, row in self.overwritten.items()}
        self._apply(f"Restored {len(rows):,} labels", rows, self.labels.classes)

    def undo(self, key: str) -> Change:
        if not self.history or self.history[-1].key != key:
            raise UserError("That is no longer the latest change, so nothing was undone.")
        change = self.history[-1]
        if any(self.labels.rows.get(photo) != row for photo, row in change.after.items()):
            self.history.pop()
            raise UserError("That label has been edited in the file since, so nothing was undone.")
        self.labels = self.labels.changed(change.before, change.classes)
        return self.history.pop()

    def _apply(self, description: str, rows: Rows, classes: Iterable[str]) -> None:
        old = self.labels
        self.labels = old.changed(rows, classes)
        self.overwritten = {photo: row for photo, row in self.overwritten.items() if photo not in rows}
        if self.labels != old:
            before, after = ({photo: x.rows.get(photo) for photo in rows} for x in (old, self.labels))
            self.history.append(Change(uuid.uuid4().hex, description, before, after, old.classes))
