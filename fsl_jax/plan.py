"""A config turned into the objects that training and evaluation work with."""

import dataclasses
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from fsl_jax.backbones import BACKBONES
from fsl_jax.config.normalisations import NORMALISATIONS
from fsl_jax.data.dataset import Dataset, load_dataset
from fsl_jax.data.episodes import OUTLIER_KINDS, EpisodeShape
from fsl_jax.devices import Devices
from fsl_jax.errors import UserError
from fsl_jax.evaluation.episodic import Trial, sizes
from fsl_jax.methods import METHODS, Method
from fsl_jax.methods.relations import ATRM, Difference, layer_relations
from fsl_jax.network import Network, join
from fsl_jax.progress import say

# A stage is validated about once in this many steps at most, so that short runs stay short.
STEPS_PER_VALIDATION = 100
FEWEST_VALIDATION_EPISODES = 8
# Far from any `eval.seed` that people pick, so that a report on validation classes has new episodes.
VALIDATION_SEED = 2**31
# Queries per class, how they are shared out, and how many times fewer episodes than `eval.episodes`.
QUERY_PROTOCOLS = {
    "1_per_class": (1, "balanced", 1),
    "15_per_class": (15, "balanced", 10),
    "dirichlet": (15, "dirichlet", 10),
}
# The share of outliers in the episodes that `eval.hard` adds.
HARD_OUTLIERS = 0.2
READING = ("crop_to_box", "skip_unreadable", "encoding", "resize", "enlarge_from", "images_per_class")

Built = TypeVar("Built")


def build(kind: Callable[..., Built], section: Mapping[str, Any] | ConfigDict, **overrides: Any) -> Built:
    """Makes a dataclass from those fields of a config section that it has."""
    wanted = {field.name for field in dataclasses.fields(kind)} - {"name", "parent"}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in (dict(section) | overrides).items() if name in wanted})


def episode_shape(config: ConfigDict) -> EpisodeShape:
    return build(EpisodeShape, config.episode)


def eval_shape(config: ConfigDict) -> EpisodeShape:
    """`eval.*` where it is set, and `episode.*` elsewhere."""
    return build(EpisodeShape, config.episode, **{name: x for name, x in config.eval.items() if x is not None})


def always_frozen(config: ConfigDict) -> bool:
    """Whether the backbone comes with its weights, and never trains."""
    return getattr(BACKBONES[config.backbone.name], "frozen", False)


def frozen_steps(config: ConfigDict) -> int:
    return config.train.steps if always_frozen(config) else round(config.train.steps * config.train.frozen_fraction)


def build_method(config: ConfigDict) -> Method:
    settings = config.method
    difference, atrm = Difference(settings.difference == "squared"), ATRM(settings.atrm_form == "released")
    atrm_layers = (settings.atrm_layers or range(1, settings.layers + 1)) if settings.atrm else ()
    relations = layer_relations(settings.layers, difference, atrm, atrm_layers)
    return build(METHODS[settings.name], settings, relations=relations, difference=difference)


def describe_method(method: Method | None) -> str | None:
    """A user's own method by its class and settings, as workdirs and saved models record it."""
    if method is None:
        return None
    if not isinstance(method, Method):
        raise UserError(f"method is {method!r}.\nGive an instance of a subclass of fsl_jax.methods.Method.")
    names = [field.name for field in dataclasses.fields(method) if field.name not in ("name", "parent", "axis_name")]
    settings = ", ".join(f"{name}={getattr(method, name)!r}" for name in names)
    # A function's address is another in each process.
    return f"{type(method).__name__}({re.sub(' at 0x[0-9a-fA-F]+', '', settings)})"


def build_network(config: ConfigDict, devices: Devices, method: Method | None = None) -> Network:
    dtype = config.backbone.dtype
    dtype = ("float32" if devices.on_cpu else "bfloat16") if dtype == "auto" else dtype
    statistics = NORMALISATIONS[config.backbone.normalisation]
    backbone = build(BACKBONES[config.backbone.name], config.backbone, dtype=jnp.dtype(dtype), **statistics)
    return join(backbone, method or build_method(config), config.data.image_size, config.backbone.views)


