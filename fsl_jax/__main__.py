"""`python -m fsl_jax COMMAND`, also installed as `fsl-jax`."""

import importlib
import sys

from fsl_jax.errors import unknown
from fsl_jax.runtime.allocator import restart_with_huge_pages

# Each is a module in `fsl_jax.commands`.
COMMANDS = {
    "train": "train a few-shot classifier and report its accuracy",
    "evaluate": "test a model on any data, or a classifier on labelled images",
    "label": "label a pile of photos in the browser, and save a classifier",
    "fit": "make a classifier from a few labelled photos, and save it",
    "predict": "classify images",
    "report": "compare finished runs in a table or a plot",
    "check": "check that this machine computes correctly, and time the papers' recipes",
    "preflight": "compile a config for a TPU slice, and say whether it fits",
    "cache": "list or clear the cached images, features and compiled programs",
}


def main(arguments: list[str] | None = None) -> None:
    name, *flags = (sys.argv[1:] if arguments is None else arguments) or [""]
    lines = [f"  {command:12}{purpose}" for command, purpose in COMMANDS.items()]
    usage = "\n".join(["usage: python -m fsl_jax COMMAND [--help]", "", *lines])
    if name in ("-h", "--help"):
        print(usage)
    elif name in COMMANDS:
        start(name, flags)
    else:
        sys.exit(f"error: {unknown('command', name, COMMANDS)}" if name else usage)


def start(name: str, arguments: list[str] | None = None) -> None:
    """Runs a command as the process's only job, so it may first change settings of the whole process."""
    if name in ("train", "check"):
        restart_with_huge_pages()
    # Imported only now, so that a restart does not load JAX twice.
    from fsl_jax.commands import common

    command = importlib.import_module(f"fsl_jax.commands.{name}")
    getattr(command, "set_up_process", common.tune_process)()
    common.call(command, sys.argv[1:] if arguments is None else arguments)


if __name__ == "__main__":
    main()
