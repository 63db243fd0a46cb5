"""Few-shot image classification with graph networks, in JAX."""

__version__ = "0.1.0"

from fsl_jax.config.loading import load_config
from fsl_jax.errors import UserError
from fsl_jax.experiment import run

__all__ = ["UserError", "load_config", "run"]
