"""Copying images into a folder for each class, as `predict --copy_to` does."""

import hashlib
import itertools
import json
import os
import re
import shutil
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from fsl_jax.classifier.paths import same_file
from fsl_jax.data.sources.sample import Sample, means_unlabelled
from fsl_jax.errors import UserError, some
from fsl_jax.runtime.files import write_json
from fsl_jax.runtime.progress import say

# The folders for images that get no label: unfamiliar ones, and those that need a person.
REJECTED, TO_REVIEW = "none of these", "to label"
# Lists the copies that we made, with their hashes. No other file is ever removed.
RECORD = ".fsl_jax_copies.json"
# File systems allow 255, and a number may be added.
LONGEST_NAME_BYTES = 200
# What some system reads as a path or forbids, and the dots and spaces that hide a name or that Windows drops.
UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[. ]|[. ]$')
WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)

# Files of equal content: for each folder, their names.
Places = defaultdict[str, set[str]]


class Sorter:
    """Keeps each photo in one class's folder, over any number of runs.

    A copy of ours follows the latest answer. A photo that the user put there, moved or renamed stays where it is.

    Args:
        sources: the files and folders that are being classified.
    """

    def __init__(self, root: str, classes: Sequence[Any], sources: Sequence[str]) -> None:
        self._root, self._folders = Path(same_file(root)), folder_names(classes)
        self._root.mkdir(parents=True, exist_ok=True)
        self._record = read_record(self._root / RECORD)
        self._copied_before = set(self._record.values())
        self._class_folders = {*self._folders.values(), TO_REVIEW, *(name.partition("/")[0] for name in self._record)}
        self._holds_sources = any(Path(same_file(source)).is_relative_to(self._root) for source in sources)
        self._sorts_again = all(map(self._is_sorted, sources))
        self._unread: defaultdict[int, list[Path]] = defaultdict(list)
        for file in self._root.glob("[!.]*/*"):
            if os.path.isfile(file):
                self._unread[file.stat().st_size].append(file)
        self._places: defaultdict[str, Places] = defaultdict(lambda: defaultdict(set))
        self._names: dict[tuple[str, str], Iterator[str]] = {}
        self._theirs: defaultdict[str, set[str]] = defaultdict(set)
        self._copies: set[tuple[str, str, str]] = set()
        self._answers: dict[str, str] = {}
        self._disputed: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Outdated copies go last, since they may be among the sources."""
        for content, answer in self._answers.items():
            outdated = [f"{folder}/{x}" for folder, xs in self._places[content].items() if folder != answer for x in xs]
            for name in outdated:
                if self._record.get(name) == content:
                    (self._root / name).unlink(missing_ok=True)
                    del self._record[name]
        if self._record:
            write_json(self._root / RECORD, self._record)
        if self._disputed:
            say(f"These stay in the class that they were put in, though the answer differs: {some(self._disputed)}.")

    def unsorted(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Leaves out what is sorted already, unless the sources name nothing else."""
        skipped = 0
        for sample in samples:
            if not self._sorts_again and self._is_sorted(os.path.dirname(sample.origin)):
                skipped += 1
            else:
                yield sample
        if skipped:
            say(f"Leaving out the {skipped:,} images that are sorted into {self._root} already.")

    def copy(self, image: str, label: Any, to_review: bool = False) -> None:
        file, folder = Path(image).expanduser(), TO_REVIEW if to_review else self._folders[label]
        for other in self._unread.pop(file.stat().st_size, ()):  # Only files of this size can be the same.
            self._note(other, hash_file(other))
        places = self._places[content := hash_file(file)]
        theirs = self._theirs[content] & self._class_folders
        if content in self._copied_before and not places.keys() & self._class_folders:
            # It may have been moved to a new class's folder.
            theirs = {name for name in places if not file.parent.samefile(self._root / name)}
        if theirs and folder not in theirs:
            self._disputed.append(f"{image} in {min(theirs)} (not {folder})")
            return
        if not theirs and (content, folder, file.name) not in self._copies:
            copy = self._copy_into(file, folder)
            self._record[f"{folder}/{copy.name}"] = content
            self._note(copy, content)
        self._answers[content] = folder

    def _is_sorted(self, name: str) -> bool:
        """Whether a path is in the root or, if that holds the sources too, in a class's folder there."""
        if not (path := Path(same_file(name))).is_relative_to(self._root):
            return False
        return not self._holds_sources or not self._class_folders.isdisjoint(path.relative_to(self._root).parts[:1])

    def _note(self, file: Path, content: str) -> None:
        self._places[content][file.parent.name].add(file.name)
        for stem in (file.stem, re.sub(r"-\d+$", "", file.stem)):  # It may have been `numbered`.
            self._copies.add((content, file.parent.name, stem + file.suffix))
        if self._record.get(f"{file.parent.name}/{file.name}") != content:
            self._theirs[content].add(file.parent.name)

    def _copy_into(self, file: Path, folder: str) -> Path:
        """Copies under the next free name."""
        (self._root / folder).mkdir(exist_ok=True)
        names = self._names.setdefault((folder, file.name), numbered(file.stem, file.suffix))
        copy = next(path for name in names if not os.path.lexists(path := self._root / folder / name))
        copy.touch(exist_ok=False)
        try:
            shutil.copy2(file, copy)
        except BaseException:
            copy.unlink()
            raise
        return copy


def folder_names(classes: Sequence[Any]) -> dict[Any, str]:
    """A plain name for each class and for None, distinct also on a file system that ignores case."""

    def key(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    plain = {label: _plain(str(label)) for label in classes} | {None: REJECTED}
    names: dict[Any, str] = {}
    taken = set()
    # The rejected keep their folder's name, by which it is read back, and then the classes whose names are plain.
    for label in sorted(plain, key=lambda label: (label is not None, plain[label] != str(label))):
        names[label] = next(name for name in numbered(plain[label]) if key(name) not in taken)
        taken.add(key(names[label]))
    return names


def numbered(stem: str, suffix: str = "") -> Iterator[str]:
    """a.jpg, a-2.jpg, a-3.jpg and so on."""
    return itertools.chain([stem + suffix], (f"{stem}-{i}{suffix}" for i in itertools.count(2)))


def _plain(name: str) -> str:
    name = UNSAFE.sub("_", name.encode(errors="replace")[:LONGEST_NAME_BYTES].decode(errors="ignore"))
    if means_unlabelled(name):  # Its photos would be read back without a label.
        return f"{name} (class)"
    return f"_{name}" if not name or WINDOWS_DEVICE.fullmatch(name) else name


def hash_file(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:32]


def read_record(file: Path) -> dict[str, str]:
    try:
        return {name: str(content) for name, content in json.loads(file.read_bytes()).items()} if file.exists() else {}
    except (ValueError, AttributeError) as error:
        raise UserError(f"{file} is damaged.\nDelete it; the photos there then stay where they are.") from error
