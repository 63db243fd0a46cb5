"""The .pth files are one dictionary, saved by PyTorch 2.14 in each format with its tensors marked as CUDA's."""

import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from fsl_jax import UserError
from fsl_jax.pretrained import torch_file

FILES = [Path(__file__).parent / "files" / name for name in ("legacy.pth", "zip.pth")]
each_format = pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)


@each_format
def test_tensors_come_back_beside_the_training_state(file):
    assert b"cuda:0" in file.read_bytes()
    saved, grid = torch_file.read(file), np.arange(24).reshape(4, 6)
    expected = {"grid": grid, "view": grid.T[1:3, 1:], "half": grid[0], "brain": grid[0], "parameter": grid[1]}
    for name, values in expected.items():
        np.testing.assert_array_equal(saved[name].astype(float), values)
    np.testing.assert_allclose(saved["state_dict"]["module.running_mean"], [0.2, 0.4])
    assert (saved["empty"].shape, saved["accuracy"], saved["optimizer"]["state"][0]["step"]) == ((0, 3), 0.625, 1)


@each_format
def test_a_file_cut_anywhere_is_refused(file, tmp_path):
    content, cut = file.read_bytes(), tmp_path / "cut.pth"
    for length in (*range(0, len(content), 37), len(content) - 1):
        cut.write_bytes(content[:length])
        with pytest.raises(UserError, match=r"cut.pth is (cut short|not a PyTorch checkpoint)"):
            torch_file.read(cut)


@pytest.mark.parametrize("zipped", [False, True])
def test_code_is_named_and_not_run(zipped, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file, trap = tmp_path / "trap.pth", pickle.dumps({"params": Trap()}, protocol=2)
    file.write_bytes(FILES[0].read_bytes()[:15] + trap)
    if zipped:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("trap/data.pkl", trap)
    with pytest.raises(UserError, match=r"trap.pth would run code: it names \w+.mkdir"):
        torch_file.read(file)
    assert not (tmp_path / "ran").exists()


def test_a_tensor_cannot_reach_past_its_storage(tmp_path):
    # The first tensor's shape, from (4, 6) to (9, 6).
    (tmp_path / "long.pth").write_bytes(FILES[0].read_bytes().replace(b"K\x04K\x06\x86", b"K\x09K\x06\x86", 1))
    with pytest.raises(UserError, match="damaged"):
        torch_file.read(tmp_path / "long.pth")
