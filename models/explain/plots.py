"""Figures that show a fitted estimator to a reviewer, in the table's own names and units."""

from __future__ import annotations

import math
import warnings
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from monoreg.encoding.columns import Category, Column, Date, Ordered
from monoreg.encoding.encoding import find_column
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.fitting.inputs import as_frame, as_target
from monoreg.models.fitting.objectives import Logistic, Quantile

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BLUE, _GREY, _RED = "#1f5fa8", "#7a7f87", "#c0392b"
_MOST_PANELS = 60
_MOST_LEVELS = 12
_MOST_BARS = 25


def plot_curves(
    estimator: MonotoneEstimator, X: Any, features: Sequence[Hashable] | None = None
) -> Figure:
    """One panel a column: the response as that column moves and the others stay as in `X`.

    The line is the mean over a sample of the rows (the partial dependence), and the band holds
    the middle 80% of them. Without `features`, the constrained columns come first and then the
    others by influence, up to 60; columns that were constant in training are left out.
    """
    codes, _ = _sample(estimator, X, 1000)
    names = estimator.encoding_.names
    if features is None:
        positions = _by_influence(estimator, codes[:200])
    else:
        positions = [names.index(find_column(feature, names)) for feature in features]
    shown = positions if features is not None else positions[:_MOST_PANELS]
    across = max(1, min(4, len(shown)))
    down = max(1, math.ceil(len(shown) / across))
    figure = _figure(max(3.0 * across, 5.5), 2.4 * down + 0.4)
    for place, position in enumerate(shown, start=1):
        _draw_curve(figure.add_subplot(down, across, place), estimator, codes, position)
    rest = f" ({len(shown)} of {len(positions)} columns)" if len(shown) < len(positions) else ""
    figure.suptitle(f"How each column moves {estimator.fitted_.subject}{rest}", parse_math=False)
    return figure


