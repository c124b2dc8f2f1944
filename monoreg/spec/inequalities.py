"""Each shape as linear inequalities between the model's outputs at a few points.

The penalty, the rates, the search and its counterexamples all use these definitions. A new shape
needs a subclass of `Inequality`, an argument of `Constraints` and its words in `shapes.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from monoreg.spec.domain import Domain
from monoreg.spec.shapes import Shape


@dataclass(frozen=True, eq=False)
class Inequality(ABC):
    """`weights @ outputs >= bound`, at any `n_points` points that `points` can give.

    Where there are several rows of weights, one of them must hold.

    Attributes:
        columns: the flat columns in which the points differ.
        score: which of the probe's scores is constrained.
        domain: the part of the domain on which the shape must hold.
        spans: the range of each of `columns` in the whole domain.
        signs: +1 or -1 for each of `columns`; -1 turns the shape upside down.
        bound: the least slope, after the sign is applied.
        local_reaches: the distances at which a single point is said to violate the shape.
    """

    shape: Shape
    columns: tuple[int, ...]
    score: int
    domain: Domain
    spans: tuple[float, ...]
    signs: tuple[int, ...]
    bound: float = 0.0

    n_points: ClassVar[int]
    n_values: ClassVar[int] = 2
    local_reaches: ClassVar[tuple[float, ...]] = (0.005,)

    @abstractmethod
    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        """(rows, n_points, columns) points of `domain` around each row of `x`.

        `reach` is (rows, 4): how far to go below and above the row along the first column, then
        along the second, as shares of their ranges in `domain`.
        """

    @abstractmethod
    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        """The (rows, alternatives, n_points) weights and the bound, given `steps(points)`."""

    @abstractmethod
    def scale(self, steps: Tensor) -> Tensor:
        """What divides the slack to give a slope over the whole range."""

    def steps(self, points: Tensor) -> Tensor:
        """(rows, n_points - 1, len(columns)): each move from one point to the next, in ranges."""
        moves = points[..., list(self.columns)].diff(dim=1)
        return moves / moves.new_tensor(self.spans)

    def slack(self, points: Tensor, outputs: Tensor) -> Tensor:
        """By how much (rows, n_points) outputs meet the inequality. Below 0 is a violation."""
        weights, bound = self.terms(self.steps(points).to(outputs))
        # The weights sum to 0, so the first output can be taken off, which spares rounding.
        return ((weights * (outputs - outputs[:, :1])[:, None]).sum(2) - bound).amax(1)

    def can_fail(self) -> bool:
        """Whether the columns take enough different values for a violation."""
        levels = [self.domain.discrete.get(column, range(3)) for column in self.columns]
        varies = all(self.domain.varies(column) for column in self.columns)
        return varies and min(map(len, levels)) >= self.n_values

    def _values(self, x: Tensor, reach: Tensor, which: int = 0) -> Tensor:
        """(rows, n_values) ascending values of one column: below the row's, it, and above it."""
        column, three = self.columns[which], self.n_values == 3
        value, below, above = x[:, column], reach[:, 2 * which], reach[:, 2 * which + 1]
        if (levels := self.domain.discrete.get(column)) is not None:
            levels, last = levels.to(x), len(levels) - 1
            middle = torch.bucketize(value.contiguous(), levels).clamp(int(three), last - 1)
            start = (middle - (below * last).long().clamp(min=int(three))).clamp(min=0)
            end = (middle + (above * last).long().clamp(min=1)).clamp(max=last)
            return levels[torch.stack([start, middle, end] if three else [start, end], 1)]
        low, high = self.domain.low[column].to(x), self.domain.high[column].to(x)
        below, above = below * (high - low), above * (high - low)
        middle = value.clamp(low + below / 8, high - above / 8) if three else value
        start, end = middle - below, middle + above
        return torch.stack([start, middle, end] if three else [start, end], 1).clamp(low, high)

    def _with(self, x: Tensor, *values: Tensor) -> Tensor:
        points = x[:, None].repeat(1, self.n_points, 1)
        for column, each in zip(self.columns, values, strict=True):
            points[:, :, column] = each
        return points


