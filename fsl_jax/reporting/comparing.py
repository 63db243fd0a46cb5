"""From runs to a table: seeds are pooled, and rows are paired episode by episode."""

import collections
import fnmatch
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from fsl_jax.data.dataset import SPLIT_TITLES
from fsl_jax.data.episodes import SAMPLER_VERSION
from fsl_jax.errors import UserError, some
from fsl_jax.evaluation.episodic import METHOD
from fsl_jax.evaluation.summary import hardships, mean_and_interval
from fsl_jax.methods.controls import CONTROLS
from fsl_jax.reporting.published import published_rows
from fsl_jax.reporting.runs import Evaluation, Run, label_runs
from fsl_jax.reporting.table import Cell, Row, Table

# Evaluations of one size played the same episodes if they agree in these.
PAIRING = {
    "data_fingerprint": "data fingerprints",
    "sampler_version": "sampler versions",
    "eval_seed": "eval.seed",
    "episodes": "eval.episodes",
}
# Runs share a control's row if it differs between them by rounding alone: in points, on average over episodes.
SAME_CONTROL = 0.02

Column = dict[Run, Evaluation]
Scores = Float[np.ndarray, "seeds episodes"]


def compare(
    runs: Sequence[Run],
    against: Sequence[str] = (),
    only: Sequence[str] = (),
    paired: bool = True,
    published: bool = True,
) -> Table:
    """The arguments are the command's flags.

    Args:
        against: one control's name, or names of `runs`. By default, the first run.
        only: patterns for the names of the evaluations to show.
    """
    columns = _columns(runs, only, paired)
    labels = _distinct(label_runs([run for run in runs if any(run in column for column in columns)]), columns)
    groups = {label: [run for run in labels if labels[run] == label] for label in labels.values()}
    control = against[0] if len(against) == 1 and against[0] in CONTROLS else None
    baselines = [] if control or not paired else [_label_of(name, labels) for name in against] or list(groups)[:1]

    rows, baseline = [], next(iter(baselines), None)
    for label, group in groups.items():
        baseline = label if label in baselines else baseline
        other = control or (None if label == baseline else baseline)
        cells = []
        for column in columns:
            theirs = _scores(column, group, control) if control else _scores(column, groups.get(other or "", []))
            cells.append(_cell(_scores(column, group), theirs))
        rows.append(Row(label, "run", cells, other, [run.name for run in group]))
    if control and not any(cell and cell.lead is not None for row in rows for cell in row.cells):
        raise UserError(f"These runs do not score {control}.\nOnly transductive methods do; choose another --against.")
    rows += [row for name in CONTROLS if (row := _control_row(name, columns))]
    samples = [next(iter(column.values())) for column in columns]
    return Table(*_headings(samples), rows + (published_rows(list(labels), samples) if published else []))


def _columns(runs: Sequence[Run], only: Sequence[str], paired: bool) -> list[Column]:
    """One for each kind of episode. Where runs hold it at several lengths or seeds, the longest that all share."""
    kinds: dict[tuple, dict[tuple, Column]] = collections.defaultdict(lambda: collections.defaultdict(dict))
    for run in runs:
        for name, own in run.evaluations.items():
            if not only or any(fnmatch.fnmatchcase(name, f"*{pattern}*") for pattern in only):
                kinds[_kind(own)][tuple(own[key] for key in PAIRING)][run] = own
    if not kinds:
        names = sorted({name for run in runs for name in run.evaluations})
        raise UserError(f"No evaluation's name holds {some(only)}.\nThere are {some(names, 20)}.")
    ordered = [list(kinds[kind].values()) for kind in sorted(kinds)]
    return [column for versions in ordered for column in ([_shared(versions)] if paired else versions)]


def _kind(own: Evaluation) -> tuple:
    size = (own["data_title"], own["split"], own["ways"], own["shots"], -own["unlabelled"], own["protocol"])
    hardness = (own["neighbours"], own["outliers"], own["outliers"] > 0 and own["outlier_kind"] == "corrupted")
    return (*size, own["queries"], *hardness)


