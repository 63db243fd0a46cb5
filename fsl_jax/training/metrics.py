"""A stage's rows in `metrics.jsonl`, and the same figures as TensorBoard events."""

import json
from pathlib import Path
from typing import Any, Self

from tensorboardX import SummaryWriter

from fsl_jax.files import write_atomically

FILE = "metrics.jsonl"


def read_metrics(workdir: Path) -> list[dict[str, Any]]:
    """Every whole row; a killed run may have left part of one at the end."""
    path = workdir / FILE
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def stage_seconds(workdir: Path) -> dict[str, float]:
    """How long each stage has trained, over all its resumptions."""
    return {row["stage"]: row["seconds"] for row in read_metrics(workdir)}


class MetricsLog:
    """Logs a stage from step `start` on, dropping the rows that a lost run wrote past it."""

    def __init__(self, workdir: Path, stage: str, start: int) -> None:
        self._path, self._stage = workdir / FILE, stage
        kept = [row for row in read_metrics(workdir) if row["stage"] != stage or row["step"] <= start]
        write_atomically(self._path, "".join(json.dumps(row) + "\n" for row in kept).encode())
        self._events = SummaryWriter(str(workdir.resolve() / "tensorboard" / stage), purge_step=start + 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._events.close()

    def write(self, step: int, figures: dict[str, float]) -> None:
        with self._path.open("a") as file:
            file.write(json.dumps({"stage": self._stage, "step": step, **figures}) + "\n")
        for name, value in figures.items():
            self._events.add_scalar(name, value, step)
        self._events.flush()
