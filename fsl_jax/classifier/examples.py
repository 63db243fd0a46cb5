"""What users give a model or a classifier: images, folders, label files, features and feature files."""

import os
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float

from fsl_jax.classifier.origins import DRAWN, find_origins
from fsl_jax.data import feature_files, inputs
from fsl_jax.data.images import is_image
from fsl_jax.data.labelled import read_labelled
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import list_folder
from fsl_jax.errors import UserError, some
from fsl_jax.runtime.progress import say

Label = str | int
Images = inputs.OneImage | Iterable[inputs.OneImage]


class FeatureRows(NamedTuple):
    """Features that a user gave in place of images, with a name for each row, and whether they are `raw`."""

    values: Float[np.ndarray, "rows dim"]
    names: list[str]
    raw: bool = False

    def take(self, rows: list[int]) -> Self:
        return self._replace(values=self.values[rows], names=[self.names[i] for i in rows])


class Examples(NamedTuple):
    """Images or features, with a label for each.

    Attributes:
        splits: "train", "val", "test" or None for each.
        groups: the same text for photos of one object or occasion, or None where that is not given.
        origins: how each was chosen or labelled, where fsl_jax had a part in that.
    """

    items: list[Any] | FeatureRows
    labels: list[Label | None]
    splits: list[str | None]
    groups: list[str | None]
    origins: list[str | None]
    skip_unreadable: bool = False

    @classmethod
    def of(cls, items: list[Any] | FeatureRows, labels: list[Label | None]) -> Self:
        return cls(items, labels, [None] * len(labels), [None] * len(labels), [None] * len(labels))

    def only(self, *splits: str | None) -> Self:
        return self.take([i for i, split in enumerate(self.splits) if split in splits])

    def labelled(self) -> Self:
        return self.take([i for i, label in enumerate(self.labels) if label is not None])

    def take(self, rows: list[int]) -> Self:
        names = ("labels", "splits", "groups", "origins")
        columns: dict[str, Any] = {name: [getattr(self, name)[i] for i in rows] for name in names}
        items = self.items.take(rows) if isinstance(self.items, FeatureRows) else [self.items[i] for i in rows]
        return self._replace(items=items, **columns)

    @property
    def held_out_splits(self) -> list[str]:
        """The splits that come with a training split."""
        return [split for split in ("val", "test") if split in self.splits] if "train" in self.splits else []

    def for_fitting(self) -> Self:
        """With any check set, which `apart_from_drawn` separates."""
        if not self.held_out_splits or DRAWN in self.origins:
            return self
        say(f"Using the train split, and leaving out {' and '.join(self.held_out_splits)}.")
        return self.only("train", None)

    def apart_from_drawn(self) -> tuple[Self, Self]:
        """The examples for the support, and those that the labelling page drew for the check set."""
        drawn = np.array([origin == DRAWN for origin in self.origins], bool)
        return self.take(np.flatnonzero(~drawn).tolist()), self.take(np.flatnonzero(drawn).tolist())

    def for_testing(self) -> Self:
        if not self.held_out_splits:
            return self
        say(f"Testing on {' and '.join(self.held_out_splits)}, and leaving out the train split.")
        return self.only(*self.held_out_splits)


def read_examples(
    source: Any, labels: Any = None, skip_unreadable: bool = False, groups: Any = None, **reading: Any
) -> Examples:
    """From a folder, a label file or a feature file; or from images or features and their `labels`.

    Args:
        groups: one for each image or feature; or, for a folder or a label file, as in `ReadOptions`.
        reading: the other fields of `ReadOptions`.
    """
    if isinstance(source, Examples):
        return source
    if source is None and labels is None:
        return Examples.of([], [])
    if labels is not None:
        return _grouped(_from_lists(source, labels), groups)._replace(skip_unreadable=skip_unreadable)
    if not isinstance(source, str | os.PathLike):
        raise UserError("The images have no labels.\nGive images and labels, or a folder of class folders.")
    if is_feature_file(source):
        found = feature_files.read_features(source)
        rows = FeatureRows(found.features, found.names, feature_files.is_raw(source))
        examples = _grouped(Examples.of(rows, list(found.labels)), groups)
        return examples._replace(splits=[*found.split]) if found.split else examples
    if not isinstance(groups, str | int | None):
        raise UserError("A list of groups needs lists of images and labels.\nGive a column's name, or 'subfolders'.")
    listed = read_labelled(source, groups=groups, **reading)
    origins = find_origins(source, listed)
    return Examples(listed.paths, list(listed.labels), listed.splits, listed.groups, origins, skip_unreadable)


def plain_labels(labels: Iterable[Any]) -> list[Any]:
    """As Python's own text, whole numbers or None."""
    labels = [label.item() if getattr(label, "shape", None) == () else label for label in labels]
    if odd := sorted({repr(label) for label in labels if not isinstance(label, Label | None)}):
        raise UserError(f"These are not labels: {some(odd)}.\nGive text or whole numbers, or None for no label.")
    return labels


