"""A whole experiment in one call: prepare, pre-train, meta-train, evaluate."""

import dataclasses
import platform
import time
from importlib import metadata
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from fsl_jax import __version__, figures, hosts, preemption
from fsl_jax.buckets import AnyPath, as_path
from fsl_jax.config.checks import check_config
from fsl_jax.config.fields import flatten
from fsl_jax.data.episodes import SAMPLER_VERSION
from fsl_jax.data.feed import open_feed
from fsl_jax.devices import Devices, describe_hardware
from fsl_jax.errors import UserError, unknown
from fsl_jax.evaluation.embedding import embed_table
from fsl_jax.evaluation.episodic import play
from fsl_jax.evaluation.summary import summarise
from fsl_jax.files import write_json
from fsl_jax.methods import Method
from fsl_jax.network import Variables, count_parameters, only_backbone, with_backbone
from fsl_jax.plan import Plan, always_frozen, describe_method
from fsl_jax.progress import say
from fsl_jax.training import backbone_file, meta
from fsl_jax.training.backbone_file import Pretrained, given_backbone, load_backbone
from fsl_jax.training.estimate import in_words, training_seconds
from fsl_jax.training.loop import run_stage
from fsl_jax.training.metrics import stage_seconds
from fsl_jax.training.pretrain import pretraining
from fsl_jax.training.standardise import standardise
from fsl_jax.workdir import check_workdir, claim_workdir

MODES = ("train", "eval")
RESULTS_VERSION = 1


def run(
    config: ConfigDict, workdir: str | AnyPath, mode: str = "train", method: Method | None = None
) -> dict[str, Any]:
    """Runs or resumes an experiment, and returns what it writes to `results.json`.

    Args:
        mode: `eval` only evaluates the workdir's best checkpoint.
        method: one of your own, in place of `config.method`. The config's training recipe stays.

    Raises:
        UserError: for bad input, before the workdir is touched; or for a non-finite loss.
        KeyboardInterrupt: on Ctrl-C or SIGTERM, once the step that was reached is saved.
    """
    devices, workdir = Devices.all(), as_path(workdir)
    others = {"--mode": mode, "the method passed in": describe_method(method), "their fsl_jax version": __version__}
    hosts.check_same(flatten(config) | others | {"data.path": None})
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    check_config(config)
    check_workdir(workdir, config)
    if mode == "eval" and meta.steps_done(workdir) is None:
        raise UserError(f"{workdir} holds no trained model to evaluate.\nTrain one there first, without --mode=eval.")

    start = time.monotonic()
    plan = hosts.on_each(lambda: Plan.prepare(config, devices, method=method))
    hosts.check_same({"the data's fingerprint": plan.dataset.fingerprint})
    data_seconds = round(time.monotonic() - start, 2)
    fresh = meta.fresh_variables(plan)
    hashes, given = {"data_fingerprint": plan.dataset.fingerprint, "custom_method": describe_method(method)}, None
    name = type(method).__name__ if method else config.method.name
    if mode == "train":
        given = given_backbone(config, fresh, plan.dataset)
        hashes["init_digest"] = given.digest if given else ""

    with claim_workdir(workdir, config, hashes), preemption.deferring():
        model = f"{name} on {config.backbone.name}, {count_parameters(fresh):,} parameters"
        say(f"{model}, on {plan.devices}, in {workdir}")
        if mode == "train" and meta.steps_done(workdir) != config.train.steps:
            _train(plan, fresh, given, workdir)
        return _report(plan, workdir, name, data_seconds)


def _train(plan: Plan, fresh: Variables, given: Pretrained | None, workdir: AnyPath) -> None:
    config, split, file = plan.config, plan.dataset.splits["train"], workdir / backbone_file.FILE
    has_backbone = hosts.on_leader(file.exists)
    pretrain = config.pretrain.steps > 0 and not given and not has_backbone()
    if always_frozen(config):
        say(f"{config.backbone.name} stays frozen: every step trains on its cached features.")
    elif config.budget == "paper" and plan.devices.on_cpu:
        duration = in_words(training_seconds(plan, fresh, pretrain))
        say(f"This is the paper's recipe. On this CPU it will take {duration}.")
        say("For a short one, add the option budget=cpu, as in --config=FILE.py:budget=cpu.")
    feed = open_feed(split, plan.devices, config.data.placement)
    if pretrain:
        best = run_stage(*pretraining(plan, fresh, feed), workdir)
        Pretrained(only_backbone(best), split.digests).save(file)
    elif given:
        given.save(file)
    variables = fresh
    if has_backbone():
        backbone = plan.devices.replicate(load_backbone(file, fresh, plan.dataset).variables)
        variables = standardise(plan, with_backbone(fresh, backbone))
    run_stage(*meta.meta_training(plan, variables, feed), workdir)


def _report(plan: Plan, workdir: AnyPath, method: str, data_seconds: float) -> dict[str, Any]:
    config, start = plan.config, time.monotonic()
    best, step = meta.best_variables(config, plan.network, workdir)
    variables = plan.devices.replicate(best)
    final, protocols = plan.final_trial, plan.protocol_trials()
    trials = {trial.name: trial for trial in (final, *protocols.values())}
    needed = np.unique(np.concatenate([trial.positions() for trial in trials.values()]))
    features = embed_table(plan.network, variables, final.split, needed, plan.devices)
    accuracies = {name: play(plan.network, variables, features, trial, plan.devices) for name, trial in trials.items()}
    summaries = {name: summarise(trial, accuracies[name]) for name, trial in trials.items()}

    seconds = {"data": data_seconds, "pretrain": 0.0, "train": 0.0} | stage_seconds(workdir)
    libraries = {name: metadata.version(name) for name in ("jax", "flax", "optax")}
    about = {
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
        "seconds": seconds | {"eval": round(time.monotonic() - start, 2)},
        "hardware": describe_hardware(plan.devices),
        "versions": {"fsl_jax": __version__, "python": platform.python_version(), **libraries},
        "sampler_version": SAMPLER_VERSION,
        "format_version": RESULTS_VERSION,
    }
    evaluations = {}
    for name, summary in summaries.items():
        per_episode = {scored: values.round(4).tolist() for scored, values in accuracies[name].items()}
        evaluations[name] = summary | about | {"per_episode": per_episode}
    by_protocol = {name: summaries[trial.name] for name, trial in protocols.items()}
    results = _keep(workdir, evaluations, summaries[final.name] | {"protocols": by_protocol} | about)
    if config.log.figures:
        _draw(plan, best, workdir)
    return results


@hosts.on_leader
def _draw(plan: Plan, variables: Variables, workdir: AnyPath) -> None:
    alone = dataclasses.replace(plan, devices=Devices.local(1))
    with preemption.held():  # The leader must not stop without the others.
        figures.save_all(alone, alone.devices.replicate(variables), workdir)


@hosts.on_leader
def _keep(workdir: AnyPath, evaluations: dict[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    (workdir / "evaluations").mkdir(parents=True, exist_ok=True)
    for name, evaluation in evaluations.items():
        write_json(workdir / "evaluations" / f"{name}.json", evaluation, indent=None)
    write_json(workdir / "results.json", results)
    return results
