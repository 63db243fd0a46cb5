"""Both notebooks, in a real kernel. Nothing is downloaded."""

import ast
import json
import subprocess
import sys

import nbformat
import numpy as np
import pytest
import safetensors.numpy
from nbclient import NotebookClient

import fsl_jax
from tests.integration.commands import ROOT
from tests.pretrained.seeded import reference


def execute(name, folder, parameters=""):
    """Each code cell's printed text and its value."""
    notebook = nbformat.read(ROOT / f"notebooks/{name}.ipynb", 4)
    for cell in notebook.cells:
        cell.source += f"\n{parameters}" if "parameters" in cell.metadata.get("tags", ()) else ""
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")
    return printed.splitlines(), [output.data for output in outputs if "data" in output]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebooks")


@pytest.fixture(scope="module")
def own_method(folder):
    return execute("own_method", folder)


def test_a_method_from_a_notebook_learns_and_is_drawn(own_method):
    lines, values = own_method
    accuracies = {line.split()[0]: float(line.split()[1]) for line in lines}
    assert accuracies.keys() == {"HGNN", "mine", "nearest_mean", "nearest_mean_layernorm"}
    assert min(accuracies.values()) > 60
    assert sum("image/png" in value for value in values) == 2


def test_the_notebooks_sweep_ends_in_a_table_and_a_plot(own_method, folder):
    latex = (folder / "paper/widths.tex").read_text("utf-8")
    names = [line.split(" & ")[0].strip() for line in latex.splitlines() if r"\ensuremath{\pm}" in line]
    assert names == ["HGNN on Conv4", "Ours, width 4", "Ours, width 16", "Ours, width 64"]
    for run in ("hgnn", "width4", "width16", "width64"):
        assert f"{json.loads((folder / f'runs/{run}/results.json').read_bytes())['accuracy']:.2f}" in latex
    assert (folder / "paper/widths.pdf").read_bytes().startswith(b"%PDF")
    assert (folder / "paper/widths.caption.txt").read_text("utf-8").startswith("Accuracy against method.width")


def test_the_photos_notebook_goes_from_a_pile_to_an_exported_classifier(tmp_path):
    """With a narrow DINOv2 of random weights, which cannot be expected to answer well."""
    safetensors.numpy.save_file(reference("dinov2")[0], tmp_path / "model.safetensors")
    narrow = f"""
import sys
sys.path.append({str(ROOT)!r})
from fsl_jax.backbones import BACKBONES
from tests.classifier.conftest import Narrow
BACKBONES["dinov2_small"], MODEL = Narrow, "."
"""
    lines, values = execute("own_photos", tmp_path, narrow)
    first, checked, review, audit, after, figure, _, reloaded, difference = values
    answers = [line.split()[1] for line in lines]
    assert len(answers) == 6 and ast.literal_eval(reloaded["text/plain"]) == answers
    assert ast.literal_eval(first["text/plain"]) in ("dollar", "omega", "seven")
    assert "on 40 images" in checked["text/plain"] and audit["text/plain"].startswith("Audit")
    assert review["text/plain"].startswith("At 90% accuracy") and "15 supports" in after["text/plain"]
    assert "image/png" in figure and float(difference["text/plain"]) < 1e-3
    assert "Confusion matrix" in (tmp_path / "evaluation.html").read_text("utf-8")


def test_a_new_process_answers_as_the_notebooks_model_does(own_method, folder, photos):
    fsl_jax.load(folder / "runs/hgnn").save(folder / "model.safetensors")
    queries = sorted(photos.glob("*/0.png"))[:4]
    command = [sys.executable, "-m", "fsl_jax", "predict", "--model=model.safetensors", f"--support={photos}", *queries]
    answers = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.splitlines()
    expected = fsl_jax.load(folder / "runs/hgnn").fit(photos).predict_proba(queries)
    np.testing.assert_allclose([list(json.loads(x)["probabilities"].values()) for x in answers], expected, atol=1e-6)
