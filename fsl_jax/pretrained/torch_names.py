"""What the authors of FEAT, EGNN and DPGN call each of our weights."""

from fsl_jax.pretrained.conversion import Names, Weights, linear, norm

BLOCKS = (1, 2, 3, 4)


def conv4() -> Names:
    names: Names = {}
    for i in BLOCKS:
        ours, theirs = f"backbone/block{i}", f"encoder.{i - 1}"
        names |= linear(ours, f"{theirs}.0") | norm(ours, f"{theirs}.1", "shift")
    return names


def resnet12() -> Names:
    return _residual_blocks("downsample.0", "downsample.1")


def egnn_convnet() -> Names:
    names = _head("last", "layer_last")
    for i in BLOCKS:
        names |= linear(f"backbone/conv{i}", f"encoder.conv_{i}.0") | norm(f"backbone/norm{i}", f"encoder.conv_{i}.1")
    return names


def dpgn_resnet12() -> Names:
    stem = linear("backbone/stem", "encoder.conv1") | norm("backbone/stem_norm", "encoder.bn1")
    return stem | _residual_blocks("conv", "bn") | _head("last", "layer_last") | _head("early", "layer_second")


def egnn(layers: int) -> Names:
    names: Names = {}
    for i in range(layers):
        nodes, edges = f"gnn.edge2node_net{i}.network", f"gnn.node2edge_net{i}.sim_network"
        for ours, theirs, blocks in ((f"nodes{i + 1}", nodes, 2), (f"edges{i + 1}", edges, 4)):
            for k in range(blocks):
                names |= _block(f"{ours}/block{k + 1}", f"{theirs}.conv{k}", f"{theirs}.norm{k}")
        names |= linear(f"method/edges{i + 1}/score", f"{edges}.conv_out")
    return names


def dpgn(generations: int, weights: Weights) -> Names:
    def sequence(ours: str, theirs: str) -> Names:
        # PyTorch numbers the layers, and a dropout layer takes a number too.
        step = 3 if f"{theirs}.3.weight" in weights else 4
        first, second = (
            _block(f"{ours}/block{k + 1}", f"{theirs}.{step * k}", f"{theirs}.{step * k + 1}") for k in (0, 1)
        )
        return first | second | linear(f"method/{ours}/score", f"{theirs}.{2 * step}")

    names = sequence("point_edges0", "gnn.initial_edge.point_sim_transform")
    for i in range(generations):
        names |= linear(f"method/distributions{i + 1}", f"gnn.point2distribution_generation_{i}.p2d_transform.0")
        names |= sequence(f"points{i + 1}", f"gnn.distribution2point_generation_{i}.point_node_transform")
        for graph in ("point", "distribution"):
            names |= sequence(f"{graph}_edges{i + 1}", f"gnn.{graph}_sim_generation_{i}.point_sim_transform")
    return names


def _residual_blocks(shortcut: str, shortcut_norm: str) -> Names:
    names: Names = {}
    for i in BLOCKS:
        ours, theirs = f"backbone/block{i}", f"encoder.layer{i}.0"
        for k in (1, 2, 3):
            names |= linear(f"{ours}/conv{k}", f"{theirs}.conv{k}") | norm(f"{ours}/norm{k}", f"{theirs}.bn{k}")
        names |= linear(f"{ours}/shortcut", f"{theirs}.{shortcut}")
        names |= norm(f"{ours}/shortcut_norm", f"{theirs}.{shortcut_norm}")
    return names


def _head(ours: str, theirs: str) -> Names:
    return linear(f"backbone/{ours}", f"encoder.{theirs}.0") | norm(f"backbone/{ours}_norm", f"encoder.{theirs}.1")


def _block(ours: str, convolution: str, batch_norm: str) -> Names:
    return linear(f"method/{ours}/linear", convolution) | norm(f"method/{ours}", batch_norm, "shift")


BACKBONES = {names.__name__: names() for names in (conv4, resnet12, egnn_convnet, dpgn_resnet12)}