def plot_calibration(estimator: MonotoneEstimator, X: Any, y: Any) -> Figure:
    """Observed against predicted, in up to ten equal groups of rows, with 95% intervals.

    Under an absolute or quantile loss, what is observed is that quantile of the target.
    """
    predicted = estimator.response(X)
    observed = estimator.fitted_.read_target(as_target(y, as_frame(X)))
    groups = np.array_split(np.argsort(predicted), np.clip(len(predicted) // 15, 1, 10))
    centres = [predicted[group].mean() for group in groups]
    low, middle, high = np.transpose([_observed(estimator, observed[group]) for group in groups])
    figure = _figure(4.8, 4.4)
    axes = _tidy(figure.add_subplot())
    axes.vlines(centres, low, high, color=_BLUE, alpha=0.5)
    axes.plot(centres, middle, "o-", color=_BLUE, label="observed, with its 95% interval")
    axes.axline((centres[0], centres[0]), slope=1, color=_GREY, linestyle=":", label="ideal")
    axes.set_title(f"Calibration of {estimator.fitted_.subject}", parse_math=False, fontsize=11)
    axes.set(xlabel="predicted", ylabel="observed")
    axes.legend(frameon=False, fontsize=8)
    return figure


def plot_importance(estimator: MonotoneEstimator, X: Any, y: Any) -> Figure:
    """How much the loss rises when each column is shuffled, for the 25 that matter most."""
    codes, rows = _sample(estimator, X, 2000)
    target = estimator.fitted_.read_target(as_target(y, as_frame(X)))[rows]

    def loss(codes: np.ndarray) -> float:
        return float(estimator.fitted_.losses(codes, target).mean())

    base = max(loss(codes), 1e-12)
    rises = np.array([loss(_shuffled(codes, each)) / base - 1 for each in range(codes.shape[1])])
    top = np.argsort(-rises, kind="stable")[:_MOST_BARS][::-1]
    columns = [estimator.encoding_.columns[position] for position in top]
    figure = _figure(6.4, 1.2 + 0.24 * len(top))
    axes = _tidy(figure.add_subplot())
    colours = [_BLUE if column.direction else _GREY for column in columns]
    axes.barh(range(len(top)), 100 * rises[top], color=colours)
    axes.set_yticks(range(len(top)), [_title(column) for column in columns], parse_math=False)
    axes.set_xlabel(f"rise in {estimator.loss_.name} loss when the column is shuffled, %")
    axes.set_title("Importance", fontsize=11)
    return figure


def _figure(width: float, height: float) -> Figure:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def _tidy(axes: Axes) -> Axes:
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    return axes


def _shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _title(column: Column) -> str:
    return _shorten(column.name, 30) + {1: " ↑", -1: " ↓", 0: ""}[column.direction]


def _sample(estimator: MonotoneEstimator, x: Any, most: int) -> tuple[np.ndarray, np.ndarray]:
    check_is_fitted(estimator)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # scoring the same rows gives the same warnings
        codes = estimator.fitted_.read(x)
    rows = np.random.default_rng(0).permutation(len(codes))[:most]
    return codes[rows], rows


def _shuffled(codes: np.ndarray, position: int) -> np.ndarray:
    changed = codes.copy()
    changed[:, position] = np.roll(codes[:, position], 1)  # the rows come in random order
    return changed


def _by_influence(estimator: MonotoneEstimator, codes: np.ndarray) -> list[int]:
    outputs = estimator.fitted_.outputs(codes)
    ranking = {
        position: (
            not column.direction,
            -float((estimator.fitted_.outputs(_shuffled(codes, position)) - outputs).abs().mean()),
        )
        for position, column in enumerate(estimator.encoding_.columns)
        if column.direction or np.isfinite(_grid(column, codes[:, position])).sum() > 1
    }
    return sorted(ranking, key=ranking.__getitem__)


def _grid(column: Column, codes: np.ndarray) -> np.ndarray:
    """The codes at which a column is drawn; NaN, last, stands for a missing cell."""
    if isinstance(column, Category):
        return np.arange(min(len(column.levels), _MOST_LEVELS), dtype=float)
    if isinstance(column, Ordered):
        grid = np.unique(np.linspace(column.low, column.high, 40).round())
    else:
        seen = np.unique(np.r_[column.low, column.high, codes[~np.isnan(codes)]])
        grid = np.unique(np.quantile(seen, np.linspace(0, 1, 40), method="nearest"))
    return np.append(grid, np.nan) if column.flags_missing else grid


def _draw_curve(axes: Axes, estimator: MonotoneEstimator, codes: np.ndarray, position: int) -> None:
    column = estimator.encoding_.columns[position]
    grid, rows = _grid(column, codes[:, position]), codes[:100]
    swept = np.tile(rows, (len(grid), 1))
    swept[:, position] = grid.repeat(len(rows))
    response = estimator.fitted_.response(swept).reshape(len(grid), -1)
    mean, (low, high) = response.mean(1), np.quantile(response, [0.1, 0.9], axis=1)
    colour = _BLUE if column.direction else _GREY
    _tidy(axes).set_title(_title(column), parse_math=False, fontsize=10)
    if np.isnan(grid[-1]):
        axes.axhline(mean[-1], color=_RED, linestyle=":", linewidth=1, label="if missing")
        axes.legend(frameon=False, fontsize=7)
        grid, mean, low, high = grid[:-1], mean[:-1], low[:-1], high[:-1]
    places = column.write(grid) if isinstance(column, Date) else grid
    if isinstance(column, Category):
        axes.vlines(places, low, high, color=colour, alpha=0.25, linewidth=5)
        axes.plot(places, mean, "o", color=colour, markersize=4)
    else:
        axes.fill_between(places, low, high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(places, mean, color=colour, marker="o" if len(grid) < 13 else "", markersize=3)
    _label_values(axes, column, grid)


def _label_values(axes: Axes, column: Column, grid: np.ndarray) -> None:
    if isinstance(column, Category | Ordered):
        ticks = grid[:: math.ceil(len(grid) / _MOST_LEVELS)]
        labels = [_shorten(level or "(missing)", 14) for level in column.write(ticks)]
        slant: dict[str, Any] = (
            {"rotation": 45, "ha": "right"} if sum(map(len, labels)) > 28 else {}
        )
        axes.set_xticks(ticks, labels, parse_math=False, **slant)
    elif isinstance(column, Date):
        axes.tick_params("x", labelrotation=45)
    elif grid[0] >= 0 and grid[-1] > 20 * np.median(grid) > 0:
        # A long tail: linear near 0 and logarithmic beyond, or most rows would share one pixel.
        axes.set_xscale("symlog", linthresh=10 ** np.ceil(np.log10(np.quantile(grid[1:], 0.05))))
        axes.set_xlim(grid[0], grid[-1])
    else:
        axes.locator_params("x", nbins=5)


def _observed(estimator: MonotoneEstimator, values: np.ndarray) -> np.ndarray:
    """The statistic that the model predicts, between the ends of its 95% interval."""
    sides, count = np.array([-1.96, 0, 1.96]), len(values)
    if isinstance(estimator.loss_, Quantile):
        level = estimator.loss_.quantile
        return np.quantile(
            values, (level + sides * (level * (1 - level) / count) ** 0.5).clip(0, 1)
        )
    mean = values.mean()
    if isinstance(estimator.loss_, Logistic):  # Wilson's interval
        spread = np.sqrt(mean * (1 - mean) / count + (sides / (2 * count)) ** 2)
        return (mean + sides**2 / (2 * count) + sides * spread) / (1 + sides**2 / count)
    return mean + sides * values.std() / count**0.5
