"""In format 3 every estimator has the reference rows that `explain` measures from."""

from typing import Any

from torch import Tensor


def upgrade(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Give a model that was first saved in format 1 one row of medians and commonest levels."""
    estimator = description.get("estimator")
    if estimator is not None and estimator["reference"] is None:
        # A category has no "fill", and its commonest level has the code 0.
        estimator["reference"] = [[column.get("fill", 0.0) for column in estimator["encoding"]]]
