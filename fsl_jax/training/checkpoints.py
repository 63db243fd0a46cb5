"""A stage's latest and best checkpoints."""

from typing import Self

import jax
import numpy as np
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from fsl_jax.buckets import AnyPath
from fsl_jax.hosts import is_leader, on_leader
from fsl_jax.training.steps import State


class Checkpoints:
    """Keeps the latest state and the one with the highest validation accuracy. Saves are atomic.

    The state is replicated, so the leader saves it alone, as plain arrays that suit any devices.

    Attributes:
        best: the best step, or the latest while none has been validated. Both are −1 before the first save.
    """

    def __init__(self, folder: AnyPath) -> None:
        self.latest, self.best = self._open(folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if is_leader():
            self._manager.close()

    def __bool__(self) -> bool:
        return self.latest >= 0

    def save(self, step: int, state: State, accuracy: float | None) -> None:
        self.latest, self.best = self._save(step, state, accuracy)

    def restore(self, step: int, like: State) -> State:
        """The state at `step`, on the devices that `like` is on."""

        def place(stored: np.ndarray, own: jax.Array) -> jax.Array:
            return jax.make_array_from_callback(own.shape, own.sharding, np.asarray(stored).__getitem__)

        return jax.tree.map(place, self._read(step, like), like)

    @on_leader
    def _open(self, folder: AnyPath) -> tuple[int, int]:
        own, best = ocp.multihost.process_index(), policies.BestN(get_metric_fn=_accuracy, n=1)
        alone = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
        options = ocp.CheckpointManagerOptions(
            best_fn=_accuracy,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
            multiprocessing_options=alone,
            create=False,  # Orbax will not create it for only some processes.
        )
        folder.mkdir(parents=True, exist_ok=True)
        self._manager = ocp.CheckpointManager(folder, options=options)
        return self._steps()

    @on_leader
    def _save(self, step: int, state: State, accuracy: float | None) -> tuple[int, int]:
        # An unvalidated step ranks below any validated one, and the later of two equals wins.
        metrics = {"val_accuracy": -1.0 if accuracy is None else accuracy}
        self._manager.save(step, args=ocp.args.StandardSave(jax.device_get(state)), metrics=metrics, force=True)
        return self._steps()

    @on_leader
    def _read(self, step: int, like: State) -> State:
        target = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
        return self._manager.restore(step, args=ocp.args.StandardRestore(target))

    def _steps(self) -> tuple[int, int]:
        return (self._manager.latest_step(), self._manager.best_step()) if self._manager.all_steps() else (-1, -1)


@on_leader
def latest_step(folder: AnyPath) -> int | None:
    """The step of the latest whole checkpoint, if there is one. Writes nothing."""
    return max(ocp.utils.checkpoint_steps(folder), default=None) if folder.exists() else None


def _accuracy(metrics: dict[str, float]) -> float:
    return metrics["val_accuracy"]
