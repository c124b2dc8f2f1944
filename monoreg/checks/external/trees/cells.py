"""Cuts each column into cells, inside which no tree tells two values apart."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from monoreg.checks.external.reading.inputs import Inputs
from monoreg.checks.external.trees.ensemble import Ensemble

_POINTS_A_CALL = 1024


@dataclass(frozen=True)
class Cells:
    """A finite description of the domain, on which an ensemble is known exactly.

    Attributes:
        first, last: for each column, the ends of its cells in ascending order. If the column may
            be missing, a final cell holds NaN.
        column: for each feature that the trees test, the column that it is computed from.
        values: for each such feature, its value in each cell of that column.
    """

    first: dict[int, np.ndarray]
    last: dict[int, np.ndarray]
    column: dict[int, int]
    values: dict[int, np.ndarray]

    def count(self, column: int) -> int:
        """How many of a column's cells are in order, which is all but the missing one."""
        return int((~np.isnan(self.first[column])).sum())


def feature_cells(ensemble: Ensemble, columns: Mapping[int, int]) -> Cells:
    """Cells for any input whatever. Each feature is the column given for it, with no bounds."""
    cells = Cells({}, {}, dict(columns), {})
    for feature, column in columns.items():
        edges, largest = ensemble.edges(feature), np.finfo(float).max
        cells.values[feature] = cells.first[column] = np.r_[-largest, edges, np.nan]
        cells.last[column] = np.r_[np.nextafter(edges, -np.inf), largest, np.nan]
    return cells


def column_cells(ensemble: Ensemble, inputs: Inputs, check_time: Callable[[], None]) -> Cells:
    """Cells for the raw columns, from which `inputs` computes the features.

    A feature is monotone on each piece of its column. So its edges are found by bisection through
    the user's own steps, to the last bit, whatever rounding happens on the way. A feature that is
    not understood becomes a further column, which may hold anything.
    """
    columns, known = inputs.schema.columns, {f: inputs.source(f) for f in ensemble.splits}
    sources = {feature: column for feature, column in known.items() if column is not None}
    cells = feature_cells(ensemble, {f: len(columns) + f for f in known if f not in sources})
    edges = {feature: ensemble.edges(feature) for feature in sources}
    pieces = {position: inputs.pieces(position) for position in set(sources.values())}
    starts = {p: [columns[p].ordinals(first)] for p, (first, _) in pieces.items()}
    pending = {
        position: columns[position].ordinals(np.column_stack(ends))
        for position, ends in pieces.items()
        if columns[position].levels is None
    }
    guessed = False
    while pending:
        check_time()
        codes = {p: columns[p].from_ordinals(points) for p, points in pending.items()}
        matrix = inputs.along({position: each.ravel() for position, each in codes.items()})
        for position, points in list(pending.items()):
            differ, guesses = np.zeros_like(points[:, 1:], bool), []
            for feature in (f for f, source in sources.items() if source == position):
                values = matrix[: points.size, feature].reshape(points.shape)
                differ |= np.diff(np.searchsorted(edges[feature], values, "right")) != 0
                if not guessed:
                    guesses.append(_crossings(codes[position], values, edges[feature]))
            below, above = points[:, :-1][differ], points[:, 1:][differ]
            settled = below + 1 == above
            starts[position].append(above[settled])
            below, above = below[~settled], above[~settled]
            if not len(below):
                del pending[position]
            elif guessed:
                pending[position] = _divided(below, above)
            else:
                near = columns[position].ordinals(columns[position].held(np.concatenate(guesses)))
                pending[position] = _around(below, above, near)
        guessed = True
    for position, (first, last) in pieces.items():
        column = columns[position]
        if column.levels is None:
            ordinals = np.unique(np.concatenate(starts[position]))
            first = column.from_ordinals(ordinals)
            last = np.r_[column.from_ordinals(ordinals[1:] - 1), column.high]
        cells.first[position] = np.r_[first, [np.nan] * column.missing]
        cells.last[position] = np.r_[last, [np.nan] * column.missing]
    matrix = inputs.along({position: cells.first[position] for position in pieces})
    for feature, position in sources.items():
        cells.column[feature] = position
        cells.values[feature] = matrix[: len(cells.first[position]), feature].copy()
    return cells


def _crossings(ends: np.ndarray, values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Where a feature would cross its edges if it were linear on each (first, last) piece."""
    found = [edges[:0]]
    for (first, last), (start, end) in zip(ends, values, strict=True):
        crossed = edges[(edges > min(start, end)) & (edges <= max(start, end))]
        same = (first, last) == (start, end)
        found.append(
            crossed if same else first + (crossed - start) / (end - start) * (last - first)
        )
    return np.concatenate(found)


def _around(below: np.ndarray, above: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The intervals, cut just before and just after each guess."""
    points = np.unique(np.concatenate([below, above, *(guesses + k for k in (-1, 0, 1))]))
    pairs = np.column_stack([points[:-1], points[1:]])
    interval = np.searchsorted(below, pairs[:, 0], "right") - 1
    return pairs[(interval >= 0) & (pairs[:, 1] <= above[interval])]


def _divided(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """For each interval, ascending integers that cut it. Most guesses miss by only a little."""
    parts = int(np.clip(_POINTS_A_CALL // len(below), 2, 256))
    step = np.maximum(above // parts - below // parts - 1, 1)  # The difference could overflow.
    inner = below[:, None] + step[:, None] * np.arange(parts)
    points = np.c_[inner, below + 64, above - 64, above]
    return np.sort(points.clip(below[:, None], above[:, None]), axis=1)
