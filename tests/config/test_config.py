import re
from pathlib import Path

import pytest

from fsl_jax import UserError, load_config
from fsl_jax.config.checks import check_config
from fsl_jax.config.fields import default_config, flatten
from fsl_jax.config.loading import SHIPPED


@pytest.mark.parametrize("file", sorted(path.name for path in SHIPPED.glob("*.py")))
@pytest.mark.parametrize("options", ["", "budget=cpu,shots=5", "backbone=resnet12,method=protonet"])
def test_shipped_configs_are_valid_from_any_folder(file, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config(f"configs/{file}:{options}")
    check_config(config)
    assert config.episode.shots == (5 if "shots" in options else 1)


def test_overrides_take_the_type_of_their_field():
    given = {"seed": "3", "data.path": "007", "method.temperature": "8", "pretrain.augment.flip": "False"}
    values = flatten(load_config("hgnn_mini.py", given))
    assert [values[name] for name in given] == [3, "007", 8.0, False]


@pytest.mark.parametrize(
    ("spec", "overrides", "message"),
    [
        ("configs/hgnn_minii.py", {}, "Did you mean 'configs/hgnn_mini.py'"),
        ("hgnn_mini.py:shot=5", {}, "Unknown option 'shot'. Did you mean 'shots'"),
        ("hgnn_mini.py:shots", {}, "needs exactly one value"),
        ("hgnn_mini.py:shots=1,shots=5", {}, "needs exactly one value"),
        ("hgnn_mini.py:shots=five", {}, "a whole number"),
        ("hgnn_mini.py:shots=0", {}, "episode.shots is 0"),
        ("hgnn_omniglot.py:shots=None", {}, "a whole number"),
        ("hgnn_mini.py:backbone=resnet", {}, "Did you mean 'resnet12'"),
        ("hgnn_mini.py", {"train.step": 1}, "Did you mean 'train.steps'"),
        ("hgnn_mini.py", {"train": 1}, "Unknown field 'train'"),
        ("hgnn_mini.py", {"train.steps": 1.5}, "a whole number"),
        ("hgnn_mini.py", {"train.steps": None}, "a whole number"),
        ("hgnn_mini.py", {"train.learning_rate": "nan"}, "above 0"),
        ("hgnn_mini.py", {"eval.split": "tset"}, "Did you mean 'test'"),
        ("hgnn_mini.py", {"eval.ways": 1}, "2 or more"),
        ("hgnn_mini.py", {"episode.unlabelled": 1}, "no labelled support"),
        ("hgnn_mini.py", {"data.store_size": 32}, "below data.image_size"),
        ("hgnn_mini.py:budget=cpu", {"backbone.pooling": "flatten"}, "small_fraction"),
    ],
)
def test_mistakes_are_named(spec, overrides, message):
    with pytest.raises(UserError, match=message):
        check_config(load_config(spec, overrides))


def test_a_misspelt_field_in_a_config_file_is_named_with_its_line(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(
        "from fsl_jax import load_config\n"
        "def get_config(options):\n"
        "    config = load_config('hgnn_mini.py:' + options)\n"
        "    config.train.stepz = 1\n"
    )
    with pytest.raises(UserError, match=r"line 4.*stepz"):
        load_config(str(file))


def test_every_field_is_documented():
    page = (Path(__file__).parents[2] / "docs/configuration.md").read_text("utf-8")
    documented = {name.rpartition(".")[2] for name in re.findall(r"`([\w.]+)`", page)}
    assert {field.rpartition(".")[2] for field in flatten(default_config())} <= documented
