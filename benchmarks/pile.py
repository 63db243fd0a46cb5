"""What suggestions and a pile gain, whether the check set can be trusted, and how long a batch takes.

    python -m benchmarks.pile gain FOLDER [--classes=N] [--per-class=N]
    python -m benchmarks.pile trust FOLDER [--classes=N] [--per-class=N]
    python -m benchmarks.pile size [--photos=20000]

Each split keeps a quarter of each class as new photos. The rest, thinned so that the commonest class has five times the
share of the rarest, is the pile. New photos are weighted to the same shares. `size` uses random features.
"""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fsl_jax
from benchmarks.photos import features_of, report
from benchmarks.worker import peak_host_memory
from fsl_jax.classifier.neighbours import members
from fsl_jax.commands.common import tune_process

UNEVENNESS, ACCEPT = 5, (0.9, 0.97)


class Photos(NamedTuple):
    """With each one's weight in an accuracy."""

    features: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def take(self, rows: Any) -> "Photos":
        return Photos(*(x[rows] for x in self))

    def accuracy(self, classifier: fsl_jax.Classifier, accept: float | None = None) -> float:
        """Of the answers that are given, and 1 if there are none."""
        answers = np.array(classifier.predict(self.features, accept=accept))
        given = self.weights * np.not_equal(answers, None)
        return 1 - given @ (answers != self.labels) / given.sum() if given.any() else 1.0


