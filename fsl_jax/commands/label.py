"""Opens a page on which you label some photos of a pile, see how accurate the classifier is, and save it."""

import argparse
import tempfile
import threading
import webbrowser
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from fsl_jax.classifier.classifier import uses_ridge
from fsl_jax.classifier.examples import list_images
from fsl_jax.classifier.labelling.editing import Editor
from fsl_jax.classifier.labelling.job import Job
from fsl_jax.classifier.labelling.label_files import LABELS
from fsl_jax.classifier.labelling.photos import Photos
from fsl_jax.classifier.paths import same_file
from fsl_jax.classifier.pile import read_pile
from fsl_jax.errors import UserError
from fsl_jax.loading import ACCURATE, choose_model
from fsl_jax.runtime.progress import say

PORT = 8642
MODELS = f"{ACCURATE}, which is slower; or a transformer's Hub id or folder (default: dinov2_small)"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pile", metavar="PILE", help="a folder of photos, at any depth; they are never changed")
    output = "for the labels, the classifier and the answers (default: PILE-labels, beside the pile)"
    parser.add_argument("--output", metavar="FOLDER", help=output)
    parser.add_argument("--model", help=MODELS)
    parser.add_argument("--port", type=int, default=PORT, metavar="N", help=f"0 for any (default: {PORT})")
    parser.add_argument("--no_browser", action="store_true", help="only print the page's address")


def run(flags: argparse.Namespace) -> None:
    from fsl_jax.classifier.labelling.server import serve  # It needs the label extra.

    pile = Path(same_file(flags.pile))
    output, examples = Path(same_file(flags.output or f"{pile}-labels")), read_pile(files := list_images(pile))
    with _claim(output):
        editor, model = Editor(output), choose_model(flags.model, examples)
        if model is None or not uses_ridge(model):
            raise UserError(f"The page needs a model that classifies by kernel ridge.\nGive {MODELS}.")

        def on_start(address: str) -> None:
            print(address, flush=True)
            say(f"Open that address to label {len(files):,} photos. Each label goes to {output / LABELS} at once.")
            say("Ctrl-C stops, and the same command resumes.")
            if not flags.no_browser:  # Some browsers keep the call waiting.
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

        serve(Job(Photos(model, pile, files, output), editor), flags.port, on_start)


def _claim(output: Path) -> AcquireReturnProxy:
    try:
        output.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output).close()
        return FileLock(output / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process has the labels in {output} open.\nUse its page, or stop it.") from None
    except OSError as error:
        raise UserError(
            f"The labels cannot be written to {output} ({error.strerror}).\nGive --output another folder."
        ) from error
