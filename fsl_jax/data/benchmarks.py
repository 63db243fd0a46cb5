"""The data sets that `data.name` can name."""

import dataclasses
from importlib import resources

from fsl_jax.data.sources.sample import SPLITS


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """What is known of a data set, whatever layout it comes in.

    Attributes:
        split: the stem of its published class lists in `splits/`.
        rotations: each quarter turn of a class is a class too.
    """

    title: str
    split: str | None = None
    rotations: bool = False

    def published_splits(self) -> dict[str, str]:
        """The split of each class, by name."""
        if self.split is None:
            return {}
        folder = resources.files("fsl_jax.data") / "splits"
        lists = {split: (folder / f"{self.split}_{split}.txt").read_text("utf-8") for split in SPLITS}
        return {name: split for split, text in lists.items() for name in text.splitlines()}


BENCHMARKS = {
    "mini_imagenet": Benchmark("mini-ImageNet", "mini_imagenet"),
    "tiered_imagenet": Benchmark("tiered-ImageNet", "tiered_imagenet"),
    "cub": Benchmark("CUB-200-2011", "cub_closerlook"),
    "cifar_fs": Benchmark("CIFAR-FS", "cifar_fs"),
    "omniglot": Benchmark("Omniglot", "omniglot_vinyals", rotations=True),
    "folder": Benchmark("your images"),
    "glyphs": Benchmark("font glyphs"),
}
