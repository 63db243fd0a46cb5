"""The parts that config files are made of: a data set, then the chosen method's training."""

from ml_collections import ConfigDict

from fsl_jax.config.recipes import edge_methods, frozen, prototype_methods
from fsl_jax.config.recipes.datasets import cifar_fs, cub, mini_imagenet, omniglot, own_images, tiered_imagenet
from fsl_jax.methods import METHODS
from fsl_jax.methods.graphs import DenseGraphMethod
from fsl_jax.plan import always_frozen

__all__ = ["cifar_fs", "cub", "mini_imagenet", "omniglot", "own_images", "tiered_imagenet", "training"]


def training(config: ConfigDict) -> None:
    """Sets the method's hyper-parameters and its meta-training, for the config's budget."""
    family = edge_methods if issubclass(METHODS[config.method.name], DenseGraphMethod) else prototype_methods
    (family.paper if config.budget == "paper" and not always_frozen(config) else family.cpu)(config)
    if config.budget == "best":
        family.best(config)
        # Characters are not mirrored, and more passes through DINOv2 would cost hours.
        if config.pretrain.augment.flip and not always_frozen(config):
            # A shift's black border only suits a backbone that trained with one.
            config.backbone.views = "shifted" if config.pretrain.augment.shift else "mirrored"
    if always_frozen(config):
        frozen.adapt(config)
