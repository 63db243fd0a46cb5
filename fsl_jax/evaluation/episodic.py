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
from fsl_jax.methods.base import Method, Sizes
from fsl_jax.methods.controls import CONTROLS, INDUCTIVE_CONTROLS
from fsl_jax.network import Network, Variables, gather
from fsl_jax.preemption import stop_if_asked
from fsl_jax.progress import Progress

# Elements of pair features that one device works on at once.
CHUNK_ELEMENTS = 2**24
LARGEST_CHUNK = 256
# Elements of gathered features that a CPU works on at once, so that they stay in its cache.
CPU_TURN_ELEMENTS = 2**19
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
        chunks = np.resize(np.arange(self.episodes), (-(-self.episodes // chunk), chunk))
        sampled = (sample_episodes(split.sizes, self.shape, np.uint32(self.seed), x, nearest) for x in chunks)
        # One ahead, or each chunk's sampling would queue behind the playing of the last.
        return map(jax.device_get, one_ahead(sampled))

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
    at_once, turns = _pace(network.method, shape, features.last.shape[1], devices)
    chunk = len(devices) * at_once * turns
    run = devices.jit(_count_correct_in_turns, network, turns)
    calls = ((variables, features, devices.shard(draws)) for draws in trial.draws(chunk))
    spare_cores = turns > 1 and len(devices) == 1
    results = devices.two_at_once(run, calls) if spare_cores else one_ahead(run(*call) for call in calls)
    parts = []
    with Progress(f"Evaluating on {trial.split.name}", trial.episodes, "episode") as progress:
        for counts in results:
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


def _pace(method: Method, shape: EpisodeShape, dim: int, devices: Devices) -> tuple[int, int]:
    """How many episodes a device plays at once, and how many such turns make a call."""
    in_memory = int(np.clip(CHUNK_ELEMENTS // (method.pairs(sizes(shape)) * dim), 1, LARGEST_CHUNK))
    # A power of two, so that the turns fill a whole chunk.
    in_cache = 2 ** int(np.log2(max(CPU_TURN_ELEMENTS // (shape.images * dim), 1)))
    if devices.on_cpu and in_cache < in_memory:
        return in_cache, LARGEST_CHUNK // in_cache
    return in_memory, 1


def _count_correct_in_turns(
    network: Network, turns: int, variables: Variables, features: Features, draws: Draw
) -> dict[str, Int[Array, " episodes"]]:
    # A turn takes every `turns`th episode, so each device keeps those that it holds.
    dealt = jax.tree.map(lambda x: x.reshape(-1, turns, *x.shape[1:]).swapaxes(0, 1), draws)
    counts = jax.lax.map(lambda draws: count_correct(network, variables, features, draws), dealt)
    return jax.tree.map(lambda x: x.T.ravel(), counts)
