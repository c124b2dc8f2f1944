"""Shapley values of the columns, sampled along fixed permutations.

A row is reached from a reference row by changing one column at a time, and each column is credited
with the step that it causes. The steps sum to the prediction. A column's own value enters only
the end of its step, so its contribution is monotone in it whenever the model is.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from monoreg.encoding.columns import Number
from monoreg.models.explain.outputs import choose_output, per_unit, select
from monoreg.models.fitting.fitted import FittedModel

_CELLS = 2**22  # of the rows on the paths that are held at one time
_FEW_COLUMNS = 8  # Up to here, each reference row starts two paths.


def contributions(fitted: FittedModel, X: Any, output: Hashable = None) -> pd.DataFrame:
    """Each column's contribution to each row's prediction on the link's scale, and "base"."""
    codes, place = fitted.read(X), choose_output(fitted, output)
    reference = per_unit(fitted, _reference(fitted))
    width = codes.shape[1]
    orders, starts = _paths(reference)
    base = select(fitted.linear(starts), place)
    values = np.zeros_like(codes)
    paths = int(np.clip(_CELLS // width**2, 1, len(orders)))
    rows = max(1, _CELLS // (paths * width**2))
    for first in range(0, len(codes), rows):
        for path in range(0, len(orders), paths):
            some, these = slice(first, first + rows), slice(path, path + paths)
            values[some] += _steps(
                fitted, place, codes[some], starts[these], orders[these], base[these]
            )
    return _labelled(fitted, X, values / len(orders), float(base.mean()))


def _reference(fitted: FittedModel) -> np.ndarray:
    """Format 1 stored no reference rows: there, one row of medians and commonest levels."""
    if fitted.reference is not None:
        return np.asarray(fitted.reference, dtype=np.float64)
    columns = fitted.encoding.columns
    return np.array([[each.fill if isinstance(each, Number) else 0.0 for each in columns]])


def _paths(reference: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each path's order of the columns, and the row that it starts from.

    With each order reversed too, two interacting columns get equal shares.
    """
    rows, width = reference.shape
    starts = np.r_[reference, reference] if rows % 2 or width <= _FEW_COLUMNS else reference
    random = np.random.default_rng(0)
    orders = np.array([random.permutation(width) for _ in range(len(starts) // 2)])
    return np.r_[orders, orders[:, ::-1]], starts


def _steps(
    fitted: FittedModel,
    place: int,
    codes: np.ndarray,
    starts: np.ndarray,
    orders: np.ndarray,
    base: np.ndarray,
) -> np.ndarray:
    """The sum over the paths of each column's step (rows, columns)."""
    ranks = orders.argsort(1)
    ends = codes[:, None]
    equal = (ends == starts) | (np.isnan(ends) & np.isnan(starts))
    # The model is called only after a step that changes the row.
    changes = ~np.take_along_axis(equal, orders[None], axis=2)
    row, path, step = np.nonzero(changes)
    steps = np.zeros(changes.shape)
    if len(row):
        points = np.where(ranks[path] <= step[:, None], codes[row], starts[path])
        after = select(fitted.linear(points), place)
        first = np.r_[True, (np.diff(row) != 0) | (np.diff(path) != 0)]
        steps[changes] = after - np.where(first, base[path], np.roll(after, 1))
    return np.take_along_axis(steps, ranks[None], axis=2).sum(1)


def _labelled(fitted: FittedModel, X: Any, values: np.ndarray, base: float) -> pd.DataFrame:
    """Under the table's own row and column labels, in its order."""
    frame = pd.DataFrame(values, columns=fitted.encoding.names)
    if isinstance(X, pd.DataFrame):
        labels = list(X.columns)
        if fitted.named:
            labels = [label for label in labels if str(label) in frame.columns]
            frame = frame[list(map(str, labels))]
        frame = frame.set_axis(labels, axis=1).set_axis(X.index)
    name = "base"
    while name in frame.columns:
        name += "_"
    return frame.assign(**{name: base})
