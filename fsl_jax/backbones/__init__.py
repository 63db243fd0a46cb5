"""Networks that turn images into features: `backbone(images, train) -> Features`."""

import flax.linen as nn

from fsl_jax.backbones.conv4 import Conv4
from fsl_jax.backbones.features import Features
from fsl_jax.backbones.resnet12 import ResNet12

BACKBONES: dict[str, type[nn.Module]] = {"conv4": Conv4, "resnet12": ResNet12}

__all__ = ["BACKBONES", "Conv4", "Features", "ResNet12"]
