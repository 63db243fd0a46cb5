"""What all figures share: the page with its caption, the colours and the look of axes."""

import io
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsl_jax.figures.text import NORMAL, SMALL, legible, literal

WIDTH = 6.9  # Inches: the text width of a two-column paper.
DPI = 200
# Okabe and Ito's palette, which stays distinct under colour blindness, without its yellow.
COLOURS = BLUE, VERMILION, *_ = ("#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#000000")
GREY = "#666666"
LETTERS_PER_INCH, LINE_INCHES = 20, 0.115  # Of a caption.


class Page(Figure):
    """A figure that Jupyter shows by itself, which a plain one does only once pyplot is in use."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return render(self, "png"), {"width": round(110 * self.get_figwidth())}


def new_page(width: float, height: float, *sentences: str) -> Page:
    """A page with that many inches to draw in, above a caption."""
    lines = textwrap.wrap(legible(" ".join(filter(None, sentences))), int(LETTERS_PER_INCH * width))
    page = Page(figsize=(width, height + LINE_INCHES * len(lines)), dpi=DPI, layout="constrained")
    caption = "\n".join(lines)
    page.supxlabel(caption, x=0.05 / width, ha="left", linespacing=1.25, **literal(caption, SMALL))
    return page


def tidy(axes: Axes, x: str = "", y: str = "") -> None:
    axes.set_xlabel(x, fontsize=NORMAL)
    axes.set_ylabel(y, fontsize=NORMAL)
    axes.tick_params(labelsize=SMALL, length=2, width=0.5)
    axes.spines[:].set_linewidth(0.5)


def render(figure: Figure, kind: str) -> bytes:
    """The content of a `png` or `pdf` file. It holds no date, so the same figure gives the same bytes."""
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=DPI, metadata={"CreationDate": None} if kind == "pdf" else None)
    return content.getvalue()
