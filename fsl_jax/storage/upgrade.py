"""The one place that knows older formats. The readers apply it, so other code sees only today's.

Format 1 describes a user's module as text. Its earliest files also lack the record of training and some fields.
"""

import ast
import contextlib
import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from fsl_jax.config.checks import LIMITS
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.episodes import EpisodeShape
from fsl_jax.methods import METHODS
from fsl_jax.network import Variables
from fsl_jax.runtime.buckets import AnyPath
from fsl_jax.storage.modules import MODULE_KEYS, WIRING, describe
from fsl_jax.storage.record import SeenClasses, TrainingRecord

# Fields that the earliest workdirs lack: the value that they ran with, and the value that today's recipes set.
ADDED_FIELDS = {
    "method.distance_prior": (0.0, 8.0),
    "method.initial_edges": ("uniform", "similarity"),
    "method.one_query_per_class": (False, True),
    "validation.early": (False, True),
}
# By method, the defaults of format 1 that differ from the authors' code: then and now.
CHANGED_DEFAULTS: dict[str, dict[str, tuple[Any, Any]]] = {
    "laplacian_shot": {
        "method.rectification": ("bd_cspn", "confidence"),
        "method.scale": (1.0, 10.0),
        "method.query_shift": ("prototypes", "queries"),
        "method.neighbours": (3, 2),
    },
    "alpha_tim": {"method.alpha": (5.0, None)},
}
TRAINING_ROW = re.compile(rb'"stage": "train", "step": (\d+)[,}]')
BRACKETS = dict.fromkeys("([{", 1) | dict.fromkeys(")]}", -1)


def settings(stored: dict[str, Any]) -> dict[str, Any]:
    """The dotted settings of a workdir or a model file."""
    changes = {key: _module(stored[key]) for key in MODULE_KEYS.values() if isinstance(stored.get(key), str)}
    if stored.get("eval.episodes", 0) > LIMITS["eval.episodes"]:  # There was no limit.
        stored = stored | {"eval.episodes": LIMITS["eval.episodes"]}
    return stored | changes if "method.rectification" in stored else _with_earlier_baselines(stored | changes)


def _with_earlier_baselines(stored: dict[str, Any]) -> dict[str, Any]:
    """LaplacianShot had BD-CSPN's rectification alone. Every config held two defaults that have changed since."""
    own = stored.get("custom_method")
    method = None if own else METHODS.get(stored.get("method.name", ""))
    shared = {"alpha": 5.0, "neighbours": 3}
    unread = [(f"method.{name}", then) for name, then in shared.items() if not hasattr(method, name)]
    stored = {name: x for name, x in stored.items() if (name, x) not in unread}
    if own and own["fields"].keys() >= {"query_shift", "pairwise_weight"}:  # LaplacianShot, or a subclass.
        return stored | {"custom_method": own | {"fields": {"rectification": "bd_cspn"} | own["fields"]}}
    return stored | {"method.rectification": "bd_cspn"} if hasattr(method, "rectification") else stored


