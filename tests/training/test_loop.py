"""The loop, around a stand-in step that adds each batch to one weight."""

import jax.numpy as jnp
import pytest

from fsl_jax import UserError
from fsl_jax.training.loop import Phase, Stage, checkpoint_folder, run_stage
from fsl_jax.training.metrics import read_metrics
from fsl_jax.training.steps import State


def add(state, amount):
    weight = state.variables["weight"] + amount
    return state.replace(step=state.step + 1, variables={"weight": weight}), weight


def train(workdir, amount=lambda step: 1.0, accuracy=lambda step: step, step=add):
    phase = Phase(range(10), step, lambda steps: ((amount(i),) for i in steps), images=1)
    stage = Stage("train", [phase], lambda _, step: float(accuracy(step)), frozenset({2, 4, 8}), 1, 1e9)
    return run_stage(stage, State(jnp.int32(0), jnp.uint32(0), {"weight": jnp.float32(0)}, {}), workdir)["weight"]


def kept(workdir):
    return sorted(int(folder.name) for folder in checkpoint_folder(workdir, "train").iterdir())


def test_the_best_and_the_latest_are_kept_and_the_best_is_returned(tmp_path):
    assert train(tmp_path, accuracy=lambda step: 50 - abs(step - 4)) == 4
    assert kept(tmp_path) == [4, 10]


def test_resuming_remembers_the_best_and_logs_each_step_once(tmp_path):
    with pytest.raises(ZeroDivisionError):
        train(tmp_path, amount=lambda step: (step - 7) / (step - 7), accuracy=lambda step: 50 - step)
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"stage": "tr')
    assert train(tmp_path, accuracy=lambda step: 50 - step) == 2
    assert [(row["step"], row["loss"]) for row in read_metrics(tmp_path)] == [(i, i) for i in range(1, 11)]


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(UserError, match=r"not finite by step 6 .* from step 4"):
        train(tmp_path, amount=lambda step: jnp.nan if step == 5 else 1.0)
    assert kept(tmp_path) == [4]
    assert train(tmp_path) == 10


def test_non_finite_weights_are_never_saved(tmp_path):
    with pytest.raises(UserError, match="from step 2"):
        train(tmp_path, lambda step: jnp.inf if step == 3 else 1.0, step=lambda *x: (add(*x)[0], jnp.float32(1)))
    assert kept(tmp_path) == [2]
