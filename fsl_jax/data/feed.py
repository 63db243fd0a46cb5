"""Getting a split's images onto the devices."""

import functools
from collections.abc import Callable

import jax
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Array, Int, UInt8

from fsl_jax.data.dataset import Split
from fsl_jax.devices import Devices

PLACEMENTS = ("auto", "device", "stream")
# `auto` leaves the rest of a device's memory to training.
MEMORY_SHARE = 0.25

Batch = UInt8[Array, "batch size size 3"]
Feed = Callable[[Int[np.ndarray, " batch"]], Batch]


def open_feed(split: Split, devices: Devices, placement: str) -> Feed:
    """A function from positions to sharded images, from a copy on each device or the memory map."""
    if placement == "auto":
        placement = "device" if len(split) * split.store[0].nbytes <= MEMORY_SHARE * devices.memory else "stream"
    if placement == "stream":
        return lambda positions: devices.shard(split.images(positions))
    # Flat rows, since a TPU pads an array's last two axes to its tile size.
    table = devices.replicate(split.images(np.arange(len(split))).reshape(len(split), -1))
    shape = split.store.shape[1:]
    return lambda positions: _take(table, devices.shard(positions), shape, devices.sharding(len(positions)))


@functools.partial(jax.jit, static_argnums=(2, 3))
def _take(
    table: UInt8[Array, "images pixels"], rows: Int[Array, " batch"], shape: tuple[int, ...], to: NamedSharding
) -> Batch:
    return jax.lax.with_sharding_constraint(table[rows].reshape(-1, *shape), to)
