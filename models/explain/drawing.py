"""Drawing one curve or calibration on a pair of axes. Names and levels are never read as math."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from monoreg.encoding.columns import Category, Column, Date, Ordered
from monoreg.models.explain.curves import MOST_LEVELS, Curve, is_special
from monoreg.models.explain.outcomes import Outcome

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

BLUE, GREY, RED = "#1f5fa8", "#7a7f87", "#c0392b"
_MARKS = {1: " ↑", -1: " ↓", "valley": " ↓↑", "peak": " ↑↓", 0: ""}


def new_figure(width: float, height: float, layout: Any = "constrained") -> Figure:
    """A figure that pyplot does not hold."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout=layout)


def tidy(axes: Axes) -> Axes:
    """The axes with two spines and small labels."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def is_constrained(column: Column) -> bool:
    """Whether the column has a direction or a shape."""
    return bool(column.direction or column.shape)


def column_title(column: Column) -> str:
    """The name, with arrows for the constraint."""
    return _shorten(column.name, 30) + _MARKS[column.shape or column.direction]


def label_ticks(axes: Axes, ticks: Any, labels: Sequence[str], room: int = 28) -> None:
    """Text along the x axis, slanted if it has more than `room` characters."""
    labels = [_shorten(label, 16) for label in labels]
    slanted = sum(map(len, labels)) > room
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if slanted else {}
    axes.set_xticks(ticks, labels, parse_math=False, **slant)


def draw_curve(axes: Axes, curve: Curve) -> None:
    """The mean over the rows, and a band that holds the middle 80% of them."""
    column, apart = curve.column, is_special(curve.column, curve.grid)
    for place, (code, responses) in enumerate(
        zip(curve.grid[apart], curve.responses.T[apart], strict=True)
    ):
        colour, cell = (RED, "missing") if np.isnan(code) else (f"C{place + 4}", f"{code:g}")
        axes.axhline(responses.mean(), color=colour, linestyle=":", linewidth=1, label=f"if {cell}")
    if apart.any():
        axes.legend(frameon=False, fontsize=7)
    _, grid, responses = curve.without_special()
    mean, (low, high) = responses.mean(0), np.quantile(responses, [0.1, 0.9], axis=0)
    colour = BLUE if is_constrained(column) else GREY
    places = column.write(grid) if isinstance(column, Date) else grid
    if isinstance(column, Category):
        axes.vlines(places, low, high, color=colour, alpha=0.25, linewidth=5)
        axes.plot(places, mean, "o", color=colour, markersize=4)
    else:
        axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(places, mean, color=colour, marker="o" if len(grid) < 13 else "", markersize=3)
    _label_values(tidy(axes), column, grid)


def draw_calibration(axes: Axes, outcome: Outcome) -> None:
    """Observed against predicted, in up to ten groups of equal weight."""
    groups = outcome.by_prediction()
    centres = [group.mean(group.expected) for group in groups]
    low, middle, high = np.transpose([group.observed() for group in groups])
    axes.vlines(centres, low, high, color=BLUE, alpha=0.5)
    axes.plot(centres, middle, "o-", color=BLUE, label="observed, with its 95% interval")
    axes.axline((centres[0], centres[0]), slope=1, color=GREY, linestyle=":", label="ideal")
    tidy(axes).set(xlabel="predicted", ylabel="observed")
    axes.legend(frameon=False, fontsize=8, loc="upper left")


def _shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _label_values(axes: Axes, column: Column, grid: np.ndarray) -> None:
    from matplotlib.ticker import StrMethodFormatter

    if isinstance(column, Category | Ordered):
        ticks = grid[:: math.ceil(len(grid) / MOST_LEVELS)]
        label_ticks(axes, ticks, [level or "(missing)" for level in column.write(ticks)])
    elif isinstance(column, Date):
        axes.tick_params("x", labelrotation=35)
    elif len(grid) and grid[0] >= 0 and grid[-1] > 20 * np.median(grid) > 0:
        # A long tail: linear near 0 and logarithmic beyond, or most rows would share one pixel.
        axes.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(np.quantile(grid[1:], 0.05))))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.set_xlim(grid[0], grid[-1])
    else:
        axes.locator_params("x", nbins=5)
