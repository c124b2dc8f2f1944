"""Checks of the arguments that several layers share."""

import graphlib
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.errors import InputError

Directions = int | Iterable[int]
Bounds = Sequence[float] | None
Item = TypeVar("Item", bound=Hashable)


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


def column_mask(given: int | Iterable[int], columns: int, argument: str) -> Tensor:
    """Which columns a list of positions names."""
    mask = torch.zeros(columns, dtype=torch.bool)
    for position in given if isinstance(given, Iterable) else [given]:
        if check_integer(f"A position in {argument}", position, 0) >= columns:
            raise InputError(f"{argument} has {position}, but the columns are 0 to {columns - 1}.")
        mask[position] = True
    return mask


def chain_ranks(argument: str, pairs: Iterable[tuple[Item, Item]]) -> dict[Item, int]:
    """For each item of the (low, high) pairs, the length of the longest chain below it."""
    below: dict[Item, list[Item]] = {}
    for low, high in pairs:
        below.setdefault(high, []).append(low)
    rank: dict[Item, int] = {}
    try:
        for item in graphlib.TopologicalSorter(below).static_order():
            rank[item] = max((rank[low] + 1 for low in below.get(item, [])), default=0)
    except graphlib.CycleError as error:
        cycle = " <= ".join(map(repr, error.args[1]))
        raise InputError(f"{argument} runs in a circle: {cycle}. Drop one of its pairs.") from None
    return rank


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
