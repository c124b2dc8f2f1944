"""The scores of trees, look-up tables and linear parts, as SQL on the columns' codes.

No preprocessing step is written in SQL. Each threshold is traced back through the model's own
steps to the raw column, to the last bit, so that the query compares cells with plain numbers.
"""

import numpy as np

from monoreg.backends.sql.expressions import (
    Sql,
    binary,
    case,
    cast,
    chain,
    is_in,
    is_null,
    negated,
    number,
)
from monoreg.backends.sql.source import Source, no_sql_form
from monoreg.checks.provers.trees.cells import Cells
from monoreg.checks.tables.domains.pieces import PiecewiseFeatures
from monoreg.checks.tables.domains.table_domain import apart_codes
from monoreg.checks.tables.provers.trees import column_cells
from monoreg.ir.features import FeatureForm
from monoreg.ir.parts import AdditivePart, LinearPart, OpaquePart, Part, TreePart
from monoreg.ir.trees import Ensemble

# A slope is measured over this distance or the whole piece, so that rounding hardly shows in it.
_SLOPE_DISTANCE = 1e9


def part_scores(part: Part, source: Source) -> list[Sql]:
    """One expression for each of a part's scores."""
    if isinstance(part, OpaquePart):
        raise no_sql_form(part.reason)
    if isinstance(part, LinearPart) and part.features.code_of is not None:
        code = source.codes[part.features.code_of]
        lines = zip(part.coefficients[0], part.intercept, strict=True)
        return [_line(code, 0, height, slope) for slope, height in lines]
    features = source.piecewise(part.features)
    if isinstance(part, TreePart | AdditivePart):
        trees = _Trees(part.ensemble, features, source.codes)
        return [trees.score(score) for score in range(part.width)]
    if isinstance(part, LinearPart):
        return [_linear_score(part, score, features, source.codes) for score in range(part.width)]
    raise no_sql_form(f"it holds a {type(part).__name__}")


class _Trees:
    def __init__(self, ensemble: Ensemble, features: PiecewiseFeatures, codes: list[Sql]) -> None:
        for index in ensemble.splits:
            if features.source(index) is None:
                raise no_sql_form(f"{features.features[index].step} is not understood")
        self.ensemble, self.codes = ensemble, codes
        self.cells = column_cells(ensemble, features)
        self.leaf_counts = np.ones(len(ensemble.left), int)
        for nodes in reversed(ensemble.depths):
            children = ensemble.left[nodes], ensemble.right[nodes]
            self.leaf_counts[nodes] = self.leaf_counts[children[0]] + self.leaf_counts[children[1]]

    def score(self, score: int) -> Sql:
        lowest, highest = self.ensemble.extremes(self.ensemble.value[:, score])
        roots = self.ensemble.roots
        varies = lowest[roots] < highest[roots]
        base = self.ensemble.base[score] + lowest[roots[~varies]].sum()
        trees = [self._tree(root, lowest, highest) for root in roots[varies].tolist()]
        return cast(chain("+", [number(base), *trees]), "double")

    def _tree(self, node: int, lowest: np.ndarray, highest: np.ndarray) -> Sql:
        """Only the smaller child gets a CASE of its own, since databases limit their nesting."""
        ensemble, branches = self.ensemble, []
        while lowest[node] < highest[node]:
            feature = int(ensemble.feature[node])
            goes_left = ensemble.goes_left(node, self.cells.values[feature])
            small, large, goes_to_small = ensemble.left[node], ensemble.right[node], goes_left
            if self.leaf_counts[small] > self.leaf_counts[large]:
                small, large, goes_to_small = large, small, ~goes_left
            if goes_to_small.any() and not goes_to_small.all():
                column = self.cells.column[feature]
                condition = _is_in_cells(self.codes[column], self.cells, column, goes_to_small)
                branches.append((condition, self._tree(small, lowest, highest)))
            node = small if goes_to_small.all() else large
        return case(branches, number(lowest[node]))


