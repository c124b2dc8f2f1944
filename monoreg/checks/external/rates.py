"""Rates of violations for an estimator or a booster, on raw rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from monoreg.checks.external.points import Points, for_points, positions, resolve
from monoreg.checks.external.reading.estimators import note_categories
from monoreg.checks.external.scorer import Scorer
from monoreg.checks.rates import Rate, violation_rates
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.domain import Domain


def rates_external(
    model: Any,
    constraints: AnyConstraints,
    domain: Domain | None,
    sets: dict[str, Any],
    call: dict[str, Any],
    **options: Any,
) -> dict[str, Rate]:
    """`violation_rates`, with `call` for the model and `options` for the counting."""
    scorer = Scorer(model, domain, [] if domain is not None else list(sets.values()), **call)
    note_categories(scorer)
    claims, constraints = resolve(scorer, constraints), for_points(constraints)
    directed = {claims.domain.index(claim.feature) for claim in claims.stated}
    # A uniform point always has a value to move. A row that lacks it violates nothing along it.
    points = Points(scorer, claims.outputs, present=directed | positions(claims))
    if domain is not None:
        return violation_rates(points, constraints, points.domain, **sets, **options)
    rates = violation_rates(points, constraints, points.domain, **options)
    points = Points(scorer, claims.outputs, present=positions(claims))
    tables = np.split(scorer.schema.rows, np.cumsum(scorer.sizes)[:-1])
    complete = [rows[~np.isnan(rows[:, sorted(positions(claims))]).any(1)] for rows in tables]
    given: dict[str, Any] = {
        key: points.of(rows) for key, rows in zip(sets, complete, strict=True) if len(rows)
    }
    options["n"] = 1
    counted = violation_rates(points, constraints, points.domain, **given, **options)
    for key, rows in zip(sets, tables, strict=True):
        rate = counted.get(key, Rate(0, 0, {}, rates["random"].method))
        rates[key] = replace(rate, outside=len(rows) - rate.points)
    return rates
