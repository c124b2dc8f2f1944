"""Raw rows as points of a `Domain`, so that the search and the rates can work on any table."""

import copy
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from monoreg.checks.external.scorer import Scorer
from monoreg.errors import InputError
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.constraints import as_list
from monoreg.spec.domain import Domain

_WHOLE_NUMBERS = 4096


class Points:
    """A point has each column's code, and then a flag for each column that may be missing.

    Calling it scores such points. The columns in `present` are never missing.
    """

    def __init__(
        self, scorer: Scorer, outputs: Collection[Any], present: Collection[int] = ()
    ) -> None:
        self.scorer, self.schema, self.saw_nan = scorer, scorer.schema, False
        self.outputs = {output: scorer.index(output) for output in outputs}
        columns = self.schema.columns
        self.flagged = [p for p, each in enumerate(columns) if each.missing and p not in present]
        self.domain = box(scorer, self.flagged)

    def __call__(self, points: Any) -> Any:
        scores = self.scorer(self.rows(points))
        chosen = {output: scores[:, index] for output, index in self.outputs.items()}
        self.saw_nan |= not np.isfinite(list(chosen.values())).all()
        return chosen.get(None, chosen)

    def rows(self, points: Any) -> np.ndarray:
        """The rows of codes that some points stand for."""
        points, width = np.asarray(points, float), len(self.schema.columns)
        rows = np.column_stack([c.held(points[:, p]) for p, c in enumerate(self.schema.columns)])
        rows[:, self.flagged] = np.where(points[:, width:] > 0.5, np.nan, rows[:, self.flagged])
        return rows

    def of(self, rows: np.ndarray) -> np.ndarray:
        """The points that stand for some rows of codes."""
        absent, lows = np.isnan(rows), [column.low for column in self.schema.columns]
        return np.c_[np.where(absent, lows, rows), absent[:, self.flagged]]


def box(scorer: Scorer, flagged: Collection[int] = ()) -> Domain:
    """The domain of the codes, and of a flag for each of some columns."""
    schema, discrete = scorer.schema, {}
    for position, column in enumerate(schema.columns):
        if column.levels is not None:
            discrete[position] = column.levels
        elif column.precision.kind == "i":
            evenly = np.linspace(column.low, column.high, _WHOLE_NUMBERS).round()
            codes = schema.rows[:, position]
            discrete[position] = np.union1d(evenly, codes[~np.isnan(codes)])
    ends = [(column.low, column.high) for column in schema.columns] + [(0, 1)] * len(flagged)
    discrete |= {position: np.arange(2.0) for position in range(len(schema.columns), len(ends))}
    names = [*schema.features, *(f"<{schema.features[p]} is missing>" for p in flagged)]
    named = isinstance(names[0], str)
    return Domain(*np.array(ends, float).T, names=names if named else None, discrete=discrete)


def resolve(scorer: Scorer, constraints: AnyConstraints) -> Claims:
    """The constraints on the model's columns. Refuses one on a column that has no order."""
    claims, schema = Claims(constraints, box(scorer)), scorer.schema
    directed = [claim.feature for claim in claims.stated]
    directed += [f for s in claims.shapes for f in s.features]
    measured = [
        f for s in claims.shapes if s.kind in ("convex", "concave", "slopes") for f in s.features
    ]
    measured += [feature for shape in claims.shapes for feature, _ in shape.where]
    for feature in (*directed, *measured):
        column = schema.columns[claims.domain.index(feature)]
        if np.isnan(schema.rows[:, claims.domain.index(feature)]).all() or not column.ordered:
            raise InputError(
                f"Column {feature!r} holds {list(column.shown(column.pieces()[0][:3]))}, which "
                "have no order. Constrain a column of numbers, or an ordered pandas Categorical."
            )
        if column.labels is not None and feature in measured:
            raise InputError(f"Column {feature!r} holds no numbers. It can only have a direction.")
    return claims


def positions(claims: Claims) -> set[int]:
    """The columns that a shape or its `where` is about. A missing value says nothing of those."""
    features = [f for shape in claims.shapes for f in (*shape.features, *dict(shape.where))]
    return set(map(claims.domain.index, features))


def for_points(constraints: AnyConstraints) -> AnyConstraints:
    """The constraints, without the number of columns that `from_directions` notes."""
    if isinstance(constraints, Mapping):
        return {output: for_points(each) for output, each in constraints.items()}  # type: ignore[misc]
    parts = [copy.copy(part) for part in as_list(constraints)]
    for part in parts:
        part.n_features = None
    return parts