def is_feature_file(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(feature_files.SUFFIXES)


def feature_rows(source: Any) -> FeatureRows:
    """From a feature file, one vector or several."""
    if is_feature_file(source):
        return read_examples(source).items  # type: ignore[return-value]
    try:
        with np.errstate(over="ignore"):
            values = np.atleast_2d(np.asarray(source).astype(np.float32))
    except (ValueError, TypeError) as error:
        raise UserError("The features are not numbers of shape [N, D].\nGive vectors of one width.") from error
    names = [f"row {i}" for i in range(len(values))]
    if bad := [names[i] for i in np.flatnonzero(~np.isfinite(values).all(axis=1))]:
        raise UserError(f"These features are not finite: {some(bad)}.\nCompute them again, or leave them out.")
    return FeatureRows(values, names)


def are_features(source: Any, expected: bool) -> bool:
    """Whether this is to be read as features. A matrix could also be a grey image, so they must be `expected`."""
    return is_feature_file(source) or (expected and _axes(source) in (1, 2))


def is_one(images: Any, features: bool = False) -> bool:
    """Whether this is one image, or one vector where `features` are expected, and not several or a folder."""
    if are_features(images, features):
        return _axes(images) == 1
    return inputs.is_one(images) and not is_folder(images)


def samples(images: Any) -> Iterator[Sample]:
    """Each image, and the images at any depth in each folder. What cannot be read carries the reason."""
    for i, image in enumerate([images] if inputs.is_one(images) else images):
        if isinstance(image, Sample):
            yield image
        elif is_folder(image):
            yield from _folder_samples(image)
        else:
            yield inputs.sample(image, i)


def _axes(source: Any) -> int | None:
    """How many axes an array has, or a list of numbers or of arrays; None for anything else."""
    if isinstance(source, list | tuple):
        inner = _axes(source[0]) if source else None
        return None if inner is None else inner + 1
    if isinstance(source, int | float):
        return 0
    # An array or a table column of paths is no array of numbers.
    numeric = hasattr(source, "shape") and getattr(getattr(source, "dtype", None), "kind", "f") in "biuf"
    return len(source.shape) if numeric else None


def is_folder(image: Any) -> bool:
    return isinstance(image, str | os.PathLike) and os.path.isdir(os.path.expanduser(image))


def list_images(folder: str | os.PathLike[str]) -> list[Path]:
    """The images at any depth in a folder, in the order in which `predict` and `suggest` take them."""
    if not is_folder(folder):
        raise UserError(f"{folder} is not a folder.\nGive a folder of photos.")
    if not (files := _image_files(folder)):
        raise UserError(f"{folder} holds no images.\nGive a folder of photos.")
    return files


def _image_files(name: str | os.PathLike[str], closed: list[OSError] | None = None) -> list[Path]:
    folder = Path(name).expanduser()
    files = [file for file, *_ in list_folder(folder, closed, workdirs=True)[0]]
    if others := [file for file in files if not is_image(file)]:
        say(f"Leaving out what is not named as an image in {name}: {some(others)}.")
    return [folder / file for file in files if is_image(file)]


def _folder_samples(name: str | os.PathLike[str]) -> Iterator[Sample]:
    closed: list[OSError] = []
    files = _image_files(name, closed)
    yield from (Sample(str(error.filename or name), error.strerror or str(error), "") for error in closed)
    if not files:
        yield Sample(os.fspath(name), "it holds no images", "")
    yield from map(inputs.sample, files)


def _from_lists(source: Any, labels: Any) -> Examples:
    if isinstance(labels, Label | np.integer):
        if not (is_one(source) or _axes(source) == 1):
            raise UserError(f"There are several images and one label.\nRepeat it, as in [{labels!r}] * len(images).")
        labels = [labels]
    if not isinstance(labels, Iterable) or isinstance(labels, str | bytes | Mapping | Set) or isinstance(source, Set):
        raise UserError("Images and labels must be in the same order.\nGive each as a list, not text, a set or a dict.")
    labels = plain_labels(labels)
    items: list[Any] | FeatureRows
    # A matrix could also be one grey image, but that has one label and a list of such images has three axes.
    if _axes(source) == 1 or (_axes(source) == 2 and (len(labels) != 1 or len(source) == 1)):
        items = feature_rows(source)
    else:
        items = [source] if inputs.is_one(source) else list(source)
        if folders := [os.fspath(item) for item in items if is_folder(item)]:
            raise UserError(f"These are folders: {some(folders)}.\nGive images with labels, or a folder with none.")
    count, kind = (len(items.values), "feature vectors") if isinstance(items, FeatureRows) else (len(items), "images")
    if count != len(labels):
        raise UserError(f"There are {count} {kind} and {len(labels)} labels.\nGive one label for each.")
    return Examples.of(items, labels)


def _grouped(examples: Examples, groups: Any) -> Examples:
    if groups is None:
        return examples
    count = len(examples.labels)
    listed = isinstance(groups, Iterable) and not isinstance(groups, str | bytes | Mapping | Set)
    if not listed or len(groups := list(groups)) != count:
        raise UserError(f"groups is not a list of {count}.\nGive a name or a number for each image, or None.")
    # A table's empty cell is NaN, which differs from itself.
    return examples._replace(groups=[None if x is None or x != x or str(x) == "" else str(x) for x in groups])
