"""Conv4-64 (Vinyals et al., Matching Networks for One Shot Learning, 2016)."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from fsl_jax.backbones import cpu_ops
from fsl_jax.backbones.features import Backbone, Colour, Features, Images, normalise, pool
from fsl_jax.backbones.layers import EPSILON, MOMENTUM
from fsl_jax.functional import unit


class ConvBlock(nn.Module):
    """3×3 convolution, batch norm, ReLU and 2×2 max pool.

    Batch norm and ReLU are monotonic in each channel, so they run after the pool, on a quarter of
    the data. The statistics still come from the whole batch before pooling.
    """

    width: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch height width channels"], train: bool
    ) -> Float[Array, "batch height//2 width//2 features"]:
        init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
        kernel = self.param("kernel", init, (3, 3, x.shape[-1], self.width))
        bias = self.param("bias", nn.initializers.zeros, (self.width,))
        scale = self.param("scale", nn.initializers.ones, (self.width,))
        shift = self.param("shift", nn.initializers.zeros, (self.width,))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, self.width)
        running_var = self.variable("batch_stats", "var", jnp.ones, self.width)

        # A negative scale reverses a channel's order, so that channel is negated before the pool.
        sign = jnp.where(scale < 0, -1, 1)
        pooled, (mean, mean_square) = cpu_ops.pooled_conv3x3(x, (kernel * sign).astype(x.dtype))
        if train:
            var = jnp.maximum(mean_square - jnp.square(mean), 0)
            if not self.is_initializing():
                running_mean.value += (1 - MOMENTUM) * (sign * mean + bias - running_mean.value)
                running_var.value += (1 - MOMENTUM) * (var - running_var.value)
        else:
            mean, var = sign * (running_mean.value - bias), running_var.value
        gain = sign * scale * lax.rsqrt(var + EPSILON)
        return nn.relu((pooled - mean) * gain + shift).astype(x.dtype)


class Conv4(Backbone):
    """Four convolution blocks of one width. The third gives the `early` features.

    Attributes:
        pooling: `mean`, `max` or `centred` give `width` features; `flatten` keeps every position.
        dtype: what the convolutions compute in. Weights and features stay float32.
        append_early: above 0, the last features are scaled to length 1, and followed by the early ones at this length.
            Those are less specific to the training classes.
    """

    width: int = 64
    pooling: str = "max"
    dtype: DTypeLike = jnp.float32
    mean: Colour = (0.485, 0.456, 0.406)
    std: Colour = (0.229, 0.224, 0.225)
    append_early: float = 0.0

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> Features:
        x = normalise(images, self.mean, self.std).astype(self.dtype)
        for i in range(4):
            early, x = x, ConvBlock(self.width, name=f"block{i + 1}")(x, train)
        last, early = pool(x, self.pooling), pool(cpu_ops.max_pool(early), self.pooling)
        if self.append_early:
            last = jnp.concatenate([unit(last), self.append_early * unit(early)], axis=-1)
        return Features(last, early)
