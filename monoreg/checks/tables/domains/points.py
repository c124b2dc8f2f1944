"""Raw rows as points of a `Domain`, so that the search and the rates can work on any table."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from monoreg.checks.tables.domains.table_domain import TableDomain, apart_codes, in_order_near
from monoreg.schema.column import WHOLE
from monoreg.spec.claims import Claims
from monoreg.spec.domain import Domain
from monoreg.spec.shapes import Output

# A wider column of whole numbers is searched at this many even steps, and at the rows' values.
_MOST_WHOLE_NUMBERS = 4096


class Points:
    """Scores points, each of which has every column's code and then a state for some columns.

    State 0 keeps the code. The others replace it by a special code, or make the cell missing.

    Args:
        score: the model's outputs for rows of codes.
        outputs: the place among those of each constrained output.
        in_order: columns that get no state, and so always have a code in their order.
    """

    def __init__(
        self,
        domain: TableDomain,
        score: Callable[[np.ndarray], np.ndarray],
        outputs: Mapping[Output, int],
        in_order: Collection[int] = (),
    ) -> None:
        self.columns, self.score, self.outputs = domain.columns, score, outputs
        self.states = {
            position: codes
            for position, column in enumerate(self.columns)
            if position not in in_order and len(codes := apart_codes(column))
        }
        self.box = box_of(domain, self.states)
        self.saw_nan = False

    def __call__(self, points: Any) -> Any:
        scores = self.score(self.rows(points)).astype(float)
        chosen = {output: scores[:, index] for output, index in self.outputs.items()}
        self.saw_nan |= not np.isfinite(list(chosen.values())).all()
        return chosen.get(None, chosen)

    def as_written(self, points: Any) -> np.ndarray:
        """The nearest points whose codes the columns can hold."""
        points = np.array(points, float)
        for position, column in enumerate(self.columns):
            points[:, position] = in_order_near(column, points[:, position])
        return points

    def rows(self, points: Any) -> np.ndarray:
        """The rows of codes that some points stand for."""
        rows, states = np.hsplit(self.as_written(points), [len(self.columns)])
        for (position, codes), state in zip(self.states.items(), states.T.round(), strict=True):
            rows[state > 0, position] = codes[state[state > 0].astype(int) - 1]
        return rows

    def of(self, rows: np.ndarray) -> np.ndarray:
        """The points that stand for some rows of codes."""
        values, states = rows.copy(), np.zeros((len(rows), len(self.states)))
        for place, (position, codes) in enumerate(self.states.items()):
            cells = rows[:, position]
            for state, code in enumerate(codes, start=1):
                states[np.isnan(cells) if np.isnan(code) else cells == code, place] = state
        for position, column in enumerate(self.columns):
            values[~column.in_order(rows[:, position]), position] = column.low
        return np.c_[values, states]


def box_of(domain: TableDomain, states: Mapping[int, np.ndarray] | None = None) -> Domain:
    """The box of the codes, and of the states of some columns."""
    ends, names, discrete = [], list(domain.features), {}
    for position, column in enumerate(domain.columns):
        ends.append((column.low, column.high))
        if column.discrete_codes is not None:
            discrete[position] = column.discrete_codes
        elif column.precision == WHOLE:
            evenly = np.linspace(column.low, column.high, _MOST_WHOLE_NUMBERS).round()
            codes = np.r_[evenly, domain.rows[:, position].round()]
            discrete[position] = np.unique(codes[column.in_order(codes)])
    for position, codes in (states or {}).items():
        discrete[len(ends)] = np.arange(len(codes) + 1.0)
        ends.append((0, len(codes)))
        names.append(f"<the state of {names[position]}>")
    named = [str(name) for name in names] if isinstance(names[0], str) else None
    return Domain(*np.array(ends, float).T, names=named, discrete=discrete)


def shaped_columns(claims: Claims) -> set[int]:
    """The columns that a shape or its `where` is about. A missing value says nothing of those."""
    features = [f for shape in claims.shapes for f in (*shape.features, *dict(shape.where))]
    return set(map(claims.domain.index, features))
