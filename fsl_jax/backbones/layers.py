"""Layers that the deeper backbones share. Call them inside a compact method; they keep their input's dtype."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.backbones import cpu_ops
from fsl_jax.backbones.cpu_ops import Convolved, Kernel, Maps, Moments, Pooled

MOMENTUM = 0.9
EPSILON = 1e-5
KERNEL_INIT = nn.initializers.variance_scaling(2, "fan_out", "normal")
HEAD_WIDTH = 128

Channels = Float[Array, "*batch channels"]


def conv(owner: nn.Module, name: str, x: Maps, width: int) -> Convolved:
    """A padded 3×3 convolution without bias, whose kernel belongs to `owner`."""
    return cpu_ops.conv3x3(x, conv_kernel(owner, name, x, width))


def conv_kernel(owner: nn.Module, name: str, x: Maps, width: int) -> Kernel:
    return owner.param(name, KERNEL_INIT, (3, 3, x.shape[-1], width)).astype(x.dtype)


def pointwise(name: str, x: Maps, width: int) -> Convolved:
    """A 1×1 convolution without bias."""

    def product(x: Maps, kernel: Array, *_: Any, **__: Any) -> Convolved:
        return cpu_ops.conv1x1(x, kernel)

    return nn.Dense(width, use_bias=False, dtype=x.dtype, kernel_init=KERNEL_INIT, dot_general=product, name=name)(x)


class BatchNorm(nn.Module):
    """`nn.BatchNorm` as one product and one sum, whose gradient takes fewer passes over the batch."""

    width: int

    def setup(self) -> None:
        self.scale = self.param("scale", nn.initializers.ones, (self.width,), jnp.float32)
        self.bias = self.param("bias", nn.initializers.zeros, (self.width,), jnp.float32)
        self.running_mean = self.variable("batch_stats", "mean", jnp.zeros, self.width, jnp.float32)
        self.running_var = self.variable("batch_stats", "var", jnp.ones, self.width, jnp.float32)

    def __call__(self, x: Channels, train: bool) -> Channels:
        return self._normalise(x, cpu_ops.moments(x), train)

    def between_conv_and_pool(self, x: Maps, kernel: Kernel, train: bool, padded: bool = True) -> Pooled:
        """A 3×3 convolution, this norm and a 2×2 max pool. The norm runs last, on a quarter of the data."""
        # A negative scale reverses a channel's order, so that channel is negated for the pool.
        sign = jnp.where(self.scale < 0, -1, 1).astype(x.dtype)
        pooled, (mean, mean_square) = cpu_ops.pooled_conv3x3(x, kernel * sign, padded)
        return self._normalise(pooled * sign, (mean * sign, mean_square), train)

    def _normalise(self, x: Channels, moments: Moments, train: bool) -> Channels:
        mean, var = self.running_mean.value, self.running_var.value
        if train:
            mean, var = moments[0], jnp.maximum(moments[1] - jnp.square(moments[0]), 0)
            if not self.is_initializing():
                self.running_mean.value = MOMENTUM * self.running_mean.value + (1 - MOMENTUM) * mean
                self.running_var.value = MOMENTUM * self.running_var.value + (1 - MOMENTUM) * var
        gain = self.scale * lax.rsqrt(var + EPSILON)
        return (x * gain + (self.bias - mean * gain)).astype(x.dtype)


def batch_norm(name: str, x: Channels, train: bool) -> Channels:
    return BatchNorm(x.shape[-1], name=name)(x, train)


def head(name: str, x: Float[Array, "batch channels"], train: bool) -> Float[Array, "batch 128"]:
    """A linear layer and batch norm, in at least float32."""
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return batch_norm(f"{name}_norm", nn.Dense(HEAD_WIDTH, name=name)(x), train)
