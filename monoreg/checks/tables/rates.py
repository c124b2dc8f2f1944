"""Rates of violations for a table model, on raw rows."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from monoreg.checks.counts import Rate
from monoreg.checks.modules.rates import module_rates
from monoreg.checks.tables.domains.points import Points, shaped_columns
from monoreg.checks.tables.provers.proving import Proving
from monoreg.checks.tables.subject import Subject, open_table
from monoreg.frontends.boosters.threads import safe_threads
from monoreg.frontends.registry import Model
from monoreg.probing.probe import Transform
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.domain import Domain


def table_rates(
    model: Model,
    constraints: AnyConstraints | None,
    domain: Domain | None,
    sets: Mapping[str, Any],
    *,
    n: int = 10_000,
    seed: int = 0,
    tolerance: float | None = None,
    transform: Transform | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> dict[str, Rate]:
    """A rate for `n` uniform points, and one for each set of rows. See `violation_rates`.

    With no constraints, it takes those that the model states, and at most one set of rows.
    """
    tables = [] if domain is not None else list(sets.values())
    call = {"transform": transform, "args": args, "kwargs": kwargs}
    with safe_threads(getattr(model, "__self__", model)):
        subject = open_table(model, constraints, domain, tables, **call)
        counter = _Counter(subject, seed, tolerance)
        if domain is not None:
            return counter.count(counter.directed, n, sets)
        # A uniform point always has a value to move. A row that lacks it violates nothing along it.
        rates = counter.count(counter.directed, n, {})
        starts = np.cumsum([0, *map(len, tables)])
        for key, start in zip(sets, starts, strict=False):
            rates[key] = counter.of_rows(sets[key], start, rates["random"].method)
    return rates


class _Counter:
    """Counts by the engine for modules, on points that stand for rows."""

    def __init__(self, subject: Subject, seed: int, tolerance: float | None) -> None:
        self.subject, self.seed, self.tolerance = subject, seed, tolerance
        self.directed = {direction.position for direction in subject.directions()}
        self.shaped = shaped_columns(subject.claims)
        self.sweep_values = self._telling_codes()

    def count(self, in_order: set[int], n: int, sets: Mapping[str, Any]) -> dict[str, Rate]:
        """The rates of `n` uniform points and of some sets of points."""
        points = self._points(in_order)
        return module_rates(
            points,
            self.subject.constraints,
            points.box,
            sets,
            n=n,
            seed=self.seed,
            tolerance=self.tolerance,
            as_written=points.as_written,
            sweep_values=self.sweep_values,
        )

    def of_rows(self, table: Any, start: int, method: str) -> Rate:
        """The rate of the user's `table`, whose rows are those of the domain from `start` on."""
        domain = self.subject.domain
        rows = domain.rows[start : start + len(table)]
        is_counted = np.ones(len(rows), bool)
        for position in self.shaped:
            is_counted &= domain.columns[position].in_order(rows[:, position])
        if not is_counted.any():
            return Rate(0, 0, {}, method, outside=len(rows))
        rate = self.count(set(), 1, {"rows": self._points(set()).of(rows[is_counted])})["rows"]
        index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(rows))
        falls = partial(self._falls, rate, is_counted, index)
        return replace(rate, outside=len(rows) - rate.points, measure_falls=falls)

    def _falls(self, rate: Rate, is_counted: np.ndarray, index: pd.Index) -> pd.DataFrame:
        with safe_threads(self.subject.scorer.model):
            counted = rate.falls
        assert counted is not None
        placed = counted.set_axis(np.flatnonzero(is_counted)).reindex(range(len(index)))
        return placed.set_axis(index)

    def _points(self, in_order: set[int]) -> Points:
        subject = self.subject
        places = {output: subject.outputs.index(output) for output in subject.claims.outputs}
        return Points(subject.domain, subject.scores, places, in_order | self.shaped)

    def _telling_codes(self) -> dict[int, list[float]]:
        """For trees a sweep through these misses no fall, however narrow."""
        with warnings.catch_warnings(action="ignore"):
            subject = self.subject.checked(self.seed)
            if subject.description is None:
                return {}
            proving = Proving(subject)
            return {
                position: proving.telling_codes(position).tolist() for position in self.directed
            }
