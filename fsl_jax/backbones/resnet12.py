"""ResNet-12 with DropBlock (Lee et al., Meta-Learning with Differentiable Convex Optimization, 2019)."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from fsl_jax.backbones import cpu_ops
from fsl_jax.backbones.cpu_ops import Maps
from fsl_jax.backbones.features import MINI_MEAN, MINI_STD, Backbone, Colour, Features, Images, normalise, pool
from fsl_jax.backbones.layers import batch_norm, conv, pointwise


class ResidualBlock(nn.Module):
    """Three 3×3 convolutions beside a 1×1 shortcut, each with batch norm, then a 2×2 max pool."""

    width: int

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Float[Array, "batch height//2 width//2 features"]:
        y = x
        for i in (1, 2, 3):
            y = batch_norm(f"norm{i}", conv(self, f"conv{i}", y, self.width), train)
            y = nn.leaky_relu(y, 0.1) if i < 3 else y
        y += batch_norm("shortcut_norm", pointwise("shortcut", x, self.width), train)
        return nn.leaky_relu(cpu_ops.max_pool(y), 0.1)


class DropBlock(nn.Module):
    """Zeroes squares of each channel in training (Ghiasi et al., 2018), at a rate that ramps up."""

    rate: float
    size: int
    ramp_steps: int

    @nn.compact
    def __call__(self, x: Maps, train: bool) -> Maps:
        steps = self.variable("batch_stats", "steps", jnp.zeros, (), jnp.int32)
        if not train or not self.rate:
            return x
        if not self.is_initializing():
            steps.value += 1
        batch, height, width, channels = x.shape
        size = min(self.size, height, width)
        rows, columns = height - size + 1, width - size + 1
        rate = self.rate * jnp.minimum(steps.value / self.ramp_steps, 1)
        chance = rate * height * width / (size**2 * rows * columns)
        corners = jax.random.bernoulli(self.make_rng("dropout"), chance, (batch, rows, columns, channels))
        spread = ((0, 0), (size - 1, size - 1), (size - 1, size - 1), (0, 0))
        keep = 1 - lax.reduce_window(corners.astype(jnp.float32), 0.0, lax.max, (1, size, size, 1), (1,) * 4, spread)
        return x * (keep / jnp.maximum(keep.mean(), 1e-6)).astype(x.dtype)


class ResNet12(Backbone):
    """Four residual blocks, with dropout after the first two and DropBlock after the others.

    Attributes:
        pooling: `mean`, `max` or `centred` give `widths[-1]` features; `flatten` keeps every position.
        dtype: what the convolutions compute in. Weights and features stay float32.
    """

    widths: tuple[int, ...] = (64, 160, 320, 640)
    pooling: str = "mean"
    dropout: float = 0.1
    dropblock_size: int = 5
    dropblock_ramp_steps: int = 40_000
    dtype: DTypeLike = jnp.float32
    mean: Colour = MINI_MEAN
    std: Colour = MINI_STD

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> Features:
        x = normalise(images, self.mean, self.std).astype(self.dtype)
        for i, width in enumerate(self.widths, 1):
            x = ResidualBlock(width, name=f"block{i}")(x, train)
            if i <= 2:
                x = nn.Dropout(self.dropout, deterministic=not train)(x)
            else:
                x = DropBlock(self.dropout, self.dropblock_size, self.dropblock_ramp_steps, name=f"drop{i}")(x, train)
        return Features(pool(x, self.pooling))
