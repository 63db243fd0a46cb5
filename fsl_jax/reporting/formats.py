"""A table as Markdown and as LaTeX. Names stay text in both."""

import re
import statistics
from collections.abc import Callable

from fsl_jax.reporting.table import Cell, Table

LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break, LaTeX would read these two as its options.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "σ": r"$\sigma$",
    "−": "$-$",
}


def as_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        # An underscore inside a word has no meaning, and field names are full of them.
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _one_line(text))

    head, *body = (f"| {' | '.join(line)} |" for line in _grid(table, escape, "*{}*"))
    return "\n".join([head, "|---" * (len(table.columns) + 1) + "|", *body, "", escape(table.caption), ""])


def as_latex(table: Table) -> str:
    """Needs the booktabs package."""

    def escape(text: str) -> str:
        return _one_line(text).translate(str.maketrans(LATEX))

    head, *body = (" & ".join(line) + r" \\" for line in _grid(table, escape, r"\textit{{{}}}"))
    tabular = [r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
    opening = [r"\begin{table*}", r"\centering\small", rf"\caption{{{escape(table.caption)}}}"]
    columns = "l" * (len(table.columns) + 1)
    return "\n".join([*opening, rf"\begin{{tabular}}{{{columns}}}", *tabular, r"\end{tabular}", r"\end{table*}", ""])


def _grid(table: Table, escape: Callable[[str], str], italic: str) -> list[list[str]]:
    lines = [["", *map(escape, table.columns)]]
    for row in table.rows:
        label = italic.format(escape(row.label)) if row.kind == "published" else escape(row.label)
        lines.append([label, *(escape(_figures(cell)) if cell else "" for cell in row.cells)])
    return lines


def _figures(cell: Cell) -> str:
    text = f"{cell.accuracy:.2f}" + ("" if cell.ci95 is None else f" ± {cell.ci95:.2f}")
    if len(cell.seeds) > 1:
        text += f", σ {statistics.stdev(cell.seeds):.2f}"
    if cell.lead is not None:
        text += f" ({cell.lead:+z.2f} ± {cell.lead_ci95:.2f})".replace("-", "−")
    return text


def _one_line(text: str) -> str:
    return " ".join(text.encode(errors="backslashreplace").decode().split())
