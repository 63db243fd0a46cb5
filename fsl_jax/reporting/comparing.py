"""From runs to a table: seeds are pooled, rows are paired episode by episode, and the papers' figures are added."""

import csv
import dataclasses
from collections.abc import Iterable, Sequence
from importlib import resources

import numpy as np

from fsl_jax.errors import UserError, some, unknown
from fsl_jax.evaluation.episodic import METHOD
from fsl_jax.evaluation.summary import mean_and_interval, seen_classes
from fsl_jax.methods import METHODS
from fsl_jax.methods.controls import CONTROLS
from fsl_jax.reporting.columns import Column, describe, headings
from fsl_jax.reporting.labels import label_runs
from fsl_jax.reporting.runs import Run
from fsl_jax.reporting.significance import Scores, clear_winner
from fsl_jax.reporting.table import Cell, Row, Table

# Runs share a control's row if it differs between them by rounding alone: in points, on average over episodes.
SAME_CONTROL = 0.02
# Every evaluation scores it, so it shows whether runs have the same features.
FEATURE_CHECK = "nearest_mean"
# Our backbones, by the names that the papers give them.
BACKBONES = {"conv4": "Conv4", "resnet12": "ResNet-12", "egnn_convnet": "ConvNet", "dpgn_resnet12": "ResNet-12"}
# Queries per class in the papers' tests.
QUERIES = {"HGNN": 15, "ATRM": 1}

# A row of published.csv.
Published = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Selection:
    """What a report compares: its columns, the runs that are in them, and the controls to show."""

    columns: list[Column]
    runs: list[Run]
    controls: list[str]
    pool_init: bool


def compare(selection: Selection, against: Sequence[str], paired: bool, published: bool) -> Table:
    """`fsl_jax.reporting.report` describes the arguments."""
    rows = _run_rows(selection, against, paired)
    for name in selection.controls:
        if any(cells := [control_cell(column, name) for column in selection.columns]):
            rows.append(Row(name, "control", cells))
    for i, column in enumerate(selection.columns):
        _mark_best(rows, i, column)
    rows += _published_rows(selection.runs, selection.columns) if published else []
    shared, titles = headings([describe(column) for column in selection.columns], selection.runs)
    return Table(shared, titles, rows, _warnings(selection))


def run_cell(column: Column, runs: list[Run], baseline: Scores | None = None) -> Cell | None:
    """Seeds have the same episodes, so they are averaged first: their number does not narrow the interval."""
    if not len(scores := _scores(column, runs)):
        return None
    mean, seeds = scores.mean(axis=0), scores.mean(axis=1).round(4).tolist()
    paired = baseline is not None and len(baseline) > 0
    lead, lead_ci95 = mean_and_interval(mean - baseline.mean(axis=0)) if paired else (None, None)  # type: ignore[union-attr]
    # They have the same images too.
    wider = [x for run in runs if run in column and (x := column[run].get("image_ci95")) is not None]
    accuracy, ci95 = mean_and_interval(mean)
    return Cell(accuracy, ci95, seeds, lead, lead_ci95, round(float(np.mean(wider)), 4) if wider else None)


def control_cell(column: Column, name: str) -> Cell | None:
    """A control's accuracy, if the column's runs share their features."""
    scores = _scores(column, column, name)
    if not len(scores) or not _alike(scores) or not _alike(_scores(column, column, FEATURE_CHECK)):
        return None
    wider = (x.get("controls", {}).get(name, {}).get("image_ci95") for x in column.values())
    accuracy, ci95 = mean_and_interval(scores[0])
    return Cell(accuracy, ci95, image_ci95=next(filter(None, wider), None))


def scored_controls(columns: Iterable[Column]) -> list[str]:
    """The controls that any run has scored, the standard ones first."""
    evaluations = [x for column in columns for x in column.values()]
    names = dict.fromkeys([*CONTROLS, *(name for x in evaluations for name in x.get("controls", ()))])
    return [name for name in names if any(name in x["per_episode"] for x in evaluations)]


def check_controls(columns: list[Column], names: Iterable[str]) -> None:
    """Refuses a control that was asked for by name and can have no row."""
    for name in names:
        if name not in (scored := scored_controls(columns)):
            raise unknown("control", name, scored)
        if not any(control_cell(column, name) for column in columns):
            raise UserError(
                f"{name} has no one accuracy, since these runs differ in their features.\n"
                f"Leave it out, or pair each run with its own by --against={name}."
            )


def _run_rows(selection: Selection, against: Sequence[str], paired: bool) -> list[Row]:
    recipes, columns = label_runs(selection.runs, selection.columns, selection.pool_init), selection.columns
    control = _control_named(against, selection.runs, scored_controls(columns))
    baselines = [] if control or not paired else [_label_of(name, recipes) for name in against] or list(recipes)[:1]
    rows, baseline = [], next(iter(baselines), None)
    for label, runs in recipes.items():
        baseline = label if label in baselines else baseline
        paired_with = control or (None if label == baseline else baseline)
        # A control is scored on the row's own features.
        others = runs if control else recipes.get(paired_with or "", [])
        cells = [run_cell(column, runs, _scores(column, others, control or METHOD)) for column in columns]
        rows.append(Row(label, "run", cells, paired_with, [run.name for run in runs]))
    return rows


