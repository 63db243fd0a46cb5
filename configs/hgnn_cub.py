"""HGNN on CUB-200-2011's whole images.

    python -m fsl_jax.main --config=configs/hgnn_cub.py --config.data.path=PATH

Options choose other recipes, as in hgnn_cub.py:shots=5,backbone=resnet12 or budget=cpu.
FEAT's protocol is data.name=cub_feat with data.crop_to_box=true.
Each recipe is in fsl_jax/config/recipes.py, with the changes below. --print_config lists its values.

On FEAT's protocol, expect 70.9% at 1 shot and 85.1% at 5; with budget=long, 73.5% and 87.0%.
"""

from ml_collections import ConfigDict

from fsl_jax.config import apply_recipe, default_config, recipes


def get_config(options: str = "") -> ConfigDict:
    config = default_config()
    config.data.update(name="cub", image_size=84, store_size=92)
    config.episode.update(ways=5, shots=1, queries=15)
    config.backbone.update(name="conv4", pooling="mean")
    config.method.update(name="hgnn")
    config.pretrain.augment.update(min_area=0.08, flip=True, jitter=0.4)
    return apply_recipe(config, options, pretrain_steps=25_000, cpu_pretrain_steps=6_000, revise=tune_conv4)


def tune_conv4(config: ConfigDict) -> None:
    """Conv4's recipes under `paper` and `long`, as chosen on the validation classes of cropped photos."""
    family = recipes.family(config.method.name)
    # Edge networks keep the recipes of egnn_cub.py and dpgn_cub.py.
    if config.backbone.name != "conv4" or config.budget not in ("paper", "long") or family in ("edges", "dpgn"):
        return
    # Birds differ in small details, so the photos reach their full size while the rate is still high.
    config.pretrain.update(steps=16_000, small_fraction=0.6, schedule="one_cycle", batch_size=64, pooling="mean")
    config.pretrain.update(optimiser="muon", learning_rate=1e-2, weight_decay=0.1)
    config.pretrain.augment.update(min_area=0.35, jitter=0.2)
    config.backbone.pooling, config.validation.rounds = "centred", 3
    if config.budget == "long":
        config.backbone.update(views="scaled", append_early=1.0)
    elif family == "prototypes":
        config.train.update(steps=3_000, frozen_fraction=1 / 3, decay_every=400)
