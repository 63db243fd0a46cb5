"""Relations: what an edge network is told about each pair of nodes.

A relation is any hashable function from nodes to pair features. ATRM is from Guo, Ma, Li and Dong,
Attention-based Task-level Relation Module for GNN-based Few-Shot Learning.
"""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.errors import UserError

DIFFERENCES = ("absolute", "squared")
ATRM_FORMS = ("paper", "released")

Nodes = Float[Array, "graphs nodes dim"]
PairFeatures = Float[Array, "graphs nodes nodes dim"]
Relation = Callable[[Nodes], PairFeatures]


@dataclasses.dataclass(frozen=True)
class Difference:
    """R_ij = |V_i − V_j|, or its square."""

    squared: bool = False

    def __call__(self, nodes: Nodes) -> PairFeatures:
        return self.between(nodes[..., :, None, :], nodes[..., None, :, :])

    def between(self, a: Float[Array, "*pairs dim"], b: Float[Array, "*pairs dim"]) -> Float[Array, "*pairs dim"]:
        return jnp.square(a - b) if self.squared else jnp.abs(a - b)


@dataclasses.dataclass(frozen=True)
class ATRM:
    """R_ij = a_ij V_j, with a = softmax(V Vᵀ / √D). The authors' `released` code has a_ij |V_i|."""

    released: bool = False

    def __call__(self, nodes: Nodes, linear: Callable[[Nodes], Nodes] = lambda nodes: nodes) -> PairFeatures:
        """`linear`(R), computed as a_ij `linear`(V_j): once per node, not once per pair."""
        products = jnp.matmul(nodes, nodes.mT, precision="highest")
        attention = jax.nn.softmax(products / nodes.shape[-1] ** 0.5)
        if self.released:
            return attention[..., None] * linear(jnp.abs(nodes))[..., :, None, :]
        return attention[..., None] * linear(nodes)[..., None, :, :]


def layer_relations(layers: int, plain: Relation, atrm: ATRM, atrm_layers: Sequence[int]) -> tuple[Relation, ...]:
    """`atrm` in the layers listed, which count from 1, and `plain` in the others."""
    numbers = range(1, layers + 1)
    if missing := [layer for layer in atrm_layers if layer not in numbers]:
        raise UserError(
            f"There is no layer {missing[0]} to put ATRM in.\nChoose method.atrm_layers from 1 to {layers}."
        )
    return tuple(atrm if layer in atrm_layers else plain for layer in numbers)
