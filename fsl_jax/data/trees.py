"""Files by name, whether they are in a folder or an archive."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from fsl_jax.errors import UserError

# A file's name, its size and the time of its last change.
Entry = tuple[str, int, int]


@dataclasses.dataclass(frozen=True)
class Tree:
    """Files by their `/`-separated names, in the order in which they are quickest to read.

    Attributes:
        sizes: each file's bytes.
        encoding: that of its text files.
    """

    path: Path
    sizes: dict[str, int]
    open: Callable[[str], IO[bytes]]
    encoding: str = "utf-8"

    @property
    def names(self) -> Iterable[str]:
        return self.sizes.keys()

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def text(self, name: str) -> str:
        """Without a byte-order mark. Bytes that fit no text are refused, since a guess would rename classes."""
        with contextlib.suppress(UnicodeDecodeError):
            text = self.read(name).decode(self.encoding).removeprefix("\ufeff")
            if "\0" not in text:
                return text
        raise UserError(
            f"{name} in {self.path} is not text in {self.encoding.upper()}.\n"
            'Save it as UTF-8 ("CSV UTF-8" in Excel), or set data.encoding to its own, such as cp1252 or utf-16.'
        )


def folder_tree(folder: Path, entries: Iterable[Entry]) -> Tree:
    return Tree(folder, {name: size for name, size, _ in entries}, lambda name: (folder / name).open("rb"))


def signature(entries: Iterable[Entry]) -> str:
    """Changes when a file is added, removed, renamed or written."""
    return hashlib.sha256(os.fsencode("".join(f"{name}\0{size}\0{time}\0" for name, size, time in entries))).hexdigest()


def entry(folder: Path, name: str) -> Entry:
    stat = (folder / name).stat()
    return name, stat.st_size, stat.st_mtime_ns


def walk(
    folder: Path | str, prefix: str = "", parents: tuple[str, ...] = (), closed: list[OSError] | None = None
) -> Iterator[Entry]:
    """The visible files, in a fixed order. Follows links, except those that lead back to a folder above.

    Args:
        closed: collects the errors of folders that cannot be listed, which are otherwise raised.
    """
    real = os.path.realpath(folder)
    if real in parents:
        return
    try:
        listing = sorted(os.scandir(folder), key=lambda found: found.name, reverse=True)
    except OSError as error:
        if closed is None:
            raise
        closed.append(error)
        return
    while listing:
        found = listing.pop()  # An entry holds on to its statistics, which add up in a large folder.
        if is_hidden(found.name):
            continue
        if found.is_file():
            stat = found.stat()
            yield prefix + found.name, stat.st_size, stat.st_mtime_ns
        elif found.is_dir():
            yield from walk(found.path, f"{prefix}{found.name}/", (*parents, real), closed)
        elif not os.path.exists(found):
            yield prefix + found.name, 0, 0  # A broken link, which reading will report.


def is_hidden(name: str) -> bool:
    """Whether this is a file or folder that systems leave among a user's own."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def refuse_web_page(start: bytes, name: str | Path) -> None:
    """Hosts answer with a page when a link is dead or over quota, and browsers save it under the file's name."""
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").lower().startswith((b"<!doctype html", b"<html", b"<head", b"<!--")):
        raise UserError(
            f"{name} is a web page (HTML), not data: its host sent a notice in place of the file.\n"
            "Download it again, in a browser if the host asks for a confirmation."
        )
