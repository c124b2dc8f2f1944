"""How an estimator's classes are described."""

from typing import Any

from torch import Tensor


def upgrade(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """List the classes lowest first. Format 2 sorted two classes, and named the positive one."""
    estimator = description.get("estimator", {})
    if "classes" in estimator:
        positive = estimator.pop("positive_class")
        estimator["classes"].sort(key=lambda label: label == positive)
