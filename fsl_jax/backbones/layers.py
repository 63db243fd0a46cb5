"""Layers that the deeper backbones share. Call them inside a compact method; they keep their input's dtype."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from fsl_jax.backbones import cpu_ops
from fsl_jax.backbones.cpu_ops import Convolved, Maps

MOMENTUM = 0.9
EPSILON = 1e-5
KERNEL_INIT = nn.initializers.variance_scaling(2, "fan_out", "normal")
HEAD_WIDTH = 128


def conv(owner: nn.Module, name: str, x: Maps, width: int) -> Convolved:
    """A padded 3×3 convolution without bias, whose kernel belongs to `owner`."""
    return cpu_ops.conv3x3(x, owner.param(name, KERNEL_INIT, (3, 3, x.shape[-1], width)).astype(x.dtype))


def pointwise(name: str, x: Maps, width: int) -> Convolved:
    """A 1×1 convolution without bias."""
    return nn.Dense(width, use_bias=False, dtype=x.dtype, kernel_init=KERNEL_INIT, name=name)(x)


def batch_norm(name: str, x: Float[Array, "*batch channels"], train: bool) -> Float[Array, "*batch channels"]:
    return nn.BatchNorm(not train, momentum=MOMENTUM, epsilon=EPSILON, dtype=x.dtype, name=name)(x)


def head(name: str, x: Float[Array, "batch channels"], train: bool) -> Float[Array, "batch 128"]:
    """A linear layer and batch norm, in at least float32."""
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return batch_norm(f"{name}_norm", nn.Dense(HEAD_WIDTH, name=name)(x), train)
