"""The loop, around a mock step that adds each batch to one weight."""

import shutil
import signal
import threading
import types
from contextlib import nullcontext

import jax.numpy as jnp
import orbax.checkpoint as ocp
import pytest
from etils import epath

from fsl_jax import UserError
from fsl_jax.runtime.preemption import Stopped, deferring, stop_if_asked
from fsl_jax.storage.checkpoints import checkpoint_folder
from fsl_jax.storage.metrics import read_metrics
from fsl_jax.training.loop import run_stage
from fsl_jax.training.stages import Phase, Stage, estimate_seconds
from fsl_jax.training.steps import State


def add(state, amount):
    weight = state.variables["weight"] + amount
    return state.replace(step=state.step + 1, variables={"weight": weight}), weight


def train(workdir, amount=lambda step: 1.0, accuracy=lambda step: step, step=add):
    def train_steps(state, steps):
        state, loss = step(state, amount(steps.start))
        return state, {"loss": loss}

    phase = Phase(range(10), lambda *_: train_steps, images=1)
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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_step_that_was_reached(number, tmp_path):
    def amount(step):
        return signal.raise_signal(number) or 1.0 if step == 5 else 1.0

    before = signal.getsignal(number)
    with pytest.raises(Stopped, match=number.name), deferring():
        train(tmp_path, amount)
    assert kept(tmp_path) == [4, 6]
    assert signal.getsignal(number) == before
    assert train(tmp_path) == 10


def test_a_signal_during_validation_waits_for_the_save(tmp_path):
    def accuracy(step):
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        stop_if_asked()
        return step

    with pytest.raises(Stopped), deferring():
        train(tmp_path, accuracy=accuracy)
    assert kept(tmp_path) == [2]
    assert read_metrics(tmp_path)[-1]["val_accuracy"] == 2


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    with pytest.raises(KeyboardInterrupt), deferring():
        train(tmp_path, lambda _: signal.raise_signal(signal.SIGINT) or signal.raise_signal(signal.SIGINT))
    assert kept(tmp_path) == [0]


@pytest.mark.parametrize("gone", ["*", "default", "metrics", "metrics/*", "_CHECKPOINT_METADATA", "commit*"])
def test_a_kill_while_an_old_checkpoint_is_deleted_does_no_harm(gone, tmp_path):
    def train_until(stop):
        with pytest.raises(ZeroDivisionError):
            train(tmp_path, amount=lambda step: (step - stop) / (step - stop))

    old = checkpoint_folder(tmp_path, "train") / "2"
    train_until(3)
    remains = shutil.copytree(old, tmp_path / "remains")
    train_until(5)
    for entry in list(remains.rename(old).glob(gone)):
        epath.Path(entry).rmtree()
    assert train(tmp_path, accuracy=lambda step: 0) == 4
    assert kept(tmp_path) == [4, 10]


@pytest.mark.parametrize("checksums", [True, False], ids=["with checksums", "as released"])
def test_losing_the_best_checkpoints_metrics_selects_no_other(checksums, tmp_path):
    train(tmp_path, accuracy=lambda step: 50 - abs(step - 4))
    for file in tmp_path.rglob("checksums.json") if not checksums else ():
        file.unlink()
    (checkpoint_folder(tmp_path, "train") / "4/metrics/metrics").unlink()
    with pytest.raises(UserError, match="4/metrics/metrics is missing"):
        train(tmp_path)
    assert kept(tmp_path) == [4, 10]


@pytest.mark.parametrize(("total", "refused"), [(10**9, True), (0, False)])
def test_orbax_does_not_start_on_a_disk_that_is_known_to_be_full(total, refused, tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(total=total, free=0))
    with pytest.raises(UserError, match="0 cannot be written: the disk is full") if refused else nullcontext():
        train(tmp_path)
    assert kept(tmp_path) == ([] if refused else [10])


def test_a_full_disk_at_a_checkpoint_is_named_and_leaves_the_last_one(tmp_path, monkeypatch):
    def fail(manager, step, **_):
        (manager.directory / f"{step}.orbax-checkpoint-tmp").mkdir()
        raise ValueError("RESOURCE_EXHAUSTED: Error writing local file [OS error 28: ENOSPC No space left on device]")

    def amount(step):
        if step == 5:
            monkeypatch.setattr("orbax.checkpoint.CheckpointManager.save", fail)
        return 1.0

    with pytest.raises(UserError, match="train/8 cannot be written: the disk is full"):
        train(tmp_path, amount)
    assert kept(tmp_path) == [4]
    monkeypatch.undo()
    assert train(tmp_path) == 10


def during_saves(monkeypatch, act):
    """Calls `act(step)` once a checkpoint's arrays are written, and before it is committed."""
    finalize = ocp.CompositeCheckpointHandler.finalize

    def acting(handler, folder):
        act(int(folder.name.partition(".")[0]))
        finalize(handler, folder)

    monkeypatch.setattr(ocp.CompositeCheckpointHandler, "finalize", acting)


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, monkeypatch):
    moved_on, waited = threading.Event(), []
    during_saves(monkeypatch, lambda step: step == 4 and waited.append(moved_on.wait(60)))
    assert train(tmp_path, lambda step: (step == 6 and moved_on.set()) or 1.0, lambda step: -abs(step - 4) + 50) == 4
    assert waited == [True]


def test_a_save_that_fails_in_the_background_is_named_and_leaves_the_last_one(tmp_path, monkeypatch):
    def fail(step):
        if step == 8:
            raise PermissionError("Permission denied")

    during_saves(monkeypatch, fail)
    with pytest.raises(UserError, match="train/8 cannot be written: Permission denied"):
        train(tmp_path)
    assert kept(tmp_path) == [4]


@pytest.mark.parametrize("name", ["_CHECKPOINT_METADATA", "commit_success.txt"])
def test_a_file_that_orbax_adds_after_the_checksums_is_missed_too(name, tmp_path):
    train(tmp_path)
    (checkpoint_folder(tmp_path, "train") / "10" / name).unlink()
    with pytest.raises(UserError, match=f"10/{name} is missing"):
        train(tmp_path)


@pytest.mark.parametrize(("done", "left"), [(0, 70), (4, 66), (10, 60), (25, 15)])
def test_the_estimate_scales_each_phases_second_step_to_the_steps_that_are_left(done, left, monkeypatch):
    clock = types.SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("fsl_jax.training.stages.time", clock)

    def phase(steps, seconds):
        def train_steps(state, now):
            clock.now += seconds + 100 * (now.start == steps.start)
            return state, {}

        return Phase(steps, lambda *_: train_steps, images=1)

    phases = [phase(range(0), 7), phase(range(10), 1), phase(range(10, 30), 3)]
    assert estimate_seconds(Stage("train", phases, None, frozenset(), 1, 1e9), None, done) == left
