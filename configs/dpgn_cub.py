"""DPGN on CUB-200-2011. Options for the ATRM paper's other rows: atrm=true, shots=5."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options, method="dpgn", paper_backbone="dpgn_resnet12")
    recipes.cub(config)
    recipes.training(config)
    return config