@dataclasses.dataclass(frozen=True)
class Plan:
    """One experiment, ready to run.

    Attributes:
        feature_cache: where the features of a backbone that other runs share are kept, while it is frozen.
    """

    config: ConfigDict
    dataset: Dataset
    network: Network
    devices: Devices
    feature_cache: Path | None = None

    @classmethod
    def prepare(
        cls, config: ConfigDict, devices: Devices, dataset: Dataset | None = None, method: Method | None = None
    ) -> Self:
        """Loads the data unless it is given, and refuses episodes that it cannot fill."""
        data, network = config.data, build_network(config, devices, method)
        for shape in (episode_shape(config), eval_shape(config)):
            network.method.check(sizes(shape), trained=sizes(episode_shape(config)))
        reading = {field: data[field] for field in READING}
        size = data.store_size or data.image_size
        dataset = dataset or load_dataset(data.name, data.path, size, data.split_seed, **reading)
        say(str(dataset))
        plan = cls(config, dataset, network, devices)
        for split in ("train", "val"):
            dataset.splits[split].check(episode_shape(config), "episode")
        plan.final_trial.split.check(plan.final_trial.shape, "eval")
        return plan

    @property
    def final_trial(self) -> Trial:
        wanted = self.config.eval
        return Trial(self.dataset.splits[wanted.split], eval_shape(self.config), wanted.episodes, wanted.seed)

    def protocol_trials(self) -> dict[str, Trial]:
        """The final trial under each of the other protocols that can run."""
        final, trials = self.final_trial, {}
        for name, (shape, divisor) in self._protocols().items():
            try:
                final.split.check(shape, "eval")
                self.network.method.check(sizes(shape), sizes(episode_shape(self.config)))
            except UserError as error:
                say(f"Leaving out the {name} protocol. {str(error).splitlines()[0]}")
                continue
            episodes = final.episodes if shape == final.shape else max(final.episodes // divisor, 2)
            trials[name] = Trial(final.split, shape, episodes, final.seed)
        return trials

    def _protocols(self) -> dict[str, tuple[EpisodeShape, int]]:
        """Query protocols for a transductive method, and hard episodes if asked for, each with its divisor."""
        shape, protocols = eval_shape(self.config), {}
        for name, (queries, protocol, divisor) in QUERY_PROTOCOLS.items() if self.network.method.transductive else ():
            protocols[name] = dataclasses.replace(shape, queries=queries, protocol=protocol), divisor
        if self.config.eval.hard:
            # An outlier at 1 shot would leave its class with no true example.
            for kind in OUTLIER_KINDS if shape.shots - shape.unlabelled > 1 else ():
                protocols[kind] = dataclasses.replace(shape, outliers=HARD_OUTLIERS, outlier_kind=kind), 1
            protocols["overlapping"] = dataclasses.replace(shape, neighbours=shape.ways), 1
        return protocols

    def validation_trial(self, steps: int) -> Trial:
        """The episodes that rank a stage's checkpoints. They do not depend on `eval.*`."""
        episodes = min(self.config.validation.episodes, max(2 * steps, FEWEST_VALIDATION_EPISODES))
        return Trial(self.dataset.splits["val"], episode_shape(self.config), episodes, VALIDATION_SEED)

    def validation_steps(self, steps: range) -> frozenset[int]:
        """Evenly spaced step counts within `steps`, the last at its end."""
        rounds = min(self.config.validation.rounds, math.ceil(len(steps) / STEPS_PER_VALIDATION))
        return frozenset(steps.start + len(steps) * (i + 1) // rounds for i in range(rounds))

    def seed(self, purpose: str) -> int:
        """A seed of its own for each use of the training seed."""
        return int(np.random.SeedSequence([self.config.seed, *purpose.encode()]).generate_state(1)[0])
