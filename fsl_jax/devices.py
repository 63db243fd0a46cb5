"""The local devices as one mesh, over which batches and episodes are sharded."""

import ctypes
import dataclasses
import functools
import os
import platform
from collections.abc import Callable
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

Tree = TypeVar("Tree")

# By default XLA hands convolutions and products to YNNPACK, which runs ours 2 to 7 times slower.
CPU_COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}


@dataclasses.dataclass(frozen=True)
class Devices:
    """Weights are replicated over the mesh and data is sharded along its leading axis."""

    mesh: Mesh

    @classmethod
    def local(cls, count: int | None = None) -> Self:
        return cls(Mesh(np.array(jax.local_devices()[:count]), ("batch",)))

    def __len__(self) -> int:
        return self.mesh.size

    def __str__(self) -> str:
        return f"{len(self)} × {self.mesh.devices.flat[0].device_kind}"

    @property
    def on_cpu(self) -> bool:
        return self.mesh.devices.flat[0].platform == "cpu"

    @property
    def memory(self) -> int:
        """Bytes on each device; 0 where it reports none, as a CPU does."""
        return (self.mesh.devices.flat[0].memory_stats() or {}).get("bytes_limit", 0)

    def sharding(self, rows: int) -> NamedSharding:
        """Splits that many rows evenly, or else leaves them whole on every device."""
        return NamedSharding(self.mesh, PartitionSpec() if rows % len(self) else PartitionSpec("batch"))

    def shard(self, tree: Any) -> Any:
        return jax.device_put(tree, jax.tree.map(lambda leaf: self.sharding(len(leaf)), tree))

    def replicate(self, tree: Tree) -> Tree:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec()))

    def jit(self, function: Callable[..., Any], *static: Any, donate: bool = False) -> Callable[..., Any]:
        """Compiles `function` with its leading arguments fixed. `donate` gives up the next one."""
        return functools.partial(_jit(function, len(static), donate, self.on_cpu), *static)


@functools.cache
def _jit(function: Callable[..., Any], static: int, donate: bool, on_cpu: bool) -> Callable[..., Any]:
    options = CPU_COMPILER_OPTIONS if on_cpu else None
    return jax.jit(
        function, static_argnums=range(static), donate_argnums=static if donate else (), compiler_options=options
    )


def keep_freed_memory() -> None:
    """Tells glibc to reuse freed memory, so that a CPU step does not fault its buffers in afresh.

    This holds for the whole process, so commands call it and the library does not.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for setting, value in {trim_threshold: -1, mmap_max: 0, arena_max: 1}.items():
            ctypes.CDLL(None).mallopt(setting, value)


def describe_hardware(devices: Devices) -> dict[str, Any]:
    return {"devices": str(devices), "machine": platform.machine(), "cpu_cores": os.cpu_count()}