class Slope(Inequality):
    """`sign * (f(b) - f(a)) >= bound * (b - a)`. A direction is a bound of 0."""

    n_points = 2

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        return self._with(x, self._values(x, reach))

    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        weights = self.signs[0] * steps.new_tensor([[[-1, 1]]])
        return weights, self.bound * self.spans[0] * steps[:, 0]

    def scale(self, steps: Tensor) -> Tensor:
        return steps[:, 0, 0]


class Convex(Inequality):
    """For a < b < c, f(b) is not above the line from f(a) to f(c). Concave, with a sign of -1."""

    n_points = n_values = 3
    local_reaches = (0.02,)

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        return self._with(x, self._values(x, reach))

    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        share = _ratio(steps[:, 0], steps.sum(1))
        return self.signs[0] * torch.stack([1 - share, -torch.ones_like(share), share], 2), 0.0

    def scale(self, steps: Tensor) -> Tensor:
        return _ratio(steps.prod(1), steps.sum(1))[:, 0]


class Valley(Inequality):
    """For a < b < c, f(b) is not above both f(a) and f(c). A peak, with a sign of -1."""

    n_points = n_values = 3
    local_reaches = (0.01, 0.03, 0.1, 0.3, 1.0)

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        return self._with(x, self._values(x, reach))

    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        return self.signs[0] * steps.new_tensor([[[1, -1, 0], [0, -1, 1]]]), 0.0

    def scale(self, steps: Tensor) -> Tensor:
        return steps.mean(1)[:, 0]


class Dominance(Inequality):
    """From one point, a step along the first column raises f at least as much as one along the
    second. Both are the same share of their ranges, and go the way in which f rises.
    """

    n_points = 3

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        sides = list(enumerate(self.columns))
        ends = {i: self._values(x, 0 * reach, i) for i, c in sides if c in self.domain.discrete}
        room = min(float(self.domain.span[c]) / self.spans[i] for i, c in sides)
        share = room * reach[:, :2].sum(1).clamp(max=1)
        for i, pair in ends.items():  # Neighbouring levels set the step.
            share = pair.diff()[:, 0] / self.spans[i]
        for i, column in sides:
            if i not in ends:
                low, high = self.domain.low[column].to(x), self.domain.high[column].to(x)
                length = share * self.spans[i]
                start = (x[:, column] - length / 2).minimum(high - length)
                ends[i] = torch.stack([start, start + length], 1).clamp(low, high)
        a, b = (ends[i] if self.signs[i] > 0 else ends[i].flip(1) for i in (0, 1))
        return self._with(x, a[:, [0, 1, 0]], b[:, [0, 0, 1]])

    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        lengths = steps.abs().amax(1)
        a, b = _ratio(lengths.amin(1, keepdim=True), lengths).unbind(1)
        return torch.stack([b - a, a, -b], 1)[:, None], 0.0

    def scale(self, steps: Tensor) -> Tensor:
        return steps.abs().amax(1).amin(1)


class Complements(Inequality):
    """At the corners of a rectangle, `f(a1, b1) - f(a0, b1) >= f(a1, b0) - f(a0, b0)`."""

    n_points = 4
    local_reaches = (0.02,)

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        a, b = self._values(x, reach, 0), self._values(x, reach, 1)
        return self._with(x, a[:, [0, 1, 0, 1]], b[:, [0, 0, 1, 1]])

    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        return steps.new_tensor([[[1, -1, -1, 1]]]), 0.0

    def scale(self, steps: Tensor) -> Tensor:
        return steps[:, 0, 0]


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """`top / bottom`, where rounding may have made both 0."""
    return top / bottom.where(bottom > 0, 1)
