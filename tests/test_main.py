import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from fsl_jax.main import main
from fsl_jax.training.metrics import read_metrics
from tests.helpers import TINY

ROOT = Path(__file__).parents[1]


def command(photos, workdir):
    fields = TINY | {"data.path": photos, "episode.queries": 1, "train.steps": 10, "log.checkpoint_seconds": 0}
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    return [
        sys.executable,
        "-m",
        "fsl_jax.main",
        "--config=configs/hgnn_folder.py:budget=cpu",
        f"--workdir={workdir}",
        *flags,
    ]


def kill_at(arguments, workdir, stage, step):
    with subprocess.Popen(arguments, cwd=ROOT) as process:
        while not any(row["stage"] == stage and row["step"] >= step for row in read_metrics(workdir)):
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert not (workdir / "results.json").exists()


def last_state(workdir):
    with ocp.PyTreeCheckpointer() as reader:
        path = workdir / "checkpoints/train/10/default"
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(np.ndarray), reader.metadata(path).item_metadata.tree)
        return reader.restore(path, restore_args=as_numpy)


def test_a_killed_run_resumes_to_the_same_weights(photos, tmp_path):
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    expected = subprocess.run(command(photos, calm), cwd=ROOT, capture_output=True, text=True, check=True)
    assert expected.stdout.startswith("3-way 1-shot on test classes")
    assert "\r" not in expected.stderr

    for stage, step in [("pretrain", 3), ("train", 3), ("train", 7)]:
        kill_at(command(photos, killed), killed, stage, step)
    resumed = subprocess.run(command(photos, killed), cwd=ROOT, capture_output=True, text=True, check=True)
    assert "resuming from step" in resumed.stderr
    assert resumed.stdout == expected.stdout
    jax.tree.map(np.testing.assert_array_equal, last_state(killed), last_state(calm))
    assert [row["loss"] for row in read_metrics(killed)] == [row["loss"] for row in read_metrics(calm)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "No config"),
        (["--config=configs/hgnn_mini.py", "--wrokdir=x"], "Did you mean '--workdir'"),
        (["--config", "configs/hgnn_mini.py", "--config.sed", "1"], "Did you mean 'seed'"),
        (["--config=configs/hgnn_mini.py", "--config.data.path", "no such"], "no such does not exist"),
    ],
)
def test_a_mistake_exits_with_a_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(arguments)
    assert not list(tmp_path.iterdir())


def test_importing_touches_no_device():
    script = "import jax, fsl_jax; jax.config.update('jax_num_cpu_devices', 3); assert jax.device_count() == 3"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0
