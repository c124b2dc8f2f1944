"""Drawing one curve or calibration on a pair of axes. Names and levels are never read as math."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from monoreg.encoding.columns import ColumnEncoder
from monoreg.models.explain.curves import MOST_LEVELS, Curve
from monoreg.models.explain.outcomes import ActualVsExpected
from monoreg.reporting.figures import BLUE, GREY, RED, tidy
from monoreg.schema.column import Column

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ARROWS = {1: " ↑", -1: " ↓", "valley": " ↓↑", "peak": " ↑↓", 0: ""}
_CURVATURES = {1: " (convex)", -1: " (concave)", 0: ""}
_LONGEST_TICK = 26  # characters, which hold a range of two dates
_LONG_TAIL = 20  # times the median. On a linear axis, half the rows would then share a few pixels.


def is_constrained(encoder: ColumnEncoder) -> bool:
    """Whether the column has a direction or a shape."""
    return bool(encoder.direction or encoder.shape or encoder.curvature)


def column_title(encoder: ColumnEncoder) -> str:
    """The name, with marks for the constraint."""
    arrows = _ARROWS[encoder.shape or encoder.direction]
    return _shorten(encoder.name, 30) + arrows + _CURVATURES[encoder.curvature]


def label_ticks(axes: Axes, ticks: Any, labels: Sequence[str], room: int = 28) -> None:
    """Text along the x axis, slanted unless `room` characters give each the longest one's place."""
    labels = [_shorten(label, _LONGEST_TICK) for label in labels]
    slanted = max(map(len, labels), default=0) * len(labels) > room
    slant: dict[str, Any] = (
        {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axes.set_xticks(ticks, labels, parse_math=False, **slant)


def draw_curve(axes: Axes, curve: Curve) -> None:
    """The mean over the rows, and a band that holds the middle 80% of them."""
    column = curve.encoder.column
    _draw_special_codes(axes, curve)
    curve = curve.without_special()
    mean, (low, high) = curve.responses.mean(0), np.quantile(curve.responses, [0.1, 0.9], axis=0)
    colour = BLUE if is_constrained(curve.encoder) else GREY
    places = curve.grid if column.has_levels else curve.values
    if not column.is_ordered:  # The commonest levels may have any codes.
        places = np.arange(len(curve.grid))
    if column.is_ordered:
        marker = "o" if len(places) <= MOST_LEVELS else ""
        axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(places, mean, color=colour, marker=marker, markersize=3)
    else:
        axes.vlines(places, low, high, color=colour, alpha=0.25, linewidth=5)
        axes.plot(places, mean, "o", color=colour, markersize=4)
    _label_values(tidy(axes), column, curve.grid, places)


def draw_calibration(axes: Axes, outcome: ActualVsExpected) -> None:
    """Observed against predicted, in up to ten groups of equal weight."""
    groups = outcome.by_prediction()
    centres = [group.mean(group.expected) for group in groups]
    low, middle, high = np.transpose([group.observed() for group in groups])
    axes.vlines(centres, low, high, color=BLUE, alpha=0.5)
    axes.plot(centres, middle, "o-", color=BLUE, label="observed, with its 95% interval")
    axes.axline((centres[0], centres[0]), slope=1, color=GREY, linestyle=":", label="ideal")
    tidy(axes).set(xlabel="predicted", ylabel="observed")
    axes.legend(frameon=False, fontsize=8, loc="upper left")


def _draw_special_codes(axes: Axes, curve: Curve) -> None:
    """A level line for missing cells and for each special code, which have no place on the axis."""
    column = curve.encoder.column
    (apart,) = np.nonzero(~column.in_order(curve.grid))
    for number, point in enumerate(apart):
        code, mean = curve.grid[point], curve.responses[:, point].mean()
        colour = RED if np.isnan(code) else f"C{number + 4}"  # The first four are blue to red.
        cell = "missing" if np.isnan(code) else column.label(code)
        axes.axhline(mean, color=colour, linestyle=":", linewidth=1, label=f"if {cell}")
    if len(apart):
        for text in axes.legend(frameon=False, fontsize=7).get_texts():
            text.set_parse_math(False)


def _short_number(value: float, _: int | None) -> str:
    """A power of ten in at most four characters, so that neighbouring ticks do not touch."""
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if size <= value < 1e3 * size:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def _shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _label_values(axes: Axes, column: Column, grid: np.ndarray, places: np.ndarray) -> None:
    from matplotlib.ticker import FuncFormatter

    if column.has_levels:
        every = math.ceil(len(grid) / MOST_LEVELS)
        label_ticks(axes, places[::every], [column.label(code) for code in grid[::every]])
    elif column.kind == "date":
        axes.tick_params("x", labelrotation=35)
    elif len(grid) and grid[0] >= 0 and grid[-1] > _LONG_TAIL * np.median(grid) > 0:
        # Linear near 0, and logarithmic beyond.
        axes.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(np.quantile(grid[1:], 0.05))))
        axes.xaxis.set_major_formatter(FuncFormatter(_short_number))
        axes.set_xlim(grid[0], grid[-1])
    else:
        axes.locator_params("x", nbins=4)
    if column.kind == "duration":
        axes.set_xlabel("days", fontsize=8)
