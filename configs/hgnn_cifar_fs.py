"""HGNN on CIFAR-FS.

    python -m fsl_jax.main --config=configs/hgnn_cifar_fs.py --config.data.path=PATH

Options choose other recipes, as in hgnn_cifar_fs.py:shots=5,backbone=resnet12 or budget=cpu.
fsl_jax/config/recipes.py has each recipe, and --print_config lists its values.

With budget=long, expect 69.1% at 1 shot and 82.6% at 5. The default recipe has not run to its end.
"""

from ml_collections import ConfigDict

from fsl_jax.config import apply_recipe, default_config


def get_config(options: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="cifar_fs", image_size=32)
    config.episode.update(ways=5, shots=1, queries=15)
    config.backbone.update(name="conv4", dropblock_size=2)
    config.method.update(name="hgnn")
    config.pretrain.augment.update(shift=0.125, flip=True, jitter=0.4)
    return apply_recipe(config, options, pretrain_steps=150_000, cpu_pretrain_steps=18_000)
