"""Replaced by `monoreg.checks.tables.engine`."""

from typing import Any

from monoreg.checks.tables.engine import audit_table


def audit_estimator(estimator: Any, data: Any, budget: float, seed: int, tolerance: Any) -> Any:
    return audit_table(estimator, data=data, budget=budget, seed=seed, tolerance=tolerance)
