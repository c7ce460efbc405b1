"""The size and lettering of the reports' plots, and turning one into a `data:` URL of an SVG image.

A plot is drawn at the width of a phone, so that its letters are not shrunk there. One that gains
from more room is drawn a second time, for a desktop and for paper.
"""

import base64
import io
from collections.abc import Callable
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

NARROW, WIDE = 3.4, 8.0
"""In inches, of 96 pixels each."""
LETTER_POINTS = 9
BLUE, ORANGE, GREY, PALE = "#0b5cad", "#c2500a", "#6b7280", "#e5e7eb"


class TwoWidths(NamedTuple):
    narrow: str
    wide: str

    @classmethod
    def of(cls, draw: Callable[[float], str]) -> "TwoWidths":
        return cls(draw(NARROW), draw(WIDE))


def new_axes(x: str, y: str, width: float = NARROW, height: float = 3.5) -> Axes:
    axes = Figure(figsize=(width, height), layout="constrained").add_subplot()
    axes.set_xlabel(x, fontsize=LETTER_POINTS)
    axes.set_ylabel(y, fontsize=LETTER_POINTS)
    axes.tick_params(labelsize=LETTER_POINTS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color=PALE)
    axes.set_axisbelow(True)
    return axes


def with_legend(axes: Axes, columns: int = 1) -> str:
    """Returns the image, with a legend beneath the plot, where it can cover nothing."""
    assert isinstance(axes.figure, Figure)
    axes.figure.legend(
        loc="outside lower center", ncols=columns, fontsize=LETTER_POINTS, frameon=False
    )
    return image(axes.figure)


def image(figure: Figure) -> str:
    """The same plot always gives the same bytes."""
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "riskhooks"}):
        figure.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
