"""The labelled images that a classifier is made from, as features."""

import dataclasses
import functools
import itertools
import json
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from fsl_jax.backbones.features import Features
from fsl_jax.classifier import groups, neighbours
from fsl_jax.classifier.classes import SortKey, natural_order, plain_order, sorted_classes
from fsl_jax.classifier.encoder import Item, check_width, stack, take
from fsl_jax.classifier.examples import Examples, Label
from fsl_jax.classifier.names import prompt
from fsl_jax.classifier.origins import ADDED
from fsl_jax.classifier.paths import found_from, relative_to, same_file
from fsl_jax.classifier.sorting import folder_names
from fsl_jax.data.decoding import DIGEST, digest
from fsl_jax.errors import UserError, some, unknown
from fsl_jax.runtime.buckets import AnyPath
from fsl_jax.runtime.progress import say
from fsl_jax.storage.model_file import Arrays

Row = tuple[Item, Label | None]
# The names of images and features that came from memory.
_NUMBERED = re.compile(r"^(image|row) (\d+)$")


class Photo(NamedTuple):
    """An image's path or number, and the hash of its pixels."""

    name: str
    digest: bytes

    @property
    def is_file(self) -> bool:
        """Features' names may be any text, so of those only an absolute path counts."""
        return not _NUMBERED.fullmatch(self.name) if self.digest else os.path.isabs(self.name)


