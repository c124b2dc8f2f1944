"""Interval arithmetic that can allow for its own rounding.

`slack` bounds the relative error of one operation. It is applied to the sizes of the terms, so a
sum of terms that are all at least 0 keeps a lower bound of at least 0. An infinite side means
that there is no bound on a finite value, so 0 times it is 0.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

MOST_TERMS = 100_000  # In one sum.
SLACK = 2.0**-36  # Above MOST_TERMS * 2**-53, the worst error of such a sum in float64.


class Interval(NamedTuple):
    """Elementwise bounds."""

    low: Tensor
    high: Tensor

    @classmethod
    def point(cls, x: Tensor) -> "Interval":
        return cls(x, x)

    @classmethod
    def unbounded(cls, like: Tensor, up: Tensor | bool, down: Tensor | bool) -> "Interval":
        """0, with no bound above where `up` and none below where `down`."""
        zero = torch.zeros_like(like)
        up, down = (torch.as_tensor(mask, device=like.device) for mask in (up, down))
        return cls(zero.masked_fill(down, -torch.inf), zero.masked_fill(up, torch.inf))

    @classmethod
    def around(cls, radius: Tensor) -> "Interval":
        return cls(-radius, radius)

    def signs(self) -> "Interval":
        """All numbers that have a sign found inside."""
        return Interval.unbounded(self.low, ~(self.high <= 0), ~(self.low >= 0))

    def is_zero(self) -> Tensor:
        return (self.low == 0) & (self.high == 0)

    def map(self, function: Callable[[Tensor], Tensor]) -> "Interval":
        """Applies a function that never falls."""
        return Interval(function(self.low), function(self.high))

    def size(self) -> Tensor:
        """The largest absolute value inside."""
        return torch.maximum(self.low.abs(), self.high.abs())

    def middle(self) -> Tensor:
        """The midpoint, or 0 if there is none."""
        return ((self.low + self.high) / 2).nan_to_num(0, 0, 0)

    def intersection(self, other: "Interval") -> "Interval":
        """A side that is NaN gives way to the other's."""
        return Interval(self.low.fmax(other.low), self.high.fmin(other.high))

    def widened(self, slack: float) -> "Interval":
        """Allows for one rounded operation on each bound."""
        if not slack:
            return self
        low, high = self
        return Interval(low.add(low.abs(), alpha=-slack), high.add(high.abs(), alpha=slack))

    def plus(self, other: "Interval", slack: float) -> "Interval":
        return Interval(self.low + other.low, self.high + other.high).widened(slack)

    def shifted(self, offset: Tensor, slack: float) -> "Interval":
        return self.plus(Interval(offset, offset), slack)

    def scaled(self, factor: Tensor, slack: float) -> "Interval":
        a, b = product(self.low, factor), product(self.high, factor)
        return Interval(torch.minimum(a, b), torch.maximum(a, b)).widened(slack)

    def times(self, other: "Interval", slack: float) -> "Interval":
        if self.low is self.high:
            return other.scaled(self.low, slack)
        a, b = self.scaled(other.low, 0), self.scaled(other.high, 0)
        return Interval(torch.minimum(a.low, b.low), torch.maximum(a.high, b.high)).widened(slack)

    def total(self, slack: float) -> "Interval":
        """The sum over the last dimension."""
        return self.widened(slack).map(lambda side: side.sum(-1))

    def matmul(self, matrix: Tensor, slack: float) -> "Interval":
        """Bounds on `x @ matrix`, for each group of `len(matrix)` adjacent units."""
        if self.low.shape[-1] != len(matrix):
            groups = self.map(lambda side: side.unflatten(-1, (-1, len(matrix))))
            return groups.matmul(matrix, slack).map(lambda side: side.flatten(-2))
        low, high = self.widened(slack)
        up, down = matrix.relu(), (-matrix).relu()
        if _is_finite(low) and _is_finite(high):
            return Interval(low @ up - high @ down, high @ up - low @ down)
        below, above = low == -torch.inf, high == torch.inf
        finite = Interval(low.masked_fill(below, 0), high.masked_fill(above, 0))
        open_sides = Interval.unbounded(low, above, below).through_signs(up > 0, down > 0)
        low, high = finite
        return Interval(low @ up - high @ down, high @ up - low @ down).plus(open_sides, 0)

    def through_signs(self, up: Tensor, down: Tensor) -> "Interval":
        """Bounds on `x @ matrix`, for any matrix that is above 0 only at `up`, below at `down`."""
        rises, falls, up, down = (
            mask.float() for mask in (~(self.high <= 0), ~(self.low >= 0), up, down)
        )
        above, below = rises @ up + falls @ down > 0, falls @ up + rises @ down > 0
        return Interval.unbounded(above.to(self.low), above, below)

    def per_output(self) -> "Interval":
        """(boxes, width) as (boxes, 1, width), to multiply with the gradients of each output."""
        return Interval(self.low[:, None], self.high[:, None])


def _is_finite(x: Tensor) -> bool:
    return abs(x.detach().sum().item()) < torch.inf


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a * b`, where 0 times infinity is 0, in the gradient too."""
    if _is_finite(product := a * b):
        return product
    finite = a.masked_fill(a.isinf(), 0) * b.masked_fill(b.isinf(), 0)
    infinite = (a.isinf() | b.isinf()) & (a != 0) & (b != 0)
    return torch.where(infinite, product.detach(), finite)
