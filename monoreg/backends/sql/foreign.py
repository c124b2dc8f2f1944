"""The columns of another library's model, read in SQL as that model reads them.

The model is asked what it does with a missing cell, an unknown level and a very large number. The
query does the same or, where the model raises an error, gives NULL.
"""

import math
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from monoreg.backends.sql import cells
from monoreg.backends.sql.example_rows import example_rows
from monoreg.backends.sql.expressions import Sql, binary, case, is_null, null, number, text
from monoreg.backends.sql.query import Query
from monoreg.backends.sql.source import LARGEST, Source, no_sql_form
from monoreg.checks.tables.checking import check_predictions
from monoreg.checks.tables.domains.bisection import along
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.checks.tables.scorer import Scorer
from monoreg.errors import InputError
from monoreg.frontends.describing import describe
from monoreg.ir.features import FeatureForm, NotUnderstood
from monoreg.ir.model import TableModel
from monoreg.schema.column import REAL, Column

# The ends that are tried for a column's range, widest first. A logarithm takes no negative number,
# and a power of a large one overflows.
_LOWS = (-LARGEST, -1e9, 0.0, 1 / LARGEST)
_HIGHS = (LARGEST, 1e15, 1e9)
_EXAMPLE_ROWS = 8


def read_foreign(
    query: Query, scorer: Scorer, data: pd.DataFrame | None
) -> tuple[TableModel, Source]:
    """The model's description, and its columns' codes in the query."""
    given = TableDomain.around(example_rows(scorer.model, data), None)
    with calling_the_model():
        reader = _Reader(query, scorer, given, data is not None)
        codes = [reader.read(position) for position in range(len(given.columns))]
        description = _described(scorer, reader.domain)
        random = np.random.default_rng(0)
        check_predictions(description, reader.within_reason(), reader.scores, random)
    return description, Source(reader.domain, codes, reader.refusals)


