"""Runs the Python blocks of each page in order, in a folder that holds the files they name."""

import ast
import shutil

import numpy as np
import pytest
from PIL import Image

import fsl_jax
from tests.classifier.conftest import dinov2_folder  # noqa: F401
from tests.helpers import TINY, tiny_config, write_classes
from tests.pretrained.test_pytorch import checkpoint
from tests.test_docs import PAGES, blocks

RUN, EVALUATE = fsl_jax.run, fsl_jax.Model.evaluate
SHORT = {field: value for field, value in TINY.items() if field.endswith(("steps", "episodes", "rounds", "figures"))}


def short_run(config, *arguments, **named):
    config.update_from_flattened_dict(SHORT)
    return RUN(config, *arguments, **named)


def short_evaluation(model, *arguments, **named):
    return EVALUATE(model, *arguments, **named | {"episodes": 20})


def write_photos(root, classes, images, signal=0.5):
    for file in list(write_classes(root, classes, images, signal=signal).rglob("*.png")):
        Image.open(file).save(file.with_suffix(".jpg"))
        file.unlink()


@pytest.fixture(scope="module")
def files(tmp_path_factory, photos):
    folder = tmp_path_factory.mktemp("files")
    # Each folder has photos of its own, since an added copy would replace its support.
    for name, signal in {"support": 0.5, "test": 0.4, "more": 0.6, "photos": 0.7, "pile": 0.8}.items():
        write_photos(folder / name, ["kettle", "mug", "teapot", "vase", "wok"], images=8, signal=signal)
    write_photos(folder / "EuroSAT_RGB", [f"land{i}" for i in range(5)], images=85)
    for name in ("photo.jpg", "new.jpg"):
        shutil.copy(folder / "support/mug/0.jpg", folder / name)
    for name, options in {"hgnn": "", "egnn": "method=egnn", "egnn_atrm": "method=egnn,atrm=true"}.items():
        RUN(tiny_config(photos, options), folder / "runs" / name)
    for name, temperature in {"hgnn": 16.0, "mine": 32.0}.items():
        RUN(tiny_config(photos, method__temperature=temperature), folder / "runs/table" / name)
    checkpoint(folder, "resnet12").rename(folder / "Res12-pre.pth")
    checkpoint(folder, "atrm")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run(page, files, photos, dinov2_folder, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "reader"))
    monkeypatch.setattr(fsl_jax, "run", short_run)
    monkeypatch.setattr(fsl_jax.Model, "evaluate", short_evaluation)
    # What the pages' prose takes the reader to have.
    names = {
        "__name__": "example",
        "fsl_jax": fsl_jax,
        "config": fsl_jax.load_config("configs/hgnn_demo.py"),
        "photos": sorted((files / "photos").glob("*/[0-4].jpg")),
        "features": np.eye(4, dtype=np.float32),
        "images": sorted((files / "photos").glob("*/0.jpg"))[:4],
        "labels": ["owl", "owl", "fox", "fox"],
    }
    for block in blocks(page, "python"):
        code = ast.parse(block)
        if "torch" not in block:  # The tests do not install PyTorch.
            exec(compile(code, page.name, "exec"), names)
