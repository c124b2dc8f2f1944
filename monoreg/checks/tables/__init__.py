"""The engine for table models: estimators, pipelines, boosters and functions of raw rows.

This file is imported with `monoreg.audit`, so it loads nothing heavy.
"""

from torch import nn

from monoreg.spec.domain import Domain


def is_table_model(model: object, domain: Domain | None) -> bool:
    """Whether `model` is an estimator, a booster, or a function that comes with no domain."""
    if isinstance(model, nn.Module):
        return False
    is_estimator = hasattr(model, "predict") and not callable(model)
    return is_estimator or domain is None or hasattr(model, "as_term")
