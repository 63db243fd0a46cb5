"""The image cache: a source decoded once into a memory-mapped uint8 array."""

import dataclasses
import hashlib
import itertools
import json
import os
import shutil
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from jaxtyping import Int, UInt8
from PIL import Image, UnidentifiedImageError

from fsl_jax.data.images import Pixels, decode, square
from fsl_jax.data.prefetch import prefetch
from fsl_jax.data.sources.sample import Sample
from fsl_jax.errors import UserError
from fsl_jax.progress import Progress

STORE_VERSION = 1
DIGEST = np.dtype("S16")
WORKERS = min(os.cpu_count() or 1, 16)
TASK_IMAGES, TASK_BYTES = 32, 2**20


class Label(NamedTuple):
    """A class: its name, the split that the source gave it, and its quarter turns."""

    name: str
    split: str | None
    turns: int


@dataclasses.dataclass(frozen=True)
class Store:
    """Images in the source's order. A digest hashes an image's pixels before any resizing."""

    images: UInt8[np.ndarray, "images size size 3"]
    digests: np.ndarray
    class_ids: Int[np.ndarray, " images"]
    classes: list[Label]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fsl_jax"


def open_store(
    source: str, signature: str, samples: Callable[[], Iterable[Sample]], size: int, rotations: bool = False
) -> Store:
    """Opens the cached store, building it first unless it was built from this state of the source.

    Args:
        source: what is stored, such as its path. A new state of a source replaces the old one.
        signature: changes whenever the source does.
        rotations: adds each class's three quarter turns as classes.
    """
    home = cache_folder() / "stores" / _short_hash(STORE_VERSION, source, size, rotations)
    folder = home / _short_hash(signature)
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(home.with_suffix(".lock")):
        if not folder.exists():
            partial = home / "partial"
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir(parents=True)
            try:
                _build(partial, samples(), size, 4 if rotations else 1)
                partial.rename(folder)
            finally:
                for stale in set(home.iterdir()) - {folder}:
                    shutil.rmtree(stale)
        return _open(folder, size)


def _short_hash(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _open(folder: Path, size: int) -> Store:
    images = np.memmap(folder / "images.bin", np.uint8, "r").reshape(-1, size, size, 3)
    classes = [Label(*label) for label in json.loads((folder / "classes.json").read_bytes())]
    digests, class_ids = np.fromfile(folder / "digests.bin", DIGEST), np.fromfile(folder / "class_ids.bin", "<i4")
    return Store(images, digests, class_ids, classes)


def _build(folder: Path, samples: Iterable[Sample], size: int, turns: int) -> None:
    classes: dict[Label, int] = {}
    class_ids, digests, failures = [], [], []
    with (folder / "images.bin").open("wb") as file, Progress("Preparing", None, "image") as progress:
        for sample, decoded in _decode_all(samples, size):
            progress.advance()
            if isinstance(decoded, str):
                failures.append(f"  {sample.origin}: {decoded}")
                continue
            pixels, digest = decoded
            for turn in range(turns):
                label = Label(unicodedata.normalize("NFC", sample.label), sample.split, turn)
                class_ids.append(classes.setdefault(label, len(classes)))
                digests.append(_hash(digest, bytes([turn])) if turn else digest)
                file.write(np.rot90(pixels, turn).tobytes())
    if failures:
        raise UserError("\n".join(["These images cannot be read:", *failures, "Replace or remove them."]))
    (folder / "digests.bin").write_bytes(b"".join(digests))
    (folder / "class_ids.bin").write_bytes(np.array(class_ids, "<i4").tobytes())
    (folder / "classes.json").write_text(json.dumps(list(classes)))


Decoded = tuple[Sample, tuple[Pixels, bytes] | str]


def _decode_all(samples: Iterable[Sample], size: int) -> Iterator[Decoded]:
    """Decodes on all cores, in order, reading only a few tasks ahead."""
    done = prefetch(
        lambda task: [(sample, _decode(sample, size)) for sample in task], _tasks(samples), WORKERS, WORKERS
    )
    return itertools.chain.from_iterable(done)


def _tasks(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Small images go to a thread together, and large ones alone."""
    task: list[Sample] = []
    for sample in samples:
        task.append(sample)
        if len(task) == TASK_IMAGES or len(task) * len(sample.content) > TASK_BYTES:
            yield task
            task = []
    yield task


def _decode(sample: Sample, size: int) -> tuple[Pixels, bytes] | str:
    """The stored pixels and the digest, or why there are none."""
    try:
        image = decode(sample.content)
        return square(image, size), _hash(str(image.size).encode(), image.tobytes())
    except UnidentifiedImageError:
        return "not an image in a supported format"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        return str(error)


def _hash(head: bytes, body: bytes) -> bytes:
    digest = hashlib.sha256(head)
    digest.update(body)
    return digest.digest()[: DIGEST.itemsize]
