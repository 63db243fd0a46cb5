"""Meta-training for HGNN, its two graphs, ProtoNet and FEAT, on a pre-trained backbone."""

from ml_collections import ConfigDict


def paper(config: ConfigDict) -> None:
    """HGNN's paper gives no schedule, so this follows FEAT's, its nearest relative with a known one."""
    _steps(config, frozen=1_000, joint=20_000)
    config.train.update(backbone_rate=0.1, schedule="step", decay_factor=0.5)
    if config.backbone.name == "conv4":
        config.train.update(optimiser="adam", learning_rate=1e-3, decay_every=2_000)
    else:
        config.train.update(optimiser="sgd", learning_rate=2e-3, decay_every=4_000, weight_decay=5e-4)


def cpu(config: ConfigDict) -> None:
    """Cached features first, then, where images are small enough, fine-tuning on pooled episodes."""
    _steps(config, frozen=3_000, joint=400 if config.data.image_size <= 32 else 0)
    config.train.update(episodes=16, pool_classes=16, learning_rate=3e-4)


def _steps(config: ConfigDict, frozen: int, joint: int) -> None:
    config.train.update(steps=frozen + joint, frozen_fraction=frozen / (frozen + joint))
