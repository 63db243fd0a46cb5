"""Other people's text, such as class names, drawn as it is written."""

import functools
import unicodedata
from typing import Any

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

FONT = "DejaVu Sans"  # Ships with matplotlib, so figures look the same on every machine.
SMALL, NORMAL, LARGE = 6.5, 7.5, 8.5  # Points.
# These draw placeholders, or TeX's symbols in the places of other characters.
MISLEADING_FONTS = ("Last Resort", "LastResort", ".", "cm", "STIXNonUnicode", "STIXSize", "Adobe Blank")


def legible(text: object) -> str:
    """`text` with an escape such as \\u732b for each character that no installed font can draw."""
    composed = unicodedata.normalize("NFC", str(text))
    return "".join(c if _family_with(c) else c.encode("unicode_escape").decode() for c in composed)


def literal(text: str, size: float = NORMAL) -> dict[str, Any]:
    """The settings with which matplotlib draws a `legible` text as it stands, and not as a formula."""
    return {"fontfamily": _families(text), "fontsize": size, "parse_math": False, "usetex": False}


def inches(text: str, size: float = NORMAL) -> float:
    """The width of one line of `legible` text."""
    font = font_manager.FontProperties(family=_families(text), size=size)
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] / 72


def shorten(name: object, width: float, size: float = NORMAL) -> str:
    """A name, made legible and cut to `width` inches. It loses its middle, as names tend to differ at an end."""
    name = unicodedata.normalize("NFC", str(name))
    text, kept = legible(name), len(name)
    while kept > 1 and (needed := inches(text, size)) > width:
        kept = max(min(kept - 1, int(kept * width / needed)), 1)
        text = legible(name[: kept - kept // 2] + "…" + name[len(name) - kept // 2 :])
    return text


def _families(text: str) -> list[str]:
    return [FONT, *sorted({family for c in text if (family := _family_with(c))} - {FONT})]


@functools.cache
def _family_with(character: str) -> str | None:
    if unicodedata.category(character) in ("Cc", "Cs"):  # Control codes, and the bytes of undecodable file names.
        return None
    return next((name for name in _installed() if ord(character) in _characters(name)), None)


@functools.cache
def _installed() -> list[str]:
    upright = {font.name for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400}
    return [FONT, *sorted(name for name in upright if not name.startswith(MISLEADING_FONTS))]


@functools.cache
def _characters(family: str) -> frozenset[int]:
    try:
        font = FT2Font(font_manager.findfont(font_manager.FontProperties(family=[family])))
    except (OSError, RuntimeError):  # One broken font file should not cost the figure.
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())
