"""The pile's photos, which are embedded in the background."""

import os
import re
import threading
from collections.abc import Collection, Iterable
from pathlib import Path, PurePath

from fsl_jax.classifier.encoder import Embedder, Item, embed_items
from fsl_jax.data.decoding import digest

# What a label file cannot hold in a path. The last are bytes that are no text.
UNWRITABLE = re.compile(r"[\\\x00-\x1f\ud800-\udfff]")


def shuffled(names: Iterable[str], purpose: str) -> list[str]:
    """A random order that is the same at each start, and that photos can join."""
    return sorted(names, key=lambda name: digest([purpose.encode(), name.encode()]))


class Photos:
    """Each has a name, which is its path from the folder of the labels. Within `with`, a thread embeds them.

    Attributes:
        items: the photos that are embedded so far, which are a random part of the pile.
        problems: why each of some others cannot be used.
        failure: why the embedding has stopped, if it has.
    """

    def __init__(self, model: Embedder, pile: Path, files: Iterable[Path], output: Path) -> None:
        self.prefix = PurePath(os.path.relpath(pile, output)).as_posix() + "/"
        named = {self.prefix + file.relative_to(pile).as_posix(): file for file in files}
        self.files = {name: file for name, file in named.items() if not UNWRITABLE.search(name)}
        unwritable = [ascii(name)[1:-1] for name in named if name not in self.files]
        self.problems = dict.fromkeys(unwritable, "a label file cannot hold its name; rename it")
        self.items: dict[str, Item] = {}
        self.model, self.pile, self.total, self.failure = model, pile, len(named), ""
        self._stopped, self._thread = threading.Event(), threading.Thread(target=self._embed_all)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()

    @property
    def done(self) -> int:
        return len(self.items.keys() | self.problems.keys())

    def embedded(self, names: Collection[str]) -> dict[str, Item]:
        """Those of these photos that can be used. Any that the thread has not reached are embedded now."""
        self._embed([x for x in names if x in self.files and x not in self.items and x not in self.problems])
        return {name: self.items[name] for name in names if name in self.items}

    def can_show(self, name: str) -> bool:
        if name in self.files and not os.path.isfile(self.files[name]):  # Its whole folder may have gone.
            self.problems.update(
                {x: "it is no longer there" for x, file in self.files.items() if not os.path.isfile(file)}
            )
        return bool(self.embedded([name])) and name not in self.problems

    def _embed_all(self) -> None:
        try:
            self._embed(shuffled(self.files, "embedding"))
        except Exception as error:
            self.failure = str(error) or type(error).__name__
            raise

    def _embed(self, names: list[str]) -> None:
        items = embed_items(self.model, [self.files[name] for name in names]) if names else ()
        for name, item in zip(names, items, strict=True):
            if isinstance(item.features, str):
                self.problems[name] = item.features
            else:
                self.items[name] = item
            if self._stopped.is_set():
                return
