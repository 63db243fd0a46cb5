"""A stage's latest and best checkpoints."""

from pathlib import Path
from typing import Self

import jax
import orbax.checkpoint as ocp
from orbax.checkpoint import checkpoint_managers as policies

from fsl_jax.training.steps import State


class Checkpoints:
    """Keeps the latest state and the one with the highest validation accuracy. Saves are atomic."""

    def __init__(self, folder: Path) -> None:
        best = policies.BestN(get_metric_fn=_accuracy, n=1)
        options = ocp.CheckpointManagerOptions(
            best_fn=_accuracy,
            preservation_policy=policies.AnyPreservationPolicy([policies.LatestN(1), best]),
            enable_async_checkpointing=False,
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._manager.close()

    def __bool__(self) -> bool:
        return bool(self._manager.all_steps())

    @property
    def latest(self) -> int:
        return self._manager.latest_step()

    @property
    def best(self) -> int:
        """The best step, or the latest while none has been validated."""
        return self._manager.best_step()

    def save(self, step: int, state: State, accuracy: float | None) -> None:
        # An unvalidated step ranks below any validated one, and the later of two equals wins.
        metrics = {"val_accuracy": -1.0 if accuracy is None else accuracy}
        self._manager.save(step, args=ocp.args.StandardSave(state), metrics=metrics, force=True)

    def restore(self, step: int, like: State) -> State:
        """The state at `step`, on the devices that `like` is on."""
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, like)
        return self._manager.restore(step, args=ocp.args.StandardRestore(target))


def _accuracy(metrics: dict[str, float]) -> float:
    return metrics["val_accuracy"]
