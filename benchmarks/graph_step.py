"""Times the graph network's training step on CPU, in fsl_jax and in PyTorch.

    python benchmarks/graph_step.py

The sizes are the papers': 40 transductive 5-way episodes, one query per class, 128 features. A step is
the loss, its gradient and Adam's update, from given features.
"""

import harness
import numpy as np
from harness import Step

from fsl_jax.devices import keep_freed_memory

EPISODES, WAYS, DIM = 40, 5, 128
CASES = [f"{name}-{shots}shot" for name in ("egnn", "egnn+atrm", "dpgn", "dpgn+atrm") for shots in (1, 5)]


def parse(case: str) -> tuple[str, bool, int]:
    return case[:4], "atrm" in case, int(case.partition("-")[2].removesuffix("shot"))


def jax_step(case: str) -> Step:
    import jax

    from fsl_jax import load_config
    from fsl_jax.backbones import Conv4, Features
    from fsl_jax.data.episodes import EpisodeShape, sample_episodes
    from fsl_jax.devices import Devices
    from fsl_jax.network import gather, join
    from fsl_jax.plan import build_method
    from fsl_jax.training.optimisers import Optimiser
    from fsl_jax.training.steps import State, Update, frozen_step

    jax.config.update("jax_platforms", "cpu")
    keep_freed_memory()
    name, atrm, shots = parse(case)
    config = load_config(f"{name}_cifar_fs.py:atrm={atrm}", {"method.distribution_weight": 0.1})
    devices, network = Devices.local(), join(Conv4(), build_method(config), 32)
    features = devices.replicate(Features(*np.random.default_rng(0).normal(size=(2, 1000, DIM))))
    draws = devices.shard(sample_episodes(np.full(20, 50), EpisodeShape(WAYS, shots, 1), 0, np.arange(EPISODES)))
    variables = jax.jit(network.init)(jax.random.key(0), gather(features, draws))
    update = Update("all", Optimiser(10**6, 1e-3, weight_decay=1e-5))
    state = devices.replicate(State(np.int32(0), np.uint32(0), variables, {"all": update.init(variables)}))
    run = devices.jit(frozen_step, network, update, donate=True)

    def step() -> float:
        nonlocal state
        state, loss = run(state, features, draws)
        return float(loss)

    return step


def torch_step(case: str, allocator: bool = False) -> Step:
    import torch
    import torch_graphs

    if allocator:
        keep_freed_memory()
    name, atrm, shots = parse(case)
    model = getattr(torch_graphs, name.upper())(DIM, WAYS * shots, atrm)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, weight_decay=1e-5)
    labels = torch.cat([torch.arange(WAYS).repeat_interleave(shots), torch.arange(WAYS)]).expand(EPISODES, -1)
    features = torch.randn(2, *labels.shape, DIM)

    def step() -> float:
        optimiser.zero_grad()
        loss = model(*features, labels)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


CONTENDERS: harness.Contenders = {
    "fsl_jax": jax_step,
    "PyTorch eager": torch_step,
    "PyTorch, our allocator settings": lambda case: torch_step(case, allocator=True),
}

if __name__ == "__main__":
    harness.main(__doc__, CONTENDERS, CASES, "episodes", EPISODES)
