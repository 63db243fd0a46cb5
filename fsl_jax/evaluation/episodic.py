"""Playing episodes on features, for a method and its controls alike."""

import dataclasses
from collections.abc import Iterator

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float, Int

from fsl_jax.backbones.features import Features
from fsl_jax.data.dataset import Split
from fsl_jax.data.episodes import Draw, EpisodeShape, sample_episodes
from fsl_jax.devices import Devices
from fsl_jax.evaluation.embedding import embed_table, one_ahead
from fsl_jax.methods.base import Sizes
from fsl_jax.methods.controls import CONTROLS, INDUCTIVE_CONTROLS
from fsl_jax.network import Network, Variables, gather
from fsl_jax.preemption import stop_if_asked
from fsl_jax.progress import Progress

# Elements of pair features that one device works on at once.
CHUNK_ELEMENTS = 2**24
LARGEST_CHUNK = 256
METHOD = "method"

# Per cent of each episode's queries, for `METHOD`, each of its parts and each control.
Accuracies = dict[str, Float[np.ndarray, " episodes"]]


@dataclasses.dataclass(frozen=True)
class Trial:
    """Which episodes to play: those numbered 0 to `episodes` − 1 under `seed`."""

    split: Split
    shape: EpisodeShape
    episodes: int
    seed: int

    @property
    def name(self) -> str:
        shape = "{ways}way-{shots}shot-{unlabelled}unlabelled-{queries}query-{protocol}".format_map(vars(self.shape))
        if self.shape.outliers:
            shape += f"-{self.shape.outliers:g}{self.shape.outlier_kind}"
        if self.shape.neighbours:
            shape += f"-{self.shape.neighbours}neighbours"
        return f"{self.split.name}-{shape}-{self.episodes}episodes-seed{self.seed}"

    def draws(self, chunk: int) -> Iterator[Draw]:
        """The episodes in equal chunks. The last is filled up with repeats."""
        split, nearest = self.split, self.split.nearest(self.shape.neighbours)
        for numbers in np.resize(np.arange(self.episodes), (-(-self.episodes // chunk), chunk)):
            yield jax.device_get(sample_episodes(split.sizes, self.shape, np.uint32(self.seed), numbers, nearest))

    def positions(self) -> Int[np.ndarray, " images"]:
        """The images that the episodes use, so that a short run embeds no others."""
        used = np.zeros(len(self.split) * (1 + self.shape.corrupts), bool)
        for draws in self.draws(LARGEST_CHUNK):
            used[draws.support] = used[draws.query] = True
            if used.all():
                break
        return np.flatnonzero(used)


def sizes(shape: EpisodeShape) -> Sizes:
    return Sizes(shape.ways, shape.ways * shape.shots, shape.ways * shape.queries)


def evaluate(network: Network, variables: Variables, trial: Trial, devices: Devices) -> Accuracies:
    """Embeds each image once, then plays the episodes."""
    features = embed_table(network, variables, trial.split, trial.positions(), devices)
    return play(network, variables, features, trial, devices)


def play(network: Network, variables: Variables, features: Features, trial: Trial, devices: Devices) -> Accuracies:
    """Plays the episodes on a table of features, in chunks of bounded memory."""
    shape = trial.shape
    elements = network.method.pairs(sizes(shape)) * features.last.shape[1]
    chunk = len(devices) * int(np.clip(CHUNK_ELEMENTS // elements, 1, LARGEST_CHUNK))
    run = devices.jit(count_correct, network)
    parts = []
    with Progress(f"Evaluating on {trial.split.name}", trial.episodes, "episode") as progress:
        for counts in one_ahead(run(variables, features, devices.shard(draws)) for draws in trial.draws(chunk)):
            stop_if_asked()
            parts.append(devices.fetch(counts))
            progress.advance(min(chunk, trial.episodes - chunk * (len(parts) - 1)))
    queries = shape.ways * shape.queries
    return jax.tree.map(lambda *counts: 100 * np.concatenate(counts)[: trial.episodes] / queries, *parts)


def count_correct(
    network: Network, variables: Variables, features: Features, draws: Draw
) -> dict[str, Int[Array, " episodes"]]:
    """Correct queries per episode, for the method, its `*_logits` extras and the controls."""
    episodes = gather(features, draws)
    prediction = nn.apply(Network.__call__, network)(variables, episodes)
    parts = {name.removesuffix("_logits"): x for name, x in prediction.extras.items() if name.endswith("_logits")}
    wanted = CONTROLS if network.method.transductive else INDUCTIVE_CONTROLS
    controls = {name: jax.vmap(control)(episodes) for name, control in wanted.items()}
    scores = {METHOD: prediction.log_probs, **parts, **controls}
    return {name: (logits.argmax(axis=-1) == draws.query_labels).sum(axis=-1) for name, logits in scores.items()}
