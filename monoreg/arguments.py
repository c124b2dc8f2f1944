"""The argument checks that every part shares. Each returns the value or raises `InputError`."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeVar

from monoreg.errors import InputError, suggest

T = TypeVar("T")


def check_integer(name: str, value: Any, least: int = 1) -> int:
    """An integer of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Give a whole number of {least} or more.")
    return int(value)


def check_number(name: str, value: Any, *, zero: bool = False, below: float = math.inf) -> float:
    """A number above 0, or 0 itself if `zero`, that is less than `below`."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not (real and 0 <= value < below and (zero or value > 0)):
        least = "of 0 or more" if zero else "above 0"
        wanted = f"finite number {least}" if below == math.inf else f"number {least}, below {below}"
        raise InputError(f"{name} is {value!r}. Give a {wanted}.")
    return float(value)


def check_choice(name: str, value: T, choices: Collection[Any]) -> T:
    """One of `choices`."""
    if value not in list(choices):
        raise InputError(f"Unknown {name} {value!r}. {suggest(value, choices)}")
    return value
