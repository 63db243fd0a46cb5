"""Times a whole Conv4 pre-training step on CPU, in fsl_jax and in PyTorch.

    python benchmarks/conv4_step.py

Each contender runs in a process of its own, since allocator settings hold for a whole process, and
they take turns, so that a noisy machine slows them alike. fsl_jax's step includes augmentation;
PyTorch is handed finished tensors.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import metadata

import numpy as np

from fsl_jax.devices import keep_freed_memory

BATCH, CLASSES = 64, 64
Step = Callable[[], float]


def jax_step(size: int) -> Step:
    import jax

    from fsl_jax.backbones import Conv4
    from fsl_jax.data.augment import Augmentation
    from fsl_jax.devices import Devices
    from fsl_jax.training.optimisers import Optimiser
    from fsl_jax.training.steps import Classifier, State, Update, View, pretrain_step

    jax.config.update("jax_platforms", "cpu")
    keep_freed_memory()
    images = np.random.default_rng(0).integers(0, 256, (BATCH, size, size, 3), np.uint8)
    devices, classifier = Devices.local(), Classifier(Conv4(pooling="mean"), CLASSES)
    update = Update("all", Optimiser(10**6, 0.05, "sgd", weight_decay=5e-4))
    view = View(Augmentation(min_area=0.25, flip=True, jitter=0.4), size, size)
    variables = jax.jit(classifier.init)(jax.random.key(0), images)
    state = devices.replicate(State(np.int32(0), np.uint32(0), variables, {"all": update.init(variables)}))
    run = devices.jit(pretrain_step, classifier, update, view, donate=True)

    def step() -> float:
        nonlocal state
        state, loss = run(state, *devices.shard((images, np.arange(BATCH) % CLASSES)))
        return float(loss)

    return step


def torch_step(size: int, allocator: bool = False, channels_last: bool = False) -> Step:
    import torch
    from torch import nn

    if allocator:
        keep_freed_memory()
    layout = torch.channels_last if channels_last else torch.contiguous_format
    blocks = [
        nn.Sequential(nn.Conv2d(inputs, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
        for inputs in (3, 64, 64, 64)
    ]
    model = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES)).to(
        memory_format=layout
    )
    optimiser = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9, nesterov=True, weight_decay=5e-4)
    images, labels = torch.randn(BATCH, 3, size, size).to(memory_format=layout), torch.arange(BATCH) % CLASSES

    def step() -> float:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


CONTENDERS: dict[str, Callable[[int], Step]] = {
    "fsl_jax": jax_step,
    "PyTorch eager": torch_step,
    "PyTorch, our allocator settings": lambda size: torch_step(size, allocator=True),
    "PyTorch, those and channels last": lambda size: torch_step(size, allocator=True, channels_last=True),
}


def images_per_second(step: Step, seconds: float) -> float:
    for _ in range(3):
        step()
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        step()
        steps += 1
    return steps * BATCH / (time.perf_counter() - start)


def compare(size: int, rounds: int, seconds: float) -> None:
    rates: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for _ in range(rounds):
        for name in CONTENDERS:
            flags = [f"--only={name}", f"--sizes={size}", f"--seconds={seconds}"]
            rates[name].append(float(subprocess.check_output([sys.executable, __file__, *flags])))
    medians = {name: statistics.median(values) for name, values in rates.items()}
    print(f"\n{size}×{size}, batch {BATCH}, median of {rounds}")
    for name, rate in medians.items():
        print(f"  {name:34}{rate:8,.0f} images/s   fsl_jax is {medians['fsl_jax'] / rate:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[32, 84])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="of timing, per contender and round")
    parser.add_argument("--only", choices=CONTENDERS, help="print this contender's images per second and stop")
    flags = parser.parse_args()
    if flags.only:
        print(images_per_second(CONTENDERS[flags.only](flags.sizes[0]), flags.seconds))
    else:
        print(", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch")))
        for size in flags.sizes:
            compare(size, flags.rounds, flags.seconds)
