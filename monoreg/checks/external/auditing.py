"""Replaced by `monoreg.checks.tables.engine`."""

from typing import Any

from monoreg.checks.tables.engine import audit_table


def audit_external(*given: Any, **call: Any) -> Any:
    *question, budget, seed, tolerance = given
    return audit_table(*question, budget=budget, seed=seed, tolerance=tolerance, **call)
