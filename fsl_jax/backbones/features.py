"""What every backbone takes and returns."""

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Num

Images = Num[Array, "batch height width 3"]
Colour = tuple[float, float, float]
POOLINGS = ("mean", "max", "flatten")


@struct.dataclass
class Features:
    """A backbone's output: one vector per image."""

    last: Float[Array, "batch dim"]


def normalise(images: Images, mean: Colour, std: Colour) -> Float[Array, "batch height width 3"]:
    """Standardises RGB images given as integers from 0 to 255 or as floats from 0 to 1."""
    if jnp.issubdtype(images.dtype, jnp.integer):
        images = images / 255
    return (images - jnp.array(mean)) / jnp.array(std)


def pool_features(maps: Float[Array, "batch height width channels"], pooling: str) -> Features:
    """Turns the last feature maps into vectors by `mean`, `max` or `flatten`, in at least float32."""
    maps = maps.astype(jnp.promote_types(maps.dtype, jnp.float32))
    match pooling:
        case "mean":
            return Features(maps.mean(axis=(1, 2)))
        case "max":
            return Features(maps.max(axis=(1, 2)))
        case "flatten":
            return Features(maps.reshape(len(maps), -1))
    raise ValueError(f"pooling is {pooling!r}; use one of {POOLINGS}.")