def split(data: dict[str, np.ndarray], random: np.random.Generator) -> tuple[Photos, Photos]:
    """The pile, and the new photos."""
    x, labels = data["features"], data["labels"]
    classes = [random.permutation(own) for own in members(labels)]
    kept = random.permutation(np.geomspace(1, 1 / UNEVENNESS, len(classes)))
    new = np.concatenate([own[: len(own) // 4] for own in classes])
    rest = [own[len(own) // 4 :] for own in classes]
    pile = random.permutation(
        np.concatenate([own[: int(np.ceil(k * len(own)))] for own, k in zip(rest, kept, strict=True)])
    )
    weights = np.bincount(labels[pile]) / np.bincount(labels[new])
    return Photos(x[pile], labels[pile], np.ones(len(pile))), Photos(x[new], labels[new], weights[labels[new]])


def fitted(pile: Photos, rows: list[int], with_pile: bool = True) -> fsl_jax.Classifier:
    return fsl_jax.fit(pile.features[rows], pile.labels[rows], unlabelled=pile.features if with_pile else None)


def suggested(pile: Photos, per_class: int) -> list[int]:
    """Two for each class at first, and then batches of one for each."""
    classes = pile.labels.max() + 1
    rows = fsl_jax.suggest(pile.features, 2 * classes)
    for _ in range(per_class - 2):
        rows += fitted(pile, rows).suggest(pile.features, classes)
    return rows


def gain(data: dict[str, np.ndarray], per_class: int, random: np.random.Generator) -> dict[str, float]:
    pile, new = split(data, random)
    chosen, figures = suggested(pile, per_class), {}
    for name, rows in {"random": list(range(len(chosen))), "suggested": chosen}.items():
        alone, helped = (new.accuracy(fitted(pile, rows, with_pile)) for with_pile in (False, True))
        figures |= {name: alone, f"{name}, with the pile": helped, f"the pile adds to {name}": helped - alone}
        figures[f"classes found by {name}"] = len(set(pile.labels[rows])) / len(set(pile.labels))
    return figures | {"both add": helped - figures["random"]} | odd_piles(data, per_class, random)


def odd_piles(data: dict[str, np.ndarray], per_class: int, random: np.random.Generator) -> dict[str, float]:
    """What the pile adds to so many labels of each class, if nine tenths of it are one class or all are of others."""
    x, labels = data["features"], data["labels"]
    classes = [random.permutation(own) for own in members(labels)]
    classes, figures = [classes[i] for i in random.permutation(len(classes))], {}
    halves = [np.array_split(own[per_class:], 2) for own in classes]
    for name, count in {"mostly one class": min(len(classes), 6), "other classes": len(classes) // 2}.items():
        support = np.concatenate([own[:per_class] for own in classes[:count]])
        shares = np.r_[1, [1 / 9 / (count - 1)] * (count - 1)] if name == "mostly one class" else np.ones(count)
        known = [first[: round(share * len(halves[0][0]))] for (first, _), share in zip(halves, shares, strict=False)]
        pile = np.concatenate(known if name == "mostly one class" else [first for first, _ in halves[count:]])
        rows = np.concatenate([second for _, second in halves[:count]])
        weights = np.concatenate(
            [[share / len(own)] * len(own) for (_, own), share in zip(halves, shares, strict=False)]
        )
        new = Photos(x[rows], labels[rows], weights)
        alone, helped = (fsl_jax.fit(x[support], labels[support], unlabelled=given) for given in (None, x[pile]))
        figures[f"a pile of {name} adds"] = new.accuracy(helped) - new.accuracy(alone)
    return figures


def trust(data: dict[str, np.ndarray], checked: int, random: np.random.Generator) -> dict[str, float]:
    """The loop: three suggested labels for each class, the check set, and two more for each class."""
    pile, new = split(data, random)
    rows = suggested(pile, 3)
    classifier = fitted(pile, rows)
    drawn = classifier.draw(pile.features, checked, seed=random.integers(2**31))
    classifier = classifier.check(pile.features[drawn], pile.labels[drawn])
    for _ in range(2):
        rows += (more := classifier.suggest(pile.features, pile.labels.max() + 1))
        classifier = classifier.add(pile.features[more], pile.labels[more])
    low, high = classifier.evaluate().interval
    figures = {"the interval's width": high - low}
    for name, photos in {
        "the rest": pile.take(np.delete(np.arange(len(pile.labels)), rows)),
        "new photos": new,
    }.items():
        figures[f"it holds for {name}"] = low <= photos.accuracy(classifier) <= high
        for accept in ACCEPT:
            figures[f"accepted at {accept}"] = share = classifier.review(accept).accepted
            figures[f"{name} reach {accept}"] = not share or photos.accuracy(classifier, accept) >= accept
    return figures


def size(photos: int) -> None:
    random = np.random.default_rng(0)
    labels = random.integers(100, size=photos)
    x = random.standard_normal((100, 384), np.float32)[labels] + 2 * random.standard_normal((photos, 384), np.float32)
    start = time.perf_counter()
    rows = fsl_jax.suggest(x, 200)
    print(f"The first 200 suggestions: {time.perf_counter() - start:.2f} s")
    for _ in range(3):
        start = time.perf_counter()
        classifier = fsl_jax.fit(x[rows], labels[rows], unlabelled=x)
        middle = time.perf_counter()
        rows += classifier.suggest(x, 20)
        print(f"Fitting: {middle - start:.2f} s. The next 20: {time.perf_counter() - middle:.2f} s")
    print(f"Peak memory {peak_host_memory() / 1e9:.2f} GB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("size").add_argument("--photos", type=int, default=20_000)
    for name, counts, splits in (("gain", "2,5", 100), ("trust", "100,200", 100)):
        command = commands.add_parser(name)
        command.add_argument("folder")
        command.add_argument("--classes", type=int, help="only the first, by name")
        command.add_argument("--per-class", type=int)
        command.add_argument("--labels", default=counts, help="for each class; for trust, in the check set")
        command.add_argument("--splits", type=int, default=splits)
        command.add_argument("--keep", type=Path, metavar="FILE.npz", help="keeps the features for the next run")
    flags = parser.parse_args()
    tune_process()
    if flags.command == "size":
        size(flags.photos)
    else:
        data = features_of(flags.folder, flags.keep, flags.classes, flags.per_class)
        report(gain if flags.command == "gain" else trust, data, flags.labels, flags.splits)


if __name__ == "__main__":
    main()
