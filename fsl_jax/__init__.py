"""Few-shot image classification with graph networks, in JAX."""

__version__ = "0.1.0"

from fsl_jax.classifier import Classifier
from fsl_jax.config.loading import load_config
from fsl_jax.errors import UserError
from fsl_jax.experiment import run
from fsl_jax.loading import load
from fsl_jax.model import Model

__all__ = ["Classifier", "Model", "UserError", "load", "load_config", "run"]
