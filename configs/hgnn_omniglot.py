"""HGNN on Omniglot, with Vinyals's split and each quarter turn as a class."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options)
    recipes.omniglot(config)
    recipes.training(config)
    return config