@dataclasses.dataclass(frozen=True, eq=False)
class Support:
    """As in training, labelled images come first, by class.

    Attributes:
        labels: each image's place in `classes`, or −1.
        given_names: each image's path as it was given, or its number.
        digests: the hash of each image's pixels; empty for features that were given.
        overruled: the labels that were corrected or removed, each after its image's `_identity`. A folder or a label
            file may still give them.
        given_groups: the groups that were given, by `_identity`.
        atypical: why a support does not stand for new photos: `ADDED`, `GUESSED` or `SUGGESTED`, by `_identity`.
        descriptions: what the classes that were given by name are called. They need no images.
        texts: for a model that reads, the vector of each class's `prompt`.
        first_width: for a model that joins networks, how many of the features are the first one's.
        folder: the working folder, from which relative paths start.
    """

    classes: tuple[Any, ...]
    features: Features
    labels: Int[np.ndarray, " support"]
    given_names: Sequence[str]
    digests: Sequence[bytes]
    overruled: frozenset[tuple[str, Label | None]] = frozenset()
    given_groups: Mapping[str, str] = dataclasses.field(default_factory=dict)
    atypical: Mapping[str, str] = dataclasses.field(default_factory=dict)
    descriptions: Mapping[Label, str] = dataclasses.field(default_factory=dict)
    texts: Mapping[str, Float[np.ndarray, " dim"]] = dataclasses.field(default_factory=dict)
    first_width: int | None = None
    folder: str = dataclasses.field(default_factory=os.getcwd)

    @classmethod
    def of(
        cls,
        items: Sequence[Item],
        labels: Sequence[Label | None],
        key: SortKey,
        descriptions: Mapping[Label, str],
        width: int = 0,
    ) -> Self:
        """The `width` of the features is needed only where there are no items."""
        classes = sorted_classes([*labels, *descriptions], key)
        places = {label: i for i, label in enumerate(classes)}
        numbers = np.array([places.get(label, -1) for label in labels], np.int32)
        order = np.argsort(numbers % (len(classes) + 1), kind="stable")
        items = [items[i] for i in order]
        features = stack(items) if items else Features(np.zeros((0, width), np.float32))  # type: ignore[arg-type]
        names, digests = tuple(item.name for item in items), tuple(item.digest for item in items)
        return cls(classes, features, numbers[order], names, digests, descriptions=descriptions)

    @classmethod
    def from_stored(cls, arrays: Arrays, metadata: dict[str, str], file: AnyPath) -> Self:
        """What `stored` gave, read back from this file."""
        features, labels = Features(arrays["features"], arrays.get("early_features")), arrays["labels"]  # type: ignore[arg-type]
        digests = [row.tobytes() if row.any() else b"" for row in arrays["digests"].reshape(-1, DIGEST.itemsize)]
        classes, stored, overruled = (json.loads(metadata[name]) for name in ("classes", "names", "overruled"))
        notes = (dict(json.loads(metadata[name])) for name in ("groups", "atypical", "descriptions"))
        texts = dict(zip(json.loads(metadata["texts"]), arrays["text_vectors"], strict=True))
        found = found_from(file)
        names = tuple(found(x) if relative else x for x, relative in zip(stored, arrays["relative"], strict=True))
        if not len(names) == len(labels) == len(digests) == len(features.last):
            raise ValueError("The lists differ in length.")
        given, atypical, descriptions = notes
        overruled = frozenset(map(tuple, overruled))
        return cls(tuple(classes), features, labels, names, digests, overruled, given, atypical, descriptions, texts)

    def stored(self, file: AnyPath) -> tuple[Arrays, dict[str, str]]:
        """The arrays and the metadata to save in this file."""
        photos, relative = list(map(self.photo, range(len(self.labels)))), relative_to(file)
        digests = np.frombuffer(b"".join(x or bytes(DIGEST.itemsize) for x in self.digests), np.uint8)
        arrays: dict[str, Any] = {"features": self.features.last, "labels": self.labels, "digests": digests}
        arrays["relative"] = np.array([photo.is_file for photo in photos], bool)
        arrays["text_vectors"] = np.array([*self.texts.values()], np.float32).reshape(-1, self.width)
        if self.features.early is not None:
            arrays["early_features"] = self.features.early
        names = [relative(photo.name) if photo.is_file else photo.name for photo in photos]
        lists = {"classes": self.classes, "names": names, "overruled": sorted(self.overruled, key=repr)}
        notes = {"groups": self.given_groups, "atypical": self.atypical}
        lists |= {"descriptions": [*self.descriptions.items()], "texts": [*self.texts]}
        return arrays, {name: json.dumps(values) for name, values in (lists | notes).items()}

    @property
    def names(self) -> Sequence[str]:
        """Each image's number, or a path that leads to it from the present working folder."""
        moved = os.getcwd() != self.folder
        return tuple(self.photo(i).name for i in range(len(self.labels))) if moved else self.given_names

    def photo(self, row: int) -> Photo:
        photo = Photo(self.given_names[row], self.digests[row])
        if photo.is_file and os.getcwd() != self.folder:
            return photo._replace(name=os.path.join(self.folder, os.path.expanduser(photo.name)))
        return photo

    def rows(self) -> list[Row]:
        """Each image with its label."""
        return [
            (Item(name, take(self.features, i), digest), None if label < 0 else self.classes[label])
            for i, (name, digest, label) in enumerate(zip(self.names, self.digests, self.labels, strict=True))
        ]

    def noting(self, items: Sequence[Item], examples: Examples, before: "Support | None" = None) -> Self:
        """Records the groups of new images, and which are atypical. `before` is the support that they were added to."""
        old = set(before._identities) if before else set()
        # A class that could not be tested needs any photos that it gets.
        tested = set(before.classes) - {*before.single_classes, *before.bare_classes} if before else set()
        given, atypical = dict(self.given_groups), dict(self.atypical)
        for item, label, group, origin in zip(items, examples.labels, examples.groups, examples.origins, strict=True):
            if group is not None:
                given[_identity(item)] = group
            if (origin or label in tested) and _identity(item) not in old:
                atypical[_identity(item)] = origin or ADDED
        return dataclasses.replace(self, given_groups=given, atypical=atypical)

    def add(
        self, items: Sequence[Item], labels: Sequence[Label | None], by_hand: bool, descriptions: Mapping[Label, str]
    ) -> Self:
        """Each image replaces the supports that have its pixels or its file.

        Args:
            by_hand: the labels were given one by one. Those of a folder or a label file undo no correction.
        """
        new = list(zip(self._joining(items), labels, strict=True))
        old, overruled = self.rows(), set(self.overruled)
        if not by_hand:
            new, inherited = _keep_corrections(new, old, self.overruled)
            overruled |= inherited

        identities, in_file = {_identity(item) for item, _ in new}, {_file(item): _identity(item) for item, _ in new}
        given = {(_identity(item), label) for item, label in new}
        kept, edited, relabelled = [], [], []
        for item, label in old:
            file, identity = _file(item), _identity(item)
            if identity not in identities:
                if not file or file not in in_file:
                    kept.append((item, label))
                    continue
                edited.append(item.name)
                identity = in_file[file]
            if (identity, label) not in given and label is not None:
                relabelled.append(item.name)
                # An image that has moved away from its file can no longer get its old label from there.
                if not file or (os.path.exists(file) and in_file.get(file, identity) == identity):
                    overruled.add((identity, label))
        sizes = Counter(identity for identity, _ in given)
        _tell("These files have changed, and replace their old supports", edited)
        _tell("These supports take a new label", relabelled)
        _tell(
            "warning: These are in two classes, so remove one of each",
            [x.name for x, _ in new if sizes[_identity(x)] > 1],
        )
        classes = dict.fromkeys([*(label for _, label in new), *descriptions])
        _tell("New classes", [str(x) for x in classes if x is not None and x not in self.places])
        return self._with_rows(kept + new, overruled - given, {**self.descriptions, **descriptions})

    def with_unlabelled(self, items: Sequence[Item]) -> Self:
        """Adds the images of a pile that are not here yet."""
        rows = self.rows()
        present = {_identity(item) for item, _ in rows}
        new = {_identity(item): item for item in self._joining(items)}
        rows += [(item, None) for identity, item in new.items() if identity not in present]
        return self._with_rows(rows, self.overruled, self.descriptions)

    def apart_from(self, vectors: neighbours.Vectors) -> Self:
        """Without the unlabelled images that have these unit vectors."""
        if not (found := neighbours.is_among(self.pile, vectors)).any():
            return self
        rows, labelled = self.rows(), len(self.known_labels)
        kept = [*rows[:labelled], *itertools.compress(rows[labelled:], ~found)]
        return self._with_rows(kept, self.overruled, self.descriptions)

    def remove(self, labels: Iterable[Any], names: Iterable[str | os.PathLike[str]]) -> Self:
        """A support without these classes and these images."""
        classes, files = set(map(self._as_class, labels)), {same_file(name): name for name in names}
        if absent := classes - {*self.classes}:
            raise unknown("class", absent.pop(), map(str, self.classes))
        old = [(same_file(item.name), item, label) for item, label in self.rows()]
        if absent := files.keys() - {file for file, *_ in old}:
            missing = some(sorted(os.fspath(files[file]) for file in absent))
            raise UserError(f"These are not in the support: {missing}.\nGive them as classifier.names has them.")
        rows = [(item, label) for file, item, label in old if label not in classes and file not in files]
        descriptions = {label: text for label, text in self.descriptions.items() if label not in classes}
        if len(left := {label for _, label in rows} - {None} | {*descriptions}) < 2:
            found = f"only the class {left.pop()!r}" if left else "no class"
            raise UserError(f"That would leave {found}.\nKeep at least two, or add the new classes first.")
        removed = {(_identity(item), label) for file, item, label in old if file in files}
        return self._with_rows(rows, self.overruled | removed, descriptions)

    def without_atypical(self) -> Self | None:
        """None if that would lose a class."""
        rows = [(item, label) for item, label in self.rows() if _identity(item) not in self.atypical]
        kept = {label for _, label in rows} | {*self.descriptions}
        return self._with_rows(rows, (), self.descriptions) if kept >= {*self.classes} else None

    def relabelled(self, examples: Examples) -> Examples:
        """The examples with their labels as this support's classes, where they are."""
        images = examples.items if isinstance(examples.items, list) else [None] * len(examples.labels)
        return examples._replace(labels=list(map(self._as_class, examples.labels, images)))

    @property
    def width(self) -> int:
        return self.features.last.shape[1]

    @functools.cached_property
    def places(self) -> dict[Any, int]:
        return {label: i for i, label in enumerate(self.classes)}

    @functools.cached_property
    def known_labels(self) -> neighbours.Labels:
        """Those of the labelled images, which are the only ones that the properties below cover."""
        return self.labels[self.labels >= 0]

    @functools.cached_property
    def vectors(self) -> neighbours.Vectors:
        return neighbours.unit(np.asarray(self.features.last[: len(self.known_labels)], np.float32))

    @property
    def pile(self) -> neighbours.Vectors:
        """The unit vectors of the unlabelled images."""
        return neighbours.unit(np.asarray(self.features.last[len(self.known_labels) :], np.float32))

    @property
    def first_vectors(self) -> neighbours.Vectors:
        """Those of the first network. The constants for groups and the temperature's prior suit its distances."""
        return neighbours.unit(self.vectors[:, : self.first_width]) if self.first_width else self.vectors

    @functools.cached_property
    def duplicate_cosine(self) -> float:
        return neighbours.duplicate_cosine(self.vectors, self.known_labels)

    @functools.cached_property
    def duplicates(self) -> neighbours.Labels:
        """For each image, the first of its group of duplicates."""
        return neighbours.duplicate_groups(self.vectors, self.duplicate_cosine)

    @functools.cached_property
    def groups(self) -> neighbours.Labels:
        """A number for each object or occasion, as given or else as found."""
        given = list(map(self.given_groups.get, self._identities))
        return groups.find_groups(self.first_vectors, self.known_labels, given)

    @property
    def groups_given(self) -> bool:
        return all(identity in self.given_groups for identity in self._identities)

    @functools.cached_property
    def typical(self) -> Bool[np.ndarray, " labelled"]:
        """Whether each image may stand for new photos."""
        return np.array([identity not in self.atypical for identity in self._identities], bool)

    def count(self, reason: str) -> int:
        """How many images are atypical for this reason."""
        return sum(self.atypical.get(identity) == reason for identity in self._identities)

    @property
    def single_classes(self) -> list[Any]:
        """The classes that have one image, or one group of them."""
        return [self.classes[i] for i in np.flatnonzero(groups.count_by_class(self.groups, self.known_labels) == 1)]

    @property
    def bare_classes(self) -> list[Any]:
        """The classes that have only a name."""
        return [self.classes[i] for i in np.setdiff1d(np.arange(len(self.classes)), self.known_labels)]

    @functools.cached_property
    def prompts(self) -> list[str]:
        return [prompt(self.descriptions.get(label, label)) for label in self.classes]

    @property
    def name_vectors(self) -> neighbours.Vectors:
        """One for each class, or none if fewer than two names differ. A class without a name gets the others' mean."""
        if len(self.texts) < 2:
            return np.zeros((0, self.width), np.float32)
        mean = np.mean([*self.texts.values()], axis=0)
        return np.stack([self.texts.get(text, mean) - mean for text in self.prompts])

    @functools.cached_property
    def _identities(self) -> list[str]:
        labelled = zip(self.features.last[: len(self.known_labels)], self.digests, strict=False)
        return [_identity(Item("", Features(row), digest)) for row, digest in labelled]

    @functools.cached_property
    def _by_text(self) -> dict[str, Any]:
        """The classes by their names, and by those of the folders that `predict --copy_to` makes for them."""
        folders = {name: label for label, name in folder_names(self.classes).items() if label is not None}
        return folders | {str(label): label for label in self.classes}

    def _joining(self, items: Sequence[Item]) -> list[Item]:
        """New images, with numbers that follow those of the support."""
        for item in items[:1]:
            check_width(len(item.features.last), self.width)  # type: ignore[union-attr]
        start = 1 + max((int(found[2]) for name in self.names if (found := _NUMBERED.fullmatch(name))), default=-1)
        renumber = functools.partial(_NUMBERED.sub, lambda found: f"{found[1]} {int(found[2]) + start}")
        return [item._replace(name=renumber(item.name)) for item in items]

    def _as_class(self, label: Any, image: Any = None) -> Any:
        """The class that a label stands for, if any. A folder can only name the class 3 as "3".

        A label that is an `image`'s folder may be another part of its path than the class was: `Gala` or `Apple/Gala`.
        """
        if label is None or label in self.places:
            return label
        names, folder = [str(label)], image.absolute().parent.as_posix() if isinstance(image, Path) else ""
        if unicodedata.normalize("NFC", folder).endswith(f"/{label}"):
            path, inner = unicodedata.normalize("NFC", folder).split("/"), label.split("/")
            names += ["/".join(path[-i:]) for i in range(len(inner) + 1, len(path))]
            names += ["/".join(inner[:i]) for i in range(len(inner) - 1, 0, -1)]
        return next((self._by_text[name] for name in names if name in self._by_text), label)

    def _with_rows(
        self, rows: Sequence[Row], overruled: Iterable[tuple[str, Label | None]], descriptions: Mapping[Label, str]
    ) -> Self:
        """Another support, whose classes are sorted as these are."""
        key = natural_order if list(self.classes) == sorted(self.classes, key=natural_order) else plain_order
        support = self.of([item for item, _ in rows], [label for _, label in rows], key, descriptions, self.width)
        present = {_identity(item) for item, _ in rows}
        given, atypical = ({x: old[x] for x in old if x in present} for old in (self.given_groups, self.atypical))
        kept: dict[str, Any] = {"texts": self.texts, "first_width": self.first_width}
        return dataclasses.replace(
            support, overruled=frozenset(overruled), given_groups=given, atypical=atypical, **kept
        )


