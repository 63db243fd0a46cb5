"""Where the cache is, and writing files that are whole or absent, whenever the process dies."""

import contextlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from fsl_jax.runtime.buckets import AnyPath, local_copy

PARTIAL = ".partial"
CHECKSUM = "crc32"
# A file with this key in its metadata holds float32 arrays rounded to float16, to save space.
HALVED = "halved"
# How a formula starts, after any apostrophes.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


class DamagedFile(ValueError):
    """A file is not as it was written."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fsl_jax"


@contextlib.contextmanager
def naming_errors(path: AnyPath) -> Iterator[None]:
    """Adds the path to an `OSError`. One from writing to an open file, as on a full disk, has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def write_atomically(path: AnyPath, content: bytes | Iterable[bytes]) -> None:
    """Writes the bytes, or each part of them, and makes the folder. If that fails, any old file is unchanged.

    A link is followed, and a file that is replaced keeps its permissions. Of several writers at once, the last wins.
    """
    parts = [content] if isinstance(content, bytes) else content
    if not isinstance(path, Path):
        path.write_bytes(b"".join(parts))  # A bucket shows an object only once it is whole.
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with naming_errors(path):
            target.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("xb") as file:
                _copy_permissions(target, partial)
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
    finally:
        if partial.exists():
            partial.unlink()


def write_json(path: AnyPath, content: Any, indent: int | None = 2) -> None:
    write_atomically(path, (json.dumps(content, indent=indent) + "\n").encode())


def write_arrays(path: AnyPath, arrays: Mapping[str, Any], metadata: Mapping[str, str] | None = None) -> None:
    """Writes a safetensors file with a checksum. Every array that the library stores by itself goes through here."""
    # safetensors copies an array's memory as it lies, and a device's array may be column-major on the host too.
    rows = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    described = dict(metadata or {})
    write_atomically(path, safetensors.numpy.save(rows, described | {CHECKSUM: checksum(rows, described)}))


def read_arrays(path: AnyPath) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """A safetensors file's arrays and metadata. Raises `DamagedFile` if it is cut short or fails its checksum."""
    try:
        with local_copy(path) as local, safe_open(local, "numpy") as file:
            arrays, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise DamagedFile(f"{path} is not a whole safetensors file.") from error
    if CHECKSUM in metadata and metadata.pop(CHECKSUM) != checksum(arrays, metadata):
        raise DamagedFile(f"{path} is damaged: it does not match its checksum.")
    if metadata.pop(HALVED, None):
        arrays = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in arrays.items()}
    return arrays, metadata


def as_cell(text: str) -> str:
    """Text for a csv cell. An apostrophe keeps a spreadsheet from running it as a formula."""
    return f"'{text}" if FORMULA.match(text) else text


def from_cell(cell: str) -> str:
    """Undoes `as_cell`."""
    return cell.removeprefix("'") if FORMULA.match(cell) else cell


def _copy_permissions(old: Path, new: Path) -> None:
    # There may be no old file, and some file systems have no permissions.
    with contextlib.suppress(OSError):
        shutil.copymode(old, new)
        if (group := old.stat().st_gid) != new.stat().st_gid:
            os.chown(new, -1, group)


def checksum(arrays: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> str:
    crc = zlib.crc32(json.dumps(sorted(metadata.items())).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].reshape(-1).view(np.uint8).data, crc)
    return f"{crc:08x}"
