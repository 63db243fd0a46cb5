"""FEAT, GNN and the controls against NumPy, and what ignores unlabelled supports."""

import jax
import numpy as np
import pytest

from fsl_jax.methods import FEAT, GNN, PGNN, ProtoNet
from fsl_jax.methods.controls import nearest_mean, nearest_mean_layernorm, sinkhorn, soft_kmeans
from tests.helpers import leaky, linear, random_episode, random_variables

pytestmark = pytest.mark.usefixtures("float64")


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)


def normalise(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def assign(x, centres, temperature):
    return softmax(-((x[:, None] - centres) ** 2).sum(-1) / temperature)


def test_feat_and_its_auxiliary_loss():
    method, (episode, truth) = FEAT(temperature=5.0, auxiliary_temperature=3.0, auxiliary_weight=0.3), random_episode()
    variables = random_variables(method, episode)
    weights = jax.device_get(variables["params"]["attention"])

    def adapt(x):
        attention = softmax(linear(weights["query"], x) @ linear(weights["key"], x).T / 8**0.5)
        y = normalise(x + linear(weights["out"], attention @ linear(weights["value"], x)))
        return y * weights["norm"]["scale"] + weights["norm"]["bias"]

    p = assign(episode.query, adapt(episode.support.reshape(3, 2, 8).mean(1)), 5)
    x, labels = np.vstack([episode.support, episode.query]), np.append(episode.labels, truth)
    q = assign(x, np.array([adapt(x[labels == label]).mean(0) for label in range(3)]), 3)
    expected = -np.log(p[np.arange(4), truth]).mean() - 0.3 * np.log(q[np.arange(10), labels]).mean()
    np.testing.assert_allclose(np.exp(method.apply(variables, episode).log_probs), p, atol=1e-10)
    assert method.apply(variables, episode, truth, False, method="loss") == pytest.approx(expected, abs=1e-10)


def test_gnn():
    method, (episode, _) = GNN(width=4), random_episode(queries=1)
    variables = random_variables(method, episode)
    weights = jax.device_get(variables["params"])

    def block(own, x):
        return leaky(linear(own["linear"], x) / np.sqrt(1 + 1e-5) * own["scale"] + own["shift"])

    def propagate(own, x):
        pairs = abs(x[:, None] - x)
        for i in (1, 2, 3, 4):
            pairs = block(own[f"block{i}"], pairs)
        return np.hstack([x, softmax(linear(own["score"], pairs)[..., 0] - 1e9 * np.eye(7)) @ x])

    x = np.hstack([np.vstack([episode.support, episode.query]), np.vstack([np.eye(3)[episode.labels], np.zeros(3)])])
    for i in (1, 2):
        x = np.hstack([x, block(weights[f"nodes{i}"], propagate(weights[f"edges{i}"], x))])
    expected = softmax(linear(weights["out"], propagate(weights["edges3"], x)[-1:]))
    np.testing.assert_allclose(np.exp(jax.jit(method.apply)(variables, episode).log_probs), expected, atol=1e-6)


def test_inductive_controls():
    episode, _ = random_episode(dim=16)
    # The last query is constant, so it has no spread to divide by.
    episode = episode.replace(query=np.vstack([2 * episode.query + 3, np.full(16, 0.7)]))
    means = episode.support.reshape(3, 2, 16).mean(1)
    for control, prepare in ((nearest_mean, np.asarray), (nearest_mean_layernorm, normalise)):
        expected = -((prepare(episode.query)[:, None] - prepare(means)) ** 2).sum(-1) / 4
        np.testing.assert_allclose(control(episode), expected, atol=1e-10)


@pytest.mark.parametrize("offset", [0, 100])
def test_protonet_in_float32_bears_an_offset_common_to_all_features(offset):
    episode, _ = random_episode(shots=1, queries=20, dim=640)
    support, query = np.float32(episode.support + offset), np.float32(episode.query + offset)
    log_probs = ProtoNet(temperature=100.0).apply({}, episode.replace(support=support, query=query)).log_probs
    assert log_probs.dtype == np.float32
    np.testing.assert_allclose(np.exp(log_probs), assign(np.float64(query), np.float64(support), 100), atol=1e-4)


def test_transductive_controls():
    episode, _ = random_episode(queries=9, dim=16)
    query, support = normalise(episode.query), episode.support.reshape(3, 2, 16)
    means = normalise(support.mean(1))
    shares = assign(query, means, 1)
    for _ in range(50):
        shares /= shares.sum(0)
        shares /= shares.sum(1, keepdims=True)
    np.testing.assert_allclose(np.exp(sinkhorn(episode)), shares, atol=1e-10)

    for _ in range(3):
        means = normalise(normalise(support).sum(1) + assign(query, means, 2).T @ query / 4)
    np.testing.assert_allclose(softmax(soft_kmeans(episode)), assign(query, means, 4), atol=1e-10)


@pytest.mark.parametrize("method", [ProtoNet(), PGNN(), FEAT()], ids=lambda method: type(method).__name__)
def test_methods_of_class_means_ignore_unlabelled_supports(method):
    episode, truth = random_episode()
    more = episode.replace(
        support=np.vstack([episode.support, 9 * episode.query]), labels=np.append(episode.labels, [-1] * 4)
    )
    variables = random_variables(method, episode)
    with_them, without = (method.apply(variables, own, truth, False, method="loss") for own in (more, episode))
    np.testing.assert_allclose(with_them, without, atol=1e-10)
