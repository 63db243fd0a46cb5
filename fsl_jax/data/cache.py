"""Listing and clearing the cache folder: decoded images, features, compiled programs and downloads."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from fsl_jax.data.store import INDEX, STORE_VERSION
from fsl_jax.errors import unknown
from fsl_jax.runtime.files import cache_folder
from fsl_jax.runtime.progress import say

# The cache's folders, and what each holds.
KINDS = {
    "stores": "decoded images",
    "features": "features of frozen backbones",
    "photos": "features of your own photos, a file for each model",
    "compiled": "compiled programs",
    "copies": "copies from a bucket, left by a run that was killed",
    "downloads": "downloaded data sets",
}
# These are made again from what the user has, with no network.
DERIVED = tuple(kind for kind in KINDS if kind != "downloads")
LOCK = ".lock"


class Item(NamedTuple):
    """A file or folder directly in one of the cache's folders. `size` is in bytes."""

    kind: str
    path: Path
    size: int

    @property
    def description(self) -> str:
        if self.kind != "stores":
            return self.path.name
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            for file in self.path.glob(f"*/{INDEX}"):
                index = json.loads(file.read_bytes())
                if index.get("version") != STORE_VERSION:
                    return f"{self.path.name}, made by another version of fsl_jax"
                return f"{index['source']}: {len(index['names']):,} images of {index['size']} pixels"
        return f"{self.path.name}, unfinished or damaged"


def list_cache(kinds: Iterable[str] = KINDS) -> list[Item]:
    """The items of these kinds, the largest of each kind first."""
    items = []
    for kind in dict.fromkeys(kinds):
        if kind not in KINDS:
            raise unknown("part of the cache", kind, KINDS)
        paths = (path for path in (cache_folder() / kind).glob("*") if path.suffix != LOCK)
        items += sorted((Item(kind, path, _size(path)) for path in paths), key=lambda item: (-item.size, item.path))
    return items


def clear_cache(kinds: Iterable[str] = DERIVED) -> list[Item]:
    """Deletes the items of these kinds and returns them. It follows no link, and keeps what a run is writing."""
    items = list_cache(kinds)
    linked = {item.path.parent for item in items if item.path.parent.is_symlink()}
    for folder in sorted(linked):
        say(f"Keeping {folder}, which is a link to {folder.resolve()}. Delete what you do not need there yourself.")
    return [item for item in items if item.path.parent not in linked and _delete(item)]


def _delete(item: Item) -> bool:
    # Lock files stay: a run that waits on a deleted one would not exclude a run that makes it anew.
    lock = item.path.with_name(item.path.name.partition(".")[0] + LOCK)
    try:
        with FileLock(lock, timeout=0) if lock.exists() else contextlib.nullcontext():
            if item.path.is_dir() and not item.path.is_symlink():
                shutil.rmtree(item.path)
            else:
                item.path.unlink(missing_ok=True)
    except Timeout:
        say(f"Keeping {item.path}, which a run is using.")
        return False
    return True


def _size(path: Path) -> int:
    inner = () if path.is_symlink() else os.walk(path)
    files = [Path(folder, name) for folder, _, names in inner for name in names] or [path]
    size = 0
    for file in files:
        with contextlib.suppress(FileNotFoundError):  # A run may have just renamed it.
            size += file.lstat().st_size
    return size
