"""HGNN on characters drawn from fonts: the whole pipeline in a minute or two, with no download."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options, budget="cpu")
    config.data.update(name="glyphs", image_size=28)
    config.pretrain.update(steps=300, batch_size=64, optimiser="sgd", learning_rate=0.05, schedule="one_cycle")
    config.pretrain.augment.shift = 0.08
    recipes.training(config)
    config.train.update(steps=220, frozen_fraction=200 / 220, pool_classes=8)
    config.validation.update(rounds=1, episodes=200)
    return config
