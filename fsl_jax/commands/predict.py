"""Classifies images, with a saved classifier or from a few examples of each class, and prints a line for each."""

import argparse
import contextlib
import csv
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fsl_jax.classifier.classifier import Answer, Classifier
from fsl_jax.classifier.examples import is_feature_file, samples
from fsl_jax.classifier.origins import ANSWER_HEADINGS
from fsl_jax.classifier.sorting import Sorter
from fsl_jax.commands.inputs import add_model_flags, load_model
from fsl_jax.errors import UserError, some
from fsl_jax.runtime.files import as_cell
from fsl_jax.runtime.progress import say

# Prints an image's path, its label or None, its answer, and the columns that the flags add.
Printer = Callable[[str, Any, Answer, dict[str, Any]], None]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add_model_flags(
        parser, "a saved classifier; or, with --support, dinov2_small, a Hub id, a workdir or a saved model"
    )
    parser.add_argument("--support", metavar="PATH", help="a folder of class folders, or a label file")
    parser.add_argument("--joint", action="store_true", help="let a transductive method see all the images at once")
    parser.add_argument("--format", choices=FORMATS, default="json", help="default: json")
    parser.add_argument("--top", type=int, metavar="K", help="the likeliest K classes (default: all in json, 1 in csv)")
    reject = "give no label to unfamiliar images, and so to about this share of genuine ones, such as 0.05"
    parser.add_argument("--reject", type=float, metavar="SHARE", help=reject)
    accept = "give no label to images that need a person, so that the others reach this accuracy, such as 0.97"
    parser.add_argument("--accept", type=float, metavar="ACCURACY", help=accept)
    parser.add_argument("--copy_to", metavar="DIR", help="also copy each image into its class's folder there")
    parser.add_argument("images", nargs="+", metavar="IMAGE_OR_DIR", help="a folder is searched at any depth")


def run(flags: argparse.Namespace) -> None:
    if flags.top is not None and flags.top < 1:
        raise UserError(f"--top is {flags.top}.\nGive 1 or more.")
    classifier = _classifier(flags)
    say(f"{len(classifier.support.known_labels):,} examples of {some([str(label) for label in classifier.classes])}")
    threshold = None if flags.reject is None else classifier.threshold(flags.reject)
    familiarity = threshold is not None or classifier.calibrated
    lowest = classifier.lowest_accepted(flags.accept, flags.joint)
    if 0 < lowest <= 1:
        say(str(classifier.review(flags.accept)))
    columns = ["familiarity"] * familiarity + ["to_review"] * bool(lowest)
    show = FORMATS[flags.format](classifier.classes, flags.top, columns)
    sorter = Sorter(flags.copy_to, classifier.classes, flags.images) if flags.copy_to else None
    problems = []
    with sorter or contextlib.nullcontext():
        for image, answer in classifier.stream(_images(flags.images, sorter), flags.joint, familiarity):
            if isinstance(answer, str):
                problems.append(f"{image}: {answer}")
                continue
            label = classifier.label(answer, threshold)
            to_review = label if answer.probabilities.max() < lowest else None
            added = {"familiarity": _short(answer.familiarity or 0), "to_review": to_review}
            show(image, label if to_review is None else None, answer, {name: added[name] for name in columns})
            sys.stdout.flush()
            if sorter:
                sorter.copy(image, label, to_review is not None)
    if problems:
        raise UserError("\n  ".join(["These could not be read; all others are answered:", *problems]))


def _images(names: list[str], sorter: Sorter | None) -> Any:
    if sorter:
        return sorter.unsorted(samples(names))
    return names[0] if len(names) == 1 and is_feature_file(names[0]) else names


def _classifier(flags: argparse.Namespace) -> Classifier:
    loaded, source, support = load_model(flags), flags.model, flags.support
    if isinstance(loaded, Classifier):
        if support:
            raise UserError(f"{source} is a classifier, which holds its support.\nLeave out --support.")
        return loaded
    if not support:
        raise UserError(
            f"{source} is a model, which has no classes.\n"
            "Add --support=PATH, or give a classifier that `python -m fsl_jax fit` saved."
        )
    return loaded.fit(support)


def _json_printer(classes: tuple[Any, ...], top: int | None, columns: list[str]) -> Printer:
    def show(image: str, label: Any, answer: Answer, added: dict[str, Any]) -> None:
        shown = _best(answer, top) if top else range(len(classes))
        probabilities = {classes[i]: _short(answer.probabilities[i]) for i in shown}
        print(json.dumps({"image": image, "label": label, "probabilities": probabilities, **added}, ensure_ascii=False))

    return show


def _csv_printer(classes: tuple[Any, ...], top: int | None, columns: list[str]) -> Printer:
    writer, top = csv.writer(sys.stdout), min(top or 1, len(classes))
    runners_up = [f"{column}_{rank}" for rank in range(2, top + 1) for column in ("label", "probability")]
    writer.writerow([*ANSWER_HEADINGS, *runners_up, *columns])

    def show(image: str, label: Any, answer: Answer, added: dict[str, Any]) -> None:
        pairs = [x for i in _best(answer, top) for x in (classes[i], _short(answer.probabilities[i]))]
        cells = [image, label, *pairs[1:], *added.values()]
        writer.writerow(as_cell(cell) if isinstance(cell, str) else cell for cell in cells)

    return show


def _best(answer: Answer, count: int) -> np.ndarray:
    return np.argsort(-answer.probabilities, kind="stable")[:count]


def _short(number: Any) -> float:
    return float(f"{number:.7g}")


FORMATS = {"json": _json_printer, "csv": _csv_printer}
