"""Deciding which classes are for training, validation and test."""

import hashlib

from fsl_jax.data.benchmarks import Benchmark
from fsl_jax.data.store import Label
from fsl_jax.errors import UserError, some

VALIDATION_SHARE, TEST_SHARE = 0.16, 0.2
FEWEST_HELD_OUT = 5


def assign_splits(classes: list[Label], benchmark: Benchmark, seed: int) -> list[str | None]:
    """Each class's split: the source's own, else the benchmark's by name, else drawn from `seed`."""
    if all(label.split for label in classes):
        _check_disjoint(classes)
        return [label.split for label in classes]
    names = {label.name for label in classes}
    split_of = _by_name(names, benchmark) if benchmark.split else _by_seed(names, seed)
    return [split_of.get(label.name) for label in classes]


def _check_disjoint(classes: list[Label]) -> None:
    last = {label.name: label.split for label in classes}
    if shared := sorted({label.name for label in classes if label.split != last[label.name]}):
        raise UserError(
            f"These classes are in more than one split: {some(shared)}.\n"
            "Few-shot tests need classes that training never saw. Keep each class in one split, "
            "or put all images in one folder per class to have the classes split for you."
        )


def _by_name(names: set[str], benchmark: Benchmark) -> dict[str, str]:
    """Matches the end of each folder's path. Classes outside the benchmark get no split."""
    published = benchmark.published_splits()
    depth = 1 + next(iter(published)).count("/")
    short = {name: "/".join(name.split("/")[-depth:]) for name in sorted(names)}
    first = {ending: name for name, ending in reversed(short.items())}
    if missing := sorted(published.keys() - first.keys()):
        raise UserError(
            f"The data lack {len(missing):,} of {benchmark.title}'s {len(published):,} classes: {some(missing)}.\n"
            "Check data.path, or set data.name=folder to have these classes split by seed."
        )
    if twice := [name for name, ending in short.items() if ending in published and first[ending] != name]:
        raise UserError(
            f"These folders repeat a class of {benchmark.title}: {some(twice)}.\nSet data.path to one copy."
        )
    return {first[ending]: split for ending, split in published.items()}


def _by_seed(names: set[str], seed: int) -> dict[str, str]:
    """Orders by a hash of the name, so that adding images moves no class."""
    ordered = sorted(names, key=lambda name: hashlib.sha256(ascii((seed, name)).encode()).digest())
    fewest = min(FEWEST_HELD_OUT, len(names) // 3)
    test, val = (max(round(share * len(names)), fewest) for share in (TEST_SHARE, VALIDATION_SHARE))
    return dict(zip(ordered, ["test"] * test + ["val"] * val + ["train"] * (len(names) - test - val), strict=True))
