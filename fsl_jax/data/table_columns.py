"""Deciding which column of a label file holds the files, and which the labels, splits and groups."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from fsl_jax.data.images import SUFFIXES, is_image
from fsl_jax.data.settings import SUBFOLDERS, ReadOptions
from fsl_jax.data.table_cells import JSON_SUFFIXES, SPACES, Line, cell_at, forms, split
from fsl_jax.data.table_files import FileFinder, cell_path
from fsl_jax.errors import UserError, some

FILE_HEADINGS = ("id", "image", "image id", "image name", "img", "file", "file name", "filename", "path", "name")
LABEL_HEADINGS = ("label", "labels", "class", "class name", "category", "choice", "target")
# What pandas calls the column of row numbers that it writes.
INDEX_HEADINGS = ("", "unnamed: 0")
ONE_HOT = {"": False, "0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}
ONE_HOT_ADVICE = ". If each class is a column of ones and zeros, keep only those and the files"
# Roboflow's name for its table, which has a column of ones and zeros for each class.
ONE_HOT_TABLE = "_classes.csv"
# What pandas, R, databases and spreadsheets write for no value.
MISSING_VALUE = re.compile(r"NaN|nan|NA|N/A|n/a|<NA>|NULL|null|-?inf|#N/A|#[\w/]+[!?]|\?")
# A list or a record in JSON.
SEVERAL_LABELS = re.compile(r'\{"|\["|\[\{|\[[\d, ]*\]$')
SURVEYED_ROWS = 200

# A way to split the text, and a column under it.
Place = tuple[str, int]


class NoImagesListed(UserError):
    """A text file names no image that exists."""


class Table(NamedTuple):
    """A label file as cells. `header` is empty if it has none.

    Attributes:
        other_columns: those that have values and may hold the labels.
        one_hot_columns: those of them that are classes, each marked by a 1.
    """

    title: str
    header: list[str]
    body: list[Line]
    file_column: int
    other_columns: Collection[int] = ()
    one_hot_columns: Collection[int] = ()

    @property
    def headings(self) -> list[str]:
        return [_plain(heading) for heading in self.header]

    @property
    def split_column(self) -> int | None:
        return self.headings.index("split") if "split" in self.headings else None

    def column_name(self, column: int) -> str:
        return cell_at(self.header, column) or f"column {column + 1}"


def parse(text: str, finder: FileFinder, options: ReadOptions) -> Table:
    form, column = _file_column(text, finder, options)
    lines = list(split(text, form, finder.title))
    first = 1 if form in JSON_SUFFIXES else _first_row(lines, column, finder)
    header = lines[first - 1][1] if first else []
    table = Table(finder.title, header, [line for line in lines[first:] if line[1] != header], column)
    headings, taken = table.headings, {column, table.split_column, *_group_columns(table, options)}
    others = [i for i in _filled(table) if i not in taken]
    if len(others) > 1 and headings and headings[0] in INDEX_HEADINGS:
        others = [i for i in others if i]
    binary = _binary(table, others)
    only_binary = binary == others and not any(headings[i] in LABEL_HEADINGS for i in binary)
    one_hot = len(binary) > 1 and (only_binary or finder.table.endswith(ONE_HOT_TABLE))
    return table._replace(other_columns=others, one_hot_columns=binary if one_hot else ())


def _file_column(text: str, finder: FileFinder, options: ReadOptions) -> Place:
    """The delimiter and column that name the most images that exist, so any header or none will do."""
    title = finder.title
    surveys = {x: list(itertools.islice(split(text, x, title), SURVEYED_ROWS)) for x in forms(finder.table)}
    columns: dict[Place, list[str]] = defaultdict(list)
    for delimiter, lines in surveys.items():
        for _, cells in lines:
            for column, cell in enumerate(cells if len(cells) > 1 else ()):
                columns[delimiter, column].append(cell)
    if wanted := options.file_column:
        named = {place: cells for place, cells in columns.items() if _plain(wanted) in map(_plain, cells)}
        columns = named or {place: cells for place, cells in columns.items() if str(place[1] + 1) == wanted}
        if not columns:
            raise UserError(
                f"{title} has no column {wanted!r}.\nSet {options.prefix}file_column to a heading or a number from 1."
            )
    delimited = {place: cells for place, cells in columns.items() if place[0] != SPACES}
    for candidates in (delimited, columns):
        for exists in (finder.as_written, finder.has_name):
            counts = {x: sum(is_image(cell_path(y)) and bool(exists(y)) for y in candidates[x]) for x in candidates}
            if any(counts.values()):
                return max(counts, key=counts.__getitem__)
    if not any(is_image(cell_path(cell)) for cells in delimited.values() for cell in cells[1:]) or wanted:
        for candidates in (delimited, columns):
            if place := _id_column(candidates, title, finder, options):
                return place
    raise NoImagesListed(
        f"No row of {title} has both a label and an image file that exists.{_what_was_tried(surveys, columns)}\n"
        "Write rows such as images/1.jpg,cat, and keep the label file in a folder that holds the images at any depth. "
        "Paths that lead out of that folder work if you give the label file itself as the path."
    )


def label_reader(table: Table, options: ReadOptions, classes: Collection[str] = ()) -> Callable[[Line], str]:
    """A function from a row to its label.

    Args:
        classes: if no heading tells, the labels are in the column that holds only these.
    """
    choose = f"set {options.prefix}label_column to its heading or its number from 1"
    if wanted := options.label_column:
        columns = _named(table, wanted) - {table.split_column}
    elif table.one_hot_columns:
        names = [table.header[i] for i in table.one_hot_columns]
        if len(set(names) - {""}) < len(names):
            raise UserError(
                f"The row above the images in {table.title} names the classes {some([repr(x) for x in names])}.\n"
                "Give each column a name of its own there."
            )
        return lambda line: _one_hot_label(table, line, choose)
    else:
        headed = next(filter(None, (_named(table, heading) for heading in LABEL_HEADINGS)), set())
        of_classes = {i for i in table.other_columns if all(cell_at(x, i) in classes for _, x in table.body)}
        columns = headed - _group_columns(table, options) or of_classes or set(table.other_columns)
    if len(columns) != 1:
        if not (wanted or table.other_columns) and (groups := _group_columns(table, options)):
            raise UserError(
                f"{table.title} has only the column {table.column_name(min(groups))!r}, which says which photos show "
                f"one object.\nIf it holds the labels, {choose}; if not, add a column with the heading 'label'."
            )
        advice = ONE_HOT_ADVICE * (len(_binary(table, table.other_columns)) > 1)
        raise _unclear_labels(table, table.other_columns, wanted, choose + advice)
    column = columns.pop()
    return lambda line: " ".join(_label(table, line, column).split())


def group_column(table: Table, options: ReadOptions) -> int | None:
    columns = _group_columns(table, options)
    if len(columns) > 1 or (not columns and options.groups not in (None, SUBFOLDERS)):
        choose = f"set groups to its heading or its number from 1, or to {SUBFOLDERS!r}"
        raise _unclear_labels(table, [*table.other_columns, *columns], options.groups or "group", choose)
    return min(columns, default=None)


def _group_columns(table: Table, options: ReadOptions) -> set[int]:
    """Those that `groups` names, or else those headed `group` that the user has not named for the labels."""
    if options.groups and options.groups != SUBFOLDERS:
        return _named(table, options.groups)
    return _named(table, "group") - (_named(table, options.label_column) if options.label_column else set())


def _named(table: Table, name: str) -> set[int]:
    """The columns with this heading, or else with this number from 1. The files' is not among them."""
    headed = {i for i, heading in enumerate(table.headings) if heading == _plain(name)} - {table.file_column}
    numbered = {i for i in _filled(table) if str(i + 1) == name} if name.isdigit() else set()
    return headed or numbered - {table.file_column}


