"""`fsl_jax.load`, `fit` and `suggest`, which find a model by its workdir, its file or its name."""

import json
import os
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
from ml_collections import ConfigDict

from fsl_jax.backbones.trainable import merge
from fsl_jax.classifier import suggesting
from fsl_jax.classifier.classes import natural_order, sorted_classes
from fsl_jax.classifier.classifier import Classifier
from fsl_jax.classifier.encoder import own_variables
from fsl_jax.classifier.examples import Examples, FeatureRows, read_examples
from fsl_jax.classifier.joined import Joined
from fsl_jax.classifier.names import cannot_read, read_classes
from fsl_jax.classifier.pile import embed_pile, read_pile, sample_pile
from fsl_jax.config.architectures import PROCESSOR
from fsl_jax.config.building import variable_shapes
from fsl_jax.config.checks import check_config
from fsl_jax.config.custom import check_modules, with_modules
from fsl_jax.config.settings import Settings
from fsl_jax.errors import UserError, some
from fsl_jax.methods import Method
from fsl_jax.model import Model
from fsl_jax.network import Variables, only_backbone, without_adapters
from fsl_jax.pretrained import SHIPPED_MODELS, locate, pytorch, transformer
from fsl_jax.pretrained.checkpoint import is_checkpoint
from fsl_jax.runtime import hosts
from fsl_jax.runtime.buckets import AnyPath, check_bucket
from fsl_jax.runtime.hub import Folder, Repository, Source, open_source
from fsl_jax.runtime.progress import say
from fsl_jax.storage import model_file, modules
from fsl_jax.storage.configs import read_stored, restore_config

# What `fit` changes: kernel ridge classifies the centre of the photo, where the subject usually is, and the whole.
FIT_FIELDS = {"data.resize": "stretch", "data.store_size": None, "method.name": "kernel_ridge"}
FIT_VIEWS = {"centre": 0.75, "stretch": 0.25}
ACCURATE = "accurate"
SIGLIP = Repository("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed")
# The networks that it joins, each with its views and its share of a cosine.
ACCURATE_PARTS = ((transformer.DEFAULT_REPOSITORY, FIT_VIEWS, 0.4), (SIGLIP, {"stretch": 1.0}, 0.6))

ModelSource = str | os.PathLike[str] | Model | Joined | None


class OwnModules(NamedTuple):
    method: Method | None
    backbone: nn.Module | None


@hosts.alone()
def load(
    source: str | os.PathLike[str],
    method: Method | None = None,
    backbone: nn.Module | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    **about: Any,
) -> Any:
    """Loads a `Model` or, from a file that `Classifier.save` wrote, a `Classifier`. It runs no code from any file.

    Args:
        source: a shipped model's name, such as `hgnn_mini_1shot`; `dinov2_small`; the Hub id, `ID@REVISION` or
            folder of a DINOv2, ViT, CLIP or SigLIP; a workdir, whose best checkpoint is taken; a file that `save`
            wrote; or a PyTorch checkpoint of FEAT, EGNN or DPGN.
        method, backbone: for weights that were trained with modules of your own, those modules again.
        weights: for a file that holds its transformer by name, a folder of its weights, in place of the download.
            For the accurate model, a folder that holds both of its networks' folders.
        about: what a PyTorch checkpoint does not tell; see `fsl_jax.pretrained.pytorch.load`.
    """
    if source == ACCURATE:
        raise UserError(f"{ACCURATE} is a model for fit alone.\nMake a classifier with it, and use that here.")
    check_modules(*(own := OwnModules(method, backbone)))
    path = None if _is_transformer(source) else _existing(os.fspath(source))
    imported = path is not None and is_checkpoint(path)
    if about and not imported:
        raise UserError(f"{source} is not a PyTorch checkpoint.\nLeave out {some([f'{name}=' for name in about])}.")
    if weights is not None and (path is None or imported or path.is_dir()):
        raise _needs_no_weights(source)
    if path is None:
        _check_modules(source, {}, own)
        return _load_transformer(_files(source), {})
    if imported:
        _check_modules(source, {}, own)
        return Model(*pytorch.load(path, **about))
    return _from_workdir(path, own) if path.is_dir() else _from_file(path, own, weights)


