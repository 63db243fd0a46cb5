"""A report's table as dots with intervals: a panel for each column."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fsl_jax.figures.page import BLUE, GREY, VERMILION, WIDTH, new_page, tidy
from fsl_jax.figures.text import NORMAL, SMALL, legible, literal, shorten
from fsl_jax.reporting.table import Cell, Table

COLOURS = {"run": BLUE, "control": VERMILION, "published": GREY}
PANELS, ROW_INCHES, LABEL_INCHES = 4, 0.19, 2.6


def draw_comparison(table: Table, leads: bool = False) -> Figure:
    """Each row's accuracy or, with `leads`, its paired lead over its baseline."""
    rows = [row for row in table.rows if row.baseline or not leads]
    across = min(len(table.columns), PANELS)
    down = -(-len(table.columns) // across)
    baselines = " or ".join(dict.fromkeys(row.baseline for row in rows if row.baseline))
    shown = f"Paired lead over {baselines}" if leads else "Accuracy"
    seeds = any(len(cell.seeds) > 1 for row in rows for cell in row.cells if cell)
    caption = f"{shown}, with 95% intervals over episodes: {table.shared}."
    page = new_page(WIDTH, down * (ROW_INCHES * len(rows) + 0.75), caption, "Ticks mark training seeds." * seeds)
    panels = page.subplots(down, across, sharey=True, sharex=leads, squeeze=False).ravel()
    for axes in panels[len(table.columns) :]:
        axes.remove()
    for i, (axes, column) in enumerate(zip(panels, table.columns, strict=False)):
        title = legible(column).replace(", ", ",\n" if across > 2 else ", ")
        axes.set_title(title, **literal(title, NORMAL))
        for place, row in enumerate(rows):
            if cell := row.cells[i]:
                _mark(axes, place, cell, COLOURS[row.kind], leads)
        if leads:
            axes.axvline(0, color=GREY, linewidth=0.6)
        names = [shorten(row.label, LABEL_INCHES, SMALL) for row in rows]
        axes.set_yticks(range(len(rows)), names, **literal("".join(names), SMALL))
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="y", color=GREY, alpha=0.2, linewidth=0.4)
        axes.spines[["top", "right"]].set_visible(False)
        tidy(axes, "Lead (points)" if leads else "Accuracy (%)")
    return page


def _mark(axes: Axes, place: int, cell: Cell, colour: str, lead: bool) -> None:
    value, interval = (cell.lead, cell.lead_ci95) if lead else (cell.accuracy, cell.ci95)
    if value is None:
        return
    axes.errorbar(value, place, xerr=interval, fmt="o", markersize=3, color=colour, elinewidth=1)
    if len(cell.seeds) > 1:
        each = [seed - cell.accuracy + value for seed in cell.seeds]
        axes.plot(each, [place] * len(each), "|", markersize=7, markeredgewidth=0.5, color=colour)
