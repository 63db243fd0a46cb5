"""Configs resolve to the values that they had in commit b78a6ba, which record_configs.py recorded."""

import gzip
import json
from pathlib import Path

import pytest

from fsl_jax import UserError, load_config
from fsl_jax.config.fields import flatten
from fsl_jax.storage.upgrade import CHANGED_DEFAULTS

RECORDS = json.loads(gzip.decompress((Path(__file__).parent / "files/configs.json.gz").read_bytes()))


def with_authors_defaults(values):
    """LaplacianShot's and α-TIM's defaults changed on purpose. Every config holds `alpha` and `neighbours`."""
    shared = {"method.alpha": (5.0, None), "method.neighbours": (3, 2)}
    changed = shared | CHANGED_DEFAULTS.get(values["method.name"], {})
    return values | {field: now for field, (then, now) in changed.items() if values.get(field) == then}


def with_tuned_cub(values):
    """hgnn_cub.py's recipes for Conv4 changed on purpose, but for the edge networks'."""
    edges = values["method.name"] in ("gnn", "egnn", "dpgn")
    if values["backbone.name"] != "conv4" or values["budget"] not in ("paper", "long") or edges:
        return values
    pretrain = {"steps": 16_000, "batch_size": 64, "optimiser": "muon", "learning_rate": 0.01, "weight_decay": 0.1}
    pretrain |= {"schedule": "one_cycle", "small_fraction": 0.6, "pooling": "mean"}
    pretrain |= {"augment.min_area": 0.35, "augment.jitter": 0.2}
    tuned = {f"pretrain.{field}": x for field, x in pretrain.items()}
    tuned |= {"backbone.pooling": "centred", "validation.rounds": 3}
    if values["budget"] == "long":
        tuned |= {"backbone.views": "scaled", "backbone.append_early": 1.0}
    elif values["train.steps"]:
        steps, decay_every = 1_000 + 2_000 // values["train.episodes"], 400 // values["train.episodes"]
        tuned |= {"train.steps": steps, "train.frozen_fraction": 1_000 / steps, "train.decay_every": decay_every}
    return values | tuned


def assert_recorded_values(file, record, option_strings):
    """Fields that were added since are not compared."""
    for options in option_strings:
        if (changes := record["changes"][options]) is None:
            with pytest.raises(UserError):
                load_config(f"{file}:{options}")
        else:
            values = json.loads(json.dumps(flatten(load_config(f"{file}:{options}"))))
            expected = record["values"] | changes | {"backbone.match_init": None}  # The release's default was false.
            expected = with_authors_defaults(expected)
            if file == "configs/hgnn_cub.py":
                expected = with_tuned_cub(expected)
            if values["backbone.name"] == "dinov2_small" and values["method.name"] not in ("cosine", "protonet"):
                expected["backbone.standardise"] = True  # The release did not centre the baselines' features.
            if (
                file == "configs/hgnn_demo.py"
                and values["backbone.name"] in ("dinov2_small", "identity")
                and values["train.steps"]
            ):
                expected["train.frozen_fraction"] = 1.0  # The release recorded steps that it could not take.
            assert {field: values[field] for field in expected} == expected, options


@pytest.mark.parametrize("name", [name for name in RECORDS if not name.startswith("edited_")])
def test_a_shipped_config_keeps_its_values(name):
    assert_recorded_values(f"configs/{name}", RECORDS[name], RECORDS[name]["changes"])


@pytest.mark.parametrize("name", RECORDS)
def test_a_users_copy_keeps_its_values(name, tmp_path):
    (tmp_path / name).write_text(RECORDS[name]["source"])
    option_strings = list(RECORDS[name]["changes"])
    # The plain copies differ little from each other, so a sample of each does.
    sample = option_strings if name.startswith("edited_") else option_strings[::5]
    assert_recorded_values(tmp_path / name, RECORDS[name], sample)
