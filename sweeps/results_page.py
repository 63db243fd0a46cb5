"""Writes the tables of the README and the docs from the files in docs/results/."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from fsl_jax.reporting.comparing import read_published
from fsl_jax.reporting.formats import as_markdown
from fsl_jax.reporting.table import Cell, Row, Table

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
# A table stands between a comment that names it, and one that ends it.
SLOT = re.compile(r"(<!-- (table|headlines): (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
# ATRM's other tables are ablations.
MAIN_TABLES = {("HGNN", "1"), ("HGNN", "2"), ("HGNN", "3"), ("ATRM", "1"), ("ATRM", "2")}


class Headline(NamedTuple):
    """A row of the README: the paper's method, data and transduction, and where our figures are.

    `column` has a place for the shots. `seeds` names a file whose one figure is the 1-shot mean of several runs.
    `shots` has those that were run.
    """

    title: str
    paper: tuple[str, str, str]
    file: str
    column: str = "{}-shot"
    seeds: str = ""
    shots: str = "15"
    backbone: str = "Conv"


HEADLINES = {
    "papers": [
        Headline("HGNN, CUB, inductive", ("HGNN", "cub", "0"), "cub.json"),
        Headline("HGNN, ResNet-12, CUB, inductive", ("HGNN", "cub", "0"), "cub_resnet12.json", backbone="ResNet-12"),
        *(
            Headline(f"{method}, CIFAR-FS, transductive, {steps}", (method, "cifar_fs", "1"), file, "1 per", shots="1")
            for method, steps, file in [
                ("EGNN", "20,000 steps", "scratch_egnn.json"),
                ("EGNN + ATRM", "20,000 steps", "scratch_atrm.json"),
                ("EGNN + ATRM", "60,000 steps of its code's schedule", "scratch_halved.json"),
            ]
        ),
    ],
    "recipes": [
        Headline("HGNN, CUB, inductive", ("HGNN", "cub", "0"), "cub_long.json"),
        Headline(
            "HGNN, mini-ImageNet, inductive",
            ("HGNN", "mini_imagenet", "0"),
            "long.json",
            "mini-ImageNet, {}-shot",
            "seeds.json",
        ),
        Headline("HGNN, CIFAR-FS, inductive", ("HGNN", "cifar_fs", "0"), "long.json", "CIFAR-FS, {}-shot"),
        Headline(
            "EGNN + ATRM, CIFAR-FS, transductive",
            ("EGNN + ATRM", "cifar_fs", "1"),
            "long_transductive.json",
            "{}-shot, 1 per class",
        ),
    ],
}


def filled(page: str) -> str:
    def fill(slot: re.Match[str]) -> str:
        start, kind, name, end = slot.groups()
        table = as_markdown(read_table(_read(name))) if kind == "table" else _headlines(HEADLINES[name])
        return f"{start}\n{table}\n{end}"

    return SLOT.sub(fill, page)


def read_table(stored: dict) -> Table:
    rows = [Row(**row | {"cells": [cell and Cell(**cell) for cell in row["cells"]]}) for row in stored["rows"]]
    return Table(stored["shared"], stored["columns"], rows)


def _read(name: str) -> dict:
    return json.loads((ROOT / "docs/results" / name).read_bytes())


def _headlines(headlines: list[Headline]) -> str:
    published = {
        (
            x["method"],
            data,
            x["transductive"],
            x["shots"],
            "Conv" if x["backbone"].startswith("Conv") else x["backbone"],
        ): x["accuracy"]
        for x in read_published()
        if (x["paper"], x["table"]) in MAIN_TABLES
        for data in x["data"].split()
    }
    lines = ["| | 1 shot: paper | ours | no weights | 5 shots: paper | ours | no weights |", "|---" * 7 + "|"]
    for headline in headlines:
        table, cells = read_table(_read(headline.file)), [headline.title]
        for shots in "15":
            paper = published.get((*headline.paper, shots, headline.backbone), "none")
            if shots not in headline.shots:
                cells += [paper, "not run", ""]
                continue
            [i] = [i for i, name in enumerate(table.columns) if name.startswith(headline.column.format(shots))]
            [ours] = [row.cells[i] for row in table.rows if row.label == headline.paper[0]]
            if headline.seeds and shots == "1":
                [ours] = read_table(_read(headline.seeds)).rows[0].cells
            control = max(row.cells[i].accuracy for row in table.rows if row.kind == "control")
            cells += [paper, f"{ours.accuracy:.2f} ± {ours.ci95:.2f}", f"{control:.2f}"]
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
