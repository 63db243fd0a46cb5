"""The steps of an experiment, which `fsl_jax.run` takes in turn: prepare, train, evaluate."""

import time
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.config.checks import check_config
from fsl_jax.config.custom import with_modules
from fsl_jax.config.fields import flatten
from fsl_jax.config.files import warn_of_unread_fields
from fsl_jax.config.settings import Settings
from fsl_jax.data.dataset import Dataset
from fsl_jax.data.feed import open_feed
from fsl_jax.data.sets import join
from fsl_jax.errors import UserError, unknown
from fsl_jax.experiment import checks
from fsl_jax.experiment.finetuning import with_validation_classes
from fsl_jax.experiment.initial_weights import Pretrained, load_backbone
from fsl_jax.experiment.input_fields import input_fields
from fsl_jax.experiment.leaks import check_sets_apart, with_all_images
from fsl_jax.experiment.results import Results, evaluate_and_store
from fsl_jax.network import Variables, only_backbone, with_backbone
from fsl_jax.runtime import hosts
from fsl_jax.runtime.buckets import AnyPath
from fsl_jax.runtime.devices import Devices
from fsl_jax.runtime.progress import in_words, say
from fsl_jax.runtime.version import __version__
from fsl_jax.storage import modules, upgrade
from fsl_jax.storage.checkpoints import checkpoint_folder, latest_step
from fsl_jax.storage.metrics import log_evaluation, log_settings, stage_seconds
from fsl_jax.storage.record import SeenClasses, TrainingRecord
from fsl_jax.storage.workdir import BACKBONE, check_workdir, read_seen, stored_settings, write_seen
from fsl_jax.training import meta
from fsl_jax.training.loop import OnMetrics, run_stage
from fsl_jax.training.plan import Plan, open_for_run
from fsl_jax.training.pretrain import pretraining, standardise
from fsl_jax.training.stages import Stage, estimate_seconds
from fsl_jax.training.steps import State

MODES = ("train", "eval")
# With fewer images per step than this, an accelerator spends most of its time starting operations.
BUSY_IMAGES = 32
UNTRAINED_BACKBONE = {"pretrain.steps": 0, "train.frozen_fraction": 1.0}


def prepare(config: ConfigDict, workdir: AnyPath, mode: str) -> tuple[ConfigDict, Plan, float]:
    """Checks the request and opens the data. Writes nothing to the workdir.

    Returns:
        The config as the workdir stores it, its plan, and the seconds that the data took.
    """
    if mode not in MODES:
        raise unknown("mode", mode, MODES)
    devices, config = Devices.all(), with_modules(config)  # A copy, to fill in.
    settings = hosts.on_each(lambda: check_config(config))
    described = {f"their own {section}": modules.describe(config[section].module) for section in modules.MODULE_KEYS}
    paths = dict.fromkeys(("data.path", "data.more_sets", "eval.more_sets"))
    hosts.check_same(flatten(config) | described | {"--mode": mode, "their version": __version__} | paths)
    stored = stored_settings(workdir)
    began = stored if stored.get("backbone.init") and meta.steps_done(workdir) is not None else {}
    changes = upgrade.values_to_resume(stored, flatten(config)) | input_fields(config, began)
    if changes := changes | _frozen_fields(settings, stored):
        config.update_from_flattened_dict(changes)
        settings = check_config(config)
    warn_of_unread_fields(config)
    check_workdir(workdir, config)
    if mode == "eval" and meta.steps_done(workdir) is None:
        raise UserError(f"{workdir} holds no trained model to evaluate.\nTrain one there first, without --mode=eval.")

    start = time.monotonic()
    plan = hosts.on_each(lambda: check_sets_apart(Plan.prepare(settings, devices, _open_set)))
    data_seconds = round(time.monotonic() - start, 2)
    hosts.check_same({"the data's fingerprint": ", ".join(member.dataset.fingerprint for member in plan.sets)})
    config.backbone.feature_width = plan.settings.backbone.arguments["feature_width"]
    if mode == "train":
        hosts.on_each(lambda: checks.check_memory(plan))
    return config, plan, data_seconds


def _frozen_fields(settings: Settings, stored: dict[str, Any]) -> dict[str, Any]:
    """The values to change, so that a workdir records no training of a backbone that is frozen.

    Only a user's own class overrules the config in this. A workdir that records such values resumes as it began.
    """
    backbone, pretrain, train = settings.backbone, settings.pretrain, settings.train
    asked: dict[str, float] = {"pretrain.steps": pretrain.steps} if pretrain.steps else {}
    asked |= {"train.frozen_fraction": train.frozen_fraction} if train.steps and train.frozen_fraction < 1 else {}
    if not backbone.frozen or asked.items() <= stored.items():
        return {}
    listed = " and ".join(f"{field}={value:g}" for field, value in asked.items())
    if backbone.is_transformer:
        raise UserError(
            f"{backbone.title} is frozen, but {listed} would train it.\n"
            "The option backbone=dinov2_small brings its recipe and its image size. Leave those fields as it sets "
            "them, or, to train through it, add the option tune=all, tune=norms or tune=lora."
        )
    if backbone.module is None:
        raise UserError(f"Features have no backbone to train, but the config has {listed}.\nSet that to 1.")
    say(f"{backbone.title} is frozen, so this run leaves out the training that {listed} would give it.")
    return {field: value for field, value in UNTRAINED_BACKBONE.items() if field in asked}


def _open_set(settings: Settings, test_only: bool) -> Dataset:
    dataset = open_for_run(settings, test_only)
    return with_validation_classes(dataset, settings) if test_only else dataset


