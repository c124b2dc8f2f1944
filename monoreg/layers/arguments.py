"""Checks of the arguments that several layers share."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from monoreg.errors import InputError

Directions = int | Iterable[int]
Bounds = Sequence[float] | None


def column_signs(given: Directions, columns: int, argument: str = "directions") -> Tensor:
    """+1, -1 or 0 for each column. A single number stands for all of them."""
    each = isinstance(given, Iterable) and not isinstance(given, str)
    signs: list[Any] = list(given) if each else [given] * columns  # type: ignore[arg-type]
    if len(signs) != columns:
        raise InputError(f"{argument} has {len(signs)} entries, but there are {columns} inputs.")
    for position, sign in enumerate(signs):
        if sign not in (-1, 0, 1):
            raise InputError(f"{argument}[{position}] is {sign!r}, and must be 1, -1 or 0.")
    return torch.tensor([int(sign) for sign in signs], dtype=torch.int64)


def output_bounds(bounds: Bounds) -> tuple[float, float]:
    """`(low, high)`, infinite where there is no bound."""
    if bounds is None:
        return -math.inf, math.inf
    if len(bounds) != 2 or None in bounds or not bounds[0] < bounds[1]:
        raise InputError(
            f"bounds must be None or (low, high) with low below high, not {bounds!r}. "
            "Either end may be infinite."
        )
    return float(bounds[0]), float(bounds[1])


def spread_over(bounds: tuple[float, float], unit: Tensor) -> Tensor:
    """Starting values: [0, 1] stretched over the bounds, or laid against the finite one."""
    low, high = bounds
    if math.isinf(high):
        return unit if math.isinf(low) else low + unit
    return high - 1 + unit if math.isinf(low) else low + (high - low) * unit