def classifier(arrays: dict[str, np.ndarray], metadata: dict[str, str]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Format 1 holds the supports' paths as they were given. It has no corrections, groups, texts or check set."""
    lacking = {"relative": np.zeros(len(arrays["labels"]), bool)}
    lacking["text_vectors"] = arrays["features"][:0]
    if "ridge/gains" in arrays:
        lacking["ridge/names"] = lacking["ridge/pile"] = arrays["ridge/means"][:0]
        lacking["ridge/pile_weights"] = arrays["ridge/weights"][:0]
        lacking["ridge/powers"] = np.ones_like(arrays["ridge/gains"])
    empty = dict.fromkeys(("overruled", "groups", "atypical", "descriptions", "texts", "check"), "[]")
    return lacking | arrays, empty | metadata


def values_to_resume(stored: dict[str, Any], wanted: dict[str, Any]) -> dict[str, Any]:
    """The values that a workdir began with, where a recipe has changed since, so that the same command resumes it."""
    lacking = ADDED_FIELDS.items() if stored else ()
    added = {name: then for name, (then, now) in lacking if name not in stored and wanted[name] == now}
    changed = CHANGED_DEFAULTS.get(stored["method.name"], {}) if stored.get("format_version") == 1 else {}
    if stored.get("format_version") == 1 and stored["backbone.name"] == "dinov2_small" and not stored["train.steps"]:
        changed = changed | {"backbone.standardise": (False, True)}  # Baselines on it were not centred.
    return added | {name: pair[0] for name, pair in changed.items() if (stored.get(name), wanted[name]) == pair}


def record(metadata: dict[str, str], stored: dict[str, Any], variables: Variables) -> TrainingRecord:
    """What a backbone's or a model's file tells of its training, if it holds no record."""
    if "seen" in metadata:
        return TrainingRecord(seen=SeenClasses.from_json(json.loads(metadata["seen"])))
    if "classes" in metadata and "input" not in metadata:  # A classifier's are the names of its own classes.
        return TrainingRecord(seen=SeenClasses(tuple(metadata["classes"].split())))
    # Models with weights from elsewhere have no steps of either stage.
    ours = stored.get("pretrain.steps") or stored.get("backbone.init")
    untrained = bool(ours and not stored["train.steps"] and variables["params"].get("method"))
    return TrainingRecord(untrained=untrained, seen=seen_classes(stored))


def seen_classes(stored: dict[str, Any]) -> SeenClasses:
    """For a run that did not record its classes, the published training split of its benchmark, if it has one."""
    pretrained = stored.get("pretrain.steps") and not (stored.get("backbone.init") or stored.get("train.init"))
    splits = BENCHMARKS[stored["data.name"]].published_splits() if pretrained or stored.get("train.steps") else {}
    return SeenClasses.named([name for name, split in splits.items() if split == "train"])


def evaluation(stored: dict[str, Any]) -> dict[str, Any]:
    """`results.json`, or one evaluation's file."""
    method = stored["method"]
    lacking = vars(EpisodeShape()) | dict.fromkeys(("image_ci95", "imported_episodes", "precision"))
    return lacking | {"method_title": METHODS[method].title if method in METHODS else method} | stored


def progress(workdir: AnyPath, stored: dict[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """`finished`, `trained_steps` and `untrained`, which hold for all evaluations of a workdir."""
    if "finished" in results:
        return {key: results.get(key) for key in ("finished", "trained_steps", "untrained")}
    planned, best = stored["train.steps"], results.get("checkpoint_step")
    steps = planned if best == planned else _steps_reached(workdir, planned)
    has_weights = results["method"] in METHODS and METHODS[results["method"]].has_weights
    return {"finished": steps >= planned, "trained_steps": steps, "untrained": has_weights and best == 0}


def _steps_reached(workdir: AnyPath, planned: int) -> int:
    """From the checkpoints and the metrics. A copy with neither is taken as finished."""
    from fsl_jax.storage.checkpoints import latest_step  # Orbax is slow to import.

    metrics = workdir / "metrics.jsonl"
    logged = max(map(int, TRAINING_ROW.findall(metrics.read_bytes() if metrics.exists() else b"")), default=None)
    saved = None if logged == planned else latest_step(workdir / "checkpoints/train")
    return next(steps for steps in (saved, logged, planned) if steps is not None)


def _module(text: str) -> dict[str, Any]:
    """From `Mine(width=16)`, or from the lines in which Flax prints a module that is a field of another."""
    name, _, body = text.removesuffix(")").partition("(")
    if body.lstrip().startswith("# attributes"):
        fields = [line.partition(" = ") for line in re.split(r"\n(?=\w+ = )", textwrap.dedent(body).strip())[1:]]
    else:
        fields = [item.partition("=") for item in _split(body, r", (?=\w+=)")]
    return {"class": name, "fields": {field: _value(x) for field, _, x in fields if field not in WIRING}}


def _value(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        return describe(ast.literal_eval(text))
    if re.match(r"\w+\(\s+# attributes", text):
        return _module(text)
    if text.startswith("(") and text.endswith(")"):
        return [_value(item) for item in _split(text[1:-1].removesuffix(","), ", ")]
    return text


def _split(text: str, separator: str) -> Iterator[str]:
    """Splits at each separator that lies outside brackets and quotes."""
    start = depth = 0
    for token in re.finditer(rf"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|[][(){{}}]|(?P<end>{separator}|\Z)""", text):
        depth += BRACKETS.get(token[0], 0)
        if token["end"] is not None and not depth and start < token.start():
            yield text[start : token.start()]
            start = token.end()
