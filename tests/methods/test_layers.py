import jax
import numpy as np

from fsl_jax.methods.layers import NodeUpdate


def test_each_episode_drops_its_own_channels_in_all_its_nodes():
    nodes = np.broadcast_to(np.random.default_rng(0).normal(size=(1, 6, 8)), (2, 1, 6, 8))
    edges = [np.ones((1, 6, 6))]
    variables = NodeUpdate(64, 0.5, None).init(jax.random.key(0), nodes[0], edges, False)

    def update(nodes, key):
        return NodeUpdate(64, 0.5, "episode").apply(variables, nodes, edges, True, rngs=key, mutable=True)[0][0]

    keys = {"dropout": jax.random.split(jax.random.key(1))}
    dropped = np.asarray(jax.vmap(update, axis_name="episode")(nodes, keys) == 0)
    assert (dropped == dropped[:, :1]).all()
    assert (dropped[0] != dropped[1]).any()
    assert 0.3 < dropped.mean() < 0.7
