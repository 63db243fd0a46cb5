"""The second stage: the method learns on frozen features, then together with the backbone."""

import dataclasses
import functools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32
from ml_collections import ConfigDict

from fsl_jax.backbones.features import Features
from fsl_jax.buckets import AnyPath
from fsl_jax.data.augment import Augmentation
from fsl_jax.data.episodes import Draw, EpisodeShape, sample_episodes
from fsl_jax.data.feed import Feed
from fsl_jax.data.prefetch import prefetch
from fsl_jax.devices import Batch
from fsl_jax.evaluation.embedding import embed_table
from fsl_jax.evaluation.episodic import METHOD, Trial, evaluate, play
from fsl_jax.network import Network, Variables, initialise
from fsl_jax.plan import Plan, build, episode_shape, frozen_steps
from fsl_jax.progress import say
from fsl_jax.training.batches import episode_draws, pooled_episodes, separate_episodes
from fsl_jax.training.checkpoints import Checkpoints, latest_step
from fsl_jax.training.loop import Phase, Stage, checkpoint_folder
from fsl_jax.training.optimisers import Optimiser
from fsl_jax.training.stages import first_state, initial_state, make_stage
from fsl_jax.training.steps import State, Update, View, frozen_step, joint_step

STAGE = "train"


def fresh_variables(plan: Plan) -> Variables:
    """The network's weights before any training."""
    run = plan.devices.jit(_initialise, plan.network, episode_shape(plan.config))
    return run(np.uint32(plan.seed("weights")))


def meta_training(plan: Plan, variables: Variables, feed: Feed) -> tuple[Stage, State]:
    """The stage that trains on episodes, and its first state, which holds `variables`."""
    network, devices = plan.network, plan.devices
    frozen, joint = updates = _updates(plan.config)
    phases = [_frozen_phase(plan, frozen, variables), _joint_phase(plan, joint, feed)]
    trial = plan.validation_trial(plan.config.train.steps)

    @functools.cache
    def cached() -> Features:
        return embed_table(network, variables, trial.split, trial.positions(), devices, plan.feature_cache)

    def validate(trained: Variables, step: int) -> float:
        if step <= frozen_steps(plan.config):
            return float(play(network, trained, cached(), trial, devices)[METHOD].mean())
        return float(evaluate(network, trained, trial, devices)[METHOD].mean())

    return make_stage(plan, STAGE, phases, validate), first_state(plan, STAGE, variables, updates)


def steps_done(workdir: AnyPath) -> int | None:
    """The step of the latest checkpoint, if there is one. Writes nothing."""
    return latest_step(checkpoint_folder(workdir, STAGE))


def shapes(config: ConfigDict, network: Network) -> Variables:
    """The shapes of the network's weights, without making any."""
    return jax.eval_shape(functools.partial(_initialise, network, episode_shape(config)), np.uint32(0))


def best_variables(config: ConfigDict, network: Network, workdir: AnyPath) -> tuple[Variables, int]:
    """The weights that did best on the validation classes, as NumPy arrays, and their step."""
    like = jax.eval_shape(functools.partial(initial_state, _updates(config)), np.uint32(0), shapes(config, network))
    with Checkpoints(checkpoint_folder(workdir, STAGE), saving=False) as checkpoints:
        if checkpoints.latest < config.train.steps:
            say(f"Training has only reached step {checkpoints.latest:,} of {config.train.steps:,}.")
        return checkpoints.read(checkpoints.best, like).variables, checkpoints.best


def joint_images(plan: Plan) -> int:
    """How many images one joint step takes through the backbone."""
    shape = episode_shape(plan.config)
    return _pool_classes(plan) * shape.per_class or plan.config.train.episodes * shape.images


def _pool_classes(plan: Plan) -> int:
    wanted, classes = plan.config.train.pool_classes, len(plan.dataset.splits["train"].sizes)
    return wanted and min(max(wanted, plan.config.episode.ways), classes)


def _updates(config: ConfigDict) -> tuple[Update, Update]:
    settings, steps = config.train, frozen_steps(config)
    frozen = Update("frozen", Optimiser(steps, settings.frozen_learning_rate), frozen=("backbone",))
    return frozen, Update("joint", build(Optimiser, settings, steps=settings.steps - steps))


def _frozen_phase(plan: Plan, update: Update, variables: Variables) -> Phase:
    split, shape, devices = plan.dataset.splits["train"], episode_shape(plan.config), plan.devices
    episodes, seed = plan.config.train.frozen_episodes, plan.seed("frozen episodes")

    def batches(steps: range) -> Iterator[tuple[Features, Draw]]:
        needed = Trial(split, shape, update.optimiser.steps * episodes, seed).positions()
        features = embed_table(plan.network, variables, split, needed, devices, plan.feature_cache)
        drawn = episode_draws(split.sizes, shape, episodes, seed, steps, split.nearest(shape.neighbours))
        return ((features, devices.shard(draws)) for draws in drawn)

    step = devices.jit(frozen_step, plan.network, update, donate=True)
    return Phase(range(update.optimiser.steps), step, batches, episodes * shape.images)


def _joint_phase(plan: Plan, update: Update, feed: Feed) -> Phase:
    settings, network, devices = plan.config.train, plan.network, plan.devices
    split, shape = plan.dataset.splits["train"], episode_shape(plan.config)
    source = (split.sizes, shape, settings.episodes, plan.seed("episodes"))

    def batches(steps: range) -> Iterator[tuple[Array | Batch, Draw]]:
        pool, nearest = _pool_classes(plan), split.nearest(shape.neighbours)
        drawn = pooled_episodes(*source, steps, pool) if pool else separate_episodes(*source, steps, nearest)
        return prefetch(lambda batch: (feed(batch[0]), devices.shard(batch[1])), drawn)

    view = View(build(Augmentation, settings.augment), network.image_size, network.image_size)
    step = devices.jit(joint_step, network, update, view, donate=True)
    return Phase(range(frozen_steps(plan.config), settings.steps), step, batches, joint_images(plan))


def _initialise(network: Network, shape: EpisodeShape, seed: UInt32[Array, ""]) -> Variables:
    shape = dataclasses.replace(shape, outliers=0.0, neighbours=0)
    draws = sample_episodes(np.full(shape.ways, shape.per_class), shape, 0, np.arange(1))
    images = jnp.zeros((shape.images, network.image_size, network.image_size, 3))
    return initialise(network, jax.random.key(seed), images, draws)
