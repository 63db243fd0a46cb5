"""The options after a config file's colon, which pick a variant of its recipe."""

import dataclasses
from collections.abc import Collection
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.backbones import BACKBONES
from fsl_jax.config.fields import default_config
from fsl_jax.config.values import parse_value
from fsl_jax.errors import UserError, unknown
from fsl_jax.methods import METHODS

BUDGETS = ("paper", "cpu", "best")


def start_config(options: str = "", paper_backbone: str = "conv4", **defaults: Any) -> ConfigDict:
    """The default config with a config file's `defaults`, then `options` such as `shots=5,budget=cpu`.

    Args:
        paper_backbone: the backbone unless one is chosen; the other budgets take Conv4.
    """
    config = default_config()
    given = defaults | _parse(options)
    given.setdefault("backbone", paper_backbone if given.get("budget", "paper") == "paper" else "conv4")
    given.setdefault("transductive", METHODS[given.get("method", config.method.name)].transductive)
    config.update_from_flattened_dict({OPTIONS[name].field: value for name, value in given.items()})
    return config


@dataclasses.dataclass(frozen=True)
class Option:
    field: str
    kind: type
    choices: Collection[str] = ()


OPTIONS = {
    "shots": Option("episode.shots", int),
    "backbone": Option("backbone.name", str, BACKBONES),
    "method": Option("method.name", str, METHODS),
    "atrm": Option("method.atrm", bool),
    "transductive": Option("method.transductive", bool),
    "budget": Option("budget", str, BUDGETS),
}


def _parse(options: str) -> dict[str, Any]:
    given = {}
    for item in filter(None, map(str.strip, options.split(","))):
        name, equals, text = map(str.strip, item.partition("="))
        if name not in OPTIONS:
            raise unknown("option", name, OPTIONS)
        if not equals or name in given:
            raise UserError(f"The option {name} needs exactly one value.\nWrite it once, as {name}=VALUE.")
        option = OPTIONS[name]
        if option.choices and text not in option.choices:
            raise unknown(name, text, option.choices)
        given[name] = parse_value(name, text, option.kind)
    return given
