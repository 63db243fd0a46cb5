"""The options after a config file's colon, as in `shots=5,budget=cpu`, and what they do to a config."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

from ml_collections import ConfigDict

from fsl_jax.backbones import BACKBONES
from fsl_jax.config import recipes
from fsl_jax.config.architectures import backbone_fields
from fsl_jax.config.fields import as_settings, default_config, method_defaults, parse_value
from fsl_jax.config.settings import BUDGETS, TUNES
from fsl_jax.data.episodes import PROTOCOLS
from fsl_jax.errors import UserError, unknown
from fsl_jax.methods import METHODS
from fsl_jax.runtime.hub import Folder, open_source


@dataclasses.dataclass(frozen=True)
class Option:
    """The field that records an option, and the values that it takes: its `choices`, and any `others`."""

    field: str
    kind: type
    choices: Collection[str] = ()
    others: str = ""


# These choose the recipe, so a config's fields give them back.
RECIPE_OPTIONS = {
    "shots": Option("episode.shots", int),
    "backbone": Option("backbone.name", str, BACKBONES, others="a Hub id, a folder"),
    "tune": Option("backbone.tune", str, TUNES),
    "method": Option("method.name", str, METHODS),
    "atrm": Option("method.atrm", bool),
    "transductive": Option("method.transductive", bool),
    "budget": Option("budget", str, BUDGETS),
}
OPTIONS = RECIPE_OPTIONS | {
    "protocol": Option("episode.protocol", str, PROTOCOLS),
    "episodes": Option("train.episodes", int),
}


def apply_recipe(
    config: ConfigDict,
    options: str,
    *,
    pretrain_steps: int,
    cpu_pretrain_steps: int,
    revise: Callable[[ConfigDict], None] = lambda _: None,
) -> ConfigDict:
    """Reads the options, then adds the recipe that they choose to a config that describes the data, and returns it.

    Args:
        config: its backbone, method and shots hold where no option names others.
        pretrain_steps: the steps of pre-training under `budget=paper`, for a method that has any.
        cpu_pretrain_steps: those under `budget=cpu`, which the other short budgets start from.
        revise: changes the chosen recipe, before the options `protocol` and `episodes` adjust it.
    """
    given, adjusting = _read(config, options)
    config.method.update(method_defaults(given.get("method", config.method.name)))
    config.update_from_flattened_dict({OPTIONS[name].field: value for name, value in given.items()})
    _limit_queries(config)
    _choose_pooling(config)
    pretrains = not (recipes.from_scratch(config) or recipes.is_frozen(config))
    if config.budget == "paper":
        recipes.paper_pretraining(config, pretrain_steps if pretrains else 0)
    else:
        recipes.short_pretraining(config, cpu_pretrain_steps if pretrains else 0)
    if not recipes.from_scratch(config):
        _augment_episodes(config)
    recipes.meta_training(config)
    revise(config)
    return _adjust(config, **adjusting)


def apply_options(
    config: ConfigDict, options: str, *, pretrain_steps: int | None = None, cpu_pretrain_steps: int | None = None
) -> ConfigDict:
    """Applies options to a config that spells out a recipe of its own, and returns it.

    Another budget or family of methods brings its meta-training as a whole. Any other option changes only the values
    that go with it. The steps are as in `apply_recipe`, and by default the config's.
    """
    before = {name: config[option.field] for name, option in OPTIONS.items()}
    given, adjusting = _read(config, options)
    changed = {name for name, value in given.items() if value != before[name]}
    if "method" in changed:
        old, new = method_defaults(before["method"]), method_defaults(given["method"])
        config.method.update({field: x for field, x in new.items() if field not in old or old[field] != x})
    config.update_from_flattened_dict({OPTIONS[name].field: value for name, value in given.items()})
    family, frozen = recipes.family(config.method.name), recipes.is_frozen(config)

    if "shots" in changed:
        _limit_queries(config)
        if family == "dpgn":
            recipes.dpgn_losses(config)
    if "backbone" in changed:
        _choose_pooling(config)
        if config.budget == "paper" and not config.data.name.endswith("glyphs"):
            recipes.pretraining_optimiser(config)
        if config.budget == "paper" and family == "prototypes":
            recipes.prototypes_optimiser(config)
        if family == "dpgn":
            recipes.dpgn_inputs(config)
    if (
        family != recipes.family(before["method"])
        or "budget" in changed
        or (frozen and changed & {"backbone", "method", "tune"})
    ):
        _clear_meta_training(config, before["method"], pretrain_steps)
        if config.budget != "paper" and before["budget"] == "paper":
            steps = config.pretrain.steps if cpu_pretrain_steps is None else cpu_pretrain_steps
            recipes.short_pretraining(config, steps, config.pretrain.weight_decay)
        if frozen or recipes.from_scratch(config):
            config.pretrain.steps = 0
        recipes.meta_training(config)
    return _adjust(config, **adjusting)


def parse_options(options: str) -> dict[str, Any]:
    given = {}
    for item in filter(None, map(str.strip, options.split(","))):
        name, equals, text = map(str.strip, item.partition("="))
        if name not in OPTIONS:
            raise unknown("option", name, OPTIONS)
        if not equals or name in given:
            raise UserError(f"The option {name} needs exactly one value.\nWrite it once, as {name}=VALUE.")
        option = OPTIONS[name]
        if option.choices and not option.others and text not in option.choices:
            raise unknown(name, text, option.choices)
        given[name] = parse_value(name, text, option.kind)
    return given


def with_option(options: str, name: str, value: object) -> str:
    """`options` with `name` set to `value`."""
    others = [item for item in options.split(",") if item.strip() and item.partition("=")[0].strip() != name]
    return ",".join([*others, f"{name}={value}"])


def _read(config: ConfigDict, options: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that choose the recipe, and those that then adjust it.

    A short budget brings Conv4, unless a backbone is named. A Hub id or a folder gives the backbone's name, and its
    other fields go into the config.
    """
    given = parse_options(options)
    adjusting = {name: given.pop(name) for name in OPTIONS.keys() - RECIPE_OPTIONS.keys() if name in given}
    if config.budget == "paper" and given.get("budget", "paper") != "paper" and not recipes.is_frozen(config):
        given.setdefault("backbone", "conv4")
    if "backbone" in given:
        fields = _backbone_fields(given["backbone"])
        given["backbone"] = fields.pop("name")
        config.backbone.update(fields)
    return given, adjusting


