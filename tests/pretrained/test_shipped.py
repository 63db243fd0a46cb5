import jax
import numpy as np
import pytest

import fsl_jax
from fsl_jax.experiment.input_fields import input_fields
from fsl_jax.pretrained import SHIPPED_MODELS
from fsl_jax.runtime.files import HALVED, read_arrays, write_arrays
from tests.helpers import tiny_config, write_classes

MODELS = ("hgnn_mini", "hgnn_cub", "hgnn_cifar_fs", "egnn_atrm_cifar_fs", "dpgn_atrm_cifar_fs")
NAMES = [f"{model}_{shots}shot" for model in MODELS for shots in (1, 5)]


def test_the_models_fit_in_twelve_megabytes():
    assert sorted(SHIPPED_MODELS) == sorted(NAMES)
    assert sum(file.stat().st_size for file in SHIPPED_MODELS.values()) < 12_000_000


@pytest.mark.parametrize("name", NAMES)
def test_a_model_loads_as_what_its_name_says(name):
    model = fsl_jax.load(name)
    config, data = model.config, model.config.data.name.removesuffix("_imagenet").removesuffix("_feat")
    assert f"{config.method.name}{'_atrm' * config.method.atrm}_{data}_{config.episode.shots}shot" == name
    assert {leaf.dtype.name for leaf in jax.tree.leaves(model.variables)} == {"float32"}
    assert (config.data.path, config.backbone.init) == ("", "")
    assert (model.record.finished, len(model.record.seen.names)) == (True, 100 if data == "cub" else 64)


def test_a_new_method_trains_on_a_shipped_backbone_with_its_features(photos, tmp_path):
    fields = {"backbone__init": "hgnn_cifar_fs_1shot", "backbone__match_init": True, "train__frozen_fraction": 1}
    results = fsl_jax.run(tiny_config(photos, "method=feat", **fields), tmp_path)
    theirs, ours = fsl_jax.load("hgnn_cifar_fs_1shot"), fsl_jax.load(tmp_path)
    assert ours.network.backbone == theirs.network.backbone
    assert (ours.network.image_size, ours.network.views) == (32, "shifted")
    np.testing.assert_equal(
        *(jax.device_get(dict(x.variables["params"]["backbone"]["block4"])) for x in (ours, theirs))
    )
    assert results["accuracy"] > 60  # Chance is 33.


@pytest.mark.parametrize(("match", "pooling"), [(None, "flatten"), (False, "mean")])
def test_a_run_pools_as_its_initial_weights_did_and_resumes_as_it_began(match, pooling, photos, tmp_path):
    config = tiny_config(photos, "method=simpleshot", backbone__init="hgnn_cifar_fs_1shot", backbone__match_init=match)
    results = fsl_jax.run(config, tmp_path)
    assert fsl_jax.load(tmp_path).config.backbone.pooling == pooling
    config.backbone.match_init = None  # False is what the release ran with.
    assert fsl_jax.run(config, tmp_path) == results


@pytest.mark.parametrize("method", ["egnn", "dpgn"])
def test_an_edge_network_on_cub_pools_as_its_initial_weights_did(method):
    config = fsl_jax.load_config(f"{method}_cub.py:budget=long", {"backbone.init": "hgnn_cub_1shot"})
    assert input_fields(config, None)["backbone.pooling"] == "centred"


def test_a_shipped_backbone_is_refused_for_classes_that_it_trained_on(tmp_path):
    seen = ["bear", "bus", "can", "castle", "clock", "cloud", "dolphin", "girl", "mouse"]
    config = tiny_config(write_classes(tmp_path / "data", seen, images=4), backbone__init="hgnn_cifar_fs_1shot")
    with pytest.raises(fsl_jax.UserError, match="was trained on these"):
        fsl_jax.run(config, tmp_path / "run")


def test_the_users_own_file_of_that_name_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fsl_jax.load("hgnn_mini_5shot").save("hgnn_mini_1shot")
    assert fsl_jax.load("hgnn_mini_1shot").config.episode.shots == 5


@pytest.mark.parametrize(("metadata", "dtype"), [({HALVED: "kernels"}, np.float32), ({}, np.float16)])
def test_float16_is_widened_only_in_a_file_that_says_it_was_halved(metadata, dtype, tmp_path):
    write_arrays(tmp_path / "file", {"kernel": np.float16([0.5])}, metadata)
    arrays, read = read_arrays(tmp_path / "file")
    assert (arrays["kernel"].dtype, arrays["kernel"][0], read) == (dtype, 0.5, {})
