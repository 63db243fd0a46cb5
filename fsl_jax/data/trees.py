"""The files in a folder, a zip or a tar, behind one interface. Nothing is ever extracted."""

import contextlib
import dataclasses
import hashlib
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from fsl_jax.errors import UserError


@dataclasses.dataclass(frozen=True)
class Tree:
    """Files by their `/`-separated names, in the order in which they are quickest to read."""

    path: Path
    names: list[str]
    open: Callable[[str], IO[bytes]]

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    """Opens a folder or an archive, without the hidden files that systems leave in them."""
    if path.is_dir():
        yield Tree(path, sorted(name for name, _ in _walk(path)), lambda name: (path / name).open("rb"))
        return
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                entries = {entry.filename: entry for entry in zipped.infolist() if not entry.is_dir()}
                yield Tree(path, list(filter(_visible, entries)), lambda name: zipped.open(entries[name]))
        else:
            with tarfile.open(path) as tar:
                members = {member.name.removeprefix("./"): member for member in tar if not member.isdir()}
                names = list(filter(_visible, members))
                yield Tree(path, names, lambda name: _open_member(tar, members[name]))
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise UserError(
            f"{path} is not a whole zip or tar archive.\nCopy it again, or set data.path to a folder of images."
        ) from error


def _open_member(tar: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    """Follows a link to another member, as tar stores for a file that it has already seen."""
    with contextlib.suppress(KeyError, RecursionError):
        if file := tar.extractfile(member):
            return file
    raise UserError(f"{member.name} in {tar.name!s} links to no file in it.\nPack it again with tar --dereference.")


def signature(path: Path) -> str:
    """Changes when a file under `path` is added, removed, renamed or written."""
    files = sorted(_walk(path)) if path.is_dir() else [(path.name, path.stat())]
    lines = "".join(f"{name}\0{stat.st_size}\0{stat.st_mtime_ns}\0" for name, stat in files)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()


def _walk(folder: Path | str, prefix: str = "", parents: tuple[str, ...] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Follows links, except those that lead back to a folder above."""
    real = os.path.realpath(folder)
    if real in parents:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if _hidden(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*parents, real))
            else:
                yield prefix + entry.name, entry.stat()


def _visible(name: str) -> bool:
    return not any(map(_hidden, name.split("/")))


def _hidden(part: str) -> bool:
    return part.startswith(".") or part == "__MACOSX"
