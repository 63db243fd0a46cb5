"""Trains a few-shot classifier and reports its accuracy. The same command resumes."""

import argparse
import re
import sys
from pathlib import Path

import jax

from fsl_jax.config.loading import load_config, split_spec
from fsl_jax.devices import keep_freed_memory
from fsl_jax.errors import UserError, unknown
from fsl_jax.evaluation.summary import as_text
from fsl_jax.experiment import MODES, run
from fsl_jax.files import cache_folder

FIELD_FLAG = "--config."


def main(arguments: list[str] | None = None) -> None:
    try:
        flags, overrides = _parse(sys.argv[1:] if arguments is None else arguments)
        config = load_config(flags.config, overrides)
        results = run(config, flags.workdir or _default_workdir(flags.config), flags.mode)
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes from the last checkpoint.", file=sys.stderr)
        sys.exit(130)
    print(as_text(results))


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    parser = argparse.ArgumentParser(
        "python -m fsl_jax.main",
        description=__doc__,
        epilog="Set any field with --config.FIELD=VALUE, as in --config.data.path=~/data/mini.",
        allow_abbrev=False,
    )
    parser.add_argument("--config", metavar="FILE[:OPTIONS]", help="such as configs/hgnn_mini.py:shots=5,budget=cpu")
    parser.add_argument("--workdir", metavar="DIR", help="for checkpoints and results (default: under runs/)")
    parser.add_argument("--mode", choices=MODES, default="train", help="eval only evaluates the best checkpoint")
    fields = {argument.partition("=")[0] for argument in arguments if argument.startswith(FIELD_FLAG)}
    for flag in fields:
        parser.add_argument(flag, dest=flag, metavar="VALUE", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    flags, rest = parser.parse_known_args(arguments)
    if rest:
        raise unknown("flag", rest[0].partition("=")[0], ["--config", "--config.FIELD", "--workdir", "--mode"])
    if not flags.config:
        raise UserError("No config was given.\nTry --config=configs/hgnn_demo.py, which needs no data.")
    return flags, {flag.removeprefix(FIELD_FLAG): text for flag, text in vars(flags).items() if flag in fields}


def _default_workdir(spec: str) -> Path:
    file, options = split_spec(spec)
    return Path("runs", "-".join([Path(file).stem, *sorted(re.findall(r"[\w=]+", options))]))


if __name__ == "__main__":
    keep_freed_memory()
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    main()