@contextmanager
def calling_the_model() -> Iterator[None]:
    """Hide a model's warnings about made-up rows, and turn its errors into a refusal."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except NotUnderstood as error:
        raise no_sql_form(str(error)) from error
    except Exception as error:  # Each library has errors of its own.
        cause = str(error).strip().partition("\n")[0]
        raise no_sql_form(f"it fails on other rows than the given ones ({cause})") from error


def _described(scorer: Scorer, domain: TableDomain) -> TableModel:
    example = domain.write(domain.rows[:_EXAMPLE_ROWS])
    description = describe(scorer.model, scorer.method, domain.schema, example)
    if opaque := description.opaque_part:
        raise no_sql_form(opaque.reason)
    return description


class _Reader:
    """Widens one column after another, from the given rows to all that the model takes."""

    def __init__(self, query: Query, scorer: Scorer, given: TableDomain, has_data: bool) -> None:
        self.query, self.scorer, self.given = query, scorer, given
        self.refusals: list[Sql] = []
        try:
            scorer(given.write(given.rows[:_EXAMPLE_ROWS]))
        except Exception as error:  # Each library has errors of its own.
            rows = "the given rows" if has_data else "made-up rows"
            raise InputError(
                f"The model fails on {rows}: {str(error).strip()}\n"
                "Give as data= some rows with the columns and types that it was trained on."
            ) from error
        self.description = _described(scorer, given)
        self.domain = given

    def scores(self, rows: np.ndarray) -> np.ndarray:
        return self.scorer(self.domain.write(rows))

    def within_reason(self) -> TableDomain:
        """The domain with the numbers of the given rows, on which no prediction overflows."""
        domain = self.domain
        for position, given in enumerate(self.given.columns):
            if not domain.columns[position].has_levels:
                narrow = replace(domain.columns[position], low=given.low, high=given.high)
                domain = domain.with_column(position, narrow)
        return domain

    def read(self, position: int) -> Sql:
        """Widen a column, and return its code."""
        column = self.given.columns[position]
        if column.kind in ("date", "duration"):
            raise no_sql_form(f"its column {column.name!r} holds {column.kind}s")
        known = [
            level
            for fact in self.description.facts
            if fact.position == position
            for level in fact.categories or ()
            if not pd.isna(level)
        ]
        if column.has_levels or (known and not self._takes_other_numbers(position, known)):
            code = self._read_levels(position, known)
        else:
            code = self._read_numbers(position)
        column = self.domain.columns[position]
        if not self._accepts(position, replace(column, missing=True), math.nan):
            self.refusals.append(is_null(code))
        else:
            self.domain = self.domain.with_column(position, replace(column, missing=True))
        return code

    def _read_numbers(self, position: int) -> Sql:
        given = self.given.columns[position]
        column = Column(given.name, "number", given.low, given.high, dtype=REAL)
        code = self.query.define(column.name, cells.as_number(self.query, column.name))
        lows = [x for x in _LOWS if x < given.low]
        low = next((x for x in lows if self._accepts(position, column, x)), given.low)
        high = next((x for x in _HIGHS if self._accepts(position, column, x)), given.high)
        if low > -LARGEST:
            self.refusals.append(binary(code, "<", number(low)))
        if high < LARGEST:
            self.refusals.append(binary(code, ">", number(high)))
        self.domain = self.domain.with_column(position, replace(column, low=low, high=high))
        return code

    def _read_levels(self, position: int, known: list[Hashable]) -> Sql:
        given = self.given.columns[position]
        cells_given = given.write(self.given.rows[:, position])
        listed = getattr(given.dtype, "categories", ())
        levels: list[Any] = list(dict.fromkeys([*listed, *known, *cells_given.dropna().tolist()]))
        are_numbers = all(isinstance(level, Real | np.bool_) for level in levels)
        places = {level: float(code) for code, level in enumerate(levels)}
        rows = np.array([places.get(cell, math.nan) for cell in cells_given.tolist()])

        self.domain = self.domain.with_column(position, _of_levels(given, levels), rows)
        takes_unknown = self._add_unknown_level(position, levels, are_numbers)

        if are_numbers:
            cell, spellings = cells.as_number(self.query, given.name), map(number, levels)
        else:
            cell, spellings = cells.as_text(self.query, given.name), map(text, map(str, levels))
        cell = self.query.define(given.name, cell)
        if_unknown = case([(is_null(cell), null())], number(len(levels)))
        branches = [(spelling, number(code)) for code, spelling in enumerate(spellings)]
        code = self.query.define(given.name, case(branches, if_unknown, of=cell))
        if not takes_unknown:
            self.refusals.append(binary(code, "=", number(len(levels))))
        return code

    def _add_unknown_level(self, position: int, levels: list[Any], are_numbers: bool) -> bool:
        """Add a last level that stands for all others, if the model takes those all alike."""
        if are_numbers:
            unknown = [max(levels) + 1, max(levels) + 2]
        else:
            longest = max(map(str, levels), key=len)
            unknown = [f"{longest}?", f"{longest}??"]
        given = self.given.columns[position]
        with_both = _of_levels(given, [*levels, *unknown])
        if not self._accepts(position, with_both, len(levels)):
            return False
        codes = {position: len(levels) + np.arange(2.0)}
        for part in self.description.parts():
            one, other = along(part.features, self.domain.with_column(position, with_both), codes)
            if not np.array_equal(one, other, equal_nan=True):
                return False
        self.domain = self.domain.with_column(position, _of_levels(given, [*levels, unknown[0]]))
        return True

    def _takes_other_numbers(self, position: int, known: list[Any]) -> bool:
        """Whether numbers that some step takes as labels can still be read as a range."""
        features = (each for part in self.description.parts() for each in part.features.described)
        if any(
            position in each.columns and each.form == FeatureForm.ARBITRARY for each in features
        ):
            return False
        column = Column(self.given.columns[position].name, "number", 0, 0, dtype=REAL)
        return self._accepts(position, column, max(map(float, known)) + 0.5)

    def _accepts(self, position: int, column: Column, code: float) -> bool:
        """Whether the model scores a row with this cell, and no step of it overflows."""
        domain = self.domain.with_column(position, column)
        rows = domain.rows[[0, 0]]
        rows[1, position] = code
        try:
            scores = self.scorer(domain.write(rows))
            matrices = [
                part.features.matrix(domain.write(rows)) for part in self.description.parts()
            ]
        except Exception:  # Each library has errors of its own.
            return False
        if np.isnan(scores[1]).any():
            return False
        if math.isnan(code) or column.has_levels:  # A step may pass these on as missing values.
            return True
        return all(np.isfinite(changed[np.isfinite(usual)]).all() for usual, changed in matrices)


def _of_levels(given: Column, levels: list[Hashable]) -> Column:
    """A column of these levels, which a model gets in the same type as the given one."""
    if isinstance(given.dtype, pd.CategoricalDtype):
        dtype = pd.CategoricalDtype(levels, given.dtype.ordered)
    else:
        dtype = np.dtype(object) if given.has_levels else given.dtype
    return replace(Column.of_levels(given.name, levels), dtype=dtype, missing_marker=math.nan)
