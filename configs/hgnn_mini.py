"""HGNN on mini-ImageNet."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options)
    config.data.update(name="mini_imagenet", image_size=84)
    if config.budget == "cpu":
        recipes.hgnn_cpu(config, pretrain_steps=13_200, frozen_steps=1_000, joint_steps=0)
        config.pretrain.update(small_size=48, small_fraction=0.9)
        config.pretrain.augment.update(min_area=0.25, flip=True, jitter=0.4)
    else:
        recipes.hgnn_paper(config, pretrain_steps=150_000)
    return config
