"""Transductive EGNN and DPGN in PyTorch, written directly: 1×1 convolutions over every pair of nodes."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional


def blocks(widths: list[int], dropouts: list[float], score: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs, dropout in zip(widths[:-1], widths[1:], dropouts, strict=True):
        layers += [nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.LeakyReLU()]
        layers += [nn.Dropout2d(dropout)] if dropout else []
    return nn.Sequential(*layers, *([nn.Conv2d(widths[-1], 1, 1), nn.Sigmoid()] if score else []))


def relation(nodes: Tensor, kind: str) -> Tensor:
    """Pair features as [episodes, channels, nodes, nodes]."""
    if kind == "atrm":
        attention = torch.softmax(nodes @ nodes.mT / nodes.shape[-1] ** 0.5, -1)
        return (attention[..., None] * nodes[:, None]).permute(0, 3, 1, 2)
    difference = (nodes[:, :, None] - nodes[:, None]).permute(0, 3, 1, 2)
    return difference**2 if kind == "squared" else difference.abs()


def alike_and_eye(labels: Tensor) -> tuple[Tensor, Tensor]:
    return (labels[:, :, None] == labels[:, None]).float(), torch.eye(labels.shape[1], device=labels.device)


def rownorm(x: Tensor) -> Tensor:
    return functional.normalize(x, p=1, dim=-1)


def update_nodes(network: nn.Module, parts: list[Tensor]) -> Tensor:
    return network(torch.cat(parts, -1).mT[..., None])[..., 0].mT


def edge_loss(edges: Tensor, alike: Tensor, supports: int) -> Tensor:
    counted = torch.ones_like(alike)
    counted[:, :supports, :supports] = 0
    losses = functional.binary_cross_entropy(edges, alike, reduction="none")
    return sum((losses * kind).sum() / kind.sum() for kind in (counted * alike, counted * (1 - alike)))


class EGNN(nn.Module):
    def __init__(self, config: ConfigDict, dim: int) -> None:
        super().__init__()
        self.supports = config.episode.ways * config.episode.shots
        self.kind, dropouts = "atrm" if config.method.atrm else "absolute", (config.method.dropout,) * 2 + (0.0,)
        inputs = zip((dim, 96, 96), dropouts, strict=True)
        self.nodes = nn.ModuleList(blocks([3 * width, 192, 96], [0, dropout]) for width, dropout in inputs)
        self.edges = nn.ModuleList(blocks([96, 192, 192, 96, 96], [dropout] * 4, True) for dropout in dropouts)

    def forward(self, nodes: Tensor, _early: Tensor, labels: Tensor) -> Tensor:
        (alike, eye), s = alike_and_eye(labels), self.supports
        edges = torch.full((len(nodes), 2, *eye.shape), 0.5, device=nodes.device)
        edges[:, :, :s, :s] = torch.stack([alike, 1 - alike], 1)[:, :, :s, :s]
        loss = 0
        for node_network, edge_network, weight in zip(self.nodes, self.edges, (0.5, 0.5, 1), strict=True):
            edges = edges * (1 - eye)
            nodes = update_nodes(node_network, [nodes, *(rownorm(edges) @ nodes[:, None]).unbind(1)])
            scores = edge_network(relation(nodes, self.kind))
            edges = rownorm(torch.cat([scores, 1 - scores], 1) * edges) * edges.sum(-1, keepdim=True)
            edges = edges + torch.stack([eye, 0 * eye]) + 1e-6
            edges = edges / edges.sum(1, keepdim=True)
            loss = loss + weight * edge_loss(edges[:, 0], alike, s) / 3
        return loss


class DPGN(nn.Module):
    def __init__(self, config: ConfigDict, dim: int) -> None:
        super().__init__()
        self.ways, settings = config.episode.ways, config.method
        self.supports = supports = self.ways * config.episode.shots
        self.kind, dropouts = "atrm" if settings.atrm else "squared", (settings.dropout,) * 5 + (0.0,)
        self.distribution_weight, self.loss_layers = settings.distribution_weight, settings.loss_layers or range(1, 7)
        rates = (settings.dropout, *dropouts)
        self.point_edges = nn.ModuleList(blocks([dim, 2 * dim, dim], [rate, 0], True) for rate in rates)
        widths = [supports, 2 * supports, supports]
        self.distribution_edges = nn.ModuleList(blocks(widths, [rate, 0], True) for rate in dropouts)
        self.distributions = nn.ModuleList(nn.Linear(2 * supports, supports) for _ in dropouts)
        self.points = nn.ModuleList(blocks([2 * dim, 2 * dim, dim], [0, rate]) for rate in dropouts[:-1])

    def forward(self, points: Tensor, early: Tensor, labels: Tensor) -> Tensor:
        (alike, eye), s = alike_and_eye(labels), self.supports

        def edge(network: nn.Module, pairs: Tensor, edges: Tensor) -> Tensor:
            edges = edges * (1 - eye)
            return rownorm(rownorm(network(pairs)[:, 0] * edges) * edges.sum(-1, keepdim=True) + eye + 1e-6)

        distribution_edges = torch.full_like(alike, 1 / s)
        distribution_edges[:, :s, :s], distribution_edges[:, s:, s:] = alike[:, :s, :s], eye[s:, s:]
        distributions, members = distribution_edges[..., :s], functional.one_hot(labels[:, :s], self.ways).float()
        point_edges, loss = edge(self.point_edges[0], relation(early, self.kind), distribution_edges), 0
        for i, weight in enumerate((0.2,) * 5 + (1,)):
            squared = relation(points, "squared")
            pairs = squared if self.kind == "squared" else relation(points, self.kind)
            point_edges = edge(self.point_edges[i + 1], pairs, point_edges)
            gathered = torch.cat([point_edges[..., :s], distributions], -1)
            distributions = functional.leaky_relu(self.distributions[i](gathered))
            distribution_edges = edge(
                self.distribution_edges[i], relation(distributions, "squared"), distribution_edges
            )
            if i < len(self.points):
                points = update_nodes(self.points[i], [points, rownorm(distribution_edges * (1 - eye)) @ points])
            if i + 1 in self.loss_layers:
                node_loss = functional.cross_entropy((-squared.sum(1)[:, s:, :s] @ members).mT, labels[:, s:])
                losses = edge_loss(point_edges, alike, s) + 0.1 * node_loss
                if self.distribution_weight:
                    losses = losses + self.distribution_weight * edge_loss(distribution_edges, alike, s)
                loss = loss + weight * losses / len(self.loss_layers)
        return loss
