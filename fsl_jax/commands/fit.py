"""Makes a classifier from a few labelled photos of each class, saves it, and reports how well it does."""

import argparse
import os
from typing import Any

from fsl_jax.classifier.classifier import Classifier
from fsl_jax.classifier.examples import Examples, read_examples
from fsl_jax.classifier.paths import same_file
from fsl_jax.classifier.pile import read_pile
from fsl_jax.classifier.sorting import numbered
from fsl_jax.commands import inputs
from fsl_jax.errors import UserError
from fsl_jax.loading import ACCURATE, choose_model, fit
from fsl_jax.runtime.outputs import check_output
from fsl_jax.runtime.progress import say
from fsl_jax.storage.model_file import CLASSIFIER


def add_flags(parser: argparse.ArgumentParser) -> None:
    support = "class folders, a label file or a feature file; of splits, it fits on train and tests the rest"
    parser.add_argument("support", metavar="PATH", nargs="?", help=support)
    parser.add_argument("--unlabelled", metavar="PILE", help="a folder or a feature file to learn from too")
    parser.add_argument("--check", metavar="PATH", help="labelled photos, drawn at random, for the check set")
    parser.add_argument("--output", metavar="FILE", help="default: classifier.safetensors, or the next free name")
    models = f"{ACCURATE}, which is slower; a Hub id or its folder, a workdir, a saved model (default: dinov2_small)"
    inputs.add_model_flags(parser, models, False)
    classes = f"with --model={ACCURATE}, classes that need no photos, such as cat 'red fox'"
    parser.add_argument("--classes", nargs="+", metavar="NAME", help=classes)
    parser.add_argument("--onnx", metavar="FILE", help="also export it, to run without JAX")
    parser.add_argument("--force", action="store_true", help="replace even an input, or a file that fit did not write")
    inputs.add_reading_flags(parser)


def run(flags: argparse.Namespace) -> None:
    if flags.config and not flags.model:
        raise UserError("--config only defines a model's own method or backbone.\nAdd --model, or leave out --config.")
    if not flags.support and not flags.classes:
        raise UserError(
            f"There is nothing to fit.\nGive a folder of class folders, or --model={ACCURATE} and --classes."
        )
    output = flags.output or next(x for x in numbered("classifier", ".safetensors") if not os.path.lexists(x))
    examples = read_examples(flags.support, **inputs.reading(flags))
    # These fail now rather than after the embedding.
    pile = read_pile(flags.unlabelled) if flags.unlabelled else None
    drawn = read_examples(flags.check, **inputs.reading(flags)) if flags.check else None
    given = (flags.support, flags.model, flags.unlabelled, flags.check)
    file = check_output(output, CLASSIFIER, flags.force, given)
    if flags.onnx:
        from fsl_jax.classifier import export  # It needs the onnx extra.

        if same_file(file) in map(same_file, export.check_files(flags.onnx, flags.force, given)):
            raise UserError(f"The classifier and its export would both be {output}.\nGive --onnx another name.")
    model = choose_model(inputs.load_model(flags) if flags.config else flags.model, examples)
    if flags.onnx:
        export.exportable(model)
    classifier = fit(examples, unlabelled=pile, model=model, classes=flags.classes)
    classifier = classifier.check(drawn) if drawn else classifier
    classifier.save(output, force=flags.force)
    say(f"Saved {len(classifier.support.known_labels):,} supports of {len(classifier.classes):,} classes to {output}.")
    if flags.onnx:
        classifier.export(flags.onnx, force=flags.force)
        say(f"Exported to {flags.onnx}, with its classes also in {flags.onnx}.json.")
    _report(classifier, examples)
    if model and not flags.model:
        say(f"--model={ACCURATE} usually makes fewer mistakes. It is slower, and downloads 813 MB.")


def _report(classifier: Classifier, examples: Examples) -> None:
    """The accuracy on the check set and each held-out split or, with neither, by leave-one-out; and the audit."""
    given = examples.apart_from_drawn()[0]
    tests: dict[str, Any] = {f"{split}: ": given.only(split) for split in given.held_out_splits}
    for title, images in (tests | {"check set: ": None} if classifier.check_set else tests or {"": None}).items():
        try:
            print(f"{title}{classifier.evaluate(images)}\n")
        except UserError as error:  # Such as one image of each class, which makes a classifier all the same.
            say(f"{title}The accuracy is unknown. {error}")
    if (audit := classifier.audit()).suspects or audit.duplicates:
        print(audit)
