"""Losses per example, from log-probabilities."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

LogProbs = Float[Array, "query ways"]


def cross_entropy(log_probs: LogProbs, labels: Int[Array, " query"]) -> Float[Array, " query"]:
    """−log p(label)."""
    return -jnp.take_along_axis(log_probs, labels[:, None], axis=1)[:, 0]


def symmetric_kl(log_p: LogProbs, log_q: LogProbs) -> Float[Array, " query"]:
    """KL(p ‖ q) + KL(q ‖ p) = Σ (p − q)(log p − log q)."""
    return ((jnp.exp(log_p) - jnp.exp(log_q)) * (log_p - log_q)).sum(axis=1)
