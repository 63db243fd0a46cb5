"""The end of a run: evaluating its best checkpoint, and keeping the results in the workdir."""

import dataclasses
import json
import platform
import time
from importlib import metadata
from typing import Any

import numpy as np

from fsl_jax import __version__, figures, hosts, preemption
from fsl_jax.buckets import AnyPath
from fsl_jax.data.episodes import SAMPLER_VERSION
from fsl_jax.devices import Devices, describe_hardware
from fsl_jax.evaluation.embedding import embed_table
from fsl_jax.evaluation.episodic import Accuracies, Trial, play
from fsl_jax.evaluation.summary import summarise
from fsl_jax.files import write_json
from fsl_jax.network import Variables
from fsl_jax.plan import Plan, frozen_steps
from fsl_jax.progress import say
from fsl_jax.training import meta
from fsl_jax.training.metrics import stage_seconds
from fsl_jax.workdir import EVALUATIONS, FIGURES, RESULTS, RESULTS_VERSION


def conclude(plan: Plan, workdir: AnyPath, method: str, data_seconds: float, afresh: bool) -> dict[str, Any]:
    """Returns what it writes to `results.json`. Unless `afresh`, evaluations that the workdir holds stand."""
    start = time.monotonic()
    best, step = meta.best_variables(plan.config, plan.network, workdir)
    final, protocols = plan.final_trial, plan.protocol_trials()
    trials = {trial.name: trial for trial in (final, *protocols.values())}
    kept = None if afresh else _kept(workdir, list(trials), step)
    if kept:
        say("This run is finished. --mode=eval would evaluate it again.")
    played = {} if kept else _play_all(plan, best, step, trials)

    seconds = {"data": data_seconds, "pretrain": 0.0, "train": 0.0} | stage_seconds(workdir)
    about = _about(plan, method, step, seconds | {"eval": round(time.monotonic() - start, 2)})
    new = {name: _evaluation(trials[name], accuracies, about) for name, accuracies in played.items()}
    evaluations = kept or new
    by_protocol = {name: _without(evaluations[trial.name], "per_episode", *about) for name, trial in protocols.items()}
    results = _without(evaluations[final.name], "per_episode") | {"protocols": by_protocol}
    drawn = kept and _is_drawn(workdir, results)
    _keep(workdir, new, results)
    if plan.config.log.figures and not drawn:
        _draw(plan, best, workdir)
    return results


def _play_all(plan: Plan, best: Variables, step: int, trials: dict[str, Trial]) -> dict[str, Accuracies]:
    network, devices, variables = plan.network, plan.devices, plan.devices.replicate(best)
    needed = np.unique(np.concatenate([trial.positions() for trial in trials.values()]))
    cache = plan.feature_cache if step <= frozen_steps(plan.config) else None
    features = embed_table(network, variables, plan.final_trial.split, needed, devices, cache)
    return {name: play(network, variables, features, trial, devices) for name, trial in trials.items()}


def _evaluation(trial: Trial, accuracies: Accuracies, about: dict[str, Any]) -> dict[str, Any]:
    per_episode = {scored: values.round(4).tolist() for scored, values in accuracies.items()}
    return summarise(trial, accuracies) | about | {"per_episode": per_episode}


def _without(evaluation: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in evaluation.items() if key not in keys}


def _about(plan: Plan, method: str, step: int, seconds: dict[str, float]) -> dict[str, Any]:
    config, libraries = plan.config, {name: metadata.version(name) for name in ("jax", "flax", "optax")}
    return {
        "method": method,
        "atrm": config.method.atrm and method == config.method.name,
        "transductive": plan.network.method.transductive,
        "backbone": config.backbone.name,
        "data": config.data.name,
        "data_title": plan.dataset.title,
        "data_fingerprint": plan.dataset.fingerprint,
        "data_warnings": list(plan.dataset.warnings),
        "seed": config.seed,
        "checkpoint_step": step,
        "seconds": seconds,
        "hardware": describe_hardware(plan.devices),
        "versions": {"fsl_jax": __version__, "python": platform.python_version(), **libraries},
        "sampler_version": SAMPLER_VERSION,
        "format_version": RESULTS_VERSION,
    }


@hosts.on_leader
def _kept(workdir: AnyPath, names: list[str], step: int) -> dict[str, Any] | None:
    """The evaluations of these names, if the workdir has them all for the checkpoint at `step`."""
    files = {name: workdir / EVALUATIONS / f"{name}.json" for name in names}
    kept = {name: json.loads(file.read_bytes()) for name, file in files.items() if file.exists()}
    current = [(x["checkpoint_step"], x["sampler_version"]) == (step, SAMPLER_VERSION) for x in kept.values()]
    return kept if sum(current) == len(names) else None


@hosts.on_leader
def _is_drawn(workdir: AnyPath, results: dict[str, Any]) -> bool:
    file = workdir / RESULTS
    return (workdir / FIGURES).exists() and file.exists() and json.loads(file.read_bytes()) == results


@hosts.on_leader
def _keep(workdir: AnyPath, evaluations: dict[str, Any], results: dict[str, Any]) -> None:
    (workdir / EVALUATIONS).mkdir(parents=True, exist_ok=True)
    for name, evaluation in evaluations.items():
        write_json(workdir / EVALUATIONS / f"{name}.json", evaluation, indent=None)
    write_json(workdir / RESULTS, results)


@hosts.on_leader
def _draw(plan: Plan, variables: Variables, workdir: AnyPath) -> None:
    alone = dataclasses.replace(plan, devices=Devices.local(1))
    with preemption.held():  # The leader must not stop without the others.
        figures.save_all(alone, alone.devices.replicate(variables), workdir)
