import flax.linen as nn
import jax
import numpy as np
import pytest

from fsl_jax.backbones import cpu_ops
from fsl_jax.backbones.conv4 import ConvBlock
from fsl_jax.backbones.layers import BatchNorm
from fsl_jax.runtime.devices import CPU_COMPILER_OPTIONS, Devices
from tests.helpers import assert_trees_close

random = np.random.default_rng(0)
LAYOUT = ("NHWC", "HWIO", "NHWC")


def value_and_gradients(function, *inputs):
    value, pull_back = jax.vjp(function, *inputs)
    return value, pull_back(jax.random.normal(jax.random.key(1), value.shape))


def compiled(function, *inputs):
    """With the compiler options that training uses."""
    return Devices.local(1).jit(value_and_gradients, function)(*inputs)


@pytest.mark.parametrize("shape", [(2, 8, 8, 3), (3, 7, 5, 1), (2, 6, 9, 16), (1, 2, 2, 8), (2, 1, 1, 8)])
def test_convolution_matches_the_plain_one(shape):
    x, kernel = random.normal(size=shape), random.normal(size=(3, 3, shape[-1], 5))
    expected = value_and_gradients(cpu_ops.plain_conv3x3, x, kernel)
    assert_trees_close(compiled(cpu_ops.conv3x3, x, kernel), expected, atol=1e-4)


def assert_close_to_largest(actual, expected):
    for own, plain in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(own, plain, rtol=0, atol=1e-5 * np.abs(plain).max())


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(cpu_ops, "GROUP_SIZE", 2**9)
    monkeypatch.setattr(cpu_ops, "FEW_GROUPS", 1)
    monkeypatch.setattr(cpu_ops, "WINOGRAD_SIZE", 2**10)


@pytest.mark.parametrize("devices", [1, 4])
def test_convolution_runs_in_groups_on_one_device_and_stays_sharded_on_several(devices, small_groups):
    x, kernel = random.normal(size=(32, 13, 10, 16)), random.normal(size=(3, 3, 16, 5))
    sharded = Devices.local(devices).shard(x)
    run = jax.jit(value_and_gradients, static_argnums=0, compiler_options=CPU_COMPILER_OPTIONS)
    traced = run.trace(lambda x, kernel: cpu_ops.conv3x3(2 * x, kernel / 2), sharded, kernel)
    program = traced.lower().compile()
    assert ("scan" in str(traced.jaxpr)) == (devices == 1)
    assert "all-gather" not in program.as_text()
    assert_close_to_largest(program(sharded, kernel), value_and_gradients(cpu_ops.plain_conv3x3, x, kernel))


@pytest.mark.parametrize("padded", [True, False])
@pytest.mark.parametrize("shape", [(6, 7, 6, 3), (7, 9, 6, 8)], ids=["patches", "winograd"])
def test_groups_give_the_whole_batchs_moments_and_gradients(shape, padded, small_groups):
    x, kernel = random.normal(size=shape), random.normal(size=(3, 3, shape[-1], 5))
    x *= np.arange(1, len(x) + 1).reshape(-1, 1, 1, 1)  # So that no group's moments are the batch's.

    def normalised(pooled, moments):
        return (pooled - moments[0]) / moments[1] ** 0.5

    def tuned(x, kernel):
        return normalised(*cpu_ops.pooled_conv3x3(x, kernel, padded))

    def plain(x, kernel):
        y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME" if padded else "VALID", dimension_numbers=LAYOUT)
        return normalised(cpu_ops.plain_max_pool(y), (y.mean(axis=(0, 1, 2)), (y**2).mean(axis=(0, 1, 2))))

    assert "scan" in str(jax.make_jaxpr(tuned)(x, kernel))
    assert_close_to_largest(compiled(tuned, x, kernel), compiled(plain, x, kernel))


@pytest.mark.parametrize("shape", [(2, 8, 8, 4), (2, 7, 5, 3), (1, 2, 3, 1)])
@pytest.mark.parametrize("ties", [False, True])
def test_max_pool_matches_the_plain_one(shape, ties):
    x = random.normal(size=shape)
    x = np.sign(x) if ties else x
    assert_trees_close(compiled(cpu_ops.max_pool, x), compiled(cpu_ops.plain_max_pool, x))


