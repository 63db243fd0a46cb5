"""Operations that XLA's CPU backend runs slowly, rewritten to give the same values and gradients.

The pools and convolutions use their rewrite on a CPU and the plain operation anywhere else, but for the 2×2 pool,
whose rewrite is faster on NVIDIA's GPUs too.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from fsl_jax.backbones import winograd
from fsl_jax.backbones.winograd import Convolved, Kernel, Maps

Pooled = Float[Array, "batch height//2 width//2 channels"]
Moments = tuple[Float[Array, " channels"], Float[Array, " channels"]]
Function = Callable[..., Array]
# Takes a function's inputs and its result's cotangent to the inputs' cotangents. It must be linear in the latter.
Gradients = Callable[[tuple[Array, ...], Array], tuple[Array, ...]]

# On an input of fewer numbers, Winograd's transforms cost more than they save.
WINOGRAD_SIZE = 2**18
# A group of images whose maps hold this many numbers stays in the cache.
GROUP_SIZE = 2**19
# Up to this many groups, a loop over them costs more than it saves.
FEW_GROUPS = 4


_plain = contextvars.ContextVar("plain", default=False)


@contextlib.contextmanager
def plain_operations() -> Iterator[None]:
    """Functions that are first traced in this block use no rewrite, so they can serve as a reference."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def max_pool(x: Maps) -> Pooled:
    """2×2 max pool with stride 2. An odd last row or column is dropped."""
    return _by_platform(_masked_max_pool, plain_max_pool, x, on=("cpu", "cuda"))


def overlapping_max_pool(x: Maps) -> Maps:
    """3×3 max pool with stride 2 and padding 1."""
    return _by_platform(_separable_max_pool, plain_overlapping_max_pool, x)


def conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    """3×3 convolution with stride 1 and zero padding 1."""
    return _by_platform(functools.partial(_conv3x3_then, lambda y: y), plain_conv3x3, x, kernel)


def pooled_conv3x3(x: Maps, kernel: Kernel, padded: bool = True) -> tuple[Pooled, Moments]:
    """The max pool of a 3×3 convolution, and the `moments` of the maps before the pool."""

    def summarise(y: Convolved) -> tuple[Pooled, Moments]:
        y = y if padded else y[:, 1:-1, 1:-1]
        return max_pool(y), moments(y)

    def tuned(x: Maps, kernel: Kernel) -> tuple[Pooled, Moments]:
        pooled, of_groups = _conv3x3_then(summarise, x, kernel)
        return pooled, jax.tree.map(lambda m: m.reshape(-1, kernel.shape[-1]).mean(axis=0), of_groups)

    return _by_platform(tuned, lambda x, kernel: summarise(plain_conv3x3(x, kernel)), x, kernel)


def moments(x: Float[Array, "*batch channels"]) -> Moments:
    """Each channel's mean and mean square, in at least float32."""
    x, axes = x.astype(jnp.promote_types(x.dtype, jnp.float32)), tuple(range(x.ndim - 1))
    return x.mean(axes), jnp.square(x).mean(axes)


def conv1x1(x: Maps, kernel: Float[Array, "channels features"]) -> Convolved:
    """On a CPU, one axis of rows spares a transposed copy. Among devices it would unshard an uneven batch."""
    return _by_platform(lambda x, k: (x.reshape(-1, len(k)) @ k).reshape(*x.shape[:-1], -1), jnp.matmul, x, kernel)


def _by_platform(
    tuned: Callable[..., Any], plain: Callable[..., Any], *inputs: Array, on: tuple[str, ...] = ("cpu",)
) -> Any:
    return (
        plain(*inputs) if _plain.get() else lax.platform_dependent(*inputs, default=plain, **dict.fromkeys(on, tuned))
    )


def plain_overlapping_max_pool(x: Maps) -> Maps:
    return nn.max_pool(x, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))


def plain_max_pool(x: Maps) -> Pooled:
    return nn.max_pool(x, (2, 2), strides=(2, 2))


def plain_conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), ((1, 1), (1, 1)), dimension_numbers=layout)


def _conv3x3_then(finish: Callable[[Convolved], Any], x: Maps, kernel: Kernel) -> Any:
    """`finish` of the convolution, for one group of images at a time. The results are concatenated."""
    from_patches = x.shape[-1] <= 3
    if not from_patches and (x.size < WINOGRAD_SIZE or min(x.shape[1:3]) < winograd.TILE):
        return finish(_direct_conv3x3(x, kernel))

    def run(group: Maps) -> Any:
        return finish((_patch_conv3x3 if from_patches else _winograd_conv3x3)(group, kernel))

    size = _images_per_group(x, kernel)
    if size == len(x):
        return run(x)
    # From so few channels, computing the maps again for the gradient is quicker than fetching them from memory.
    each = jax.checkpoint(run, prevent_cse=False) if from_patches else run
    return jax.tree.map(lambda y: y.reshape(-1, *y.shape[2:]), lax.map(each, x.reshape(-1, size, *x.shape[1:])))


