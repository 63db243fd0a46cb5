"""Squared distances from one matrix product, for classifiers that do little else.

Both functions give the values of `distance_logits`. Compiled together, they share that product.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.methods.prototypes import EPSILON

Queries = Float[Array, "query dim"]
Prototypes = Float[Array, "ways dim"]
Logits = Float[Array, "query ways"]


def product_logits(query: Queries, prototypes: Prototypes, temperature: float | None = None) -> Logits:
    """With c the prototypes' centre, |q − p|² = |q − c|² + (p + c)·(p − c) − 2 q·(p − c).

    An offset common to all features cancels badly in the first term alone, which no class depends on.
    """
    centre = prototypes.mean(axis=0)
    with_offsets, with_centre = _products(query, prototypes)
    to_centre = jnp.square(query).sum(axis=1, keepdims=True) - 2 * with_centre + jnp.square(centre).sum()
    by_class = ((prototypes + centre) * (prototypes - centre)).sum(axis=1) - 2 * with_offsets
    return -(to_centre + by_class) / (temperature or query.shape[1] / 4)


def layer_norm_logits(query: Queries, prototypes: Prototypes) -> Logits:
    """Between the `layer_norm` of each, whose squared distance is dim × the variance of their difference."""
    with_offsets, with_centre = _products(query, prototypes)
    covariance = (with_offsets + with_centre) / query.shape[1] - jnp.outer(query.mean(axis=1), prototypes.mean(axis=1))
    q, p = _variance(query)[:, None], _variance(prototypes)
    correlation = covariance * jax.lax.rsqrt(q + EPSILON) * jax.lax.rsqrt(p + EPSILON)
    return -4 * (q / (q + EPSILON) - 2 * correlation + p / (p + EPSILON))


def _products(query: Queries, prototypes: Prototypes) -> tuple[Logits, Float[Array, "query 1"]]:
    """q·(p − c) and q·c."""
    centre = prototypes.mean(axis=0)
    products = jnp.matmul(query, jnp.vstack([prototypes - centre, centre]).T, precision="highest")
    return products[:, :-1], products[:, -1:]


def _variance(x: Float[Array, "items dim"]) -> Float[Array, " items"]:
    return jnp.maximum(jnp.square(x).mean(axis=1) - jnp.square(x.mean(axis=1)), 0)