def _backbone_fields(name: str) -> dict[str, str]:
    if name in BACKBONES:
        return {"name": name, "revision": "", "architecture": ""}
    if not name or (isinstance(source := open_source(name), Folder) and not source.path.is_dir()):
        choices = unknown("backbone", name, BACKBONES)
        raise UserError(f"{choices} A Hub id, such as facebook/dinov2-base, or a model's folder works too.")
    return backbone_fields(source)


def _limit_queries(config: ConfigDict) -> None:
    if config.data.name == "omniglot":  # A class has 20 drawings.
        config.episode.queries = max(min(config.episode.queries, 20 - config.episode.shots), 1)


def _choose_pooling(config: ConfigDict) -> None:
    if config.data.name == "cifar_fs":
        config.backbone.pooling = "flatten" if config.backbone.name == "conv4" else "mean"


def _augment_episodes(config: ConfigDict) -> None:
    if config.data.name == "cifar_fs":  # Fine-tuning on its small images overfits without. Elsewhere FEAT uses none.
        config.train.augment.update(config.pretrain.augment)


def _clear_meta_training(config: ConfigDict, old_method: str, pretrain_steps: int | None) -> None:
    default, augment = default_config(), config.train.augment.to_dict()
    chosen = {field: config.method[field] for field in ("name", "module", "atrm", "transductive")}
    config.method.update(default.method.to_dict() | method_defaults(config.method.name) | chosen)
    config.train.update(default.train.to_dict() | {"augment": augment})
    config.validation.update(default.validation)
    if recipes.family(old_method) in ("edges", "dpgn"):
        config.episode.queries = default.episode.queries
        config.pretrain.steps = config.pretrain.steps if pretrain_steps is None else pretrain_steps
        config.train.augment.update(default.train.augment)
        _augment_episodes(config)


def _adjust(config: ConfigDict, protocol: str | None = None, episodes: int | None = None) -> ConfigDict:
    if protocol:
        recipes.protocol(config, protocol)
    return _scale_episodes(config, episodes)


def _scale_episodes(config: ConfigDict, episodes: int | None) -> ConfigDict:
    """`episodes=`: as many episodes with the backbone in all, in steps of another size.

    The learning rate follows the size for SGD (Goyal et al., 2017), and its root for Adam (Malladi et al., 2022).
    """
    if episodes is None:
        return config
    train, frozen = config.train, as_settings(config).frozen_steps
    causes = {
        "it must be at least 1": episodes < 1,
        "this recipe has no steps with the backbone": frozen == train.steps,
        "this recipe's episodes share one batch of train.pool_classes classes": train.pool_classes > 0,
    }
    for cause in filter(causes.get, causes):
        raise UserError(f"The option episodes is {episodes}, but {cause}.\nLeave it out.")
    factor = episodes / train.episodes
    steps = frozen + max(round((train.steps - frozen) / factor), 1)
    train.update(episodes=episodes, steps=steps, frozen_fraction=frozen / steps)
    train.decay_every = max(round(train.decay_every / factor), 1)
    train.learning_rate *= factor if train.optimiser == "sgd" else factor**0.5
    return config
