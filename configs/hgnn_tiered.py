"""HGNN on tiered-ImageNet."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options)
    recipes.tiered_imagenet(config)
    recipes.training(config)
    return config
