"""Fitting the feature standardiser to a pre-trained backbone."""

import flax.linen as nn
import numpy as np

from fsl_jax.backbones.features import Features
from fsl_jax.evaluation.embedding import embed
from fsl_jax.network import Network, Variables
from fsl_jax.plan import Plan

FEWEST_IMAGES, MOST_IMAGES = 128, 4096
IMAGES_PER_STEP = 16


def standardise(plan: Plan, variables: Variables) -> Variables:
    """Fits the standardiser of `variables`, which is still the identity, to some training images."""
    config, split = plan.config, plan.dataset.splits["train"]
    if not config.backbone.standardise:
        return variables
    wanted = np.clip(IMAGES_PER_STEP * (config.pretrain.steps + config.train.steps), FEWEST_IMAGES, MOST_IMAGES)
    positions = np.linspace(0, len(split) - 1, min(wanted, len(split))).astype(int)
    features = embed(plan.network, variables, split, positions, plan.devices, plan.feature_cache)
    return plan.devices.jit(_fit, plan.network)(variables, plan.devices.replicate(features))


def _fit(network: Network, variables: Variables, features: Features) -> Variables:
    return variables | nn.apply(Network.fit_standardiser, network, mutable="batch_stats")(variables, features)[1]
