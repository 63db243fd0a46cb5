"""The labels and the classes on disk. The files are the only record: they are read before each change."""

import csv
import dataclasses
import io
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from fsl_jax.classifier.classes import check_spelling
from fsl_jax.classifier.origins import LABEL_HEADINGS
from fsl_jax.data import table_cells
from fsl_jax.data.sources.label_csv import refuse_slips
from fsl_jax.data.sources.sample import means_unlabelled
from fsl_jax.data.table_columns import MISSING_VALUE, SEVERAL_LABELS
from fsl_jax.errors import UserError
from fsl_jax.runtime.files import as_cell, write_atomically

LABELS, CLASSES = "labels.csv", "classes.txt"
# The label of a photo that was skipped. `fit` reads it as None.
SKIPPED = "unlabelled"
SUPPORT, CHECK = "train", "test"
LONGEST_NAME = 100


class Row(NamedTuple):
    """A photo's label.

    Attributes:
        split: `SUPPORT` or `CHECK`.
        chosen: why the photo was shown.
        notes: the cells of columns that the user added.
    """

    label: str
    split: str
    chosen: str
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Labels:
    """The rows, by each photo's path from their folder; and the classes, which need no rows."""

    folder: Path
    rows: Mapping[str, Row]
    classes: tuple[str, ...]
    headings: tuple[str, ...] = LABEL_HEADINGS

    @classmethod
    def read(cls, folder: Path) -> Self:
        headings, rows = _read_rows(folder / LABELS)
        named = [_tidy(line) for line in _text(folder / CLASSES).splitlines()]
        classes = dict.fromkeys([*filter(None, named), *(x.label for x in rows.values() if x.label != SKIPPED)])
        refuse_slips(set(classes), str(folder))
        return cls(folder, rows, tuple(classes), headings)

    def changed(self, rows: Mapping[str, Row | None], classes: Iterable[str]) -> Self:
        """Writes these rows and classes to disk. None takes a row away."""
        new = {photo: row for photo, row in {**self.rows, **rows}.items() if row}
        if new != self.rows:
            lines = [(photo, x.label, x.split, x.chosen, *x.notes) for photo, x in new.items()]
            write_table(self.folder / LABELS, [self.headings, *lines])
        if (classes := tuple(classes)) != self.classes:
            write_atomically(self.folder / CLASSES, "".join(f"{name}\n" for name in classes).encode())
        return self.read(self.folder)


def write_table(file: Path, lines: Iterable[Sequence[str]]) -> None:
    csv.writer(text := io.StringIO()).writerows(map(as_cell, line) for line in lines)
    write_atomically(file, text.getvalue().encode("utf-8-sig"))  # By the mark, Excel knows the encoding.


def class_name(typed: str, others: Collection[str]) -> str:
    """A new class's name, if a label file can hold it and it differs enough from the `others`."""
    name = _tidy(typed)
    if not name or len(name) > LONGEST_NAME or any(unicodedata.category(x) in ("Cc", "Cs") for x in name):
        raise UserError(f"A class needs a name of 1 to {LONGEST_NAME} printable characters.")
    if name in others:
        raise UserError(f"There is a class {name!r} already.")
    if means_unlabelled(name) or MISSING_VALUE.fullmatch(name) or SEVERAL_LABELS.match(name):
        raise UserError(f"In a label file, {name!r} would not be read as a class.\nChoose another name.")
    check_spelling([name], others)
    refuse_slips({name, *others}, "your classes")
    return name


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def _text(file: Path) -> str:
    try:
        return file.read_bytes().decode("utf-8-sig") if file.exists() else ""
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not in UTF-8.\nSave it so. In Excel, that is the type 'CSV UTF-8'.") from error


def _read_rows(file: Path) -> tuple[tuple[str, ...], dict[str, Row]]:
    if not (text := _text(file)).strip():
        return LABEL_HEADINGS, {}
    # A spreadsheet may have saved it with another delimiter.
    for delimiter in table_cells.DELIMITERS:
        lines = table_cells.split(text, delimiter, str(file))
        if (headings := tuple(next(lines, (0, ()))[1]))[: len(LABEL_HEADINGS)] == LABEL_HEADINGS:
            break
    else:
        raise UserError(
            f"{file} does not start with the columns {', '.join(LABEL_HEADINGS)}.\n"
            "Put those first or, if the file is not from this page, choose another --output."
        )
    rows: dict[str, Row] = {}
    for number, cells in lines:
        photo, label, split, chosen, *notes = cells + [""] * (len(headings) - len(cells))
        if not (photo and label) or "\n" in label or split not in (SUPPORT, CHECK, ""):
            raise UserError(
                f"{file}, line {number}, needs an image, a label and the split {SUPPORT} or {CHECK}.\n"
                "Correct the row or remove it."
            )
        row = Row(SKIPPED if means_unlabelled(label) else _tidy(label), split or SUPPORT, chosen, tuple(notes))
        if rows.setdefault(photo.replace("\\", "/"), row) != row:
            raise UserError(f"{file}, line {number}, lists {photo} again.\nKeep one row for each photo.")
    return headings, rows
