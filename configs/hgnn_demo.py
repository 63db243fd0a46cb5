"""HGNN on characters drawn from fonts: the whole pipeline in a minute or two, with no download."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options, budget="cpu")
    config.data.update(name="glyphs", image_size=28)
    recipes.hgnn_cpu(config, pretrain_steps=300, frozen_steps=200, joint_steps=20)
    config.pretrain.augment.shift = 0.08
    config.train.pool_classes = 8
    config.validation.update(rounds=1, episodes=200)
    return config
