"""Operations that XLA's CPU backend runs slowly, rewritten to give the same values and gradients.

`max_pool` and `conv3x3` use their rewrite on a CPU and the plain operation anywhere else.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.backbones import winograd
from fsl_jax.backbones.winograd import Convolved, Kernel, Maps

Pooled = Float[Array, "batch height//2 width//2 channels"]

# On an input of fewer numbers, Winograd's transforms cost more than they save.
WINOGRAD_SIZE = 2**18


def max_pool(x: Maps) -> Pooled:
    """2×2 max pool with stride 2. An odd last row or column is dropped."""
    return lax.platform_dependent(x, cpu=_masked_max_pool, default=plain_max_pool)


def conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    """3×3 convolution with stride 1 and zero padding 1."""
    large = x.size >= WINOGRAD_SIZE and min(x.shape[1:3]) >= winograd.TILE
    tuned = _patch_conv3x3 if x.shape[-1] <= 3 else _winograd_conv3x3 if large else _direct_conv3x3
    return lax.platform_dependent(x, kernel, cpu=tuned, default=plain_conv3x3)


def plain_max_pool(x: Maps) -> Pooled:
    return nn.max_pool(x, (2, 2), strides=(2, 2))


def plain_conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), ((1, 1), (1, 1)), dimension_numbers=layout)


def _patch_conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    """One matrix product over patches: three channels are too few for the convolution kernels."""
    batch, height, width, _ = x.shape
    planes = jnp.pad(x.transpose(3, 0, 1, 2), ((0, 0), (0, 0), (1, 1), (1, 1)))
    shifts = [planes[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]
    patches = jnp.concatenate(shifts).reshape(-1, batch * height * width)
    return (patches.T @ kernel.reshape(len(patches), -1)).reshape(batch, height, width, -1)


def _winograd_conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    exact = jnp.promote_types(x.dtype, jnp.float32)
    return winograd.conv3x3(x.astype(exact), kernel.astype(exact)).astype(x.dtype)


@jax.custom_vjp
def _direct_conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    return plain_conv3x3(x, kernel)


def _direct_conv3x3_gradients(inputs: tuple[Maps, Kernel], g: Convolved) -> tuple[Maps, Kernel]:
    """The kernel's gradient is a convolution in which batch and channels swap roles."""
    x, kernel = inputs
    # A product with the identity moves the channels first many times faster than a transpose does.
    swapped = jnp.einsum("cd,hwnd->chwn", jnp.eye(x.shape[-1], dtype=x.dtype), x.transpose(1, 2, 0, 3))
    d_kernel = plain_conv3x3(swapped, g.transpose(1, 2, 0, 3)).transpose(1, 2, 0, 3)
    return plain_conv3x3(g, kernel[::-1, ::-1].swapaxes(2, 3)), d_kernel


_direct_conv3x3.defvjp(lambda x, kernel: (plain_conv3x3(x, kernel), (x, kernel)), _direct_conv3x3_gradients)


def _windows(x: Maps) -> Float[Array, "batch height//2 2 width//2 2 channels"]:
    batch, height, width, channels = x.shape
    even = x[:, : height // 2 * 2, : width // 2 * 2]
    return even.reshape(batch, height // 2, 2, width // 2, 2, channels)


def _corners(x: Maps) -> list[Pooled]:
    return [_windows(x)[:, :, i, :, j] for i in (0, 1) for j in (0, 1)]


@jax.custom_jvp
def _masked_max_pool(x: Maps) -> Pooled:
    """Elementwise, which is faster than a reduction. The barrier has it computed once for all its readers."""
    a, b, c, d = _corners(x)
    return lax.optimization_barrier(jnp.maximum(jnp.maximum(a, b), jnp.maximum(c, d)))


@_masked_max_pool.defjvp
def _masked_max_pool_jvp(primals: tuple[Maps], tangents: tuple[Maps]) -> tuple[Pooled, Pooled]:
    """Masks by the winner's position, which transposes to one elementwise pass with no scatter."""
    (x,), (tangent,) = primals, tangents
    a, b, c, d = _corners(x)
    # The first of equal elements wins, as in the plain operation.
    winner = jnp.where(jnp.maximum(a, b) >= jnp.maximum(c, d), jnp.where(a >= b, 0, 1), jnp.where(c >= d, 2, 3))
    mask = winner[:, :, None, :, None, :] == jnp.arange(4).reshape(2, 1, 2, 1)
    return _masked_max_pool(x), jnp.where(mask, _windows(tangent), 0).sum(axis=(2, 4))
