"""Response curves: the prediction as one column moves and the others stay."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from monoreg.encoding.columns import ColumnEncoder
from monoreg.models.explain.outputs import ScoringModel, choose_output, per_unit, select
from monoreg.schema.column import Column

MOST_LEVELS = 12  # More labels than this do not fit under a panel.
_POINTS = 40


class Curve(NamedTuple):
    """The responses (rows, points) at the codes in `grid`, where NaN is a missing cell."""

    encoder: ColumnEncoder
    grid: np.ndarray
    responses: np.ndarray

    @property
    def values(self) -> np.ndarray:
        """The grid as an axis shows it: levels as text, dates as dates, and the rest as codes."""
        column = self.encoder.column
        if column.has_levels:
            return np.array([column.label(code) for code in self.grid], dtype=object)
        return column.write(self.grid).to_numpy() if column.kind == "date" else self.grid

    def without_special(self) -> "Curve":
        """The part that lies in the column's order: no missing cell, and no special code."""
        kept = self.encoder.column.in_order(self.grid)
        return Curve(self.encoder, self.grid[kept], self.responses[:, kept])


def response_curves(
    fitted: ScoringModel,
    rows: np.ndarray,
    positions: Iterable[int],
    seen: np.ndarray | None = None,
    output: int | None = None,
) -> list[Curve]:
    """A curve of the coded `rows` for each column position, for an exposure of 1.

    Grids are dense where the codes in `seen` are. `output` is a position in `output_names`.
    """
    seen = rows if seen is None else seen
    output = choose_output(fitted) if output is None else output
    rows, curves = per_unit(fitted, rows), []
    for position in positions:
        encoder = fitted.encoders[position]
        grid = column_grid(encoder.column, seen[:, position])
        moved = np.tile(rows, (len(grid), 1))
        moved[:, position] = grid.repeat(len(rows))
        responses = select(fitted.response(moved), output).reshape(len(grid), len(rows))
        curves.append(Curve(encoder, grid, responses.T))
    return curves


def commonest_levels(column: Column, codes: np.ndarray) -> np.ndarray:
    """The codes of the levels that are drawn, in the column's order."""
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(column.levels))
    return np.sort(np.argsort(-counts, kind="stable")[:MOST_LEVELS]).astype(np.float64)


def column_grid(column: Column, codes: np.ndarray) -> np.ndarray:
    """The codes at which a column is drawn. Special codes and NaN come last."""
    if not column.is_ordered:
        return commonest_levels(column, codes)
    if column.has_levels:
        grid = np.unique(np.linspace(column.low, column.high, _POINTS).round())
    else:
        inside = codes[column.in_order(codes)].clip(column.low, column.high)
        seen = np.unique(np.r_[column.low, column.high, inside])
        grid = np.unique(np.quantile(seen, np.linspace(0, 1, _POINTS), method="nearest"))
    missing = [np.nan] if column.missing else []
    return np.r_[grid[column.in_order(grid)], column.special, missing]
