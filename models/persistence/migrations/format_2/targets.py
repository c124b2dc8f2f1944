"""How an estimator's loss and classes are described."""

from typing import Any

from torch import Tensor


def upgrade(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Nothing has changed here since format 2."""