def _images_per_group(x: Maps, kernel: Kernel) -> int:
    """The batch's divisor that comes nearest to `GROUP_SIZE`, or to twice the kernel, which each group reads."""
    wanted = max(GROUP_SIZE, 2 * kernel.size) / (x.shape[1] * x.shape[2] * max(kernel.shape[2:]))
    # A loop would take a sharded batch whole to every device.
    if jax.typeof(x).sharding.mesh.size > 1 or len(x) <= FEW_GROUPS * wanted:
        return len(x)
    return min((n for n in range(1, len(x) + 1) if len(x) % n == 0), key=lambda n: max(n / wanted, wanted / n))


def _patch_conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    """One matrix product over patches: three channels are too few for the convolution kernels."""
    batch, height, width, _ = x.shape
    planes = jnp.pad(x.transpose(3, 0, 1, 2), ((0, 0), (0, 0), (1, 1), (1, 1)))
    shifts = [planes[..., i : i + height, j : j + width] for i in range(3) for j in range(3)]
    patches = jnp.concatenate(shifts).reshape(-1, batch * height * width)
    return (patches.T @ kernel.reshape(len(patches), -1)).reshape(batch, height, width, -1)


def _with_gradients(function: Function, gradients: Gradients) -> Function:
    """As `jax.custom_vjp`, which would make `jax.jvp` fail.

    The forward derivative is the transpose of `gradients`, and reverse mode transposes it back. The checkpoint keeps
    what `gradients` computes from the inputs in the backward pass, where it takes less memory.
    """
    wrapped = jax.custom_jvp(function)

    @wrapped.defjvp
    def derivative(inputs: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        result = wrapped(*inputs)
        like = jax.ShapeDtypeStruct(result.shape, result.dtype)

        @jax.checkpoint
        def forward(inputs: tuple[Array, ...], tangents: Any) -> Array:
            return jax.linear_transpose(lambda g: gradients(inputs, g), like)(tangents)[0]

        return result, forward(tuple(inputs), tuple(tangents))

    return wrapped


_winograd = _with_gradients(winograd.conv3x3, winograd.gradients)  # type: ignore[arg-type]


def _winograd_conv3x3(x: Maps, kernel: Kernel) -> Convolved:
    exact = jnp.promote_types(x.dtype, jnp.float32)
    return _winograd(x.astype(exact), kernel.astype(exact)).astype(x.dtype)


def _direct_conv3x3_gradients(inputs: tuple[Maps, Kernel], g: Convolved) -> tuple[Maps, Kernel]:
    """The kernel's gradient is a convolution in which batch and channels swap roles."""
    x, kernel = inputs
    # A product with the identity moves the channels first many times faster than a transpose does.
    swapped = jnp.einsum("cd,hwnd->chwn", jnp.eye(x.shape[-1], dtype=x.dtype), x.transpose(1, 2, 0, 3))
    d_kernel = plain_conv3x3(swapped, g.transpose(1, 2, 0, 3)).transpose(1, 2, 0, 3)
    return plain_conv3x3(g, kernel[::-1, ::-1].swapaxes(2, 3)), d_kernel


_direct_conv3x3 = _with_gradients(plain_conv3x3, _direct_conv3x3_gradients)  # type: ignore[arg-type]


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


def _separable_max_pool(x: Maps) -> Maps:
    """Along each row and then down, so that the first of equal elements wins, as in the plain operation."""
    return _max_of_three(_max_of_three(x, 2), 1)


def _threes(x: Maps, axis: int, fill: float) -> tuple[Array, Array]:
    """Each window's first element, and its other two on a new axis after `axis`."""
    odd = [(0, x.shape[axis] % 2 * (i == axis)) for i in range(x.ndim)]
    pairs = jnp.pad(x, odd, constant_values=fill).reshape(*x.shape[:axis], -1, 2, *x.shape[axis + 1 :])
    shift = [(1, -1, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return lax.pad(lax.index_in_dim(pairs, 1, axis + 1, keepdims=False), jnp.array(fill, x.dtype), shift), pairs


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _max_of_three(x: Maps, axis: int) -> Maps:
    first, pairs = _threes(x, axis, -jnp.inf)
    second, third = jnp.unstack(pairs, axis=axis + 1)
    return lax.optimization_barrier(jnp.maximum(first, jnp.maximum(second, third)))


@_max_of_three.defjvp
def _max_of_three_jvp(axis: int, primals: tuple[Maps], tangents: tuple[Maps]) -> tuple[Maps, Maps]:
    first, pairs = _threes(*primals, axis, -jnp.inf)
    second, third = jnp.unstack(pairs, axis=axis + 1)
    winner = jnp.where(first >= jnp.maximum(second, third), 0, jnp.where(second >= third, 1, 2)).astype(jnp.int8)
    winner = lax.optimization_barrier(winner)
    d_first, d_pairs = _threes(*tangents, axis, 0)
    mask = jnp.expand_dims(winner, axis + 1) == jnp.arange(1, 3).reshape(2, *[1] * (winner.ndim - axis - 1))
    return _max_of_three(*primals, axis), jnp.where(winner == 0, d_first, 0) + jnp.where(mask, d_pairs, 0).sum(axis + 1)