@pytest.mark.parametrize("shape", [(2, 8, 6, 4), (2, 7, 5, 3), (1, 1, 2, 1)])
@pytest.mark.parametrize("ties", [False, True])
def test_overlapping_max_pool_matches_the_plain_one(shape, ties):
    x = random.normal(size=shape)
    x = np.sign(x) if ties else x
    expected = value_and_gradients(cpu_ops.plain_overlapping_max_pool, x)
    assert_trees_close(compiled(cpu_ops.overlapping_max_pool, x), expected, atol=1e-6)


@pytest.mark.parametrize("shape", [(2, 8, 8, 3), (2, 6, 9, 8), (4, 13, 10, 8)], ids=["patches", "direct", "winograd"])
def test_forward_mode_and_mapped_gradients_match_the_plain_convolution(shape, small_groups):
    inputs, tangents = ((random.normal(size=shape), random.normal(size=(3, 3, shape[-1], 5))) for _ in range(2))

    def derivatives(convolve, inputs, tangents):
        each = jax.vmap(jax.grad(lambda kernel: (convolve(inputs[0], kernel) ** 2).mean()))
        return jax.jvp(convolve, inputs, tangents)[1], each(jax.numpy.stack([inputs[1], tangents[1]]))

    run = jax.jit(derivatives, static_argnums=0)
    assert_trees_close(run(cpu_ops.conv3x3, inputs, tangents), run(cpu_ops.plain_conv3x3, inputs, tangents), atol=2e-3)


@pytest.mark.parametrize("train", [False, True])
def test_batch_norm_between_convolution_and_pool_matches_flaxs(train):
    x, kernel = random.standard_normal((4, 7, 6, 5), np.float32), random.standard_normal((3, 3, 5, 8), np.float32) / 4
    stats = {"mean": random.normal(size=8), "var": random.uniform(1, 2, 8)}
    params = {"scale": np.linspace(-1, 1, 8), "bias": random.normal(size=8)}

    def tuned(params, x):
        variables = {"params": params, "batch_stats": stats}
        return BatchNorm(8).apply(variables, x, kernel, train, method="between_conv_and_pool", mutable="batch_stats")

    def plain(params, x):
        norm = nn.BatchNorm(not train, momentum=0.9, epsilon=1e-5)
        y = cpu_ops.plain_conv3x3(x, kernel)
        y, updated = norm.apply({"params": params, "batch_stats": stats}, y, mutable="batch_stats")
        return cpu_ops.plain_max_pool(y), updated

    def results(block):
        return value_and_gradients(lambda *inputs: block(*inputs)[0], params, x), block(params, x)[1]

    assert_trees_close(jax.jit(results, static_argnums=0)(tuned), jax.jit(results, static_argnums=0)(plain), atol=1e-4)


@pytest.mark.parametrize("train", [False, True])
def test_block_matches_convolution_batch_norm_relu_pool(train, float64):
    x = random.normal(size=(4, 7, 6, 5))
    shapes = {"kernel": (3, 3, 5, 8), "bias": 8, "scale": 8, "shift": 8}
    params = {name: random.normal(size=shape) for name, shape in shapes.items()}
    stats = {"mean": random.normal(size=8), "var": random.uniform(1, 2, 8)}
    params["scale"] = np.abs(params["scale"]) * (-1) ** np.arange(8)

    def tuned(params, x):
        return ConvBlock(8).apply({"params": params, "batch_stats": stats}, x, train, mutable="batch_stats")

    def plain(params, x):
        y = cpu_ops.plain_conv3x3(x, params["kernel"]) + params["bias"]
        norm = nn.BatchNorm(
            not train, momentum=0.9, epsilon=1e-5, param_dtype=np.float64, force_float32_reductions=False
        )
        variables = {"params": {"scale": params["scale"], "bias": params["shift"]}, "batch_stats": stats}
        y, updated = norm.apply(variables, y, mutable="batch_stats")
        return cpu_ops.plain_max_pool(nn.relu(y)), updated

    def results(block):
        return value_and_gradients(lambda *inputs: block(*inputs)[0], params, x), block(params, x)[1]

    assert_trees_close(jax.jit(results, static_argnums=0)(tuned), jax.jit(results, static_argnums=0)(plain), atol=1e-9)
