"""Compares `dinov2_small` with Transformers on your photos, on a CPU: first their features, then their speed.

    python -m benchmarks.dinov2 PHOTO ...

Both sides start from the files, compute in float32 and take turns in one process.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from importlib import metadata

import jax
import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.cases import OURS
from fsl_jax.devices import keep_freed_memory
from fsl_jax.model import Model
from fsl_jax.pretrained import dinov2

BATCH_SIZES = (1, 4, 16)

Embed = Callable[[list[str]], np.ndarray]


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.dinov2", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("photos", nargs="+", help="upright and opaque, since Transformers ignores EXIF and alpha")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    keep_freed_memory()
    print(", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch", "transformers")))

    network = transformers.Dinov2Model.from_pretrained(dinov2.REPOSITORY, revision=dinov2.REVISION).eval()
    contenders: dict[str, Embed] = {OURS: Model(*dinov2.load()).embed}
    contenders |= {f"Transformers, batch {size}": theirs(network, size) for size in BATCH_SIZES}
    features = {name: embed(flags.photos) for name, embed in contenders.items()}
    rounds = [{name: rate(embed, flags.photos) for name, embed in contenders.items()} for _ in range(flags.rounds)]

    row = "{:24}{:>20}{:>10}{:>24}".format
    print(row("", "largest difference", "images/s", f"{OURS} is (range)"))
    for name in contenders:
        ratios = [rates[OURS] / rates[name] for rates in rounds]
        lead = f"{statistics.median(ratios):.2f}× ({min(ratios):.2f}–{max(ratios):.2f})"
        difference = np.abs(features[name] - features[OURS]).max()
        print(row(name, f"{difference:.1e}", f"{statistics.median(rates[name] for rates in rounds):.1f}", lead))


def theirs(network: torch.nn.Module, batch_size: int) -> Embed:
    processor = transformers.AutoImageProcessor.from_pretrained(
        dinov2.REPOSITORY, revision=dinov2.REVISION, backend="pil"
    )

    @torch.inference_mode()
    def embed(photos: list[str]) -> np.ndarray:
        batches = (photos[i : i + batch_size] for i in range(0, len(photos), batch_size))
        inputs = (processor([Image.open(photo) for photo in batch], return_tensors="pt") for batch in batches)
        return torch.cat([network(**pixels).pooler_output for pixels in inputs]).numpy()

    return embed


def rate(embed: Embed, photos: list[str]) -> float:
    start = time.perf_counter()
    embed(photos)
    return len(photos) / (time.perf_counter() - start)


if __name__ == "__main__":
    main()
