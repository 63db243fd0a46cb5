"""Times a whole Conv4 pre-training step on CPU, in fsl_jax and in PyTorch.

    python benchmarks/conv4_step.py

The batch is 64 images. fsl_jax's step includes augmentation; PyTorch is handed finished tensors.
"""

import harness
import numpy as np
from harness import Step

from fsl_jax.devices import keep_freed_memory

BATCH, CLASSES = 64, 64
SIZES = {"32x32": 32, "84x84": 84}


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


CONTENDERS: harness.Contenders = {
    "fsl_jax": lambda case: jax_step(SIZES[case]),
    "PyTorch eager": lambda case: torch_step(SIZES[case]),
    "PyTorch, our allocator settings": lambda case: torch_step(SIZES[case], allocator=True),
    "PyTorch, those and channels last": lambda case: torch_step(SIZES[case], allocator=True, channels_last=True),
}

if __name__ == "__main__":
    harness.main(__doc__, CONTENDERS, list(SIZES), "images", BATCH)
