"""The backbones in PyTorch, layer by layer. Each returns its `last` and `early` features."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional


def conv_norm(inputs: int, outputs: int, size: int = 3, padding: int | None = None) -> nn.Sequential:
    """Without a bias, which batch norm would cancel."""
    padding = size // 2 if padding is None else padding
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, padding=padding, bias=False), nn.BatchNorm2d(outputs))


def head(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, 128), nn.BatchNorm1d(128))


def flatten(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1)


class Conv4(nn.Module):
    def __init__(self, config: ConfigDict) -> None:
        super().__init__()
        blocks = (nn.Sequential(conv_norm(inputs, 64), nn.ReLU(True), nn.MaxPool2d(2)) for inputs in (3, 64, 64, 64))
        self.blocks, self.flat = nn.Sequential(*blocks), config.backbone.pooling == "flatten"
        self.dim = 64 * (config.data.image_size // 16) ** 2 if self.flat else 64

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        x = self.blocks(x)
        return flatten(x) if self.flat else x.mean((2, 3)), None


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int, sizes: tuple[int, int, int], slope: float) -> None:
        super().__init__()
        first, second, third = (conv_norm(x, width, k) for x, k in zip((inputs, width, width), sizes, strict=True))
        self.path = nn.Sequential(first, nn.LeakyReLU(slope, True), second, nn.LeakyReLU(slope, True), third)
        self.shortcut, self.slope = conv_norm(inputs, width, 1), slope

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu_(self.path(x) + self.shortcut(x), self.slope)


class DropBlock(nn.Module):
    """At its final rate, which costs the same as any other."""

    def __init__(self, rate: float, size: int) -> None:
        super().__init__()
        self.rate, self.size = rate, size

    def forward(self, x: Tensor) -> Tensor:
        side, size = x.shape[-1], min(self.size, x.shape[-1])
        chance = self.rate * side**2 / (size * (side - size + 1)) ** 2
        corners = torch.rand_like(x[..., size - 1 :, size - 1 :], dtype=torch.float32) < chance
        keep = 1 - functional.max_pool2d(functional.pad(corners.float(), [size - 1] * 4), size, stride=1)
        return x * (keep / keep.mean()).to(x.dtype)


class ResNet12(nn.Module):
    dim = 640

    def __init__(self, config: ConfigDict) -> None:
        super().__init__()
        rate, self.blocks = config.backbone.dropout, nn.Sequential()
        for i, (inputs, width) in enumerate([(3, 64), (64, 160), (160, 320), (320, 640)]):
            drop = nn.Dropout(rate) if i < 2 else DropBlock(rate, config.backbone.dropblock_size)
            self.blocks.extend([Residual(inputs, width, (3, 3, 3), 0.1), nn.MaxPool2d(2), drop])

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.blocks(x).mean((2, 3)), None


class EGNNConvNet(nn.Module):
    dim = 128

    def __init__(self, config: ConfigDict) -> None:
        super().__init__()
        self.blocks = nn.Sequential()
        for inputs, width, padding, rate in [(3, 64, 1, 0), (64, 96, 0, 0), (96, 128, 1, 0.4), (128, 256, 1, 0.5)]:
            self.blocks.extend([conv_norm(inputs, width, 3, padding), nn.MaxPool2d(2), nn.LeakyReLU(0.2, True)])
            self.blocks.extend([nn.Dropout2d(rate)] if rate else [])
        self.head = head(256 * ((config.data.image_size // 2 - 2) // 8) ** 2)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        return self.head(flatten(self.blocks(x))), None


class DPGNResNet12(nn.Module):
    dim = 128

    def __init__(self, config: ConfigDict) -> None:
        super().__init__()
        *early, self.fourth = (
            nn.Sequential(Residual(inputs, width, (1, 3, 1), 0.2), nn.MaxPool2d(3, 2, 1))
            for inputs, width in [(64, 64), (64, 128), (128, 256), (256, 512)]
        )
        self.blocks = nn.Sequential(conv_norm(3, 64), nn.LeakyReLU(inplace=True), *early)
        self.last, self.early = head(512), head(256 * (-(-config.data.image_size // 8) // 2) ** 2)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.blocks(x)
        return self.last(self.fourth(x).mean((2, 3))), self.early(flatten(functional.max_pool2d(x, 2)))


BACKBONES = {"conv4": Conv4, "resnet12": ResNet12, "egnn_convnet": EGNNConvNet, "dpgn_resnet12": DPGNResNet12}