def fit(
    support: Any = None,
    labels: Iterable[Hashable] | None = None,
    *,
    unlabelled: Any = None,
    model: ModelSource = None,
    classes: Iterable[Hashable] | Mapping[Any, str] | None = None,
    groups: Iterable[Hashable] | str | int | None = None,
    level: int | None = None,
    file_column: str | int | None = None,
    label_column: str | int | None = None,
    encoding: str = "utf-8",
    skip_unreadable: bool = False,
) -> Classifier:
    """Makes a classifier from a few labelled images of each class. No weight is trained.

    Args:
        support: a folder of class folders, a label file or a feature file, of whose splits it takes `train`;
            or, with `labels`, images or features [N, D].
        labels: text or whole numbers. The classes are sorted as people count: 1, 2, 10.
        unlabelled: a pile to learn from too: a folder, images or features. The label None marks such an image too.
        model: by default DINOv2, which sees the centre and the whole, and classifies by kernel ridge; so does a
            transformer's Hub id or folder. Any other model, or source for `fsl_jax.load`, keeps its own resizing and
            method. Features need no model. "accurate" adds SigLIP to the default, and reads the classes' names.
        classes: for "accurate", classes that need no photos: their names, or a description for each label.
        groups: which photos show one object or occasion: a name for each, a label file's column, or "subfolders".
            By default they are grouped by likeness.
        level: how many folders down the classes are. By default they are the folders that hold images.
        file_column, label_column: a label file's columns, by heading or by number from 1, if they are not detected.
        encoding: that of a label file.
        skip_unreadable: goes on without images that cannot be read, with a warning.
    """
    reading = {"level": level, "file_column": file_column, "label_column": label_column, "encoding": encoding}
    examples = read_examples(support, labels, skip_unreadable, groups, **reading).for_fitting()
    # These are refused before any download.
    if (described := read_classes(classes, examples.labels)) and model is None:
        raise cannot_read()
    sorted_classes([*examples.labels, *described], natural_order)
    pile = sample_pile(unlabelled)
    return Classifier.from_examples(choose_model(model, examples), examples, natural_order, described, pile)


def suggest(pile: Any, count: int, *, model: ModelSource = None) -> list[int]:
    """The positions in a pile of the photos to label first, the most useful first. They cover its kinds of photo.

    Args:
        pile: images, features [N, D], or a folder, whose positions are those in `fsl_jax.list_images`.
        model: as in `fit`.
    """
    suggesting.check_count(count)
    examples = read_pile(pile)
    vectors, positions = embed_pile(choose_model(model, examples), examples)
    return positions[suggesting.suggest(vectors, count, seen=vectors[:0])].tolist()


def choose_model(model: ModelSource, examples: Examples) -> Model | Joined | None:
    if model is None and not isinstance(examples.items, FeatureRows):
        model = transformer.DEFAULT
    if isinstance(model, str | os.PathLike) and (sources := _accurate_sources(model)):
        parts = tuple(map(_load_transformer, sources, [views for _, views, _ in ACCURATE_PARTS]))
        return Joined(parts, tuple(share for *_, share in ACCURATE_PARTS), sources[-1])
    if isinstance(model, str | os.PathLike):
        model = _load_transformer(_files(model), FIT_VIEWS) if _is_transformer(model) else load(model)
    if not isinstance(model, Model | Joined | None):
        remedy = "Use its add method for more images" if isinstance(model, Classifier) else "Use fsl_jax.load"
        raise UserError(f"model is {model!r}, which is not a model.\n{remedy}.")
    return model


def _accurate_sources(model: str | os.PathLike[str]) -> list[Source]:
    """Its networks' files, if this is the accurate model: by its name, or as a folder that holds their folders."""
    if model == ACCURATE:
        return [repository for repository, *_ in ACCURATE_PARTS]
    if not os.path.isdir(os.path.expanduser(model)):
        return []
    folders = _part_folders(model)
    return [Folder(folder) for folder in folders] if all(x.is_dir() for x in folders) else []


def _part_folders(parent: str | os.PathLike[str]) -> list[AnyPath]:
    return [locate(os.fspath(parent)) / repository.name.partition("/")[2] for repository, *_ in ACCURATE_PARTS]


def _needs_no_weights(source: object) -> UserError:
    return UserError(
        f"{source} is not a file that holds its weights by name.\n"
        "Leave out --weights (in Python, weights=). A transformer's folder can be the model itself."
    )


def _is_transformer(source: str | os.PathLike[str]) -> bool:
    """Whether this is its name, its Hub id or its folder. A workdir may hold a saved model of the same file name."""
    if source == transformer.DEFAULT or Repository.parse(source):
        return True
    path = _existing(os.fspath(source))
    if not path.is_dir():
        return False
    weights = Folder(path).find(transformer.FILE, transformer.INDEX, *transformer.PICKLES)
    return bool(weights or Folder(path).holds(PROCESSOR)) and not _is_trained(path)


def _files(source: str | os.PathLike[str]) -> Source:
    return transformer.DEFAULT_REPOSITORY if source == transformer.DEFAULT else open_source(source)


@hosts.alone()
def _load_transformer(files: Source, views: Mapping[str, float]) -> Model:
    """A transformer as published or, with `views`, as `fit` uses it."""
    config, variables = transformer.load(None if files is transformer.DEFAULT_REPOSITORY else files)
    config.update_from_flattened_dict(FIT_FIELDS if views else {})
    model = Model(config, variables, views=views)
    return model if isinstance(files, Folder) else _pin(model)


def _pin(model: Model) -> Model:
    """Marks a model whose weights are the published ones."""
    object.__setattr__(model, "pinned", _published(model.settings))
    return model


def _published(settings: Settings) -> str:
    repository = transformer.repository(settings.backbone)
    return f"{repository.name}@{repository.revision}" if repository else ""


