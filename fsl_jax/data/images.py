"""Decoding an image file to the RGB pixels that a viewer shows."""

import functools
import io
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


def square(image: Image.Image, size: int) -> Pixels:
    """Resizes the shorter side to `size` and keeps the centre."""
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(image)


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
