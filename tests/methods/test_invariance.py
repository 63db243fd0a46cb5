"""What holds for every method."""

import jax
import numpy as np
import pytest

from fsl_jax.methods import METHODS
from tests.helpers import random_episode, random_variables

EPISODE, _ = random_episode(ways=4, shots=3, queries=6)
random = np.random.default_rng(1)


@pytest.fixture(scope="module", params=METHODS)
def predict(request):
    method = METHODS[request.param]()
    variables, apply = random_variables(method, EPISODE), jax.jit(method.apply)
    return lambda **changes: np.asarray(apply(variables, EPISODE.replace(**changes)).log_probs)


def test_probabilities_sum_to_one(predict):
    np.testing.assert_allclose(np.exp(predict()).sum(axis=1), 1, atol=1e-5)


def test_a_prediction_ignores_the_other_queries(predict):
    others = np.vstack([EPISODE.query[:1], 5 * random.normal(size=(2, 8))])
    np.testing.assert_allclose(predict(query=others)[0], predict()[0], atol=1e-4)


def test_shuffling_the_queries_shuffles_the_predictions(predict):
    order = random.permutation(6)
    np.testing.assert_allclose(predict(query=EPISODE.query[order]), predict()[order], atol=1e-4)


def test_shuffling_the_supports_changes_nothing(predict):
    order = random.permutation(12)
    np.testing.assert_allclose(
        predict(support=EPISODE.support[order], labels=EPISODE.labels[order]), predict(), atol=1e-4
    )


def test_renaming_the_classes_permutes_the_output(predict):
    names = np.array([2, 0, 3, 1])
    np.testing.assert_allclose(predict(labels=names[EPISODE.labels])[:, names], predict(), atol=1e-4)
