"""A network with its weights, which turns your own images into features."""

import abc
import collections
import dataclasses
import functools
import itertools
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import PIL
from flax.core import freeze, unfreeze
from jaxtyping import Array, Float, UInt8
from ml_collections import ConfigDict
from PIL import Image

from fsl_jax.backbones.features import Features
from fsl_jax.backbones.trainable import merge, select
from fsl_jax.classifier.embedding_cache import EmbeddingCache, Entry, content_key
from fsl_jax.classifier.examples import Examples, FeatureRows, Images, are_features, feature_rows, is_one, samples
from fsl_jax.classifier.neighbours import Vectors, unit
from fsl_jax.config.building import build_network
from fsl_jax.config.custom import with_modules
from fsl_jax.config.fields import FrozenConfig, as_settings
from fsl_jax.config.settings import Settings
from fsl_jax.data.decoding import as_stored, decode_as, decode_with, digest
from fsl_jax.data.sources.sample import Sample
from fsl_jax.errors import UserError, some
from fsl_jax.evaluation.embedding import batch_size, embed_array, full_precision
from fsl_jax.methods import Method
from fsl_jax.network import Network, Variables, apply, centre_crop, only_backbone, without_backbone
from fsl_jax.runtime.devices import Devices
from fsl_jax.runtime.outputs import check_output
from fsl_jax.runtime.progress import Progress, say
from fsl_jax.runtime.version import __version__
from fsl_jax.storage import model_file
from fsl_jax.storage.record import TrainingRecord

# How far pixels may lie outside 0 to 1, as after interpolation or a step of gradient ascent.
PIXEL_MARGIN = 0.5


class Item(NamedTuple):
    """An image's path or number, its features or why it cannot be read, and the hash of its pixels if it has any."""

    name: str
    features: Features | str
    digest: bytes = b""


