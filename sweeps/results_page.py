"""Writes the tables of the README and the docs from the files in docs/results/."""

import json
import re
from pathlib import Path

from fsl_jax.reporting.comparing import read_published
from fsl_jax.reporting.formats import as_markdown
from fsl_jax.reporting.table import Cell, Row, Table

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
# A table stands between a comment that names its files, and one that ends it.
SLOT = re.compile(r"(<!-- (?:table|papers): (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
# The README's rows: a title; our figures' file, row and columns; the paper's method, data and transduction.
HEADLINES = [
    ("HGNN, mini-ImageNet", "long.json", "HGNN", "mini-ImageNet, {}-shot", ("HGNN", "mini_imagenet", "0")),
    ("HGNN, CIFAR-FS", "long.json", "HGNN", "CIFAR-FS, {}-shot", ("HGNN", "cifar_fs", "0")),
    ("EGNN + ATRM, CIFAR-FS", "long_inductive.json", "EGNN + ATRM", "{}-shot", ("EGNN + ATRM", "cifar_fs", "0")),
    (
        "the same, seeing five test images at once",
        "long_transductive.json",
        "EGNN + ATRM",
        "{}-shot, 1 per class",
        ("EGNN + ATRM", "cifar_fs", "1"),
    ),
]


def filled(page: str) -> str:
    def fill(slot: re.Match[str]) -> str:
        table = _headlines() if slot[1].startswith("<!-- papers") else as_markdown(read_table(_read(slot[2])))
        return f"{slot[1]}\n{table}\n{slot[3]}"

    return SLOT.sub(fill, page)


def read_table(stored: dict) -> Table:
    rows = [Row(**row | {"cells": [cell and Cell(**cell) for cell in row["cells"]]}) for row in stored["rows"]]
    return Table(stored["shared"], stored["columns"], rows)


def _read(name: str) -> dict:
    return json.loads((ROOT / "docs/results" / name).read_bytes())


def _headlines() -> str:
    fields = ("method", "data", "transductive", "shots")
    small = [x for x in read_published() if x["backbone"].startswith("Conv") and x["table"] in ("1", "2")]
    published = {tuple(x[field] for field in fields): x["accuracy"] for x in small}
    lines = ["| | 1 shot: paper | ours | 5 shots: paper | ours |", "|---|---|---|---|---|"]
    for title, name, label, column, paper in HEADLINES:
        table, cells = read_table(_read(name)), [title]
        [row] = [row for row in table.rows if row.label == label]
        for shots in "15":
            [ours] = [
                x for own, x in zip(table.columns, row.cells, strict=True) if own.startswith(column.format(shots))
            ]
            cells += [published.get((*paper, shots), "none"), f"**{ours.accuracy:.2f}** ± {ours.ci95:.2f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, ""])


def trim(file: Path) -> None:
    """Keeps a report's figures, a row to a line. Its runs' settings are in the sweep files."""
    table = _read(file.name)
    rows = ",\n".join(json.dumps(row, ensure_ascii=False) for row in table["rows"])
    shared, columns = (json.dumps(table[key], ensure_ascii=False) for key in ("shared", "columns"))
    file.write_text(f'{{"shared": {shared},\n"columns": {columns},\n"rows": [\n{rows}\n]}}\n', "utf-8")


if __name__ == "__main__":
    for path in ROOT.glob("docs/results/*.json"):
        trim(path)
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
