"""HGNN on Omniglot, with Vinyals's split and each quarter turn as a class. Its paper has no figures here."""

from ml_collections import ConfigDict

from fsl_jax.config import recipes
from fsl_jax.config.options import start_config


def get_config(options: str = "") -> ConfigDict:
    config = start_config(options)
    config.data.update(name="omniglot", image_size=28)
    if config.budget == "cpu":
        recipes.hgnn_cpu(config, pretrain_steps=4_000, frozen_steps=1_000, joint_steps=300)
    else:
        recipes.hgnn_paper(config, pretrain_steps=50_000)
    # A mirrored character is another character, and a class has only 20 drawings.
    config.pretrain.augment.update(min_area=1.0, shift=0.08, flip=False, jitter=0.0)
    config.episode.queries = max(min(15, 20 - config.episode.shots), 1)
    config.backbone.dropblock_size = 2
    return config
