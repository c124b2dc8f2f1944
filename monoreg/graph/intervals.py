"""Interval arithmetic that can allow for its own rounding.

`slack` bounds the relative error of one operation. It is applied to the sizes of the terms, so a
sum of terms that are all at least 0 keeps a lower bound of at least 0.
"""

from typing import NamedTuple

import torch
from torch import Tensor

WIDEST = 100_000  # The most terms in one sum.
SLACK = 2.0**-36  # Above WIDEST * 2**-53, the worst error of such a sum in float64, in any order.


class Interval(NamedTuple):
    """Elementwise bounds."""

    low: Tensor
    high: Tensor

    def size(self) -> Tensor:
        """The largest absolute value inside."""
        return torch.maximum(self.low.abs(), self.high.abs())

    def widened(self, slack: float) -> "Interval":
        """Allows for one rounded operation on each bound."""
        if not slack:
            return self
        return Interval(self.low - slack * self.low.abs(), self.high + slack * self.high.abs())

    def plus(self, other: "Interval", slack: float) -> "Interval":
        return Interval(self.low + other.low, self.high + other.high).widened(slack)

    def shifted(self, offset: Tensor, slack: float) -> "Interval":
        return self.plus(Interval(offset, offset), slack)

    def scaled(self, factor: Tensor, slack: float) -> "Interval":
        a, b = self.low * factor, self.high * factor
        return Interval(torch.minimum(a, b), torch.maximum(a, b)).widened(slack)

    def times(self, other: "Interval", slack: float) -> "Interval":
        a, b = self.scaled(other.low, slack), self.scaled(other.high, slack)
        return Interval(torch.minimum(a.low, b.low), torch.maximum(a.high, b.high))

    def matmul(self, matrix: Tensor, slack: float) -> "Interval":
        """Bounds on `x @ matrix`."""
        up, down = matrix.relu(), (-matrix).relu()
        low, high = self.low @ up - self.high @ down, self.high @ up - self.low @ down
        if not slack:
            return Interval(low, high)
        below, above = self.low.abs(), self.high.abs()
        return Interval(
            low - slack * (below @ up + above @ down), high + slack * (above @ up + below @ down)
        )

    def per_output(self) -> "Interval":
        """(boxes, width) as (boxes, 1, width), to multiply with the gradients of each output."""
        return Interval(self.low[:, None], self.high[:, None])
