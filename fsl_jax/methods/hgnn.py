"""HGNN (Yu, He, Song and Xiang, Hybrid Graph Neural Networks for Few-Shot Learning, 2022).

Equation numbers are the paper's. docs/methods.md lists our choices where it is silent.
"""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from fsl_jax.errors import UserError
from fsl_jax.methods.base import Episode, Method, Prediction, Sizes
from fsl_jax.methods.losses import cross_entropy, symmetric_kl
from fsl_jax.methods.prototypes import class_means, distance_logits
from fsl_jax.methods.weighting import cosines, log_trust, weighted_means

ADJACENCIES = ("mlp", "dot", "none")
# The instance graph holds features for every pair of supports.
MOST_SUPPORTS = 2_000

Nodes = Float[Array, "nodes dim"]
Neighbours = Float[Array, "neighbours dim"]


class GraphLayer(nn.Module):
    """x' = LayerNorm(x + dropout(out(leaky_relu(A h)))), where h = φ(x) and A = softmax ψ(h_i, h_j)."""

    dim: int
    adjacency: str
    adjacency_width: int

    def setup(self) -> None:
        self.phi = nn.Dense(self.dim)
        self.psi_hidden = nn.Dense(self.adjacency_width)
        self.psi_score = nn.Dense(1, use_bias=False)  # The softmax would cancel a bias.
        self.out = nn.Dense(self.dim, kernel_init=nn.initializers.zeros)
        self.norm = nn.LayerNorm(epsilon=1e-5)

    def psi(self, h: Nodes, neighbours: Neighbours) -> Float[Array, "nodes neighbours"]:
        match self.adjacency:
            case "mlp":
                return self.psi_score(nn.leaky_relu(self.psi_hidden(jnp.abs(h[:, None] - neighbours))))[..., 0]
            case "dot":
                return h @ neighbours.T / self.dim**0.5
        raise ValueError(f"adjacency is {self.adjacency!r}; use one of {ADJACENCIES}.")

    def __call__(self, x: Nodes, h: Nodes, neighbours: Neighbours, keep: Float[Array, " dim"]) -> Nodes:
        """Updates `x`, given φ of it and of the nodes it attends to, and the graph's dropout mask."""
        gathered = h if self.adjacency == "none" else nn.softmax(self.psi(h, neighbours)) @ neighbours  # Eq. 2
        message = nn.leaky_relu(gathered)  # Eq. 1
        return self.norm(x + keep * self.out(message))  # Eq. 4 and 6


class GraphMethod(Method):
    """The settings that PGNN, IGNN and HGNN share.

    Attributes:
        adjacency: ψ is an `mlp` on |h_i − h_j| with `adjacency_width` hidden units, or a scaled `dot`.
            With `none`, each node sees itself alone, which shows what the edges add.
        dropout: the share of channels whose update is dropped, for a whole graph at once.
        distance: `squared`, or the paper's `euclidean`.
        temperature: divides the distance; see `distance_logits` for the default.
        trust: above 0, a support counts less the less it is like its classmates; see `log_trust`.
        focus: above 0, IGNN gives each query prototypes that lean towards the supports most like it.
    """

    adjacency: str = "mlp"
    adjacency_width: int = 64
    dropout: float = 0.5
    distance: str = "squared"
    temperature: float | None = None
    trust: float = 0.0
    focus: float = 0.0

    @nn.nowrap
    def _layer_and_mask(self, dim: int, train: bool) -> tuple[GraphLayer, Float[Array, " dim"]]:
        layer = GraphLayer(dim, self.adjacency, self.adjacency_width, name="layer")
        return layer, nn.Dropout(self.dropout, deterministic=not train)(jnp.ones(dim))


