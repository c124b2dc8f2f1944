"""Each column cut into cells, inside which no tree tells two values apart."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from monoreg.ir.trees import Ensemble


@dataclass(frozen=True)
class Cells:
    """A finite description of the domain, on which an ensemble is known exactly.

    Attributes:
        first, last: for each column, the ends of its cells. Those in the column's order come
            first, ascending. Then each special code, and NaN for a missing value, has its own.
        apart: for each column, how many of its cells stand outside its order.
        column: for each feature that the trees test, the column that it is computed from.
        values: for each such feature, its value in each cell of that column.
    """

    first: dict[int, np.ndarray] = field(default_factory=dict)
    last: dict[int, np.ndarray] = field(default_factory=dict)
    apart: dict[int, int] = field(default_factory=dict)
    column: dict[int, int] = field(default_factory=dict)
    values: dict[int, np.ndarray] = field(default_factory=dict)

    def count(self, column: int) -> int:
        """How many of a column's cells are in its order."""
        return len(self.first[column]) - self.apart[column]

    def cell_of(self, column: int, codes: np.ndarray) -> np.ndarray:
        """The cell that holds each of some codes of a column."""
        first, count = self.first[column], self.count(column)
        cells = (np.searchsorted(first[:count], codes, "right") - 1).clip(min=0)
        for cell in range(count, len(first)):
            cells[np.isnan(codes) if np.isnan(first[cell]) else codes == first[cell]] = cell
        return cells


def feature_cells(ensemble: Ensemble, columns: Mapping[int, int]) -> Cells:
    """Cells for any input whatever. Each feature is the column given for it, with no bounds."""
    cells, largest = Cells(column=dict(columns)), np.finfo(float).max
    for feature, column in columns.items():
        edges = ensemble.edges(feature)
        edges = edges[edges > -largest]
        cells.values[feature] = cells.first[column] = np.r_[-largest, edges, np.nan]
        cells.last[column] = np.r_[np.nextafter(edges, -np.inf), largest, np.nan]
        cells.apart[column] = 1
    return cells