def _is_in_cells(code: Sql, cells: Cells, column: int, chosen: np.ndarray) -> Sql:
    """Whether a code lies in the chosen cells. The first and the last cell have no outer bound."""
    first, last, count = cells.first[column], cells.last[column], cells.count(column)
    apart, is_chosen_apart = first[count:], chosen[count:]
    points = apart[is_chosen_apart & ~np.isnan(apart)].tolist()
    excluded = apart[~is_chosen_apart & ~np.isnan(apart)].tolist()
    options = [is_null(code)] if (is_chosen_apart & np.isnan(apart)).any() else []
    edges = np.flatnonzero(np.diff(chosen[:count], prepend=False, append=False))
    for start, stop in edges.reshape(-1, 2).tolist():
        if start > 0 and stop < count and first[start] == last[stop - 1]:
            points.append(first[start])
            continue
        bounds = []
        if start > 0:
            bounds.append(_either(code, (">=", first[start]), (">", last[start - 1])))
        if stop < count:
            bounds.append(_either(code, ("<=", last[stop - 1]), ("<", first[stop])))
        if excluded:
            bounds.append(negated(is_in(code, [*map(number, excluded)])))
        options.append(chain("AND", bounds or [negated(is_null(code))]))
    if points:
        options.append(is_in(code, [*map(number, points)]))
    return chain("OR", options)


def _either(code: Sql, *comparisons: tuple[str, float]) -> Sql:
    """Of comparisons that mean the same, the one with the fewest digits."""
    symbol, bound = min(comparisons, key=lambda each: len(repr(float(each[1]))))
    return binary(code, symbol, number(bound))


def _linear_score(
    part: LinearPart, score: int, features: PiecewiseFeatures, codes: list[Sql]
) -> Sql:
    weights = part.coefficients[:, score].astype(float)
    used = np.flatnonzero(weights).tolist()
    for index in used:
        feature, position = features.features[index], features.source(index)
        if position is None or (
            feature.form > FeatureForm.AFFINE and not features.is_listed(position)
        ):
            raise no_sql_form(
                f"{feature.step or 'a step'} bends or mixes the inputs of its linear model"
            )
    terms = [number(part.intercept[score])]
    for position, code in enumerate(codes):
        if indices := [index for index in used if features.source(index) == position]:
            terms.append(_column_term(features, position, indices, weights[indices], code))
    return cast(chain("+", terms), "double")


def _column_term(
    features: PiecewiseFeatures, position: int, indices: list[int], weights: np.ndarray, code: Sql
) -> Sql:
    """A weighted sum of one column's features, which is a straight line on each of its pieces."""
    first, last = features.pieces(position)
    near = np.clip(0, first, last)
    far = np.where(last > near, near + _SLOPE_DISTANCE, near - _SLOPE_DISTANCE).clip(first, last)
    apart = apart_codes(features.domain.columns[position])
    values = features.along({position: np.r_[near, far, apart]}, indices) @ weights
    at_near, at_far, at_apart = np.split(values, [len(near), 2 * len(near)])
    slopes = np.divide(at_far - at_near, far - near, out=np.zeros(len(near)), where=far != near)
    lines = [_line(code, *each) for each in zip(near, at_near, slopes, strict=True)]
    branches = [
        (is_null(code) if np.isnan(each) else binary(code, "=", number(each)), number(value))
        for each, value in zip(apart, at_apart, strict=True)
    ]
    for piece, line in enumerate(lines[:-1]):
        branches.append((_either(code, ("<=", last[piece]), ("<", first[piece + 1])), line))
    return case(branches, lines[-1])


def _line(code: Sql, start: float, height: float, slope: float) -> Sql:
    if slope == 0:
        return number(height)
    rise = binary(number(slope), "*", binary(code, "-", number(start)) if start else code)
    return binary(number(height), "+", rise) if height else rise
