"""Checks that this machine's devices compute correctly, and times the papers' recipes. It needs no data or network."""

import argparse
from concurrent.futures import ThreadPoolExecutor

import jax

from fsl_jax.commands import common
from fsl_jax.diagnostics import machine
from fsl_jax.errors import UserError, some
from fsl_jax.runtime import hosts
from fsl_jax.runtime.allocator import keep_freed_memory
from fsl_jax.runtime.cores import usable_cores
from fsl_jax.runtime.devices import Devices
from fsl_jax.runtime.progress import in_words, say

ERRORS = "  {:36}{:10}{:>10}{:>10}  {}".format
SPEEDS = "  {:36}{:>10}{:>10}  {}".format


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--only", action="append", choices=machine.RECIPES, help="this backbone's recipe; repeatable")
    dtype = "the backbone's, to check and time beside float32 (default: as in training)"
    parser.add_argument("--dtype", choices=("auto", *machine.TOLERANCES), default="auto", help=dtype)
    common.add_host_flags(parser)


def run(flags: argparse.Namespace) -> None:
    common.join_hosts(flags)
    _check(Devices.local(), flags.only or list(machine.RECIPES), flags.dtype)


@hosts.alone()  # Each host checks its own devices.
def _check(devices: Devices, names: list[str], dtype: str) -> None:
    print(f"JAX {jax.__version__} on {devices}" + ": it finds no GPU or TPU" * devices.on_cpu, flush=True)
    say("Compiling, which takes a few minutes.")
    with ThreadPoolExecutor(usable_cores()) as compiler:
        started = {machine.RECIPES[name]: machine.start(name, devices, dtype, compiler) for name in names}
    checks = {recipe: finish() for recipe, finish in started.items()}
    failed = _print_errors(checks)
    for name, same in machine.round_trips(devices).items():
        print(ERRORS(name, "", "", "", "ok" if same else "MISMATCH"))
        failed += [name] * (not same)
    _print_speeds(checks)
    if failed:
        raise UserError(
            f"These differ by more than rounding: {some(failed)}.\n"
            "Do not train on this machine. Try another version of JAX, and report this output."
        )


def _print_errors(checks: dict[str, machine.RecipeCheck]) -> list[str]:
    """Returns what failed."""
    print("\nRelative error against the CPU's plain float32; for DINOv2, in the features")
    print(ERRORS("", "", "loss", "gradient", "").rstrip())
    failed = []
    for recipe, check in checks.items():
        for errors in check.comparisons:
            loss = "" if errors.loss is None else f"{errors.loss:.1e}"
            print(ERRORS(recipe, errors.dtype, loss, f"{errors.vector:.1e}", "ok" if errors.passes else "MISMATCH"))
            failed += [f"{recipe} in {errors.dtype}"] * (not errors.passes)
    return failed


def _print_speeds(checks: dict[str, machine.RecipeCheck]) -> None:
    print("\nSpeed, and the paper's recipe on mini-ImageNet at that rate per image, without validation")
    print(SPEEDS("", "images", "steps/s", "").rstrip())
    for recipe, check in checks.items():
        whole = "embedding only" if check.recipe_seconds is None else in_words(check.recipe_seconds)
        print(SPEEDS(recipe, check.images, f"{check.steps_per_second:,.2f}", whole))


def set_up_process() -> None:
    keep_freed_memory()
    # The reference needs the CPU, also where the environment names only an accelerator.
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")
