"""Photos' features on disk, by model and by content, so that a copy or a moved file is not embedded again."""

import contextlib
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from fsl_jax.backbones.features import Features
from fsl_jax.data.decoding import digest
from fsl_jax.data.images import Pixels
from fsl_jax.runtime.files import cache_folder
from fsl_jax.runtime.progress import say

# For each model. The oldest go first, so that a service does not fill the disk.
MOST_PHOTOS = 500_000

# An image's features, and the hash of its pixels.
Entry = tuple[Features, bytes]


def content_key(content: bytes | Pixels) -> bytes:
    """Of a file's bytes, so that a photo is found without being decoded."""
    return digest(
        [b"file", content] if isinstance(content, bytes) else [str(content.shape).encode(), content.tobytes()]
    )


class EmbeddingCache:
    """One model's features. If its file fails, that is said once, and the rest of the work goes without it.

    Args:
        model_key: names the file. With none, nothing is kept.
    """

    def __init__(self, model_key: str | None) -> None:
        self._file = cache_folder() / "photos" / f"{model_key}.sqlite"
        self._database: sqlite3.Connection | None = None
        if model_key is None:
            return
        with self._optional():
            self._file.parent.mkdir(parents=True, exist_ok=True)
            # A stream of answers may be read from one thread after another.
            self._database = sqlite3.connect(self._file, timeout=30, check_same_thread=False)
            self._database.execute("PRAGMA synchronous = OFF")  # Each row has a checksum, and can be made again.
            self._database.execute("CREATE TABLE IF NOT EXISTS photos (key UNIQUE, digest, last, early, checksum)")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._database:
            self._database.close()

    def get(self, key: bytes) -> Entry | None:
        if not self._database:
            return None
        with self._optional():
            query = "SELECT digest, last, early, checksum FROM photos WHERE key = ?"
            for pixels, last, early, checksum in self._database.execute(query, [key]).fetchall():
                if checksum == zlib.crc32(key + pixels + last + early):
                    arrays = (np.frombuffer(x, np.float32) for x in (last, early) if x)
                    return Features(*arrays), pixels  # type: ignore[arg-type]
        return None

    def put(self, entries: Mapping[bytes, Entry]) -> None:
        if not (self._database and entries):
            return
        rows = [(key, pixels, _bytes(x.last), _bytes(x.early)) for key, (x, pixels) in entries.items()]
        with self._optional(), self._database as database:
            checked = [(*row, zlib.crc32(b"".join(row))) for row in rows]
            database.executemany("INSERT OR REPLACE INTO photos VALUES (?, ?, ?, ?, ?)", checked)
            database.execute("DELETE FROM photos WHERE rowid <= (SELECT max(rowid) FROM photos) - ?", [MOST_PHOTOS])

    @contextlib.contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.__exit__()
            self._database = None
            say(
                f"warning: Going on without the cache {self._file} ({error}). "
                "If it is damaged, run `python -m fsl_jax cache --clear photos`."
            )


def _bytes(features: object) -> bytes:
    return b"" if features is None else np.asarray(features, np.float32).tobytes()
