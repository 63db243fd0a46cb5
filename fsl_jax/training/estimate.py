"""How long a recipe will take on this machine."""

import timeit

import flax.linen as nn
import jax
import numpy as np
from jaxtyping import Array, Float

from fsl_jax.backbones.features import Images
from fsl_jax.network import Network, Variables
from fsl_jax.plan import Plan, frozen_steps
from fsl_jax.training.meta import joint_images

PROBE_IMAGES = 8


def training_seconds(plan: Plan, variables: Variables, pretraining: bool) -> float:
    """Times the backbone's gradient on a few images, and scales that to the recipe's images."""
    config, size = plan.config, plan.network.image_size
    run = plan.devices.jit(_gradient, plan.network)
    probe = plan.devices.shard(np.zeros((PROBE_IMAGES, size, size, 3), np.uint8))
    seconds = min(timeit.repeat(lambda: jax.block_until_ready(run(variables, probe)), number=1, repeat=3))

    small = config.pretrain.small_fraction
    area = 1 - small + small * (config.pretrain.small_size / size) ** 2
    images = pretraining * config.pretrain.steps * config.pretrain.batch_size * area
    images += (config.train.steps - frozen_steps(config)) * joint_images(plan)
    return images * seconds / PROBE_IMAGES


def in_words(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3_600, "minutes": 60}
    unit = next((unit for unit, length in units.items() if seconds >= 2 * length), None)
    return f"about {seconds / units[unit]:,.0f} {unit}" if unit else "a minute or two"


def _gradient(network: Network, variables: Variables, images: Images) -> Variables:
    def total(params: Variables) -> Float[Array, ""]:
        embed = nn.apply(Network.embed, network, mutable="batch_stats")
        return embed(variables | {"params": params}, images, True, rngs={"dropout": jax.random.key(0)})[0].last.sum()

    return jax.grad(total)(variables["params"])
