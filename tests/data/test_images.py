import io

import numpy as np
import pytest
from PIL import Image

from fsl_jax.data.images import decode, square


def decoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return np.asarray(decode(file.getvalue()))


@pytest.mark.parametrize(("mode", "format"), [("1", "PNG"), ("L", "BMP"), ("P", "GIF"), ("CMYK", "TIFF")])
def test_other_modes_become_rgb(mode, format):
    pixels = np.array([[[0] * 3, [255] * 3]], np.uint8)
    assert (decoded(Image.fromarray(pixels).convert(mode), format) == pixels).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_and_not_clipped(format):
    image = Image.fromarray(np.array([[0, 257 * 100, 65535]], np.uint16))
    assert decoded(image, format)[0, :, 0].tolist() == [0, 100, 255]


def test_transparency_shows_white_and_not_the_hidden_colour():
    image = Image.fromarray(np.array([[[255, 0, 0, 0], [0, 0, 255, 255]]], np.uint8))
    assert decoded(image).tolist() == [[[255, 255, 255], [0, 0, 255]]]


def test_exif_orientation_is_applied():
    upright = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (decoded(Image.fromarray(np.rot90(upright)), exif=exif) == upright).all()


def test_pixels_with_no_fixed_range_are_refused():
    with pytest.raises(ValueError, match="32-bit"):
        decoded(Image.fromarray(np.ones((2, 2), np.float32)), "TIFF")


def test_a_wide_image_is_cropped_and_not_squeezed():
    wide = np.zeros((40, 120, 3), np.uint8)
    wide[:, 30:90] = 200
    assert (square(Image.fromarray(wide), 16) == 200).all()
