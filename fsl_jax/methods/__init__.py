"""Few-shot classifiers, each a Linen module written for one episode of features."""

from fsl_jax.methods.base import Episode, Method, Prediction
from fsl_jax.methods.hgnn import HGNN, IGNN, PGNN
from fsl_jax.methods.protonet import ProtoNet

METHODS: dict[str, type[Method]] = {"hgnn": HGNN, "pgnn": PGNN, "ignn": IGNN, "protonet": ProtoNet}

__all__ = ["HGNN", "IGNN", "METHODS", "PGNN", "Episode", "Method", "Prediction", "ProtoNet"]
