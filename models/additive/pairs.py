"""Which pairs of columns get a term: those that the user names, or those that the data ask for."""

from collections.abc import Hashable, Sequence
from itertools import combinations, product
from typing import Any

import numpy as np

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.models.additive.axes import Axis
from monoreg.models.additive.terms import contrasts
from monoreg.models.fitting.learner import FitContext
from monoreg.schema.schema import find_column

ColumnPair = tuple[str, str]
Pairs = int | Sequence[tuple[Hashable, Hashable]]

# The search takes rows * (columns * bands)² operations, so all three are limited.
_MOST_ROWS, _MOST_AXES, _MOST_BANDS = 30_000, 40, 8


def checked_pairs(pairs: Any, context: FitContext) -> int | list[ColumnPair]:
    """A number of pairs, or distinct pairs of the names of columns that can have a pair term."""
    if not isinstance(pairs, Sequence) or isinstance(pairs, str):
        return check_integer("pairs", pairs, 0)
    curved = {each.column for each in context.inputs if each.curvature}
    read = {each.column for each in context.inputs}
    named: dict[frozenset[str], ColumnPair] = {}
    for pair in pairs:
        if not isinstance(pair, Sequence) or isinstance(pair, str) or len(pair) != 2:
            raise InputError(
                f"pairs has {pair!r}. Give a number, or a list such as [('age', 'power')]."
            )
        first, second = (find_column(each, context.column_names) for each in pair)
        if first == second:
            raise InputError(f"pairs has {first!r} twice in one pair. Name two columns.")
        for name in (first, second):
            if name in curved or name not in read:
                role = "convex or concave" if name in curved else "the exposure"
                raise InputError(f"Column {name!r} is {role}, so it can be in no pair.")
        named.setdefault(frozenset((first, second)), (first, second))
    return list(named.values())


def axes_of_pairs(axes: Sequence[Axis], pairs: Sequence[ColumnPair]) -> list[tuple[Axis, Axis]]:
    """The axes that the pairs cross. A valley or a peak has one for each of its sides."""

    def of_column(name: str) -> list[Axis]:
        return [axis for axis in _candidates(axes) if axis.input.column == name]

    return [
        each for first, second in pairs for each in product(of_column(first), of_column(second))
    ]


def strongest_pairs(
    axes: Sequence[Axis], importance: Sequence[float], gradient: np.ndarray, count: int
) -> list[ColumnPair]:
    """The pairs of columns with which the loss's gradient is most aligned, next to chance.

    Args:
        importance: Of each axis's own term. In a wide table, only the leading ones are tried.
        gradient: Of each row's weighted loss, under a fit that has no pair terms.
    """
    rank = dict(zip(axes, importance, strict=True))
    leading = sorted(_candidates(axes), key=lambda axis: -rank[axis])[:_MOST_AXES]
    leading.sort(key=lambda axis: axis.position)
    if len(leading) < 2:
        return []
    rows = np.flatnonzero(gradient)
    rows = rows[:: 1 + len(rows) // _MOST_ROWS]
    parts = [_whitened(axis.coarsened(_MOST_BANDS), rows) for axis in leading]
    features, slope = np.hstack(parts), gradient[rows]
    observed = ((features.T * slope) @ features) ** 2
    by_chance = (features.T**2 * slope**2) @ features**2
    starts = np.cumsum([0, *(part.shape[1] for part in parts[:-1])])
    observed, by_chance = (
        np.add.reduceat(np.add.reduceat(each, starts, axis=0), starts, axis=1)
        for each in (observed, by_chance)
    )
    scores: dict[ColumnPair, float] = {}
    for first, second in combinations(range(len(leading)), 2):
        pair = leading[first].input.column, leading[second].input.column
        if pair[0] != pair[1] and by_chance[first, second] > 0:
            excess = observed[first, second] - by_chance[first, second]
            scores[pair] = max(scores.get(pair, -np.inf), excess / by_chance[first, second] ** 0.5)
    return sorted(scores, key=lambda pair: -scores[pair])[:count]


def _candidates(axes: Sequence[Axis]) -> list[Axis]:
    return [axis for axis in axes if axis.input.kind != "flag" and not axis.input.curvature]


def _whitened(axis: Axis, rows: np.ndarray) -> np.ndarray:
    """Features of the rows whose weights are independent and alike under the axis's prior."""
    basis, precision = contrasts(axis)
    return (basis / np.sqrt(np.diag(precision)))[axis.bands[rows]]
