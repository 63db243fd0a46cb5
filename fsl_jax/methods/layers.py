"""The layers that GNN, EGNN and DPGN are made of. They work on all of an episode's graphs at once."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.methods.relations import ATRM, Difference, Nodes, Relation

MOMENTUM = 0.9
EPSILON = 1e-5
# PyTorch's default, with which the papers' networks were trained.
KERNEL_INIT = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")

Edges = Float[Array, "*graphs nodes nodes"]
Rows = Float[Array, "graphs rows channels"]
Weights = Float[np.ndarray, " rows"] | None


def rownorm(x: Edges) -> Edges:
    return x / jnp.maximum(x.sum(axis=-1, keepdims=True), 1e-12)


def without_loops(edges: Edges) -> Edges:
    return edges * (1 - jnp.eye(edges.shape[-1]))


def reweigh(edges: Edges, scores: Edges) -> Edges:
    """Scales the edges between distinct nodes by `scores`, and restores each row's sum."""
    edges = without_loops(edges)
    return rownorm(scores * edges) * edges.sum(axis=-1, keepdims=True)


class Block(nn.Module):
    """A linear layer without bias, batch norm, leaky ReLU and dropout of a graph's whole channels.

    Batch statistics span rows, graphs and, under `axis_name`, episodes.
    """

    width: int
    dropout: float = 0.0
    axis_name: str | None = None

    def setup(self) -> None:
        self.linear = nn.Dense(self.width, use_bias=False, kernel_init=KERNEL_INIT)
        self.scale = self.param("scale", nn.initializers.ones, (self.width,))
        self.shift = self.param("shift", nn.initializers.zeros, (self.width,))
        self.mean = self.variable("batch_stats", "mean", jnp.zeros, self.width)
        self.var = self.variable("batch_stats", "var", jnp.ones, self.width)
        self.drop = nn.Dropout(self.dropout, broadcast_dims=(1,))

    def __call__(self, x: Rows, train: bool, weights: Weights = None) -> Rows:
        return self.activate(self.linear(x), train, weights)

    def activate(self, y: Rows, train: bool, weights: Weights = None) -> Rows:
        """All that follows the linear layer. `weights`, of mean 1, say how much each row counts."""
        mean, var = self.mean.value, self.var.value
        if train:
            weighted = y if weights is None else y * weights[:, None]
            moments = weighted.mean(axis=(0, 1)), (weighted * y).mean(axis=(0, 1))
            mean, square = lax.pmean(moments, self.axis_name) if self.axis_name else moments
            var = jnp.maximum(square - jnp.square(mean), 0)
            if not self.is_initializing():
                self.mean.value += (1 - MOMENTUM) * (mean - self.mean.value)
                self.var.value += (1 - MOMENTUM) * (var - self.var.value)
        y = (y - mean) * (self.scale * lax.rsqrt(var + EPSILON)) + self.shift
        return self.drop(nn.leaky_relu(y), deterministic=not train)


class NodeUpdate(nn.Module):
    """block(width)(block(2 width)(x)), on each node joined to what its neighbours send."""

    width: int
    dropout: float
    axis_name: str | None

    @nn.compact
    def __call__(self, nodes: Nodes, edges: list[Edges], train: bool) -> Nodes:
        x = jnp.concatenate([nodes, *(rownorm(without_loops(e)) @ nodes for e in edges)], axis=-1)
        x = Block(2 * self.width, 0.0, self.axis_name, name="block1")(x, train)
        return Block(self.width, self.dropout, self.axis_name, name="block2")(x, train)


class PairScorer(nn.Module):
    """One logit for each pair of nodes: blocks of the given widths on their relation, then a linear layer."""

    relation: Relation
    widths: tuple[int, ...]
    dropouts: tuple[float, ...]
    axis_name: str | None

    @nn.compact
    def __call__(self, nodes: Nodes, train: bool) -> Edges:
        settings = enumerate(zip(self.widths, self.dropouts, strict=True), 1)
        first, *others = (Block(*own, self.axis_name, name=f"block{i}") for i, own in settings)
        graphs, count, _ = nodes.shape
        places, weights = np.arange(count**2).reshape(count, count), None
        match self.relation:
            case Difference() as difference:
                i, j, places, weights = _distinct_pairs(count)
                x = first.linear(difference.between(nodes[:, i], nodes[:, j]))
            case ATRM() as atrm:
                x = atrm(nodes, first.linear)
            case relation:
                x = first.linear(relation(nodes))
        x = first.activate(x.reshape(graphs, -1, first.width), train, weights)
        for block in others:
            x = block(x, train, weights)
        return nn.Dense(1, kernel_init=KERNEL_INIT, name="score")(x)[:, places, 0]


def _distinct_pairs(count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A difference is symmetric and zero on the diagonal, so one triangle and one loop stand for all.

    Returns those pairs' two nodes, which of them stands for each (i, j), and their weights.
    """
    i, j = (np.append(0, ends) for ends in np.triu_indices(count, 1))
    places = np.zeros((count, count), int)
    places[i, j] = places[j, i] = np.arange(len(i))
    return i, j, places, np.bincount(places.ravel()) * len(i) / count**2