class Embedder(abc.ABC):
    """What a classifier needs of one network or several. Images are paths, PIL images or RGB arrays: one, or more."""

    @property
    def takes_features(self) -> bool:
        return False

    def embed(self, images: Images) -> Float[np.ndarray, "*images dim"]:
        """The features that the method gets: a vector for one image, and a row each for several."""
        source = feature_rows(images) if are_features(images, self.takes_features) else images
        features = np.asarray(stack(embed_items(self, source)).last)
        return features[0] if is_one(images, self.takes_features) else features

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @property
    @abc.abstractmethod
    def batch_size(self) -> int: ...

    @property
    @abc.abstractmethod
    def cache_key(self) -> str | None:
        """A hash of all that an image's features depend on, or None if that cannot be told."""

    @abc.abstractmethod
    def resized(self, image: Image.Image) -> Any:
        """All that `embed_resized` needs of an image."""

    @abc.abstractmethod
    def embed_resized(self, images: Sequence[Any]) -> Features: ...

    @abc.abstractmethod
    def embed_rows(self, rows: FeatureRows) -> Float[np.ndarray, "rows dim"]: ...

    @abc.abstractmethod
    def stored(self, with_weights: bool) -> tuple[Variables, dict[str, str]]:
        """What a file holds of it: variables and metadata."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Encoder(Embedder):
    """The part of a `Model` that a classifier needs.

    Attributes:
        variables: the Flax variables of `network`.
        method, backbone: modules of your own, which replace the config's.
        record: how the weights were trained, as far as that is known.
        views: resizings, each with its weight in the mean of their features, for `embed` and classifiers. With none,
            and in `pixels`, `features` and `evaluate`, the config's own resizing is the only view.
        pinned: the name and revision that the weights were downloaded by, which a file may hold in place of all
            that training left unchanged. A copy with other weights has none.
    """

    config: ConfigDict
    variables: Variables
    method: Method | None = None
    backbone: nn.Module | None = None
    record: TrainingRecord = dataclasses.field(default_factory=TrainingRecord)
    views: Mapping[str, float] = dataclasses.field(default_factory=dict)
    pinned: str = dataclasses.field(default="", init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "config", FrozenConfig(self.config.to_dict()))
        object.__setattr__(self, "variables", freeze(self.devices.replicate({"params": {}, **self.variables})))

    def __repr__(self) -> str:
        return f"Model({type(self.network.method).__name__} on {self.settings.backbone.title})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the weights as NumPy's arrays, and nothing that belongs to this machine's devices."""
        config, variables = ConfigDict(self.config.to_dict()), jax.device_get(self.variables)
        fields = (config, variables, self.method, self.backbone, self.record, self.views)
        return type(self), fields, {"pinned": self.pinned}

    @functools.cached_property
    def settings(self) -> Settings:
        return as_settings(with_modules(self.config, self.method, self.backbone))

    @functools.cached_property
    def devices(self) -> Devices:
        return Devices.local(1)

    @functools.cached_property
    def network(self) -> Network:
        """The same on every device, since a stored support may meet queries that another one embeds."""
        return build_network(self.settings)

    @property
    def takes_features(self) -> bool:
        """Whether it was trained on a feature file, so that it takes such features and no images."""
        return self.settings.data.name == "features"

    @property
    def weighted_views(self) -> Mapping[str, float]:
        return self.views or {self.settings.data.resize: 1.0}

    @property
    def width(self) -> int:
        return len(self.variables["batch_stats"]["standardiser"]["centre"])

    @property
    def batch_size(self) -> int:
        return batch_size(self.network, self.devices)

    @functools.cached_property
    def cache_key(self) -> str | None:
        if self.settings.backbone.module is not None:  # A user's code may change under the same name.
            return None
        data, network = self.settings.data, self.network
        resizing = (self.weighted_views, data.enlarge_from, data.stored_size, network.image_size, network.views)
        described = (network.backbone, network.method.uses_early, resizing, __version__, PIL.__version__)
        weights = only_backbone(unfreeze(self.variables)), self.variables["batch_stats"]["standardiser"]
        return digest([ascii(described).encode(), *(np.asarray(x).tobytes() for x in jax.tree.leaves(weights))]).hex()

    def pixels(self, images: Images) -> UInt8[np.ndarray, "*images size size 3"]:
        """The images as the network sees them: upright, resized and cropped."""
        decoded = readable((sample.origin, x) for sample, x in decode_as(samples(images), self.settings.data))
        seen: Any = [centre_crop(image.pixels[None], self.settings.data.image_size)[0] for image in decoded]
        return seen[0] if is_one(images) else np.array(seen)

    def features(self, pixels: Float[Array, "*batch size size 3"]) -> Float[Array, "*batch dim"]:
        """`embed` as a pure function, for `jit`, `grad`, `jvp` and `vmap`. It takes `self.pixels(images) / 255`."""
        size = self.settings.data.image_size
        if self.takes_features:
            raise _no_images()
        if pixels.shape[-3:] != (size, size, 3):
            raise UserError(
                f"The pixels have shape {pixels.shape}, not [..., {size}, {size}, 3].\nGive model.pixels(images) / 255."
            )
        if not jnp.issubdtype(pixels.dtype, jnp.floating) or not _in_range(pixels):
            raise UserError("The pixels are not floats from 0 to 1.\nDivide them by 255, and do not normalise them.")
        with full_precision():
            features = apply(Network.embed, self.network, self.variables, jnp.reshape(pixels, (-1, size, size, 3)))
        return features.last.reshape(*pixels.shape[:-3], -1)

    def save(self, path: str | os.PathLike[str], with_weights: bool = False, *, force: bool = False) -> None:
        """Writes one safetensors file, from which `fsl_jax.load` needs neither the workdir nor the data.

        Args:
            with_weights: beside trained adapters or norms, also holds the transformer, so loading needs no network.
            force: also replaces a file that is not a saved model.
        """
        file = check_output(path, model_file.MODEL, force)
        model_file.write_file(file, model_file.MODEL, *self.stored(with_weights or self.settings.backbone.frozen))

    def stored(self, with_weights: bool) -> tuple[Variables, dict[str, str]]:
        metadata = model_file.describe(self.config, self.method, self.backbone, self.record)
        metadata["views"] = json.dumps(self.views)
        if with_weights or not self.pinned:
            return self.variables, metadata
        metadata |= {"pinned": self.pinned, "weights_checksum": model_file.weights_checksum(self.variables)}
        return own_variables(self.settings, unfreeze(self.variables)), metadata

    def resized(self, image: Image.Image) -> UInt8[np.ndarray, "views size size 3"]:
        return np.stack([as_stored(image, self.settings.data, view) for view in self.weighted_views])

    def embed_resized(self, images: Sequence[UInt8[np.ndarray, "views size size 3"]]) -> Features:
        weights = np.array(list(self.weighted_views.values()), np.float32)
        features = embed_array(self.network, self.variables, np.concatenate(images), self.devices)
        return jax.tree.map(
            lambda x: np.einsum("v,iv...->i...", weights, x.reshape(-1, len(weights), *x.shape[1:])), features
        )

    def embed_rows(self, rows: FeatureRows) -> Float[np.ndarray, "rows dim"]:
        """A model of images takes features as what its `embed` gives, unless they are marked raw."""
        values, statistics = rows.values, jax.device_get(self.variables["batch_stats"]["standardiser"])
        check_width(values.shape[1], self.width)
        if not self.takes_features:
            if self.network.method.uses_early:
                raise UserError(f"{self.network.method.title} reads two layers of the backbone.\nGive it images.")
            return (values - statistics["centre"]) / statistics["spread"] if rows.raw else values
        return np.asarray(embed_array(self.network, self.variables, values, self.devices).last)


