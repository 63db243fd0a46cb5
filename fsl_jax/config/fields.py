"""Every config field, with its default. docs/configuration.md explains each."""

import dataclasses
from typing import Any

from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict
from ml_collections.config_dict import placeholder

from fsl_jax.data.augment import Augmentation
from fsl_jax.data.episodes import EpisodeShape


def default_config() -> ConfigDict:
    """A locked config, so that setting a misspelt field is an error."""
    fields = {
        "seed": 0,
        "budget": "paper",
        "data": {
            "name": "folder",
            "path": "",
            "image_size": 84,
            "store_size": placeholder(int),
            "resize": "fit",
            "enlarge_from": placeholder(int),
            "split_seed": 0,
            "images_per_class": placeholder(int),
            "crop_to_box": False,
            "skip_unreadable": False,
            "encoding": "utf-8",
            "placement": "auto",
        },
        "backbone": {
            "name": "conv4",
            "init": "",
            "pooling": "mean",
            "views": "centre",
            "normalisation": "auto",
            "standardise": True,
            "dtype": "auto",
            "dropout": 0.1,
            "dropblock_size": 5,
        },
        "method": {
            "name": "hgnn",
            "adjacency": "mlp",
            "adjacency_width": 64,
            "dropout": 0.5,
            "distance": "squared",
            "temperature": placeholder(float),
            "consistency_weight": 1.0,
            "trust": 0.0,
            "focus": 0.0,
            "auxiliary_weight": 0.1,
            "auxiliary_temperature": placeholder(float),
            "transductive": False,
            "layers": 3,
            "width": 96,
            "difference": "absolute",
            "atrm": False,
            "atrm_layers": (),
            "atrm_form": "paper",
            "refine": 0,
            "layer_norm": False,
            "projection": 0,
            "distribution_weight": 0.1,
            "node_weight": 0.1,
            "loss_layers": (),
        },
        "episode": dataclasses.asdict(EpisodeShape()),
        "pretrain": {
            "batch_size": 128,
            "small_size": 48,
            "small_fraction": 0.0,
            "pooling": placeholder(str),
            **_stage(),
        },
        "train": {
            "frozen_fraction": 0.0,
            "frozen_episodes": 4,
            "frozen_learning_rate": 1e-3,
            "episodes": 1,
            "pool_classes": 0,
            "backbone_rate": 1.0,
            **_stage(),
        },
        "validation": {"episodes": 1000, "rounds": 10},
        "eval": {
            "episodes": 10_000,
            "seed": 0,
            "split": "test",
            "protocol": "balanced",
            **{name: placeholder(int) for name in ("ways", "shots", "queries", "unlabelled", "neighbours")},
            "outliers": placeholder(float),
            "outlier_kind": placeholder(str),
            "hard": False,
        },
        "log": {"every": 100, "checkpoint_seconds": 60.0, "figures": True},
    }
    return ConfigDict(fields).lock()


def flatten(config: ConfigDict | dict[str, Any]) -> dict[str, Any]:
    """The values by their dotted names."""
    return flatten_dict(config.to_dict() if isinstance(config, ConfigDict) else config, sep=".")


def _stage() -> dict[str, Any]:
    return {
        "steps": 0,
        "optimiser": "adam",
        "learning_rate": 1e-3,
        "weight_decay": 0.0,
        "schedule": "cosine",
        "decay_every": 2000,
        "decay_factor": 0.5,
        "augment": dataclasses.asdict(Augmentation()),
    }
