"""Response curves: the prediction as one column moves and the others stay."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from monoreg.encoding.columns import Category, Column, Ordered
from monoreg.models.explain.outputs import choose_output, per_unit, select
from monoreg.models.fitting.fitted import FittedModel

MOST_LEVELS = 12
_POINTS = 40


class Curve(NamedTuple):
    """The responses (rows, points) at the codes in `grid`, where NaN is a missing cell."""

    column: Column
    grid: np.ndarray
    responses: np.ndarray

    @property
    def values(self) -> Any:
        """The grid in the table's own units."""
        return self.column.write(self.grid)

    def without_special(self) -> "Curve":
        """The part that lies in the column's order: no missing cell, and no special code."""
        kept = ~is_special(self.column, self.grid)
        return Curve(self.column, self.grid[kept], self.responses[:, kept])


def response_curves(
    fitted: FittedModel,
    rows: np.ndarray,
    positions: Iterable[int],
    seen: np.ndarray | None = None,
    place: int | None = None,
) -> list[Curve]:
    """A curve of the coded `rows` for each column position, from one call of the model.

    Grids are dense where the codes in `seen` are. Responses are for an exposure of 1.
    """
    columns, seen = fitted.encoding.columns, rows if seen is None else seen
    grids = {each: column_grid(columns[each], seen[:, each]) for each in positions}
    if not grids:
        return []
    rows, moved = per_unit(fitted, rows), []
    for position, grid in grids.items():
        moved.append(np.tile(rows, (len(grid), 1)))
        moved[-1][:, position] = grid.repeat(len(rows))
    place = choose_output(fitted) if place is None else place
    responses = select(fitted.response(np.concatenate(moved)), place).reshape(-1, len(rows))
    parts = np.split(responses, np.cumsum([len(grid) for grid in grids.values()])[:-1])
    return [
        Curve(columns[position], grid, part.T)
        for (position, grid), part in zip(grids.items(), parts, strict=True)
    ]


def column_grid(column: Column, codes: np.ndarray) -> np.ndarray:
    """The codes at which a column is drawn. Special codes and NaN come last."""
    if isinstance(column, Category):
        return np.arange(min(len(column.levels), MOST_LEVELS), dtype=float)
    if isinstance(column, Ordered):
        grid = np.unique(np.linspace(column.low, column.high, _POINTS).round())
    else:
        inside = codes[~is_special(column, codes)].clip(column.low, column.high)
        seen = np.unique(np.r_[column.low, column.high, inside])
        grid = np.unique(np.quantile(seen, np.linspace(0, 1, _POINTS), method="nearest"))
    grid = grid[~is_special(column, grid)]
    return np.r_[grid, column.special, [np.nan] * column.flags_missing]


def is_special(column: Column, codes: np.ndarray) -> np.ndarray:
    """Which codes stand outside the column's order."""
    return np.isnan(codes) | np.isin(codes, column.special)