def _existing(source: str) -> AnyPath:
    path = locate(source)
    check_bucket(path)
    if not path.exists():
        names = ", ".join([transformer.DEFAULT, *SHIPPED_MODELS])
        raise UserError(
            f"The model {source} does not exist.\nGive a workdir, a saved model, or one of {names}. "
            "A Hub id works too; if a folder here has its owner's name, end it in @main."
        )
    return path


def _is_trained(workdir: AnyPath) -> bool:
    from fsl_jax.training import meta  # Orbax and Optax are slow to import, and only workdirs need them.

    return meta.steps_done(workdir) is not None


def _from_workdir(path: AnyPath, own: OwnModules) -> Model:
    from fsl_jax.experiment.runner import read_trained

    if not _is_trained(path):
        raise UserError(f"{path} holds no trained model.\nGive the workdir of a run that has got past pre-training.")
    config, settings = _config(path, read_stored(path), own)
    variables, record = read_trained(settings, path)
    model, backbone = _warn_of_edits(path, Model(config, variables, *own, record)), settings.backbone
    downloaded = not (backbone.module or backbone.init or settings.train.init) and backbone.is_transformer
    return _pin(model) if downloaded and backbone.trained_weights != "all" else model


def _from_file(path: AnyPath, own: OwnModules, weights: str | os.PathLike[str] | None) -> Model | Classifier:
    file = model_file.read(path, [model_file.MODEL, model_file.CLASSIFIER])
    if file.parts:
        return Classifier.from_file(_stored_parts(file, own, weights), file)
    if weights is not None and "pinned" not in file.metadata:
        raise _needs_no_weights(path)
    model = _stored_model(file, own, weights) if file.settings else None
    return model if model and file.kind == model_file.MODEL else Classifier.from_file(model, file)


def _stored_parts(file: model_file.Contents, own: OwnModules, weights: str | os.PathLike[str] | None) -> Joined:
    """Even a file that holds its weights has no text tower, so `weights` may be given for that."""
    folders = _part_folders(weights) if weights else [None] * len(file.parts)
    parts = tuple(_stored_model(part, own, folder) for part, folder in zip(file.parts, folders, strict=True))
    tower = Folder(folders[-1]) if folders[-1] else transformer.repository(parts[-1].settings.backbone) or SIGLIP
    return Joined(parts, tuple(json.loads(file.metadata["shares"])), tower)


def _stored_model(file: model_file.Contents, own: OwnModules, weights: str | os.PathLike[str] | None) -> Model:
    path = file.path
    config, settings = _config(path, file.settings, own)
    if (pinned := file.metadata.get("pinned")) and pinned == _published(settings):
        folder = locate(os.fspath(weights)) if weights else None
        shapes = variable_shapes(settings)
        _check_shapes(file, own_variables(settings, shapes))
        base = without_adapters({"params": only_backbone(shapes)["params"]})
        base["batch_stats"] = {"standardiser": shapes["batch_stats"]["standardiser"]}
        variables = merge(transformer.variables(settings.backbone, folder, base), file.variables)
        model = _warn_of_edits(path, Model(config, variables, *own, file.record, file.views))
        fitted_with = file.metadata.get("weights_checksum")
        if weights and fitted_with and fitted_with != model_file.weights_checksum(model.variables):
            remedy = transformer.remedy(settings.backbone)
            raise UserError(f"{weights} holds other weights than {path} was fitted with.\n{remedy}")
        return model if weights else _pin(model)
    if pinned:
        raise UserError(f"{path} needs the weights {pinned}, which this fsl_jax lacks.\nUpgrade fsl_jax to open it.")
    _check_shapes(file, variable_shapes(settings))
    return _warn_of_edits(path, Model(config, file.variables, *own, file.record, file.views))


def _check_shapes(file: model_file.Contents, wanted: Variables) -> None:
    if wrong := model_file.differing_shapes(file.variables, wanted):
        raise UserError(f"{file.path} holds another network's weights: see {some(wrong, 3)}.\nSave the model again.")


def _config(path: AnyPath, stored: dict[str, Any], own: OwnModules) -> tuple[ConfigDict, Settings]:
    _check_modules(path, stored, own)
    config = restore_config(stored, path, *own)
    return config, check_config(with_modules(config, *own))


def _check_modules(source: object, stored: dict[str, Any], own: OwnModules) -> None:
    for part, module in own._asdict().items():
        if not modules.matches(trained := stored.get(modules.MODULE_KEYS[part]), module):
            passing = f"Define it, and pass it to fsl_jax.load as {part}=, or to the command in --config."
            remedy = passing if trained else f"Leave out {part}=."
            then, now = (modules.as_code(x) if x else f"a built-in {part}" for x in (trained, modules.describe(module)))
            raise UserError(f"{source} was trained with {then}, not {now}.\n{remedy}")


def _warn_of_edits(source: AnyPath, model: Model) -> Model:
    if model.record.code and modules.same_code(model.record.code, modules.code_digest(model.settings)) is False:
        say(f"warning: Your method or backbone computes something else than when {source} was trained.")
    return model