def _filled(table: Table) -> list[int]:
    return sorted({i for _, cells in table.body for i, cell in enumerate(cells) if cell})


def _binary(table: Table, columns: Collection[int]) -> list[int]:
    return [
        i for i in columns if i < len(table.header) and all(cell_at(x, i).lower() in ONE_HOT for _, x in table.body)
    ]


def _id_column(columns: dict[Place, list[str]], title: str, finder: FileFinder, options: ReadOptions) -> Place | None:
    """The column of image names without extensions. Labels and row numbers may look like those too."""
    ids = {place: [cell for cell in cells if finder.has_name(cell)] for place, cells in columns.items()}
    if not (most := max((len(set(cells)) for cells in ids.values()), default=0)):
        return None
    likely = [place for place, cells in ids.items() if 2 * len(set(cells)) > most]
    likely = [place for place in likely if len(set(ids[place])) == len(ids[place])] or likely
    likely = [place for place in likely if _plain(columns[place][0]) in FILE_HEADINGS] or likely
    if len(likely) > 1:
        shown = [f"column {column + 1} ({ids[delimiter, column][0]!r})" for delimiter, column in likely]
        raise UserError(
            f"It is unclear which column of {title} names the images: {some(shown)}.\n"
            f"Set {options.prefix}file_column to its heading or its number from 1."
        )
    return likely[0]


