"""HGNN on CIFAR-FS, for which its paper has no figures."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options)
    config.data.update(name="cifar_fs", image_size=32)
    if config.budget == "cpu":
        recipes.hgnn_cpu(config, pretrain_steps=18_000, frozen_steps=1_000, joint_steps=400)
    else:
        recipes.hgnn_paper(config, pretrain_steps=150_000)
    config.backbone.update(pooling="flatten" if config.backbone.name == "conv4" else "mean", dropblock_size=2)
    config.pretrain.augment.update(min_area=1.0, shift=0.125, flip=True, jitter=0.4)
    config.train.augment.update(shift=0.125, flip=True, jitter=0.4)
    return config
