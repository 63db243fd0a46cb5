"""Decoding an image file to the RGB pixels that a viewer shows."""

import functools
import io
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pillow_heif
from jaxtyping import UInt8
from PIL import Image, ImageOps

Pixels = UInt8[np.ndarray, "height width 3"]

SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic", ".heif")
# Pillow would otherwise try every format it knows, and it decodes EPS by running Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "HEIF")
# The largest phone photos have 200 million.
MOST_PIXELS = 256_000_000
# That many pixels, uncompressed, with four 16-bit channels.
MOST_BYTES = 2**31
# Where a PNG file gives it.
PNG_BIT_DEPTH = 24
# A thinner strip, resized whole, could take gigabytes.
LONGEST_ASPECT = 100
BICUBIC = Image.Resampling.BICUBIC


class Box(NamedTuple):
    """A part of an image, in pixels or, if `relative`, in shares of its sides."""

    left: float
    top: float
    right: float
    bottom: float
    relative: bool = False


def open_image(content: bytes) -> Image.Image:
    """Reads the header alone, and refuses an image past the limit."""
    _set_up_pillow()
    too_large = ValueError(f"it is larger than the limit of {MOST_PIXELS // 10**6} megapixels")
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.DecompressionBombError:
        raise too_large from None
    if image.width * image.height > MOST_PIXELS:
        raise too_large
    if image.format == "PNG" and image.mode in ("L", "RGB") and "transparency" in image.info:
        image.info["transparency"] = _key_in_8_bits(image.info["transparency"], bits=content[PNG_BIT_DEPTH])
    return image


def as_seen(image: Image.Image) -> Image.Image:
    """Applies the EXIF orientation, scales 16 bits to 8 and shows transparency over white."""
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def crop(image: Image.Image, box: Box) -> Image.Image:
    """The part of the box that lies inside the image. Some of CUB's reach past an edge."""
    sides = np.tile(image.size, 2)
    left, top, right, bottom = np.clip(np.rint(box[:4] * (sides if box.relative else np.ones(4))), 0, sides)
    if not (left < right and top < bottom):
        raise ValueError("its bounding box is empty")
    return image.crop((left, top, right, bottom))


def square(image: Image.Image, size: int, resize: str = "fit") -> Pixels:
    """The image at `size` × `size` pixels, by one of `RESIZINGS`."""
    return np.asarray(image if image.size == (size, size) else RESIZINGS[resize](image, size))


def enlarge(pixels: Pixels, size: int) -> Pixels:
    return pixels if len(pixels) == size else square(Image.fromarray(pixels), size)


def _fit(image: Image.Image, size: int) -> Image.Image:
    """Resizes the central square."""
    return ImageOps.fit(image, (size, size), BICUBIC)


def _resize_and_crop(
    kernel: Image.Resampling, whole: Callable[[float], int], image: Image.Image, size: int
) -> Image.Image:
    """Resizes the shorter side to `size`, then keeps the centre. Libraries differ in how they make a margin `whole`."""
    if max(image.size) > LONGEST_ASPECT * min(image.size):
        return _fit(image, size)
    width, height = (size * side // min(image.size) for side in image.size)
    left, top = whole((width - size) / 2), whole((height - size) / 2)
    return image.resize((width, height), kernel).crop((left, top, left + size, top + size))


# The first is ours. The others repeat, pixel for pixel, what weights from elsewhere were trained with.
RESIZINGS: dict[str, Callable[[Image.Image, int], Image.Image]] = {
    "fit": _fit,
    "transformers": functools.partial(_resize_and_crop, BICUBIC, math.floor),
    "torchvision_bilinear": functools.partial(_resize_and_crop, Image.Resampling.BILINEAR, round),
    "torchvision_bicubic": functools.partial(_resize_and_crop, BICUBIC, round),
    "stretch": lambda image, size: image.resize((size, size), BICUBIC),
    "stretch_lanczos": lambda image, size: image.resize((size, size), Image.Resampling.LANCZOS),
}


@functools.cache
def _set_up_pillow() -> None:
    """Both settings are Pillow's for the whole process. Its own limit refuses a 200-megapixel photo."""
    pillow_heif.register_heif_opener()
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)


def _key_in_8_bits(key: int | tuple[int, ...], bits: int) -> int | tuple[int, ...]:
    """Pillow scales a PNG's pixels, but not the one colour that it marks as transparent."""
    if isinstance(key, tuple):
        return tuple(channel >> (bits - 8) for channel in key)
    return key % 2**bits * 255 // (2**bits - 1)


def _to_8_bits(image: Image.Image) -> Image.Image:
    grey = np.asarray(image)
    grey = np.where(grey == image.info.get("transparency"), 65535, grey)
    return Image.fromarray((grey >> 8).astype(np.uint8))
