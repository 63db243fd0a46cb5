"""Splitting a label file's text into cells: at a delimiter, at spaces, or as JSON."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from fsl_jax.data.images import SUFFIXES, is_image
from fsl_jax.errors import UserError
from fsl_jax.runtime.files import from_cell

DELIMITERS = (",", ";", "\t", "|")
# Plain lists, such as "images/1.jpg 0". It is tried last.
SPACES = " "
JSON_SUFFIXES = (".json", ".jsonl")
END_OF_PATH = re.compile(rf"({'|'.join(map(re.escape, SUFFIXES))})[\"']?\s", re.IGNORECASE)
NUMBER = re.compile(r"-?\d+(\.\d*)?")

# A row's line number, and its cells. In JSON, the number counts the records.
Line = tuple[int, list[str]]


def forms(name: str) -> tuple[str, ...]:
    """The ways in which a file of this name may be split."""
    return tuple(x for x in JSON_SUFFIXES if name.lower().endswith(x)) or (*DELIMITERS, SPACES)


def split(text: str, form: str, title: str) -> Iterator[Line]:
    """The rows that are not blank, with their cells trimmed."""
    if form in JSON_SUFFIXES:
        return _json_lines(text, form, title)
    if form == SPACES:
        lines = enumerate(io.StringIO(text, newline=None), 1)
        return ((number, _split_at_spaces(line.strip())) for number, line in lines if line.strip())
    return _delimited(text, form, title)


def cell_at(cells: list[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def _delimited(text: str, delimiter: str, title: str) -> Iterator[Line]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [from_cell(cell.strip()) for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{title}, line {reader.line_num}: {error}.\nLook for a quote that is not closed.") from error


def _split_at_spaces(line: str) -> list[str]:
    """A path may hold spaces, up to its extension. So may a label after it, but numbers are columns."""
    if end := END_OF_PATH.search(line):
        file, rest = line[: end.end()].strip(), line[end.end() :].strip()
    else:
        file, rest = line.split()[0], line[len(line.split()[0]) :].strip()
    numbers = [bool(NUMBER.fullmatch(word)) for word in rest.split()]
    # With the label first, spaces could belong to either. One number after a word is a part of it, as in "iPhone 12".
    several = (not end and is_image(line)) or not rest or numbers[0] or numbers[-2:] == [True, True]
    return [cell.strip("\"'") for cell in (file, *(rest.split() if several else [rest]))]


def _json_lines(text: str, form: str, title: str) -> Iterator[Line]:
    try:
        if form == ".jsonl":
            records = {i: json.loads(line) for i, line in enumerate(io.StringIO(text, newline=None), 1) if line.strip()}
        else:
            records = dict(enumerate(_records(json.loads(text, object_pairs_hook=_without_repeats)), 1))
        keys = list(dict.fromkeys(key for record in records.values() for key in record.keys()))  # noqa: SIM118
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{title} is not JSON with a record for each image, or in FiftyOne's form ({error}).\n"
            "Export the labels as CSV, and give that."
        ) from error
    yield 0, keys
    yield from ((number, [_cell(record.get(key)) for key in keys]) for number, record in records.items())


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"{key} has two values")
    return found


def _records(content: Any) -> list[Any]:
    """From a list of records, from {image: label}, or from FiftyOne's {"classes": [...], "labels": {image: number}}."""
    if isinstance(content, list):
        return content
    labels, classes = (content["labels"], content.get("classes")) if "labels" in content else (content, None)
    names = {str(i): name for i, name in enumerate(classes or ())}

    def name(label: Any) -> Any:
        label = label["label"] if isinstance(label, dict) else label
        if isinstance(label, list):
            raise ValueError("it holds lists in place of labels")
        if label is None:
            return "unlabelled"
        if names and isinstance(label, int | float) and str(label) not in names:
            raise ValueError(f"there is no class {label}")
        return names.get(str(label), label)

    return [{"file": file, "label": name(label)} for file, label in labels.items()]


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
