"""Times contenders against each other.

Each runs in a process of its own, since allocator settings hold for a whole process, and they take
turns, so that a noisy machine slows them alike.
"""

import argparse
import contextlib
import functools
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
    parser.add_argument("--seconds", type=float, default=2, help="of timing, per contender and round")
    parser.add_argument("--serve", choices=contenders, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.serve:
        _serve(contenders[flags.serve](flags.cases[0]))
        return
    print(", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch")))
    ours = next(iter(contenders))
    for case in flags.cases:
        rates = _race(list(contenders), case, flags.rounds, flags.seconds)
        print(f"\n{case}, median of {flags.rounds}")
        for name, rate in rates.items():
            print(f"  {name:34}{per_step * rate:8,.1f} {unit}/s   {ours} is {rates[ours] / rate:.2f}×", flush=True)


def _race(names: list[str], case: str, rounds: int, seconds: float) -> dict[str, float]:
    """Each contender's median steps per second."""
    command = [sys.executable, sys.argv[0], f"--cases={case}", "--serve"]
    with contextlib.ExitStack() as stack:
        start = functools.partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        workers = {name: stack.enter_context(start([*command, name])) for name in names}

        def ask(worker: subprocess.Popen[str], seconds: float) -> float:
            print(seconds, file=worker.stdin, flush=True)
            return float(worker.stdout.readline())

        for worker in workers.values():
            ask(worker, 0)  # Waits until it has compiled.
        timed = [{name: ask(worker, seconds) for name, worker in workers.items()} for _ in range(rounds)]
    return {name: statistics.median(rates[name] for rates in timed) for name in names}


def _serve(step: Step) -> None:
    """Answers each number of seconds on standard input with the steps per second over that time."""
    step()
    for line in sys.stdin:
        start, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - start < float(line):
            step()
            steps += 1
        print(steps / (time.perf_counter() - start), flush=True)
