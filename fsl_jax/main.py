"""Trains a few-shot classifier and reports its accuracy. The same command resumes."""

import argparse
import contextlib
import re
from pathlib import Path

from fsl_jax import command, hosts, preemption
from fsl_jax.config.loading import load_config, split_spec
from fsl_jax.errors import UserError
from fsl_jax.evaluation.summary import as_text
from fsl_jax.experiment import MODES, run


def main(arguments: list[str] | None = None) -> None:
    with command.plain_exits("Stopped. The same command resumes from the last checkpoint."):
        flags, overrides = command.parse(_parser(), arguments)
        _join(flags)
        config = hosts.on_each(lambda: load_config(flags.config, overrides))
        # One of several processes must not leave alone, even before there is anything to save.
        with preemption.deferring() if hosts.several() else contextlib.nullcontext():
            results = run(config, flags.workdir or _default_workdir(flags.config), flags.mode)
    if hosts.is_leader():
        print(as_text(results))


def _parser() -> argparse.ArgumentParser:
    parser = command.config_parser("main", __doc__)
    parser.add_argument("--workdir", metavar="DIR", help="a folder or gs:// path for results (default: under runs/)")
    parser.add_argument("--mode", choices=MODES, default="train", help="eval only evaluates the best checkpoint")
    group = parser.add_argument_group("several hosts", "Run the same command on each. Name them, or have them found.")
    group.add_argument("--distributed", action="store_true", help="find the others on a TPU pod, Slurm or MPI")
    group.add_argument("--coordinator", metavar="HOST:PORT", help="the address of process 0, and a free port there")
    group.add_argument("--processes", type=int, metavar="N", help="how many there are")
    group.add_argument("--process", type=int, metavar="I", help="which this is, from 0")
    return parser


def _join(flags: argparse.Namespace) -> None:
    named = (flags.coordinator, flags.processes, flags.process)
    if named == (None, None, None):
        if flags.distributed:
            hosts.join()
    elif None not in named and re.fullmatch(r".+:\d+", flags.coordinator) and 0 <= flags.process < flags.processes:
        hosts.join(*named)
    else:
        raise UserError(f"The hosts are not fully named.\nGive {hosts.NAMING}.")


def _default_workdir(spec: str) -> Path:
    file, options = split_spec(spec)
    return Path("runs", "-".join([Path(file).stem, *sorted(re.findall(r"[\w=]+", options))]))


if __name__ == "__main__":
    command.tune_process()
    main()