def _shared(versions: list[Column]) -> Column:
    best = max(versions, key=lambda column: (len(column), next(iter(column.values()))["episodes"]))
    first, ours = next(iter(best.items()))
    for run, theirs in ((run, own) for column in versions for run, own in column.items() if run not in best):
        key = next(key for key in PAIRING if ours[key] != theirs[key])
        raise UserError(
            f"{first.name} and {run.name} cannot be paired: they differ in {PAIRING[key]}, {ours[key]} and "
            f"{theirs[key]}.\nEvaluate them on the same data with the same eval.*, or add --unpaired."
        )
    return best


def _distinct(labels: dict[Run, str], columns: list[Column]) -> dict[Run, str]:
    """Runs that would meet in a cell without being seeds of one recipe get their workdirs' names."""
    clashing = set()
    for column in columns:
        for label in set(labels.values()):
            met = [run for run in column if labels[run] == label]
            trained = {(run.settings["episode.shots"], run.settings["episode.unlabelled"]) for run in met}
            if len(trained) > 1 or len({run.settings["seed"] for run in met}) < len(met):
                clashing.update(met)
    return {run: f"{label} ({run.name})" if run in clashing else label for run, label in labels.items()}


def _label_of(name: str, labels: dict[Run, str]) -> str:
    for run, label in labels.items():
        if run.name == name.rstrip("/"):
            return label
    raise UserError(
        f"There is no row for {name} to pair with.\nGive --against workdirs that are listed, or one control."
    )


def _scores(column: Column, runs: list[Run], scored: str = METHOD) -> Scores:
    return np.array([own[scored] for run in runs if run in column and scored in (own := column[run]["per_episode"])])


def _cell(own: Scores, baseline: Scores) -> Cell | None:
    """Seeds play the same episodes, so they are averaged first: their number does not narrow the interval."""
    if not len(own):
        return None
    lead = mean_and_interval(own.mean(axis=0) - baseline.mean(axis=0)) if len(baseline) else (None, None)
    return Cell(*mean_and_interval(own.mean(axis=0)), own.mean(axis=1).round(4).tolist(), *lead)


def _control_row(name: str, columns: list[Column]) -> Row | None:
    """A control's accuracy, in the columns whose runs share their features."""
    cells: list[Cell | None] = []
    for scores in (_scores(column, list(column), name) for column in columns):
        shared = len(scores) and np.abs(scores - scores[0]).mean(axis=1).max() <= SAME_CONTROL
        cells.append(Cell(*mean_and_interval(scores[0])) if shared else None)
    return Row(name, "control", cells) if any(cells) else None


def _headings(samples: list[Evaluation]) -> tuple[str, list[str]]:
    """What all columns share, and what is each one's own."""
    facets = [
        [
            own["data_title"],
            f"fingerprint {own['data_fingerprint']}",
            *[f"sampler {own['sampler_version']}"] * (own["sampler_version"] != SAMPLER_VERSION),
            f"{SPLIT_TITLES[own['split']]} classes",
            f"{own['ways']}-way",
            f"{own['shots']}-shot",
            *hardships(own),
            f"{own['queries']} per class"
            if own["protocol"] == "balanced"
            else f"Dirichlet {own['ways'] * own['queries']}",
            f"{own['episodes']:,} episodes",
            *[f"eval.seed {own['eval_seed']}"] * bool(own["eval_seed"]),
        ]
        for own in samples
    ]
    common = [facet for facet in facets[0] if all(facet in own for own in facets)]
    own_parts = [[facet for facet in own if facet not in common] for own in facets]
    short = [[facet for facet in own if not facet.startswith("fingerprint")] for own in own_parts]
    parts = short if len(set(map(tuple, short))) == len(short) else own_parts
    shared = re.sub(r"(?<=, )(\d+) per class", r"\1 queries per class", ", ".join(common))
    shared = shared.replace(", 1 queries", ", 1 query")
    return shared, [", ".join(own) or ("plain" if len(parts) > 1 else "accuracy") for own in parts]