def _keep_corrections(
    new: Sequence[Row], old: Sequence[Row], overruled: Set[tuple[str, Label | None]]
) -> tuple[list[Row], set[tuple[str, Label | None]]]:
    """The rows of a folder or a label file that undo nothing, and the corrections that pass to edited files."""
    by_file, labelled = {_file(row[0]): row for row in old}, {_identity(x) for x, label in old if label is not None}
    present = {(_identity(item), label) for item, label in old}
    rows, inherited, spared = [], set(), []
    for item, label in new:
        identity, file = _identity(item), _file(item)
        before, corrected = by_file[file] if file and file in by_file else (item, label)
        if (identity, label) in overruled or (label is None and identity in labelled):
            spared += [item.name] * (before is item or (identity, label) not in present)
        elif (_identity(before), label) in overruled and corrected != label:
            rows.append((item, corrected))
            inherited.add((identity, label))
            spared.append(item.name)
        else:
            rows.append((item, label))
    _tell("These stay as you labelled or removed them, until you add them each with a label", spared)
    return rows, inherited


def _identity(item: Item) -> str:
    """Equal for copies of one image, or of one vector of features."""
    return (item.digest or digest([np.asarray(item.features.last, np.float32).tobytes()])).hex()  # type: ignore[union-attr]


def _file(item: Item) -> str:
    return same_file(item.name) if Photo(item.name, item.digest).is_file else ""


def _tell(what: str, names: Sequence[str]) -> None:
    if names:
        say(f"{what}: {some(names, 20)}.")