def own_variables(settings: Settings, variables: Variables) -> Variables:
    """What training has added to a published transformer, or changed in it."""
    if settings.backbone.frozen:
        return {"params": {}}
    tuned = select(variables["params"]["backbone"], settings.backbone.trained_weights)
    return merge(without_backbone(variables), {"params": {"backbone": tuned}})


def embed_items(model: Embedder | None, source: Any, known: Mapping[bytes, Features] | None = None) -> Iterator[Item]:
    """Streams images, `FeatureRows` or items. Those in the cache, or with `known` digests, are not embedded."""
    if isinstance(source, list) and all(isinstance(x, Item) for x in source):
        return iter(source)
    if isinstance(source, FeatureRows):
        values = source.values if model is None else model.embed_rows(source)
        return (Item(name, Features(row)) for name, row in zip(source.names, values, strict=True))
    if model is None or model.takes_features:
        raise _no_images()
    return _embed_images(model, source, known or {})


def embed_readable(
    model: Embedder | None, examples: Examples, known: Mapping[bytes, Features] | None = None
) -> tuple[list[Item], list[int]]:
    """`embed_items` with a progress bar, and the positions of the examples that could be read."""
    items = []
    with Progress("Embedding", len(examples.labels), "image") as progress:
        for item in embed_items(model, examples.items, known):
            items.append(item)
            progress.advance()
    rows = [i for i, item in enumerate(items) if not isinstance(item.features, str)]
    if not examples.skip_unreadable:
        readable(items, "Repair them, or set skip_unreadable.")
    elif skipped := [f"{name} ({reason})" for name, reason, _ in items if isinstance(reason, str)]:
        say(f"warning: Leaving out {len(skipped):,} images that cannot be read: {some(skipped, 20)}.")
    return [items[i] for i in rows], rows


def embed_examples(
    model: Embedder | None, examples: Examples, known: Mapping[bytes, Features] | None = None
) -> tuple[list[Item], Examples]:
    items, rows = embed_readable(model, examples, known)
    return items, examples.take(rows)


def stack(items: Iterable[Item]) -> Features:
    if not (features := readable(items)):
        raise UserError("There are no images.\nGive at least one.")
    return jax.tree.map(lambda *rows: np.stack(rows), *features)


def unit_vectors(items: Iterable[Item]) -> Vectors:
    return unit(np.asarray(stack(items).last, np.float32))


def take(features: Features, rows: Any) -> Features:
    return jax.tree.map(lambda x: x[rows], features)


def readable(results: Iterable[tuple[Any, ...]], remedy: str = "Repair them, or leave them out.") -> list[Any]:
    """From rows that start with an image's name and its result, the results; unless some say why there is none."""
    results = list(results)
    if failures := [f"{origin}: {result}" for origin, result, *_ in results if isinstance(result, str)]:
        listed = "\n  ".join([f"{len(failures):,} of {len(results):,} images cannot be used:", *failures[:20]])
        raise UserError(f"{listed}\n{remedy}")
    return [result for _, result, *_ in results]


def check_width(found: int, wanted: int) -> None:
    if found != wanted:
        raise UserError(
            f"The features have width {found:,}, but width {wanted:,} is needed.\nTake all from the same backbone."
        )


def _embed_images(model: Embedder, images: Any, known: Mapping[bytes, Features]) -> Iterator[Item]:
    with EmbeddingCache(model.cache_key) as cache:
        looked_up: collections.deque[tuple[bytes, Entry | None]] = collections.deque()

        def unless_cached(sample: Sample) -> Sample:
            key = b"" if isinstance(sample.content, str) else content_key(sample.content)
            looked_up.append((key, entry := cache.get(key)))
            return dataclasses.replace(sample, content="") if entry else sample  # There is nothing to decode.

        decoded = decode_with(map(unless_cached, samples(images)), model.resized)
        while batch := [(*x, *looked_up.popleft()) for x in itertools.islice(decoded, model.batch_size)]:
            missing = {key: x for _, x, key, _ in batch if not isinstance(x, str)}
            new = {x.digest: x.pixels for x in missing.values() if x.digest not in known}
            features = model.embed_resized(list(new.values())) if new else None
            rows = {pixels: take(features, i) for i, pixels in enumerate(new)}  # type: ignore[arg-type]
            cache.put({key: (rows[x.digest], x.digest) for key, x in missing.items() if x.digest in rows})
            for sample, x, _, entry in batch:
                if isinstance(x, str):
                    yield Item(sample.origin, *entry) if entry else Item(sample.origin, x)
                else:
                    yield Item(sample.origin, rows[x.digest] if x.digest in rows else known[x.digest], x.digest)


def _in_range(pixels: Array) -> bool:
    try:
        return bool(abs(pixels - 0.5).max() <= 0.5 + PIXEL_MARGIN)
    except jax.errors.ConcretizationTypeError:  # Under `jit` and `vmap` the values are unknown.
        return True


def _no_images() -> UserError:
    return UserError(
        "This was made from features, so it has no network for images.\nGive features from the same backbone."
    )
