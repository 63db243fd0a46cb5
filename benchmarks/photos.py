"""How well `fsl_jax.fit` classifies, rejects and audits real photos, beside cosine class means.

    python -m benchmarks.photos quality FOLDER [--classes=N] [--per-class=N] [--shots=1,5,16]
    python -m benchmarks.photos groups FOLDER [--objects=1,2,3,5]
    python -m benchmarks.photos size

`quality` embeds the first images of each class by file name, and reports means over random supports. Every other
image is a query. `groups` takes class/object/photo, and fits on whole objects without being told which they are.
`size` times a classifier of 1,000 classes on random features.
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

import fsl_jax
from benchmarks.worker import peak_host_memory
from fsl_jax.classifier.groups import number
from fsl_jax.classifier.neighbours import members, unit
from fsl_jax.commands.common import tune_process
from fsl_jax.data.labelled import read_labelled

SUPPORTS, CALIBRATION_BINS, REJECT, SWAPPED = 100, 15, 0.05, 0.05


def features_of(
    folder: str, kept: Path | None, classes: int | None = None, per_class: int | None = None, **reading: str
) -> dict[str, np.ndarray]:
    """The `features` that `fsl_jax.fit` uses, with `labels` and `objects` as numbers."""
    if kept and kept.exists():
        return dict(np.load(kept))
    listed = read_labelled(folder, **reading)
    order = np.argsort(list(map(str, listed.paths)))
    labels, objects = np.unique(listed.labels, return_inverse=True)[1], number(listed.groups)
    rows = order[np.concatenate([own[:per_class] for own in members(labels[order])[:classes]])]
    paths = [listed.paths[i] for i in rows]
    features = fsl_jax.fit(paths[:2], [0, 1]).model.embed(paths)
    found = {"features": features, "labels": labels[rows], "objects": objects[rows]}
    if kept:
        np.savez(kept, **found)
    return found


def split(data: dict[str, np.ndarray], count: int, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The photos of `count` objects of each class, and the others."""
    objects, chosen = data["objects"], np.zeros(len(data["labels"]), bool)
    for own in members(data["labels"]):
        chosen[own] = np.isin(objects[own], random.permutation(np.unique(objects[own]))[:count])
    return np.flatnonzero(chosen), np.flatnonzero(~chosen)


def cosine_accuracy(x: np.ndarray, labels: np.ndarray, support: np.ndarray, query: np.ndarray) -> float:
    means = unit(np.eye(labels.max() + 1)[labels[support]].T @ unit(x[support]))
    return np.mean((x[query] @ means.T).argmax(axis=1) == labels[query])


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def self_judgement(data: dict[str, np.ndarray], support: np.ndarray, query: np.ndarray) -> dict[str, float]:
    """What a classifier says of itself, beside the truth. What it refuses to say is left out."""
    x, labels = data["features"], data["labels"]
    classifier = fsl_jax.fit(x[support], labels[support])
    probabilities = classifier.predict_proba(x[query])
    right = probabilities.argmax(axis=1) == labels[query]
    figures = {"accuracy": right.mean(), "calibration error": calibration_error(probabilities.max(axis=1), right)}
    with contextlib.suppress(fsl_jax.UserError):
        found = classifier.evaluate()
        low, high = found.interval
        figures |= {"leave-one-out": found.accuracy, "range holds": low <= right.mean() <= high, "width": high - low}
    with contextlib.suppress(fsl_jax.UserError):
        figures["genuine rejected"] = np.mean(classifier.familiarity(x[query]) < classifier.threshold(REJECT))
    return figures


def whole_objects(data: dict[str, np.ndarray], count: int, random: np.random.Generator) -> dict[str, float]:
    return self_judgement(data, *split(data, count, random))


def one_support(data: dict[str, np.ndarray], shots: int, random: np.random.Generator) -> dict[str, float]:
    x, labels = data["features"], data["labels"]
    support, query = split(data, shots, random)
    figures = self_judgement(data, support, query) | {"cosine means": cosine_accuracy(x, labels, support, query)}
    classes = labels.max() + 1
    known = np.isin(labels, random.permutation(classes)[: classes // 2])
    half = fsl_jax.fit(x[support[known[support]]], labels[support[known[support]]])
    familiarity = half.familiarity(x[query])
    genuine, unknown = familiarity[known[query]], familiarity[~known[query]]
    figures["AUROC, half unknown"] = mannwhitneyu(genuine, unknown).statistic / len(genuine) / len(unknown)
    if shots > 1:
        one = random.integers(classes)
        small = np.delete(support, np.flatnonzero(labels[support] == one)[2:])
        uneven, own = fsl_jax.fit(x[small], labels[small]), x[query[labels[query] == one]]
        with contextlib.suppress(fsl_jax.UserError):
            figures["class of 2 rejected"] = np.mean(uneven.familiarity(own) < uneven.threshold(REJECT))
        figures["unknown rejected"] = np.mean(unknown < half.threshold(REJECT))
        given, wrong = labels[support], random.permutation(len(support))[: max(round(SWAPPED * len(support)), 1)]
        given[wrong] = (given[wrong] + random.integers(1, classes, len(wrong))) % classes
        top = {suspect.name for suspect in fsl_jax.fit(x[support], given).audit().suspects[: len(support) // 10]}
        figures["swaps in the top tenth"] = np.mean([f"row {i}" in top for i in wrong])
    return figures


def report(
    measure: Callable[..., dict[str, float]], data: dict[str, np.ndarray], counts: str, supports: int = SUPPORTS
) -> None:
    labels = data["labels"]
    print(f"{len(labels):,} photos of {labels.max() + 1} classes. Per cent: the mean ± its 95% interval, and the most.")
    for count in map(int, counts.split(",")):
        rows = [measure(data, count, np.random.default_rng(seed)) for seed in range(supports)]
        print(f"With {count}:")
        for name in dict.fromkeys(name for row in rows for name in row):
            values = 100 * np.array([row[name] for row in rows if name in row], float)
            error = 1.96 * values.std() / len(values) ** 0.5
            print(f"  {name:32}{values.mean():6.1f} ± {error:3.1f}{values.max():7.1f}  on {len(values)} supports")


def size() -> None:
    random, labels = np.random.default_rng(0), np.repeat(np.arange(1000), 10)
    features = random.standard_normal((1000, 384), np.float32)[labels] + random.standard_normal((10_000, 384))
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        fsl_jax.fit(features, labels).save(file := Path(folder, "classifier.safetensors"))
        seconds, megabytes = time.perf_counter() - start, file.stat().st_size / 1e6
    print(f"Fitted and saved in {seconds:.1f} s, to {megabytes:.0f} MB. Peak memory {peak_host_memory() / 1e9:.2f} GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("size")
    quality, groups = commands.add_parser("quality"), commands.add_parser("groups")
    for command in (quality, groups):
        command.add_argument("folder")
        command.add_argument("--keep", type=Path, metavar="FILE.npz", help="keeps the features for the next run")
    quality.add_argument("--classes", type=int, help="only the first, by name")
    quality.add_argument("--per-class", type=int, default=60)
    quality.add_argument("--shots", default="1,5,16")
    groups.add_argument("--objects", default="1,2,3,5")
    flags = parser.parse_args()
    tune_process()
    if flags.command == "size":
        size()
    elif flags.command == "groups":
        report(whole_objects, features_of(flags.folder, flags.keep, groups="subfolders"), flags.objects)
    else:
        report(one_support, features_of(flags.folder, flags.keep, flags.classes, flags.per_class), flags.shots)


if __name__ == "__main__":
    main()