class PGNN(GraphMethod):
    """The prototype graph: class means adapt to each other, and queries stay as they are."""

    @nn.compact
    def __call__(self, episode: Episode, train: bool = False, adapted: Nodes | None = None) -> Prediction:
        """`trust` is judged on the supports as IGNN has `adapted` them, if those are given."""
        layer, keep = self._layer_and_mask(episode.support.shape[-1], train)
        if self.trust:
            weights = log_trust(episode.support if adapted is None else adapted, episode.labels, self.trust)
            means = weighted_means(episode.support, episode.labels, episode.ways, weights)
        else:
            means = class_means(episode.support, episode.labels, episode.ways)
        h = layer.phi(means)
        prototypes = layer(means, h, h, keep)
        logits = distance_logits(episode.query, prototypes, self.distance, self.temperature)
        return Prediction(nn.log_softmax(logits), {"prototypes": prototypes})  # Eq. 5


class IGNN(GraphMethod):
    """The instance graph: the supports and one query.

    No support attends to the query, so the supports are updated once for all queries' graphs.
    """

    @nn.compact
    def __call__(self, episode: Episode, train: bool = False) -> Prediction:
        layer, keep = self._layer_and_mask(episode.support.shape[-1], train)
        h = layer.phi(episode.support)
        support = layer(episode.support, h, h, keep)

        def attach(layer: GraphLayer, query: Float[Array, "1 dim"]) -> Float[Array, " dim"]:
            own = layer.phi(query)
            return layer(query, own, jnp.concatenate([h, own]), keep)[0]

        each_query = nn.vmap(attach, variable_axes={"params": None}, split_rngs={"params": False})
        query = each_query(layer, episode.query[:, None])
        if self.trust or self.focus:
            weights = log_trust(support, episode.labels, self.trust) + self.focus * cosines(query, support)
            prototypes = weighted_means(support, episode.labels, episode.ways, weights)
        else:
            prototypes = class_means(support, episode.labels, episode.ways)
        logits = distance_logits(query, prototypes, self.distance, self.temperature)
        return Prediction(nn.log_softmax(logits), {"support": support, "query": query})  # Eq. 7

    @nn.nowrap
    def check(self, sizes: Sizes, trained: Sizes) -> None:
        if sizes.supports > MOST_SUPPORTS:
            raise UserError(
                f"The instance graph would have {sizes.supports:,} supports; the limit is {MOST_SUPPORTS:,}.\n"
                "Use fewer images of each class, or a method that takes class means, such as pgnn."
            )


class HGNN(GraphMethod):
    """Both graphs, each with its own weights. The prediction is the mean of their probabilities.

    Attributes:
        consistency_weight: the weight of the symmetric KL divergence between the two graphs.
    """

    consistency_weight: float = 1.0

    @nn.compact
    def __call__(self, episode: Episode, train: bool = False) -> Prediction:
        settings = {
            field: getattr(self, field)
            for field in ("adjacency", "adjacency_width", "dropout", "distance", "temperature", "trust", "focus")
        }
        ignn = IGNN(**settings, name="ignn")(episode, train)
        pgnn = PGNN(**settings, name="pgnn")(episode, train, ignn.extras["support"])
        extras = {"pgnn_logits": pgnn.log_probs, "ignn_logits": ignn.log_probs, **pgnn.extras, **ignn.extras}
        return Prediction(jnp.logaddexp(pgnn.log_probs, ignn.log_probs) - jnp.log(2), extras)

    def loss(self, episode: Episode, query_labels: Int[Array, " query"], train: bool = True) -> Float[Array, ""]:
        extras = self(episode, train).extras
        pgnn, ignn = extras["pgnn_logits"], extras["ignn_logits"]
        classification = cross_entropy(pgnn, query_labels) + cross_entropy(ignn, query_labels)  # Eq. 8 and 9
        consistency = symmetric_kl(pgnn, ignn)  # Eq. 10
        return (classification + self.consistency_weight * consistency).mean()  # Eq. 11

    @nn.nowrap
    def check(self, sizes: Sizes, trained: Sizes) -> None:
        IGNN(parent=None).check(sizes, trained)
