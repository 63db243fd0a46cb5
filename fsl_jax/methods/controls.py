"""Classifiers without weights, which show how much of a method's accuracy is its own."""

from collections.abc import Callable

import jax
from jaxtyping import Array, Float

from fsl_jax.methods.base import Episode
from fsl_jax.methods.prototypes import class_means, distance_logits

Logits = Float[Array, "query ways"]


def nearest_mean(episode: Episode) -> Logits:
    """Picks the nearest mean of labelled supports."""
    return distance_logits(episode.query, class_means(episode.support, episode.labels, episode.ways))


def nearest_mean_layernorm(episode: Episode) -> Logits:
    """The same, after standardising each mean and each query over its own channels."""
    means = class_means(episode.support, episode.labels, episode.ways)
    return distance_logits(_layer_norm(episode.query), _layer_norm(means))


def _layer_norm(x: Float[Array, "items dim"]) -> Float[Array, "items dim"]:
    return jax.nn.standardize(x, epsilon=1e-5)


CONTROLS: dict[str, Callable[[Episode], Logits]] = {
    "nearest_mean": nearest_mean,
    "nearest_mean_layernorm": nearest_mean_layernorm,
}