def all_images(plan: Plan) -> Dataset:
    """The data to check initial weights against: every set, whole."""
    if not (plan.settings.train.init or plan.settings.backbone.init):
        return plan.dataset
    return hosts.on_each(lambda: join(list(map(with_all_images, plan.sets))))


def train(
    config: ConfigDict,
    plan: Plan,
    fresh: Variables,
    given: Pretrained | None,
    workdir: AnyPath,
    on_metrics: OnMetrics | None,
) -> None:
    """Runs what is left of both stages, from the `given` weights if there are any, or else from `fresh` ones."""
    settings, split, file = plan.settings, plan.dataset.splits["train"], workdir / BACKBONE
    say(
        f"Steps: {settings.pretrain.steps * settings.pretrains:,} of pre-training, {settings.frozen_steps:,} of "
        f"meta-training on frozen features, {settings.train.steps - settings.frozen_steps:,} with the backbone."
    )
    seen = SeenClasses.of(split) if settings.pretrains or settings.train.steps else SeenClasses()
    write_seen(workdir, seen | given.seen if given else seen)
    if meta.steps_done(workdir) == settings.train.steps:
        return
    _warn_of_idle_devices(plan)
    _warn_of_other_precision(workdir, plan.precision)
    log_settings(workdir, flatten(config))

    pretrain = settings.pretrains and not hosts.on_leader(file.exists)()
    trains_backbone = pretrain or settings.frozen_steps < settings.train.steps
    placement = settings.data.placement if trains_backbone else "stream"
    feed = open_feed(split, plan.devices, placement, settings.episode.corrupts)
    if settings.budget == "paper" and plan.devices.on_cpu and trains_backbone:
        say("This is the full recipe. For a short one, add budget=cpu, as in --config=FILE.py:budget=cpu.")
        stages = (pretraining, meta.meta_training) if pretrain else (meta.meta_training,)
        seconds = sum(_seconds_left(*make(plan, fresh, feed), workdir) for make in stages)
        say(f"On this CPU it will take {in_words(seconds)}, judging by its first steps.")
    if pretrain:
        best = run_stage(*pretraining(plan, fresh, feed), workdir, on_metrics)
        Pretrained(best, seen).save_backbone(file)
    elif given and only_backbone(given.variables):
        given.save_backbone(file)

    if given and settings.train.init:
        variables = plan.devices.replicate(given.variables)
    elif given or settings.pretrains:
        backbone = load_backbone(file, fresh, "Delete it, and it is written again from the checkpoints.").variables
        variables = standardise(plan, with_backbone(fresh, plan.devices.replicate(backbone)))
    else:
        variables = standardise(plan, fresh) if settings.backbone.frozen else fresh
    run_stage(*meta.meta_training(plan, variables, feed), workdir, on_metrics)


@hosts.on_leader
def read_trained(settings: Settings, workdir: AnyPath) -> tuple[Variables, TrainingRecord]:
    """The weights that did best on the validation classes, as NumPy arrays, and their record."""
    variables, step = meta.best_variables(settings, workdir)
    stored, reached = stored_settings(workdir), meta.steps_done(workdir)
    # A method that started from another run's weights is as trained as that run left it.
    is_initial = not stored.get("train.init") or stored.get("init_untrained", False)
    return variables, TrainingRecord(
        checkpoint_step=step,
        trained_steps=reached,
        finished=reached == settings.train.steps,
        untrained=step == 0 and is_initial and bool(variables["params"].get("method")),
        init_digest=stored.get("init_digest"),
        code=stored.get("custom_code"),
        several_sets=bool(stored.get("data.more_sets")),
        seen=read_seen(workdir),
    )


def evaluate_best(
    plan: Plan, best: Variables, record: TrainingRecord, workdir: AnyPath, data_seconds: float, reuse: bool
) -> tuple[Results, bool]:
    """`evaluate_and_store` for what `read_trained` gave, with the time that each stage took."""
    checks.check_inductive(plan.settings, best, trained=True)
    latest = {stage: latest_step(checkpoint_folder(workdir, stage)) for stage in ("pretrain", "train")}
    saved = {stage: step for stage, step in latest.items() if step}
    seconds = {"data": data_seconds, "pretrain": 0.0, "train": 0.0} | stage_seconds(workdir, saved)
    about = {"seconds": seconds} | ({"training_title": plan.dataset.title} if len(plan.sets) > 1 else {})
    results, changed = evaluate_and_store(plan, best, record, workdir, about, reuse)
    if changed:
        log_evaluation(workdir, record.checkpoint_step or 0, {f"{results['split']}_accuracy": results["accuracy"]})
    return results, changed


def _seconds_left(stage: Stage, state: State, workdir: AnyPath) -> float:
    return estimate_seconds(stage, state, latest_step(checkpoint_folder(workdir, stage.name)) or 0)


def _warn_of_idle_devices(plan: Plan) -> None:
    settings, count = plan.settings, len(plan.devices)
    each = -(-meta.joint_images(plan) // count)
    separate = settings.frozen_steps < settings.train.steps and not settings.train.pool_classes
    if count > 1 and not plan.devices.on_cpu and separate and each < BUSY_IMAGES:
        say(
            f"A step with the backbone gives each of the {count} devices only {each} images, so they will mostly wait. "
            f"The option episodes={settings.train.episodes * count} takes fewer and larger steps; "
            "on one host, `launch/sweep.py --devices` gives each device a run of its own."
        )


def _warn_of_other_precision(workdir: AnyPath, precision: dict[str, str | None]) -> None:
    stored = stored_settings(workdir)
    if (before := {name: stored.get(f"precision.{name}", x) for name, x in precision.items()}) != precision:
        say(f"warning: This run began with the precision {before}, and goes on with {precision}.")
