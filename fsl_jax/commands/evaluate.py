"""Tests a trained model on few-shot episodes of any data, or a saved classifier on labelled images."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import PurePath

from fsl_jax.classifier.classifier import Classifier
from fsl_jax.classifier.sorting import numbered
from fsl_jax.commands import inputs
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.episodes import PROTOCOLS
from fsl_jax.errors import UserError
from fsl_jax.evaluation.summary import as_text
from fsl_jax.model import Model, evaluate_model
from fsl_jax.runtime.buckets import as_path
from fsl_jax.runtime.outputs import check_output, is_replaceable
from fsl_jax.runtime.progress import say

# Flags that are arguments of `Model.evaluate`.
NUMBERS = {
    "ways": "classes per episode (default: the model's own)",
    "shots": "supports per class (default: the model's own)",
    "queries": "queries per class (default: the model's own)",
    "episodes": "how many (default: 10000)",
    "seed": "which ones (default: 0)",
    "finetune_steps": "also score with the backbone fine-tuned on each support, for so many steps",
}
SWITCHES = {
    "hard": "add episodes with outliers, and with similar classes",
    "save_episodes": "write the episodes by file name",
    "save_predictions": "write each query's prediction",
}
ARGUMENTS = ("name", *NUMBERS, "protocol", "controls", "finetune_rates", "episode_file", *SWITCHES)


def add_flags(parser: argparse.ArgumentParser) -> None:
    inputs.add_model_flags(parser, "a workdir, a saved model or classifier, or a model's name")
    parser.add_argument("path", nargs="?", metavar="PATH", help="the data, in any layout that data.path takes")
    group = parser.add_argument_group("for a model")
    group.add_argument("--name", choices=BENCHMARKS, help="a benchmark, for its test classes (default: all classes)")
    for name, text in NUMBERS.items():
        group.add_argument(f"--{name}", type=int, metavar="N", help=text)
    group.add_argument("--protocol", choices=PROTOCOLS, help="the kind of episode (default: the model's own)")
    group.add_argument("--controls", metavar="NAME,NAME", help="methods without weights to score on the same episodes")
    group.add_argument("--finetune_rates", metavar="RATE,RATE", help="to choose from, on validation classes")
    group.add_argument("--episode_file", metavar="FILE", help="a list of episodes to score, in place of sampled ones")
    for name, text in SWITCHES.items():
        group.add_argument(f"--{name}", action="store_true", default=None, help=text)
    other = "any other field of eval or data, such as split=val or images_per_class=50"
    group.add_argument("--set", action="append", default=[], metavar="FIELD=VALUE", help=other)
    group.add_argument("--workdir", metavar="DIR", help="where the results go (default: runs/MODEL-on-DATA[-N])")
    group = parser.add_argument_group(
        "for a classifier (without PATH, it is tested on its check set or by leave-one-out, and audited)"
    )
    group.add_argument("--page", metavar="FILE", help="to write (default: evaluation.html, or the next free name)")
    group.add_argument("--force", action="store_true", help="replace a page that we did not write, or that was edited")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    inputs.add_reading_flags(parser.add_argument_group("reading PATH"))


def run(flags: argparse.Namespace) -> None:
    model = inputs.load_model(flags)
    given = {name: value for name in ARGUMENTS if (value := getattr(flags, name)) is not None}
    given |= dict(_field(text) for text in flags.set)
    if not isinstance(model, Model):
        if given or flags.workdir:
            raise UserError(f"{flags.model} is a classifier, so it has no episodes.\nLeave out the flags for those.")
        _evaluate_classifier(model, flags)
        return
    if flags.groups:
        raise UserError(
            f"{flags.model} is a model, whose episodes take no account of groups.\n"
            "Leave out --groups, or test a classifier that `python -m fsl_jax fit --groups` saved."
        )
    if not flags.path and not flags.name:
        raise UserError("No data were given.\nAdd their path, and --name if they are a benchmark.")
    workdirs = [flags.workdir] if flags.workdir else _default_workdirs(flags)
    name = given.pop("name", "folder")
    results, workdir = evaluate_model(model, flags.path or "", name, workdirs, given | inputs.reading(flags))
    print(json.dumps(results) if flags.json else as_text(results))
    say(f"The results are in {workdir}, for `python -m fsl_jax report`.")


def _evaluate_classifier(classifier: Classifier, flags: argparse.Namespace) -> None:
    # A refusal comes before the embedding. Where nobody named the page, it steps aside for a user's own.
    pages = (x for x in numbered("evaluation", ".html") if flags.force or is_replaceable(as_path(x), "html"))
    page = flags.page or next(pages)
    check_output(page, "html", flags.force, inputs=(flags.model, flags.path))
    evaluation = classifier.evaluate(flags.path, **inputs.reading(flags))
    print(json.dumps(evaluation.to_dict(), ensure_ascii=False) if flags.json else evaluation)
    if flags.path is None and not flags.json:
        print(f"\n{classifier.audit()}")
    evaluation.save_page(page, force=flags.force)
    say(f"The confusion matrix and the mistakes are in {page}.")


def _field(text: str) -> tuple[str, str]:
    field, equals, value = text.partition("=")
    if not equals:
        raise UserError(f"--set={text} has no value.\nWrite it as --set={text}=VALUE.")
    return re.sub(r"^(eval|data)\.", "", field), value


def _default_workdirs(flags: argparse.Namespace) -> Iterator[str]:
    """Models and data of one name may differ, so the name is numbered until a folder is new."""
    names = (PurePath(flags.model).name, flags.name or PurePath(flags.path).name)
    stem = "-on-".join(re.sub(r"[^\w=.-]", "_", name.removesuffix(".safetensors")) for name in names)
    return numbered(f"runs/{stem}")
