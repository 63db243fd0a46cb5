"""The first stage: the backbone learns to classify all training classes."""

from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from fsl_jax.data.augment import Augmentation
from fsl_jax.data.feed import Feed
from fsl_jax.data.prefetch import prefetch
from fsl_jax.evaluation.episodic import evaluate
from fsl_jax.network import Variables, only_backbone, with_backbone
from fsl_jax.plan import Plan, build
from fsl_jax.training.batches import shuffled_batches
from fsl_jax.training.loop import Phase, run_stage
from fsl_jax.training.optimisers import Optimiser
from fsl_jax.training.stages import first_state, make_stage
from fsl_jax.training.standardise import standardise
from fsl_jax.training.steps import Classifier, Update, View, pretrain_step

STAGE = "pretrain"
# Validation here needs no method: this control predicts the method's accuracy best.
CRITERION = "nearest_mean_layernorm"


def pretrain(plan: Plan, fresh: Variables, feed: Feed, workdir: Path) -> Variables:
    """Trains the backbone of the network's `fresh` weights, and returns it at its best."""
    settings, network, devices = plan.config.pretrain, plan.network, plan.devices
    split = plan.dataset.splits["train"]
    classifier, labels = Classifier(network.backbone, len(split.sizes)), split.labels
    update = Update(STAGE, build(Optimiser, settings))

    def batches(steps: range) -> Iterator[tuple[Array, Array]]:
        order = shuffled_batches(len(split), settings.batch_size, plan.seed("batches"), steps)
        return prefetch(lambda positions: (feed(positions), devices.shard(labels[positions])), order)

    def phase(steps: range, size: int) -> Phase:
        view = View(build(Augmentation, settings.augment), network.image_size, size)
        return Phase(
            steps, devices.jit(pretrain_step, classifier, update, view, donate=True), batches, settings.batch_size
        )

    def validate(variables: Variables, _: int) -> float:
        whole = standardise(plan, with_backbone(fresh, variables))
        return float(evaluate(network, whole, plan.validation_trial(settings.steps), devices)[CRITERION].mean())

    small = round(settings.steps * settings.small_fraction)
    phases = [phase(range(small), settings.small_size), phase(range(small, settings.steps), network.image_size)]
    variables = devices.jit(_initialise, classifier, network.image_size)(jax.random.key(plan.seed("head")))
    state = first_state(plan, STAGE, devices.replicate(with_backbone(variables, fresh)), (update,))
    return only_backbone(run_stage(make_stage(plan, STAGE, phases, validate), state, workdir))


def _initialise(classifier: Classifier, size: int, key: PRNGKeyArray) -> Variables:
    return dict(classifier.init(key, jnp.zeros((1, size, size, 3))))
