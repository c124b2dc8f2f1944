"""Replaced by `monoreg.checks.tables.rates`."""

from typing import Any

from monoreg.checks.tables.rates import table_rates


def rates_external(*given: Any, **options: Any) -> Any:
    *question, call = given
    return table_rates(*question, **call, **options)
