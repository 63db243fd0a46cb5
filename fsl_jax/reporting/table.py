"""A report's figures, apart from how they were found and how they are shown."""

import dataclasses
from typing import Any, Self

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Cell:
    """Per cent, with the half-widths of 95% intervals over episodes.

    Attributes:
        seeds: each training seed's accuracy. `accuracy` is their mean.
        lead: the mean difference to the row's baseline, on the same episodes.
    """

    accuracy: float
    ci95: float | None = None
    seeds: list[float] = dataclasses.field(default_factory=list)
    lead: float | None = None
    lead_ci95: float | None = None


@dataclasses.dataclass(frozen=True)
class Row:
    """A cell, or None, for each column.

    Attributes:
        kind: `run`, `control` or `published`.
        baseline: the label of what it is paired with.
        runs: the workdirs behind it.
    """

    label: str
    kind: str
    cells: list[Cell | None]
    baseline: str | None = None
    runs: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows of methods and columns of evaluations. `shared` is what all columns have in common."""

    shared: str
    columns: list[str]
    rows: list[Row]

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        rows = [Row(**row | {"cells": [cell and Cell(**cell) for cell in row["cells"]]}) for row in stored["rows"]]
        return cls(stored["shared"], stored["columns"], rows)

    @property
    def caption(self) -> str:
        sentences = [f"Accuracy in per cent, with 95% intervals over episodes: {self.shared}."]
        baselines = list(dict.fromkeys(row.baseline for row in self.rows if row.baseline))
        if baselines:
            named = baselines[0] if len(baselines) == 1 else "the nearest row above that has none"
            sentences.append(f"In brackets, the paired lead over {named}.")
        if counts := sorted({len(cell.seeds) for row in self.rows for cell in row.cells if cell} - {0, 1}):
            seeds = " or ".join(map(str, counts))
            sentences.append(f"A figure with σ is the mean of {seeds} training seeds, and σ their standard deviation.")
        return " ".join(sentences)
