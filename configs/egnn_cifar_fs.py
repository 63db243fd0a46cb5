"""EGNN on CIFAR-FS. Options for the ATRM paper's other rows: atrm=true, transductive=false, shots=5."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options, method="egnn", paper_backbone="egnn_convnet")
    recipes.cifar_fs(config)
    recipes.training(config)
    return config