def _what_was_tried(surveys: dict[str, list[Line]], columns: dict[Place, list[str]]) -> str:
    if image := next((cell for cells in columns.values() for cell in cells if is_image(cell_path(cell))), None):
        return f" No image was found for {image!r}."
    lines = max(surveys.values(), key=lambda rows: sum(len(cells) for _, cells in rows))[:2]
    return f" Line {lines[-1][0]} was read as: {some([repr(cell[:80]) for cell in lines[-1][1]])}." if lines else ""


def _first_row(lines: list[Line], column: int, finder: FileFinder) -> int:
    """Where the data start. A first row whose file is missing or misspelt must not pass for the header."""

    def names_a_file(cell: str) -> bool:
        if is_image(cell_path(cell)):
            return True
        stem = cell.rpartition(".")[0] or cell
        meant = (stem + suffix for usual in SUFFIXES for suffix in (usual, usual.upper()))
        if not cell or _plain(cell) in FILE_HEADINGS:
            return False
        return any(map(finder.as_written, meant)) or (by_id and finder.has_name(cell))

    files = [cell_at(cells, column) for _, cells in lines]
    by_id = 2 * sum(is_image(cell_path(cell)) for cell in files) < len(files) - 1
    first = next((i for i, cell in enumerate(files) if names_a_file(cell)), 0)
    while first and _looks_like_data(lines[first - 1][1], lines[first:], column, by_id):
        first -= 1
    return first


def _looks_like_data(cells: list[str], below: list[Line], column: int, by_id: bool) -> bool:
    """Whether it shares its folder with a row below it or, in a table of ids, has digits or shares its label."""
    file = cell_at(cells, column)
    if not file or _plain(file) in FILE_HEADINGS or sum(map(bool, cells)) < 2:
        return False

    def traits(row: list[str]) -> set[tuple[int, str]]:
        return {(i, cell_path(cell).rpartition("/")[0] if i == column else cell) for i, cell in enumerate(row)}

    others = set().union(*(traits(row) for _, row in below[:SURVEYED_ROWS] if row != cells))
    shared = {i for i, text in traits(cells) & others if text}
    return column in shared or (by_id and bool(shared or re.search(r"\d", file)))


def _unclear_labels(table: Table, columns: Collection[int], wanted: str | None, choose: str) -> UserError:
    if not columns:
        return UserError(f"{table.title} lists images, but no labels.\nAdd a column with the heading 'label'.")
    number, cells = table.body[0]
    shown = [f"{table.column_name(i)} ({cell_at(cells, i)[:30]!r})" for i in columns]
    problem = f"It is unclear which column of {table.title} holds the labels"
    if wanted:
        problem = f"{table.title} has no single column {wanted!r}"
    return UserError(f"{problem}. Beside the file, line {number} has: {some(shown, 12)}.\nChoose one, and {choose}.")


def _label(table: Table, line: Line, column: int) -> str:
    number, cells = line
    label, width = cell_at(cells, column), len(table.header)
    if not label or MISSING_VALUE.fullmatch(label):
        file, only = cell_at(cells, table.file_column), f", only {label!r}, which marks a missing value" * bool(label)
        raise UserError(
            f"{table.title}, line {number}, has no label for {file!r}{only}.\n"
            f"Give it {'another name' if label else 'one'}, write 'unlabelled', or remove the row."
        )
    if "\n" in label or "\r" in label or (column == width - 1 and any(cells[width:])):
        raise UserError(f"{table.title}, line {number}: the label runs on past its cell.\nCheck its quotes.")
    if SEVERAL_LABELS.match(label):
        raise UserError(f"{table.title}, line {number}, has several labels: {label}.\nKeep one, or remove the row.")
    return label


def _one_hot_label(table: Table, line: Line, choose: str) -> str:
    number, cells = line
    marked = [table.header[i] for i in table.one_hot_columns if ONE_HOT[cell_at(cells, i).lower()]]
    if len(marked) != 1:
        raise UserError(
            f"{table.title}, line {number}, marks {cell_at(cells, table.file_column)} as "
            f"{' and '.join(marked) or 'no class'}, but an image has exactly one class.\n"
            f"Keep a single 1 in the row, or remove the row. If one column alone holds the labels, {choose}."
        )
    return marked[0]


def _plain(heading: str) -> str:
    return heading.lower().replace("_", " ")
