"""What every layout yields."""

import dataclasses

from fsl_jax.data.images import MOST_BYTES, Box, Pixels
from fsl_jax.data.trees import Tree

SPLITS = ("train", "val", "test")
SPLIT_NAMES = {
    "train": "train",
    "base": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "novel": "test",
}


@dataclasses.dataclass(frozen=True)
class Sample:
    """One image of a data set.

    Attributes:
        origin: where it is in the source, for messages.
        content: an image file's bytes, RGB pixels, or the reason that there are neither.
        label: the name of its class.
        split: one of `SPLITS`, or None where the source does not say.
        box: where the object is.
    """

    origin: str
    content: bytes | Pixels | str
    label: str
    split: str | None = None
    box: Box | None = None

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes | str) else self.content.nbytes


def file_sample(tree: Tree, name: str, label: str, split: str | None = None, box: Box | None = None) -> Sample:
    content: bytes | str = f"it is larger than the limit of {MOST_BYTES >> 30} GiB"
    if tree.sizes[name] <= MOST_BYTES:
        try:
            content = tree.read(name)
        except OSError as error:
            content = error.strerror or str(error)
    return Sample(name, content, label, split, box)
