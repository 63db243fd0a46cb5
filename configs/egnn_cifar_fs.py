"""EGNN on CIFAR-FS, with or without ATRM.

    python -m fsl_jax.main --config=configs/egnn_cifar_fs.py --config.data.path=PATH

Options give the ATRM paper's other rows, as in egnn_cifar_fs.py:atrm=true,shots=5,transductive=false.
fsl_jax/config/recipes.py has each recipe, and --print_config lists its values.

With budget=long, expect 77.6% at 1 shot and 91.0% at 5. The default recipe has not run to its end:
after 20,000 steps it has 63.8% at 1 shot, and 69.2% with atrm=true.
"""

from ml_collections import ConfigDict

from fsl_jax.config import apply_recipe, default_config


def get_config(options: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="cifar_fs", image_size=32)
    config.episode.update(ways=5, shots=1)
    config.backbone.update(name="egnn_convnet", dropblock_size=2)
    config.method.update(name="egnn")

    # The paper trains from scratch. Pre-training is for options such as budget=cpu.
    config.pretrain.augment.update(shift=0.125, flip=True, jitter=0.4)
    return apply_recipe(config, options, pretrain_steps=150_000, cpu_pretrain_steps=18_000)
