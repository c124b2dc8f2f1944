"""Checks of fitted estimators and pipelines, on the raw rows that they take."""

from typing import Any

from torch import nn


def is_external(model: Any, domain: Any) -> bool:
    """Whether `model` is an estimator, a booster, or a function that comes with no domain."""
    if isinstance(model, nn.Module):
        return False
    if hasattr(model, "predict") and not callable(model):
        return True
    return domain is None or class_name(model) == "monoreg.BoostedTrees"


def class_name(model: Any) -> str:
    """As in "sklearn.Pipeline". A user's subclass has the name of the user's own package."""
    return f"{type(model).__module__.partition('.')[0]}.{type(model).__name__}"
