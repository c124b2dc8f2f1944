"""The report's section on each column."""

from dataclasses import dataclass

import numpy as np

from monoreg.checks.verdict import Audit
from monoreg.encoding.columns import ColumnEncoder, NumberEncoder
from monoreg.models.explain.bands import bands, span
from monoreg.models.explain.contradictions import Contradiction, find_contradiction
from monoreg.models.explain.curves import response_curves
from monoreg.models.explain.outcomes import ActualVsExpected
from monoreg.models.explain.outputs import sample_positions
from monoreg.models.explain.plots import by_influence
from monoreg.models.report import figures
from monoreg.models.report.reviewed import ForeignModel, Reviewed
from monoreg.models.report.stability import population_stability, rows_outside
from monoreg.schema.column import Column

CURVE_ROWS = 50
_GRID_ROWS, _RANKING_ROWS = 1000, 100
_MOST_FIGURES = 60  # Each takes a fifth of a second, and some 30 kB.
_DIRECTIONS = {1: "increasing", -1: "decreasing"}
_CURVATURES = {1: "convex", -1: "concave"}


@dataclass(frozen=True)
class ColumnSection:
    """What the page says of one column.

    Attributes:
        is_tested: Whether the data were searched for a `contradiction` of the constraint.
        stability: The population stability index, if there are training rows.
        outside: How many scored rows lie outside the training range, if that is known.
    """

    name: str
    constraint: str
    values: str
    status: str
    is_tested: bool
    contradiction: Contradiction | None
    stability: float | None
    outside: int | None
    bands: list[tuple[str, ActualVsExpected]]
    figure: str | None


def column_sections(reviewed: Reviewed, verdict: Audit | None, unit: str) -> list[ColumnSection]:
    """Every column that varies gets its bands, and the first 60 also get a figure."""
    model, output = reviewed.model, reviewed.output
    codes, outcome = reviewed.scored.codes, reviewed.scored.outcomes[output]
    all_codes, all_outcomes = codes, outcome
    if reviewed.train is not None:
        all_codes = np.r_[codes, reviewed.train.codes]
        all_outcomes = outcome.joined(reviewed.train.outcomes[output])
    sample = codes[sample_positions(len(codes), _GRID_ROWS)]
    positions = by_influence(model, sample[:_RANKING_ROWS])
    curves = response_curves(model, sample[:CURVE_ROWS], positions[:_MOST_FIGURES], sample, output)
    statuses = {} if verdict is None else verdict.by_feature
    sections = []
    for number, position in enumerate(positions):
        encoder, figure = model.encoders[position], None
        cut = bands(encoder.column, codes[:, position], outcome.weight)
        labels, groups = [band.label for band in cut], [outcome[band.rows] for band in cut]
        if number < len(curves):
            figure = figures.feature(labels, groups, curves[number], unit)
        status = statuses.get(encoder.name) or statuses.get(position)
        section = ColumnSection(
            encoder.name,
            _constraint(encoder) or ("see the verdict" if status else ""),
            _values(encoder.column),
            status or "not checked",
            bool(encoder.direction or encoder.shape),
            find_contradiction(model, position, all_codes, all_outcomes, output),
            *_shift(reviewed, position),
            list(zip(labels, groups, strict=True)),
            figure,
        )
        sections.append(section)
    return sections


def _shift(reviewed: Reviewed, position: int) -> tuple[float | None, int | None]:
    """A column's population stability index, and its number of rows outside the range."""
    column, codes = reviewed.model.encoders[position].column, reviewed.scored.codes[:, position]
    # Another library's columns were described from the scored rows too.
    knows_range = not isinstance(reviewed.model, ForeignModel)
    if reviewed.train is None:
        return None, rows_outside(column, codes, None) if knows_range else None
    train_codes = reviewed.train.codes[:, position]
    stability = population_stability(
        column,
        (train_codes, reviewed.train.outcomes[0].weight),
        (codes, reviewed.scored.outcomes[0].weight),
    )
    return stability, rows_outside(column, codes, None if knows_range else train_codes)


def _constraint(encoder: ColumnEncoder) -> str:
    if isinstance(encoder, NumberEncoder) and encoder.turn is not None:
        return f"{encoder.shape} at {span(encoder.column, encoder.turn, encoder.turn)}"
    words = encoder.shape, _DIRECTIONS.get(encoder.direction), _CURVATURES.get(encoder.curvature)
    return " and ".join(filter(None, words))


def _values(column: Column) -> str:
    if not column.is_ordered:
        return f"{len(column.levels):,} levels"
    in_order = span(column, column.low, column.high)
    apart = [column.label(code) for code in column.special]
    if column.missing:
        apart.append("missing")
    return f"{in_order}; also {', '.join(apart)}" if apart else in_order
