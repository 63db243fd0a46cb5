"""Recognising labels that fsl_jax helped to make. How they were chosen decides whether they can test a classifier."""

import functools
import os
import re
from pathlib import Path

from fsl_jax.classifier.sorting import RECORD, hash_file, read_record
from fsl_jax.data.labelled import Labelled

# These do not stand for new photos: picked to improve a classifier, labelled by one, or picked to cover a pile.
ADDED, GUESSED, SUGGESTED = "added", "guessed", "suggested"
# Drawn from a pile at random, for the check set.
DRAWN = "drawn"
# How `predict --format=csv` begins its table, and how the labelling page begins its own.
ANSWER_HEADINGS = ("image", "label", "probability")
LABEL_HEADINGS = ("image", "label", "split", "chosen")
REMEDY = f"Once you have checked them all, delete {RECORD} in their folder, or their table's column of probabilities."


def find_origins(source: str | os.PathLike[str], listed: Labelled) -> list[str | None]:
    """For each image that `source` labels: `GUESSED`, `SUGGESTED`, `DRAWN`, or None if fsl_jax had no part in it."""
    if (table := Path(source).expanduser()).is_file():
        with table.open("rb") as lines:
            # A spreadsheet may have changed the delimiter, and the user the columns.
            headings = set(re.findall(r"\w+", lines.readline(1000).decode("ascii", "ignore")))
        if headings.issuperset(ANSWER_HEADINGS):
            return [GUESSED] * len(listed.paths)
        if headings.issuperset(LABEL_HEADINGS):
            return [DRAWN if split == "test" else SUGGESTED for split in listed.splits]

    @functools.cache
    def copies(root: Path) -> set[str]:
        return set(read_record(root / RECORD).values())

    return [GUESSED if (made := copies(x.parent.parent)) and hash_file(x) in made else None for x in listed.paths]
