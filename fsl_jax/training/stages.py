"""What the loop runs: a stage is a list of phases, and a phase is steps that share one compiled function."""

import dataclasses
import functools
import time
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from fsl_jax.data.feed import Feed
from fsl_jax.network import Variables
from fsl_jax.runtime.devices import AXIS, Devices
from fsl_jax.runtime.preemption import stop_if_asked
from fsl_jax.runtime.prefetch import prefetch
from fsl_jax.runtime.tables import Table
from fsl_jax.training.plan import Plan
from fsl_jax.training.steps import METRIC_NAMES, Metrics, State, Update, initial_state

FEWEST_ROWS = 20
# The devices hold the sampled indices of all steps between two rows.
MOST_STEPS_PER_ROW = 4096

# A function of `training.steps`.
Step = Callable[..., tuple[State, Metrics]]
# Gives the indices of some steps, on the devices, with the steps as their leading axis.
Sample = Callable[[range], Any]
# Starts some steps and returns at once. Each metric is a scalar, or an array that begins with a value for each step.
TrainSteps = Callable[[State, range], tuple[State, Metrics]]


@dataclasses.dataclass(frozen=True)
class Phase:
    """Steps that share one compiled function.

    Attributes:
        start: prepares the data for a tail of `steps`, given the stage's `log_every`.
        images: how many images, or their features, a step takes.
        loops: whether one call can run several steps, up to the next multiple of `log_every`.
    """

    steps: range
    start: Callable[[range, int], TrainSteps]
    images: int
    loops: bool = False


@dataclasses.dataclass(frozen=True)
class Stage:
    """Phases in turn, validated after `validation_steps` and at the end.

    Attributes:
        validate: the accuracy, in per cent, of the weights after that many steps.
    """

    name: str
    phases: list[Phase]
    validate: Callable[[Variables, int], float]
    validation_steps: frozenset[int]
    log_every: int
    checkpoint_seconds: float
    profile: bool = False

    @property
    def steps(self) -> int:
        return self.phases[-1].steps.stop


def make_stage(
    plan: Plan,
    name: str,
    phases: list[Phase],
    validate: Callable[[Variables, int], float],
    early_steps: frozenset[int] = frozenset(),
) -> Stage:
    """Spreads validation over each phase, and logs often enough to draw a short run's curve."""
    validation_steps = early_steps.union(*(plan.validation_steps(phase.steps) for phase in phases))
    log = plan.settings.log
    log_every = min(log.every, max(phases[-1].steps.stop // FEWEST_ROWS, 1), MOST_STEPS_PER_ROW)
    return Stage(name, phases, validate, validation_steps, log_every, log.checkpoint_seconds, log.profile)


def first_state(plan: Plan, stage: str, variables: Variables, updates: tuple[Update, ...]) -> State:
    """A stage's state at step 0, in arrays of its own, which the steps may donate."""
    return plan.devices.jit(initial_state, updates)(plan.devices.replicate(np.uint32(plan.seed(stage))), variables)


def image_phase(
    steps: range,
    step: Step,
    settings: tuple[Any, ...],
    feed: Feed | Table,
    sample: Sample,
    images: int,
    devices: Devices,
) -> Phase:
    """A phase that calls `step(*settings, state, images, targets)`, with images on the devices or streamed to them.

    Args:
        sample: gives the images' positions, and their labels or episodes as the targets.
    """
    if isinstance(feed, Table):
        loops = devices.loops_convolutions
        return device_phase(steps, step, settings, lambda: feed, sample, take_images, images, devices, loops)
    run = devices.jit(_run_step, step, settings, donate=True)

    def start(remaining: range, log_every: int) -> TrainSteps:
        sample_once = functools.lru_cache(maxsize=1)(lambda block: devices.fetch(sample(block)))
        sampled = (jax.tree.map(itemgetter(i % log_every), sample_once(_block(i, log_every))) for i in remaining)
        batches = prefetch(lambda indices: (feed(indices[0]), devices.shard(indices[1])), sampled)
        return lambda state, _: run(state, *next(batches))

    return Phase(steps, start, images)


def device_phase(
    steps: range,
    step: Step,
    settings: tuple[Any, ...],
    load_table: Callable[[], Any],
    sample: Sample,
    batch: Callable[[Any, Any], tuple[Any, ...]],
    images: int,
    devices: Devices,
    loops: bool,
) -> Phase:
    """A phase whose data are on the devices, so that nothing is sent or fetched between two rows of metrics.

    Args:
        load_table: gives what all steps read from, such as features or images.
        batch: takes the table and one step's indices to the step's last arguments.
    """
    run = devices.jit(run_steps, step, settings, batch, loops, devices.sharding(AXIS), donate=True)

    def start(_: range, log_every: int) -> TrainSteps:
        table, sample_once = load_table(), functools.lru_cache(maxsize=1)(sample)
        counts = devices.replicate({2**i: np.int32(2**i) for i in range(log_every.bit_length())})
        return lambda state, now: run(state, table, sample_once(_block(now.start, log_every)), counts[len(now)])

    return Phase(steps, start, images, loops)


def run_steps(
    step: Step,
    settings: tuple[Any, ...],
    batch: Callable[[Any, Any], tuple[Any, ...]],
    loops: bool,
    sharding: jax.sharding.Sharding,
    state: State,
    table: Any,
    indices: Any,
    count: Int[Array, ""],
) -> tuple[State, Metrics]:
    """Runs `count` steps if it `loops`, and otherwise one. Each takes its own row of `indices`.

    The count is not fixed when this is compiled, so how steps are grouped into calls cannot change a result.
    """
    rows = len(jax.tree.leaves(indices)[0])

    def one_step(state: State) -> tuple[State, Metrics]:
        row = jax.tree.map(lambda x: lax.with_sharding_constraint(x[state.step % rows], sharding), indices)
        return step(*settings, state, *batch(table, row), metrics=True)

    def body(i: Int[Array, ""], carry: tuple[State, Metrics]) -> tuple[State, Metrics]:
        state, metrics = one_step(carry[0])
        return state, {name: x.at[i].set(jnp.asarray(metrics[name], x.dtype)) for name, x in carry[1].items()}

    if not loops:
        return one_step(state)
    return lax.fori_loop(0, count, body, (state, {name: jnp.zeros(rows, jnp.float32) for name in METRIC_NAMES}))


def take_images(images: Table, indices: tuple[Array, Any]) -> tuple[Array, Any]:
    """A step's batch from its positions, which come with its labels or episodes."""
    return images[indices[0]], indices[1]


def estimate_seconds(stage: Stage, state: State, done: int) -> float:
    """How long the steps after `done` will take on a CPU, from each phase's second step. The first compiles.

    It leaves out the phases that loop, which are the cheap ones on frozen features. It gives up `state`.
    """
    total = 0.0
    for phase in (phase for phase in stage.phases if phase.steps and phase.steps.stop > done and not phase.loops):
        train_steps = phase.start(phase.steps[:2], stage.log_every)
        for step in phase.steps[:2]:
            stop_if_asked()
            started = time.monotonic()
            state, _ = jax.block_until_ready(train_steps(state, range(step, step + 1)))
        total += (time.monotonic() - started) * (phase.steps.stop - max(phase.steps.start, done))
    return total


def _block(step: int, size: int) -> range:
    """The steps that are sampled together with `step`."""
    return range(step - step % size, step - step % size + size)


def _run_step(step: Step, settings: tuple[Any, ...], *arguments: Any) -> tuple[State, Metrics]:
    return step(*settings, *arguments, metrics=True)
