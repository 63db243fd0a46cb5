"""HGNN on CUB-200-2011's whole images. FEAT's protocol is data.name=cub_feat with data.crop_to_box=true."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options)
    recipes.cub(config)
    recipes.training(config)
    return config
