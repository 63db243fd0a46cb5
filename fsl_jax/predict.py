"""Classifies images from a few examples of each class, and prints one JSON line for each."""

import argparse
import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from fsl_jax import command
from fsl_jax.data.inputs import images_under
from fsl_jax.errors import UserError, some
from fsl_jax.loading import load
from fsl_jax.progress import say


def main(arguments: list[str] | None = None) -> None:
    flags = _parser().parse_intermixed_args(arguments)
    with command.plain_exits("Stopped."):
        classifier = load(flags.model).fit(flags.support)
        say(f"{len(classifier.labels):,} examples of {some(classifier.classes)}")
        failures, empty = 0, list[str]()
        for image, answer in classifier.answers(_images(flags.images, empty), flags.joint):
            if isinstance(answer, str):
                say(f"error: {image}: {answer}")
                failures += 1
                continue
            probabilities = {name: float(f"{p:.7g}") for name, p in zip(classifier.classes, answer, strict=True)}
            line = {"image": image, "label": classifier.classes[answer.argmax()], "probabilities": probabilities}
            print(json.dumps(line, ensure_ascii=False), flush=True)
        if empty:
            raise UserError(
                f"These folders hold no images: {some(empty)}.\nAnything else that could be read is answered."
            )
        if failures:
            raise UserError(f"{failures:,} of the images could not be read.\nThe others are answered.")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m fsl_jax.predict", description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", required=True, help="dinov2_small, a workdir, or a saved model")
    parser.add_argument("--support", required=True, metavar="DIR", help="one folder of examples for each class")
    parser.add_argument("--joint", action="store_true", help="let a transductive method see all the images at once")
    parser.add_argument("images", nargs="+", metavar="IMAGE_OR_DIR", help="a folder is searched at any depth")
    return parser


def _images(names: list[str], empty: list[str]) -> Iterator[str | Path]:
    """Each file, and the images in each folder. Folders without any are added to `empty`."""
    for name in names:
        path, image = Path(name).expanduser(), None
        for image in images_under(path) if path.is_dir() else [name]:
            yield image
        if image is None:
            empty.append(name)


if __name__ == "__main__":
    command.tune_process()
    # JSON is UTF-8 in any locale. A file name that is not becomes an escape that JSON readers take.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    main()
