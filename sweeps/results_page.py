"""Writes the tables of docs/results.md and README.md from the files in docs/results/."""

import json
import re
from pathlib import Path

from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.reporting.formats import as_markdown
from fsl_jax.reporting.runs import method_title
from fsl_jax.reporting.table import Table

ROOT = Path(__file__).parents[1]
PAGES = (ROOT / "docs/results.md", ROOT / "README.md")
# A table stands between a comment that names its files, and one that ends it.
SLOT = re.compile(r"(<!-- table: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str) -> str:
    return SLOT.sub(lambda slot: f"{slot[1]}\n{_table(slot[2].split())}\n{slot[3]}", page)


def _table(names: list[str]) -> str:
    """A report's file gives its table. Several runs' `results.json` give a row each."""
    files = [json.loads((ROOT / "docs/results" / name).read_bytes()) for name in names]
    if "rows" in files[0]:
        return as_markdown(Table.from_json(files[0]))
    lines = ["| | method | shots | accuracy | `nearest_mean_layernorm` | minutes |", "|---|---|---|---|---|---|"]
    for run in files:
        figures = (f"{x['accuracy']:.2f} ± {x['ci95']:.2f}" for x in (run, run["controls"]["nearest_mean_layernorm"]))
        minutes = f"{sum(run['seconds'].values()) / 60:.0f}"
        cells = [BENCHMARKS[run["data"]].title, method_title(run), str(run["shots"]), *figures, minutes]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