def _mark_best(rows: list[Row], place: int, column: Column) -> None:
    """Marks the clear winner, if there is one, among the rows' cells at this place."""

    def scores(row: Row) -> Scores:
        if row.kind == "control":
            return _scores(column, column, row.label)[:1]
        return _scores(column, [run for run in column if run.name in row.runs])

    shown = [(row, cell) for row in rows if (cell := row.cells[place])]
    winner = clear_winner([scores(row) for row, _ in shown], [row.kind == "run" for row, _ in shown])
    if winner is not None:
        row, cell = shown[winner]
        row.cells[place] = dataclasses.replace(cell, best=True)


def _warnings(selection: Selection) -> list[str]:
    """Each warning once, after the runs that recorded it."""
    names: dict[str, dict[str, None]] = {}
    for column in selection.columns:
        for run, evaluation in column.items():
            for warning in evaluation.get("data_warnings", ()):
                names.setdefault(warning, {})[run.name] = None
    return [f"{some(list(runs), 3)}: {warning}" for warning, runs in names.items()]


def _control_named(against: Sequence[str], runs: Sequence[Run], scored: list[str]) -> str | None:
    """The control that `against` names. A method's name is a control only if no workdir has that name."""
    name = against[0] if len(against) == 1 else None
    if name in CONTROLS and name not in scored:
        raise UserError(f"These runs do not score {name}.\nOnly transductive methods do; choose another --against.")
    return name if name in CONTROLS or (name in scored and all(run.name != name for run in runs)) else None


def _label_of(name: str, recipes: dict[str, list[Run]]) -> str:
    for label, runs in recipes.items():
        if any(run.name == name.rstrip("/") for run in runs):
            return label
    raise UserError(
        f"There is no row for {name} to pair with.\nGive --against workdirs that are listed, or one control."
    )


def _scores(column: Column, runs: Iterable[Run], scored: str = METHOD) -> Scores:
    """The accuracies of the method, or of a control, in those of the runs that have them."""
    per_episode = [column[run]["per_episode"] for run in runs if run in column]
    return np.array([accuracies[scored] for accuracies in per_episode if scored in accuracies])


def _alike(scores: Scores) -> bool:
    return not len(scores) or np.abs(scores - scores[0]).mean(axis=1).max() <= SAME_CONTROL


def read_published() -> list[Published]:
    return list(csv.DictReader(resources.files(__package__).joinpath("published.csv").read_text("utf-8").splitlines()))


def _published_rows(runs: Sequence[Run], columns: Sequence[Column]) -> list[Row]:
    """The figures for these columns: those of the runs' methods, and those only quoted on the runs' backbones."""
    methods = {(run.method, run.about["transductive"]) for run in runs}
    backbones = {BACKBONES.get(run.about["backbone"]) for run in runs}
    rows: dict[str, Row] = {}
    for figure in read_published():
        implemented = figure["method"].removesuffix(" + ATRM") in {method.title for method in METHODS.values()}
        method = figure["method"], figure["transductive"] == "1"
        wanted = method in methods if implemented else figure["backbone"] in backbones
        for i in (i for i, column in enumerate(columns) if wanted and _same_setting(figure, column)):
            label = _published_label(figure, implemented)
            row = rows.setdefault(label, Row(label, "published", [None] * len(columns)))
            row.cells[i] = Cell(float(figure["accuracy"]), float(figure["ci95"]) if figure["ci95"] else None)
    return list(rows.values())


def _same_setting(figure: Published, column: Column) -> bool:
    """The papers train and test on one data set, with randomly sampled episodes of new classes."""
    if any(run.cross_domain or x.get("imported_episodes") or seen_classes(x) for run, x in column.items()):
        return False
    setting = {"split": "test", "ways": 5, "protocol": "balanced", "outliers": 0, "neighbours": 0}
    setting |= {"shots": int(figure["shots"]), "unlabelled": int(figure["unlabelled"])}
    if figure["transductive"] == "1":  # An inductive method's accuracy does not depend on the other queries.
        setting["queries"] = QUERIES[figure["paper"]]
    ours = next(iter(column.values()))
    # HGNN's paper does not say which of CUB's splits it took, so its figures name both.
    return ours["data"] in figure["data"].split() and setting.items() <= ours.items()


def _published_label(figure: Published, implemented: bool) -> str:
    details = [figure["method"], figure["variant"], "transductive" * int(figure["transductive"]), figure["backbone"]]
    return f"{', '.join(filter(None, details))} ({figure['paper']}'s paper{'' if implemented else '; quoted only'})"
