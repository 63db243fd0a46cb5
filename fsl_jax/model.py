"""A trained network for your own images: embed them, fit a classifier to a few, or save it."""

import dataclasses
import os
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np
from flax.core import unfreeze

from fsl_jax.classifier.classes import plain_order
from fsl_jax.classifier.classifier import Classifier
from fsl_jax.classifier.encoder import Encoder, embed_examples, stack
from fsl_jax.classifier.examples import FeatureRows, Images, read_examples
from fsl_jax.config.custom import with_modules
from fsl_jax.data.benchmarks import BENCHMARKS
from fsl_jax.data.dataset import open_dataset
from fsl_jax.data.feature_files import FeatureSet, write_features
from fsl_jax.data.settings import DataSettings
from fsl_jax.errors import UserError, unknown
from fsl_jax.evaluation.embedding import embed, full_precision
from fsl_jax.runtime import hosts
from fsl_jax.runtime.buckets import AnyPath
from fsl_jax.runtime.outputs import check_output


class Model(Encoder):
    """What `fsl_jax.load` gives: an `Encoder` that also makes classifiers."""

    def fit(
        self, support: Images, labels: Iterable[Hashable] | None = None, *, unlabelled: Any = None, **reading: Any
    ) -> Classifier:
        """A classifier that uses the model's own method. No weight changes.

        It takes what `fsl_jax.fit` takes, but by default each top folder in `support` is a class, with its images at
        any depth. Classes may have different numbers of images. The label None marks an image as unlabelled.
        """
        examples = read_examples(support, labels, top_folders=True, **reading)
        return Classifier.from_examples(self, examples.for_fitting(), plain_order, pile=unlabelled)

    @hosts.alone()
    def save_features(
        self,
        data: str | os.PathLike[str],
        path: str | os.PathLike[str],
        name: str = "folder",
        raw: bool = False,
        *,
        force: bool = False,
        **reading: Any,
    ) -> None:
        """Writes what `embed` gives for labelled images as a feature file, with labels, names and splits.

        Args:
            data: a folder or a label file; or, with a benchmark's `name`, any layout that `data.path` takes.
            path: the `.npz` to write.
            raw: the backbone's own output, before it is centred and scaled, as other libraries expect.
            force: also replaces `data`, or a file that we did not write.
            reading: `level`, `file_column`, `label_column` or `encoding`, as for `fsl_jax.fit`.
        """
        data, path = os.fspath(data), os.fspath(path)
        if not path.lower().endswith(".npz"):
            raise UserError(f"Features are written as an .npz, but the file is named {path}.\nEnd its name in .npz.")
        check_output(path, "npz", force, inputs=[data])
        model = _unstandardised(self) if raw else self
        found = _embed_files(model, data, reading) if name == "folder" else _embed_benchmark(model, data, name, reading)
        write_features(
            path, found.features, found.labels, found.split, found.names, raw, backbone=self.pinned, force=force
        )

    def evaluate(
        self,
        path: str | os.PathLike[str],
        name: str = "folder",
        ways: int | None = None,
        shots: int | None = None,
        queries: int | None = None,
        episodes: int = 10_000,
        seed: int = 0,
        *,
        workdir: str | os.PathLike[str] | None = None,
        **fields: Any,
    ) -> dict[str, Any]:
        """Tests the model on episodes of any data, and returns what `results.json` would hold. Nothing is trained.

        Args:
            path: images in any layout that `data.path` takes, or a feature file.
            name: a benchmark, to use its test classes. Other data are tested on all their classes.
            ways, shots, queries: by default the model's own, with which its run was tested. So is the `protocol`.
            workdir: a folder to keep the results in, which `report` reads like a run's.
            fields: any other field of `eval` or `data`, such as `protocol="dirichlet"` or `controls="tim"`.
        """
        sizes = {"ways": ways, "shots": shots, "queries": queries, "episodes": episodes, "seed": seed}
        fields |= {field: size for field, size in sizes.items() if size is not None}
        return evaluate_model(self, os.fspath(path), name, [os.fspath(workdir)] if workdir else [], fields)[0]


def evaluate_model(
    model: Encoder, path: str, name: str, workdirs: Iterable[str], fields: dict[str, Any]
) -> tuple[dict[str, Any], AnyPath | None]:
    """`Model.evaluate`, in the first of the `workdirs` that is free. Returns that too."""
    from fsl_jax.experiment.evaluating import evaluate_weights  # It imports the training code, which is slow.

    config = with_modules(model.config, model.method, model.backbone)
    variables = unfreeze(jax.device_get(model.variables))
    return evaluate_weights(config, variables, model.record, path, name, workdirs, fields)


def _unstandardised(model: Encoder) -> Encoder:
    variables = unfreeze(model.variables)
    statistics = variables["batch_stats"]["standardiser"]
    statistics.update(centre=np.zeros_like(statistics["centre"]), spread=np.ones_like(statistics["spread"]))
    return dataclasses.replace(model, variables=variables)


def _embed_files(model: Encoder, data: str, reading: dict[str, Any]) -> FeatureSet:
    items, examples = embed_examples(model, read_examples(data, **reading).labelled())
    names = [item.name for item in items]
    if not isinstance(examples.items, FeatureRows):
        root = os.path.commonpath(map(os.path.abspath, [os.path.expanduser(data), *names]))
        names = [os.path.relpath(name, root).replace(os.sep, "/") for name in names]
    splits = None if None in examples.splits else examples.splits
    return FeatureSet(stack(items).last, examples.labels, splits, names)  # type: ignore[arg-type]


def _embed_benchmark(model: Encoder, data: str, name: str, reading: dict[str, Any]) -> FeatureSet:
    if name not in BENCHMARKS:
        raise unknown("name", name, BENCHMARKS)
    own = model.settings.data
    sizes = {field: getattr(own, field) for field in ("image_size", "store_size", "resize", "enlarge_from")}
    dataset = open_dataset(DataSettings(name, data, **sizes, **reading), test_only=True)
    splits = [split for split in dataset.splits.values() if len(split)]
    variables = unfreeze(model.variables)
    with full_precision():
        parts = [embed(model.network, variables, split, np.arange(len(split)), model.devices).last for split in splits]
    return FeatureSet(
        np.concatenate(parts),
        [split.class_names[label] for split in splits for label in split.labels],
        [split.name for split in splits for _ in range(len(split))],
        [file for split in splits for file in split.file_names],
    )
