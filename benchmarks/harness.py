"""Times contenders against each other.

Each runs in a process of its own, since allocator settings hold for a whole process, and they take
turns, so that a noisy machine slows them alike.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from importlib import metadata

# Runs one training step to its end, and returns the loss.
Step = Callable[[], float]
Contenders = dict[str, Callable[[str], Step]]


def main(description: str, contenders: Contenders, cases: Sequence[str], unit: str, per_step: int) -> None:
    """Prints each contender's rate in each case, and the first contender's ratio to it."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of timing, per contender and round")
    parser.add_argument("--only", choices=contenders, help="print this contender's steps per second and stop")
    flags = parser.parse_args()
    if flags.only:
        print(_steps_per_second(contenders[flags.only](flags.cases[0]), flags.seconds))
        return
    print(", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch")))
    ours = next(iter(contenders))
    for case in flags.cases:
        command = [sys.executable, sys.argv[0], f"--cases={case}", f"--seconds={flags.seconds}", "--only"]
        rounds = [
            {name: float(subprocess.check_output([*command, name])) for name in contenders} for _ in range(flags.rounds)
        ]
        rates = {name: per_step * statistics.median(times[name] for times in rounds) for name in contenders}
        print(f"\n{case}, median of {flags.rounds}")
        for name, rate in rates.items():
            print(f"  {name:34}{rate:8,.1f} {unit}/s   {ours} is {rates[ours] / rate:.2f}×", flush=True)


def _steps_per_second(step: Step, seconds: float) -> float:
    for _ in range(2):
        step()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        steps += 1
    return steps / (time.perf_counter() - start)
