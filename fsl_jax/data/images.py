"""Decoding an image file to the RGB pixels that a viewer shows."""

import io

import numpy as np
from jaxtyping import UInt8
from PIL import Image, ImageOps

Pixels = UInt8[np.ndarray, "height width 3"]

# Some cannot be decoded. They are listed so that they are reported, and not silently left out.
SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic", ".heif")
# Pillow would otherwise try every format it knows, and it decodes EPS by running Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")


def decode(content: bytes) -> Image.Image:
    """Applies the EXIF orientation, scales 16 bits to 8 and shows transparency over white."""
    image: Image.Image = Image.open(io.BytesIO(content), formats=FORMATS)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I;16"):
        image = _to_8_bits(image)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def square(image: Image.Image, size: int) -> Pixels:
    """Resizes the shorter side to `size` and keeps the centre."""
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(image)


def _to_8_bits(image: Image.Image) -> Image.Image:
    grey = np.asarray(image)
    grey = np.where(grey == image.info.get("transparency"), 65535, grey)
    return Image.fromarray((grey >> 8).astype(np.uint8))
