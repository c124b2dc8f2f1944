"""Traces thresholds on features back to the raw columns, through the model's own steps.

A feature is monotone on each piece of its column. So bisection finds where it crosses a threshold
to the last bit of the column's own precision, whatever rounding happens on the way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.ir.features import Features

_POINTS_A_CALL = 1024  # Up to about this many rows, a call of a pipeline costs the same.
_CELLS_A_CALL = 2**22  # This bounds the memory.


@dataclass(frozen=True)
class Thresholds:
    """Ascending values of the feature at `index`, which is computed from the column `position`."""

    index: int
    position: int
    values: np.ndarray


def along(
    features: Features,
    domain: TableDomain,
    codes: Mapping[int, np.ndarray],
    indices: Sequence[int] | None = None,
) -> np.ndarray:
    """Some features' values, where row k has the k-th of the codes that are given for a column."""
    rows = np.tile(domain.rows[0], (max(map(len, codes.values()), default=1), 1))
    for position, each in codes.items():
        rows[: len(each), position] = each
    chunks = np.array_split(rows, min(len(rows), 1 + len(rows) * len(features) // _CELLS_A_CALL))
    return np.concatenate([features.matrix(domain.write(chunk), indices) for chunk in chunks])


def crossings(
    features: Features,
    domain: TableDomain,
    pieces: Mapping[int, tuple[np.ndarray, np.ndarray]],
    thresholds: Sequence[Thresholds],
    check_time: Callable[[], None] = lambda: None,
) -> dict[int, np.ndarray]:
    """For each column of `pieces`, the codes at which a feature has just crossed a threshold."""
    columns, indices = domain.columns, [each.index for each in thresholds]
    # Intervals that still hold a crossing, each as a row of ascending ordinals that cut it.
    pending = {
        position: columns[position].ordinals(np.column_stack([first, last])[first < last])
        for position, (first, last) in pieces.items()
        if (first < last).any()
    }
    found = {position: [np.zeros(0, np.int64)] for position in pieces}
    is_first_round = True
    while pending:
        check_time()
        codes = {k: columns[k].from_ordinals(points) for k, points in pending.items()}
        matrix = along(features, domain, {k: each.ravel() for k, each in codes.items()}, indices)
        for position, points in list(pending.items()):
            is_crossed, guesses = np.zeros_like(points[:, 1:], bool), [np.zeros(0)]
            for number, each in enumerate(thresholds):
                if each.position == position:
                    values = matrix[: points.size, number].reshape(points.shape)
                    is_crossed |= np.diff(np.searchsorted(each.values, values, "right")) != 0
                    if is_first_round:
                        guesses.append(_if_linear(codes[position], values, each.values))
            below, above = points[:, :-1][is_crossed], points[:, 1:][is_crossed]
            is_settled = below + 1 == above
            found[position].append(above[is_settled])
            below, above = below[~is_settled], above[~is_settled]
            if not len(below):
                del pending[position]
            elif is_first_round:
                near = columns[position].nearest(np.nan_to_num(np.concatenate(guesses)))
                pending[position] = _around(below, above, columns[position].ordinals(near))
            else:
                pending[position] = _divided(below, above)
        is_first_round = False
    return {k: columns[k].from_ordinals(np.concatenate(each)) for k, each in found.items()}


def _if_linear(ends: np.ndarray, values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Where a feature would cross its thresholds if it were linear on each (first, last) piece."""
    found = [thresholds[:0]]
    for (first, last), (start, end) in zip(ends, values, strict=True):
        crossed = thresholds[(thresholds > min(start, end)) & (thresholds <= max(start, end))]
        if (first, last) != (start, end):
            crossed = first + (crossed - start) / (end - start) * (last - first)
        found.append(crossed)
    return np.concatenate(found)


def _around(below: np.ndarray, above: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """The intervals, cut just before and just after each guess."""
    points = np.unique(np.concatenate([below, above, *(guesses + k for k in (-1, 0, 1))]))
    pairs = np.column_stack([points[:-1], points[1:]])
    interval = np.searchsorted(below, pairs[:, 0], "right") - 1
    return pairs[(interval >= 0) & (pairs[:, 1] <= above[interval])]


def _divided(below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """For each interval, ascending ordinals that cut it."""
    parts = int(np.clip(_POINTS_A_CALL // len(below), 2, 256))
    step = np.maximum(above // parts - below // parts - 1, 1)  # The difference could overflow.
    inner = below[:, None] + step[:, None] * np.arange(parts)
    # A guess that missed by rounding alone left its crossing within a few units of an end.
    points = np.c_[inner, below + 64, above - 64, above]
    return np.sort(points.clip(below[:, None], above[:, None]), axis=1)
