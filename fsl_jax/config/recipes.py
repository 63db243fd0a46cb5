"""The parts of recipes that several config files share."""

from ml_collections import ConfigDict

PHOTO_AUGMENTATION = {"min_area": 0.08, "flip": True, "jitter": 0.4}


def hgnn_paper(config: ConfigDict, pretrain_steps: int) -> None:
    """HGNN's paper gives no schedule, so this follows FEAT's, its nearest relative with a known one."""
    conv4 = config.backbone.name == "conv4"
    config.pretrain.update(
        steps=pretrain_steps,
        batch_size=128,
        optimiser="adam" if conv4 else "sgd",
        learning_rate=1e-3 if conv4 else 0.1,
        weight_decay=5e-4,
        augment=PHOTO_AUGMENTATION,
    )
    config.train.update(
        steps=21_000,
        frozen_fraction=1 / 21,
        optimiser="adam" if conv4 else "sgd",
        learning_rate=1e-3 if conv4 else 2e-3,
        backbone_rate=0.1,
        weight_decay=0.0 if conv4 else 5e-4,
        schedule="step",
        decay_every=2_000 if conv4 else 4_000,
    )


def hgnn_cpu(config: ConfigDict, pretrain_steps: int, frozen_steps: int, joint_steps: int) -> None:
    """One short cycle of SGD, the graphs on cached features, then fine-tuning on pooled episodes."""
    config.pretrain.update(
        steps=pretrain_steps,
        batch_size=64,
        optimiser="sgd",
        learning_rate=0.05,
        weight_decay=5e-4,
        schedule="one_cycle",
    )
    config.train.update(
        steps=frozen_steps + joint_steps,
        frozen_fraction=frozen_steps / (frozen_steps + joint_steps),
        episodes=16,
        pool_classes=16,
        learning_rate=3e-4,
    )
    config.validation.rounds = 3
