"""A whole experiment in one call: prepare, pre-train, meta-train, evaluate."""

import dataclasses
import time
from typing import Any

from ml_collections import ConfigDict

from fsl_jax import __version__, hosts, preemption
from fsl_jax.buckets import AnyPath, as_path
from fsl_jax.config.checks import check_config
from fsl_jax.config.fields import flatten
from fsl_jax.data.feed import open_feed
from fsl_jax.devices import Devices
from fsl_jax.errors import UserError, unknown
from fsl_jax.files import cache_folder
from fsl_jax.methods import Method
from fsl_jax.network import Variables, count_parameters, only_backbone, with_backbone
from fsl_jax.plan import Plan, always_frozen, describe_method, episode_shape
from fsl_jax.progress import say
from fsl_jax.results import conclude
from fsl_jax.training import backbone_file, meta
from fsl_jax.training.backbone_file import Pretrained, given_backbone, load_backbone
from fsl_jax.training.estimate import in_words, training_seconds
from fsl_jax.training.loop import run_stage
from fsl_jax.training.pretrain import pretraining
from fsl_jax.training.standardise import standardise
from fsl_jax.workdir import check_workdir, claim_workdir

MODES = ("train", "eval")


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
    if (config.backbone.init or always_frozen(config)) and not hosts.several():
        plan = dataclasses.replace(plan, feature_cache=cache_folder() / "features")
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
        return conclude(plan, workdir, name, data_seconds, afresh=mode == "eval")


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
    feed = open_feed(split, plan.devices, config.data.placement, episode_shape(config).corrupts)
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
