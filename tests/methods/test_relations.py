import jax
import numpy as np
import pytest

from fsl_jax.methods import ATRM, Difference
from fsl_jax.methods.layers import Block, PairScorer
from tests.helpers import assert_trees_close

pytestmark = pytest.mark.usefixtures("float64")
NODES = np.random.default_rng(0).normal(size=(2, 5, 4))
FORMULAS = {
    Difference(): lambda a, v_i, v_j: abs(v_i - v_j),
    Difference(squared=True): lambda a, v_i, v_j: (v_i - v_j) ** 2,
    ATRM(): lambda a, v_i, v_j: a * v_j,
    ATRM(released=True): lambda a, v_i, v_j: a * abs(v_i),
}


@pytest.mark.parametrize("relation", FORMULAS, ids=str)
def test_formula(relation):
    v = NODES[1]
    a = np.exp(v @ v.T / 2) / np.exp(v @ v.T / 2).sum(axis=1, keepdims=True)
    expected = [[FORMULAS[relation](a[i, j], v[i], v[j]) for j in range(5)] for i in range(5)]
    np.testing.assert_allclose(relation(NODES)[1], expected, atol=1e-12)


@pytest.mark.parametrize("relation", FORMULAS, ids=str)
def test_the_savings_change_no_score_statistic_or_gradient(relation):
    """As a plain function, the same relation is computed for every pair."""
    fast, dense = (PairScorer(own, (6, 3), (0.0, 0.0), None) for own in (relation, lambda nodes: relation(nodes)))
    variables = jax.tree.map(np.float64, dense.init(jax.random.key(0), NODES, False))

    def outcome(scorer):
        def total(variables, nodes):
            scores, statistics = scorer.apply(variables, nodes, True, mutable="batch_stats")
            return (scores * np.arange(25).reshape(5, 5)).sum(), (scores, statistics)

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))(variables, NODES)

    assert_trees_close(outcome(fast), outcome(dense), atol=1e-9)


def test_dropout_takes_whole_channels_from_whole_graphs():
    y, _ = Block(32, dropout=0.5).init_with_output(jax.random.key(0), NODES, True)
    dropped = np.asarray(y == 0)
    assert (dropped == dropped[:, :1]).all()
    assert (dropped[0] != dropped[1]).any()
