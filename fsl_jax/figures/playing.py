"""Playing a run's first few evaluation episodes, and keeping what the figures need of them."""

import dataclasses
from collections.abc import Iterator

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Float, Int

from fsl_jax.data.episodes import Draw
from fsl_jax.evaluation.embedding import embed
from fsl_jax.evaluation.episodic import LARGEST_CHUNK, Trial, sizes
from fsl_jax.methods.base import Episode, Prediction
from fsl_jax.methods.graphs import query_rows
from fsl_jax.network import Network, Variables, gather
from fsl_jax.plan import Plan

# What a CPU embeds, and compares, in a few seconds.
CPU_PIXELS, CPU_PAIRS = 2**20, 2**17
ACCELERATOR_SPEEDUP = 64


def affordable_episodes(plan: Plan) -> int:
    """How many of the evaluation's episodes take a few seconds; at least one."""
    trial, speed = plan.final_trial, 1 if plan.devices.on_cpu else ACCELERATOR_SPEEDUP
    images = speed * CPU_PIXELS // plan.network.image_size**2
    by_images = images // trial.shape.images if len(trial.split) > images else trial.episodes
    by_pairs = speed * CPU_PAIRS // plan.network.method.pairs(sizes(trial.shape))
    return max(min(trial.episodes, LARGEST_CHUNK, by_images, by_pairs), 1)


def first_draws(trial: Trial, count: int) -> Draw:
    """The first `count` episodes, of at most `LARGEST_CHUNK`."""
    return jax.tree.map(lambda x: x[:count], next(trial.draws(LARGEST_CHUNK)))


def true_classes(trial: Trial, count: int) -> tuple[Int[np.ndarray, "count ways"], Int[np.ndarray, "count support"]]:
    """In those episodes, the split's class behind each label, and the label of every support, hidden or not."""
    # An outlier is not of the class that it stands for.
    draws = first_draws(dataclasses.replace(trial, shape=dataclasses.replace(trial.shape, outliers=0.0)), count)
    own = trial.split.labels[draws.support]
    classes = np.take_along_axis(own, (draws.labels[..., None] == np.arange(draws.ways)).argmax(axis=1), axis=1)
    return classes, (own[..., None] == classes[:, None]).argmax(axis=-1)


def play_each(plan: Plan, variables: Variables, draws: Draw) -> Iterator[tuple[Episode, Prediction]]:
    """Each episode with its prediction, as NumPy arrays without an episode axis."""
    devices, variables = plan.devices, plan.devices.replicate(variables)
    needed = np.union1d(draws.support, draws.query)
    features = embed(plan.network, variables, plan.final_trial.split, needed, devices)
    support, query = np.searchsorted(needed, draws.support), np.searchsorted(needed, draws.query)
    rows = dataclasses.replace(draws, support=support, query=query)
    run = devices.jit(_predict, plan.network)
    for i in range(len(draws.support)):
        episodes = gather(features, jax.tree.map(lambda x, i=i: x[i : i + 1], rows))
        prediction = devices.fetch(run(variables, devices.shard(episodes)))
        yield jax.tree.map(lambda x: x[0], (episodes, prediction))


def last_edges(episode: Episode, prediction: Prediction) -> Float[np.ndarray, "query support"] | None:
    """The edges that EGNN or DPGN votes with; None if the extras hold none in either's layout."""
    supports, queries = len(episode.support), len(episode.query)
    layouts = ((1, supports + queries, supports + queries), (queries, supports + 1, supports + 1))
    edges, points = (np.asarray(prediction.extras.get(name, ())) for name in ("edges", "point_edges"))
    layers = edges[:, :, 0] if edges.ndim == 5 else points
    return np.asarray(query_rows(layers[-1], episode)) if layers.shape[1:] in layouts else None


def _predict(network: Network, variables: Variables, episodes: Episode) -> Prediction:
    return nn.apply(Network.__call__, network)(variables, episodes)
