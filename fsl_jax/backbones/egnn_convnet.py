"""The ConvNet that EGNN (Kim et al., 2019) trains with."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from fsl_jax.backbones.features import MINI_MEAN, MINI_STD, Backbone, Colour, Features, Images, normalise
from fsl_jax.backbones.layers import BatchNorm, conv_kernel, head


class EGNNConvNet(Backbone):
    """Four widening convolution blocks, the second unpadded, then a linear layer to 128 features."""

    dtype: DTypeLike = jnp.float32
    mean: Colour = MINI_MEAN
    std: Colour = MINI_STD

    smallest_image = 20

    @nn.compact
    def __call__(self, images: Images, train: bool = False) -> Features:
        x = normalise(images, self.mean, self.std).astype(self.dtype)
        for i, (width, dropout) in enumerate([(64, 0.0), (96, 0.0), (128, 0.4), (256, 0.5)], 1):
            kernel = conv_kernel(self, f"conv{i}", x, width)
            x = BatchNorm(width, name=f"norm{i}").between_conv_and_pool(x, kernel, train, padded=i != 2)
            x = nn.leaky_relu(x, 0.2)
            x = nn.Dropout(dropout, broadcast_dims=(1, 2), deterministic=not train)(x)
        return Features(head("last", x.reshape(len(x), -1), train))
