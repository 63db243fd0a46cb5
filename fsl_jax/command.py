"""What the commands share: the config's flags, and mistakes without a traceback."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator

import jax

from fsl_jax.devices import keep_freed_memory
from fsl_jax.errors import UserError, unknown
from fsl_jax.files import cache_folder
from fsl_jax.preemption import Stopped

FIELD_FLAG = "--config."


def config_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m fsl_jax.{command}",
        description=description,
        epilog="Set any field with --config.FIELD=VALUE, as in --config.data.path=~/data/mini.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE[:OPTIONS]", help="such as configs/hgnn_mini.py:shots=5,budget=cpu")
    return parser


def parse(parser: argparse.ArgumentParser, arguments: list[str] | None) -> tuple[argparse.Namespace, dict[str, str]]:
    """The flags, and the text of each `--config.FIELD`."""
    arguments = sys.argv[1:] if arguments is None else arguments
    known = [f"--{name}" for name in vars(parser.parse_args([]))]
    fields = {argument.partition("=")[0] for argument in arguments if argument.startswith(FIELD_FLAG)}
    for flag in fields:
        parser.add_argument(flag, dest=flag, metavar="VALUE", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    flags, rest = parser.parse_known_args(arguments)
    if rest:
        raise unknown("flag", rest[0].partition("=")[0], [*known, "--config.FIELD"])
    if not flags.config:
        raise UserError("No config was given.\nTry --config=configs/hgnn_demo.py, which needs no data.")
    return flags, {flag.removeprefix(FIELD_FLAG): text for flag, text in vars(flags).items() if flag in fields}


@contextlib.contextmanager
def plain_exits(when_stopped: str) -> Iterator[None]:
    """A mistake exits with 1 and a signal with 128 + its number, as shells and schedulers expect."""
    try:
        yield
    except BrokenPipeError:  # As under `| head`. Python would complain again while it closes standard output.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt as stop:
        with contextlib.suppress(OSError):
            print(when_stopped, file=sys.stderr)
        sys.exit(128 + (stop.number if isinstance(stop, Stopped) else signal.SIGINT))


def tune_process() -> None:
    """Settings that hold for the whole process, and so are not the library's to make."""
    keep_freed_memory()
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
