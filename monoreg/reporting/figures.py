"""Making figures, and writing them as SVG in which text stays text.

matplotlib is imported only once a figure is made, so that scoring does not wait for it.
"""

from __future__ import annotations

import base64
import io
import re
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, GREY, RED = "#1f5fa8", "#7a7f87", "#c0392b"
_NOT_ALLOWED_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def new_figure(
    width: float, height: float, layout: Literal["constrained"] | None = "constrained"
) -> Figure:
    """A figure of this many inches, which pyplot does not hold. It keeps users' text as text."""
    from monoreg.reporting.text_figure import TextFigure

    return TextFigure(figsize=(width, height), layout=layout)


def tidy(axes: Axes) -> Axes:
    """The axes with two spines and small labels."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def svg_text(figure: Figure) -> str:
    """The figure as SVG. The same figure always gives the same text."""
    from monoreg.reporting.text_figure import text_as_text

    written = io.StringIO()
    with text_as_text():
        figure.savefig(written, format="svg", metadata={"Date": None})
    return _NOT_ALLOWED_IN_XML.sub(" ", written.getvalue())


def data_url(svg: str) -> str:
    """An SVG as the `src` of an image, so that a page needs no other file."""
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
