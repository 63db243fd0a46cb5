"""The layouts that a data set may be held in. Each has a `NAME`, `recognise` and `read`."""

from collections.abc import Iterator
from pathlib import Path

from fsl_jax.data.sources import bertinetto, class_folders, split_folders
from fsl_jax.data.sources.sample import Sample
from fsl_jax.data.trees import open_tree
from fsl_jax.errors import UserError
from fsl_jax.progress import say

# The first that fits wins, so the general ones come last.
LAYOUTS = (bertinetto, split_folders, class_folders)


def read_source(path: Path) -> Iterator[Sample]:
    """Recognises the layout from the file names and yields its images."""
    with open_tree(path) as tree:
        layout = next((layout for layout in LAYOUTS if layout.recognise(tree)), None)
        if layout is None:
            raise UserError(
                f"{path} holds no images in class folders.\n"
                "Set data.path to a folder or archive of <class>/<image> or {train,val,test}/<class>/<image>."
            )
        say(f"Reading {path} as {layout.NAME}.")
        yield from layout.read(tree)
