"""A model together with the features of a few labelled images."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from fsl_jax.backbones.features import Features
from fsl_jax.classifier import accuracy, checking, episodes, ridge, suggesting
from fsl_jax.classifier.accuracy import Evaluation
from fsl_jax.classifier.audit import Audit
from fsl_jax.classifier.checking import CheckSet, Review
from fsl_jax.classifier.classes import SortKey, check_spelling, sorted_classes
from fsl_jax.classifier.encoder import (
    Embedder,
    Encoder,
    Item,
    check_width,
    embed_examples,
    embed_items,
    readable,
    stack,
    unit_vectors,
)
from fsl_jax.classifier.examples import (
    Examples,
    FeatureRows,
    Images,
    Label,
    are_features,
    feature_rows,
    is_one,
    read_examples,
)
from fsl_jax.classifier.joined import Joined
from fsl_jax.classifier.names import cannot_read, check_names, read_classes
from fsl_jax.classifier.neighbours import Vectors, is_among
from fsl_jax.classifier.pile import MOST_PHOTOS, Positions, embed_pile, read_pile, sample_pile
from fsl_jax.classifier.ridge import HeldOut, Ridge
from fsl_jax.classifier.spreading import with_pile
from fsl_jax.classifier.support import Photo, Support
from fsl_jax.errors import UserError, some
from fsl_jax.methods import KernelRidge
from fsl_jax.methods.base import Sizes
from fsl_jax.runtime.outputs import check_output
from fsl_jax.runtime.progress import Progress, say
from fsl_jax.storage import model_file

Probabilities = Float[np.ndarray, "*images classes"]
# What a file holds of the solved regression, in the order of its fields.
RIDGE_ARRAYS = ("weights", "means", "gains", "powers", "held_out_familiarity", "names", "pile", "pile_weights")


class Answer(NamedTuple):
    probabilities: Float[np.ndarray, " classes"]
    familiarity: float | None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """What `fsl_jax.fit` and `Model.fit` give. It never changes: `add`, `remove` and `check` give a new one.

    An answer depends on the support and that image alone, unless it is `joint`.

    Attributes:
        model: None if it was fitted on features alone.
        takes_features: whether it was fitted on features, so that it reads a matrix as features and not as an image.
        check_set: photos that were drawn at random and labelled, and that it never learns from.
        stored_ridge: the regression that its file held, so that it answers without solving again.
    """

    model: Embedder | None
    support: Support
    takes_features: bool = False
    check_set: CheckSet = ()
    stored_ridge: Ridge | None = None

    def __post_init__(self) -> None:
        if self.calibrated:
            _ = self.regression  # Solved now, so that the first answer does not wait for it.

    @classmethod
    def from_examples(
        cls,
        model: Embedder | None,
        examples: Examples,
        order: SortKey,
        classes: Any = None,
        pile: Any = None,
    ) -> Self:
        examples, drawn = examples.apart_from_drawn()
        descriptions, labels = _descriptions(model, classes, examples.labels), examples.labels
        pile = sample_pile(pile)
        ways = len(sorted_classes([*labels, *descriptions], order))
        _check_size(model, ways, len(labels) - labels.count(None), len(labels) + len(pile.labels))
        items, examples = embed_examples(model, examples)
        support = Support.of(items, examples.labels, order, descriptions, model.width if model else 0)
        support = _joined_by(pile, model, support.noting(items, examples))
        return cls._of(model, support, isinstance(examples.items, FeatureRows), (), drawn)

    @classmethod
    def from_file(cls, model: Embedder | None, file: model_file.Contents) -> Self:
        """What `save` wrote, given the `model` that the file describes."""
        arrays, solved = file.arrays, None
        try:
            support = Support.from_stored(arrays, file.metadata, file.path)
            takes_features = file.metadata["input"] == "features"
            if "ridge/weights" in arrays:
                stored = (arrays[f"ridge/{name}"] for name in RIDGE_ARRAYS)
                solved = Ridge(arrays["ridge/sharpness"].item(), support.vectors, *stored)
            check_set = checking.from_stored(arrays, file.metadata, file.path)
        except (KeyError, ValueError, TypeError, IndexError) as error:
            raise model_file.damaged(file.path) from error
        return cls(model, _as_seen_by(model, support), takes_features, check_set, solved)

    def __repr__(self) -> str:
        classes = some([str(label) for label in self.classes])
        count, unlabelled = len(self.support.known_labels), len(self.labels) - len(self.support.known_labels)
        others = f"; {unlabelled:,} unlabelled" * bool(unlabelled) + f"; {len(self.check_set):,} to check" * bool(
            self.check_set
        )
        return f"Classifier({count:,} supports of {classes}{others}; {self.model or 'kernel ridge on features'})"

    @property
    def classes(self) -> tuple[Any, ...]:
        """The labels, sorted, which is the order of the probabilities."""
        return self.support.classes

    @property
    def labels(self) -> Int[np.ndarray, " support"]:
        """Each support's place in `classes`, or −1."""
        return self.support.labels

    @property
    def names(self) -> Sequence[str]:
        """Each support's path or number."""
        return self.support.names

    @property
    def calibrated(self) -> bool:
        """Whether it classifies by kernel ridge, whose probabilities are calibrated on the support."""
        return uses_ridge(self.model)

    @property
    def regression(self) -> Ridge:
        return self.stored_ridge or self._solution[0]

    def predict(
        self, images: Images, joint: bool = False, reject: float | None = None, accept: float | None = None
    ) -> Any:
        """The likeliest label of one image, or a list of them for several or for a folder.

        Args:
            reject: gives None for unfamiliar images, and so for about this share of the known classes' images.
            accept: gives None for images that need a person, so that the other answers reach this accuracy.
        """
        threshold, lowest = None if reject is None else self.threshold(reject), self.lowest_accepted(accept, joint)
        answers = readable(self.stream(images, joint, familiarity=reject is not None))
        labels = [self.label(x, threshold) if x.probabilities.max() >= lowest else None for x in answers]
        return labels[0] if is_one(images, self.takes_features) else labels

    def predict_proba(self, images: Images, joint: bool = False) -> Probabilities:
        """Each class's probability: a vector for one image, and a row each for several.

        Args:
            joint: a transductive method sees all the images in one graph, as in its evaluation.
        """
        rows = np.reshape(readable(self.answers(images, joint)), (-1, len(self.classes)))
        return rows[0] if is_one(images, self.takes_features) else rows

    def familiarity(self, images: Images) -> Float[np.ndarray, "*images"]:
        """How much each image is like a known class: about 1 for a support, and lower for anything else."""
        rows = readable(_map_chunks(lambda x: self.regression(x.last)[1], self._embed(images), episodes.LARGEST_CHUNK))
        return rows[0] if is_one(images, self.takes_features) else np.array(rows)

    def threshold(self, reject: float) -> float:
        """The familiarity below which `predict` gives None. It is set on the support, by leave-one-out."""
        if not 0 <= reject < 1:
            raise UserError(f"reject is {reject}.\nGive the share of genuine photos to turn away, such as 0.05.")
        if not self.regression.can_reject:
            raise accuracy.untestable(self.support, "how much a genuine photo may differ from the supports")
        return self.regression.threshold(reject) if reject else -np.inf

    def review(self, accept: float) -> Review:
        """Which answers can be accepted so that they reach the accuracy `accept`, as the check set shows."""
        if not self.check_set:
            raise UserError(
                "This classifier has no check set, so nothing shows which answers can be accepted.\n"
                "Label one with `python -m fsl_jax label`, or give one to fit --check (in Python, classifier.check)."
            )
        found, confidence = self._checked
        return Review.of(accept, confidence, found.truth == found.predicted)

    def lowest_accepted(self, accept: float | None, joint: bool = False) -> float:
        if accept is None:
            return 0.0
        if joint:
            raise UserError(
                "The check set shows how sure single answers are, not joint ones.\nLeave out one of the two."
            )
        if not (review := self.review(accept)).accepted:
            say(f"warning: {review}")
        return review.threshold

    def answers(self, images: Images, joint: bool = False) -> Iterator[tuple[str, Probabilities | str]]:
        """Streams each image's path or number, with its probabilities or the reason that it cannot be read."""
        return ((name, x if isinstance(x, str) else x.probabilities) for name, x in self.stream(images, joint))

    def stream(
        self, images: Images, joint: bool = False, familiarity: bool = False
    ) -> Iterator[tuple[str, Answer | str]]:
        """As `answers`, with each image's `familiarity` too if that is asked for or costs nothing."""
        return self._answer(self._embed(images), joint, familiarity)

    def label(self, answer: Answer, threshold: float | None = None) -> Any:
        rejected = threshold is not None and answer.familiarity is not None and answer.familiarity < threshold
        return None if rejected else self.classes[answer.probabilities.argmax()]

    def add(
        self,
        images: Any = None,
        labels: Iterable[Hashable] | None = None,
        *,
        unlabelled: Any = None,
        classes: Any = None,
        **reading: Any,
    ) -> Self:
        """A classifier with more supports, `unlabelled` images or `classes`, given as to `fsl_jax.fit`.

        An image replaces any support with the same pixels or the same file. A folder or a label file does not undo
        an earlier correction, nor bring back an image that was removed. People add the photos that were hard, or that
        were answered already, so leave-one-out takes no account of those that join a tested class.
        """
        examples, drawn = self.support.relabelled(
            read_examples(images, labels, **reading).for_fitting()
        ).apart_from_drawn()
        check_spelling(examples.labels, self.support.places)
        descriptions = _descriptions(self.model, classes, [*self.classes, *examples.labels])
        known = {item.digest: item.features for item, _ in self.support.rows() if item.digest}
        items, examples = embed_examples(self.model, examples, known)  # type: ignore[arg-type]
        checking.refuse_as_supports(self.check_set, items, examples)
        support = self.support.add(items, examples.labels, labels is not None, descriptions)
        support = support.noting(items, examples, before=self.support)
        return self._with(_joined_by(sample_pile(unlabelled), self.model, support), drawn)

    def remove(self, *labels: Hashable, images: Any = ()) -> Self:
        """A classifier without these classes, and without these `images`, given by their paths or `names`."""
        listed = [x for label in labels for x in (label if isinstance(label, list | tuple | set) else [label])]
        return self._with(self.support.remove(listed, [images] if isinstance(images, str | os.PathLike) else images))

    def suggest(self, pile: Any, count: int, skipped: Iterable[int] = ()) -> list[int]:
        """As `fsl_jax.suggest`: the positions in `pile` of the photos to label next, the most useful first.

        Args:
            skipped: the positions of photos that were looked at and got no label. They and their like come no more.
        """
        suggesting.check_count(count)
        vectors, positions = self._unchecked(pile)
        seen = np.vstack([self.support.vectors, vectors[np.isin(positions, list(skipped))]])
        return positions[suggesting.suggest(vectors, count, seen, self.regression)].tolist()

    def draw(self, pile: Any, count: int, seed: int = 0) -> list[int]:
        """The positions of random photos to label for the check set. None is a support, or in that set already."""
        suggesting.check_count(count, MOST_PHOTOS)
        vectors, positions = self._unchecked(pile)
        unseen = positions[~is_among(vectors, self.support.vectors)]
        return np.random.default_rng(seed).permutation(unseen)[:count].tolist()

    def check(self, images: Any, labels: Iterable[Hashable] | None = None, **reading: Any) -> Self:
        """A classifier with these photos in its check set. They are given as to `evaluate`, and must be random ones.

        A photo that is there already takes the new label. None is the label of a photo that belongs to no class.
        """
        examples = self.support.relabelled(read_examples(images, labels, **reading).for_testing())
        check_spelling(examples.labels, self.support.places)
        return self._with(self.support, examples)

    def evaluate(self, images: Any = None, labels: Iterable[Hashable] | None = None, **reading: Any) -> Evaluation:
        """The accuracy on images, given as to `fsl_jax.fit`; with none, on the check set or by leave-one-out."""
        support = self.support
        if images is None and self.check_set:
            return self._checked[0]
        if images is None:
            # Added photos were chosen or labelled with the others' help, so they would give those away.
            if (first := support.without_atypical() if support.atypical else support) is None:
                raise accuracy.untestable(support)
            return accuracy.of_support(first, (self if first is support else self._with(first))._held_out(), support)
        examples, warnings = accuracy.scorable(support, read_examples(images, labels, **reading).for_testing())
        return self._score(*embed_examples(self.model, examples), warnings)[0]

    def audit(self) -> Audit:
        """Ranks the supports by how likely they are to be mislabelled, and lists duplicates and confused classes."""
        return Audit.of(self.support, self._solution[1])

    def save(self, path: str | os.PathLike[str], with_weights: bool = False, *, force: bool = False) -> None:
        """Writes one safetensors file, from which `fsl_jax.load` needs no support folder.

        Args:
            with_weights: also holds weights that can be downloaded by name, so that loading needs no network.
            force: also replaces a file that is not a saved classifier.
        """
        file = check_output(path, model_file.CLASSIFIER, force)
        arrays, metadata = self.support.stored(file)
        variables, described = self.model.stored(with_weights) if self.model else ({}, {})
        checked, about_checked = checking.stored(self.check_set, file)
        if self.calibrated:
            arrays |= {f"ridge/{name}": getattr(self.regression, name) for name in (*RIDGE_ARRAYS, "sharpness")}
        metadata["input"] = "features" if self.takes_features else "images"
        model_file.write_file(
            file, model_file.CLASSIFIER, variables, metadata | described | about_checked, arrays | checked
        )

    def export(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Writes an ONNX file, from pixels to probabilities and familiarity, and its metadata again as `PATH.json`.

        It needs the `onnx` extra.

        Args:
            force: also replaces a file that is not an export of ours.
        """
        from fsl_jax.classifier import export

        export.write(path, export.exportable(self.model), self.classes, self.regression, force)

    @functools.cached_property
    def _solution(self) -> tuple[Ridge, HeldOut]:
        """Whatever the model's method, familiarity and the audit come from kernel ridge on its features."""
        method: Any = (
            self.model.network.method if isinstance(self.model, Encoder) and self.calibrated else KernelRidge()
        )
        if (count := len(self.support.known_labels)) > ridge.SLOW_SUPPORTS:
            say(f"Solving kernel ridge for {count:,} supports.")
        solved, held_out = ridge.solve(method, self.support, self.support.groups)
        return with_pile(solved, method, self.support), held_out

    @functools.cached_property
    def _checked(self) -> tuple[Evaluation, Float[np.ndarray, " checked"]]:
        items, labels, groups = map(list, zip(*self.check_set, strict=True))
        return self._score(items, self.support.relabelled(Examples.of(items, labels)._replace(groups=groups)), [])

    def _score(
        self, items: list[Item], examples: Examples, warnings: list[str]
    ) -> tuple[Evaluation, Float[np.ndarray, " images"]]:
        """With each answer's probability."""
        probabilities = np.array([answer.probabilities for answer in readable(self._answer(items))])
        photos = [Photo(item.name, item.digest) for item in items]
        found = accuracy.of_images(self.support, photos, unit_vectors(items), examples, probabilities, warnings)
        return found, probabilities.max(axis=1)

    def _unchecked(self, pile: Any) -> tuple[Vectors, Positions]:
        vectors, positions = embed_pile(self.model, read_pile(pile))
        check_width(vectors.shape[1], self.support.width)
        rows = ~is_among(vectors, checking.vectors(self.check_set, self.support.width))
        return vectors[rows], positions[rows]

    def _held_out(self) -> HeldOut:
        return self._solution[1] if self.calibrated else episodes.leave_one_out(self.model, self.support)  # type: ignore[arg-type]

    def _with(self, support: Support, drawn: Examples | None = None) -> Self:
        return self._of(self.model, support, self.takes_features, self.check_set, drawn)

    @classmethod
    def _of(
        cls, model: Embedder | None, support: Support, takes_features: bool, check_set: CheckSet, drawn: Examples | None
    ) -> Self:
        if drawn and drawn.labels:
            accuracy.refuse_guesses(drawn)
            check_set = checking.extended(check_set, *embed_examples(model, drawn), support)
        support = support.apart_from(checking.vectors(check_set, support.width))
        _check_size(model, len(support.classes), len(support.known_labels), len(support.labels))
        return cls(model, _as_seen_by(model, support), takes_features, check_set)

    def _embed(self, images: Any) -> Iterator[Item]:
        if isinstance(images, list | tuple) and not images:
            return
        if are_features(images, self.takes_features):
            images = feature_rows(images)
            check_width(images.values.shape[1], self.support.width)
        with Progress("Classifying", None, "image") as progress:
            for item in embed_items(self.model, images):
                yield item
                progress.advance()

    def _answer(
        self, items: Iterable[Item], joint: bool = False, familiarity: bool = False
    ) -> Iterator[tuple[str, Answer | str]]:
        size: int | None = episodes.LARGEST_CHUNK
        if head := None if self.calibrated else episodes.EpisodeHead(self.model, self.support):  # type: ignore[arg-type]
            joint = joint and head.model.network.method.transductive
            size = None if joint else head.chunk

        def answer(queries: Features) -> Iterable[Answer]:
            vectors = np.asarray(queries.last)
            check_width(vectors.shape[1], self.support.width)
            if head is None:
                return map(Answer, *self.regression(vectors))
            scores = self.regression(vectors)[1] if familiarity else itertools.repeat(None)
            return map(Answer, head.probabilities(queries, joint), scores)

        return _map_chunks(answer, items, size)


def _descriptions(model: Embedder | None, classes: Any, known: Iterable[Label | None]) -> Mapping[Label, str]:
    known = dict.fromkeys(known)
    if (descriptions := read_classes(classes, known)) and not isinstance(model, Joined):
        raise cannot_read()
    check_spelling(descriptions, known)
    return descriptions


def _joined_by(pile: Examples, model: Embedder | None, support: Support) -> Support:
    return support.with_unlabelled(embed_examples(model, pile)[0]) if pile.labels else support


def _as_seen_by(model: Embedder | None, support: Support) -> Support:
    """With the vectors of its classes' names, if the model reads. Only new names go through the text tower."""
    if not isinstance(model, Joined):
        return support
    prompts = dict(zip(support.classes, support.prompts, strict=True))
    check_names(prompts, support.bare_classes)
    wanted, texts = [text for text in dict.fromkeys(prompts.values()) if text], dict(support.texts)
    if new := [text for text in wanted if text not in texts]:
        texts |= zip(new, model.embed_texts(new), strict=True)
    return dataclasses.replace(support, texts={x: texts[x] for x in wanted}, first_width=model.parts[0].width)


def uses_ridge(model: Embedder | None) -> bool:
    return not isinstance(model, Encoder) or type(model.network.method) is KernelRidge


def _check_size(model: Embedder | None, classes: int, labelled: int, supports: int) -> None:
    if uses_ridge(model):
        ridge.check_size(labelled)
    if isinstance(model, Encoder):
        episodes.check(model, Sizes(classes, supports, classes if model.network.method.transductive else 1))


def _map_chunks(
    function: Callable[[Any], Iterable[Any]], items: Iterable[Item], size: int | None
) -> Iterator[tuple[str, Any]]:
    """Each item's name with its row of `function(features)`, or with the reason that it has no features."""
    items = iter(items)
    while chunk := list(itertools.islice(items, size)):
        good = [item for item in chunk if not isinstance(item.features, str)]
        rows = iter(function(stack(good)) if good else ())
        yield from ((name, features if isinstance(features, str) else next(rows)) for name, features, _ in chunk)
