"""Each shape as linear inequalities between the model's outputs at a few points.

The penalty, the rates, the search and its counterexamples all use these definitions. A new shape
needs a subclass of `Inequality`, an argument of `Constraints` and its words in `shapes.py`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from monoreg.spec.constraints import DIRECTIONS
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
        whole: the whole domain.
        signs: +1 or -1 for each of `columns`; -1 turns the shape upside down.
        bound: the least slope, or for an `OutputBound` the least output, after the sign is applied.
        local_reaches: the distances at which a single point is said to violate the shape.
    """

    shape: Shape
    columns: tuple[int, ...]
    score: int
    domain: Domain
    whole: Domain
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

    @cached_property
    def spans(self) -> list[float]:
        """The range of each of `columns` in the whole domain."""
        return self.whole.span[list(self.columns)].tolist()

    @property
    def is_direction(self) -> bool:
        """Whether it says only which way the output moves."""
        return self.shape.kind in DIRECTIONS

    @property
    def rounding_factor(self) -> int:
        """What multiplies the default tolerance. A straight line meets most shapes exactly."""
        return 1 if self.is_direction else 4

    def around(self, x: Tensor, step: Tensor) -> Tensor:
        """The points `step[i]` of the range apart around row i, or at its neighbouring levels."""
        moves = [column not in self.domain.discrete for column in self.columns]
        share = [(self.n_values - 1) / 2 * moves[i] for i in (0, 0, -1, -1)]
        return self.points(x, step[:, None] * x.new_tensor(share))

    def applies(self, x: Tensor) -> Tensor:
        """Whether each row lies where the shape must hold."""
        applies = torch.ones(len(x), dtype=torch.bool, device=x.device)
        for column in self._restricted:
            applies &= self.domain.nearest(column, x[:, column]) == x[:, column]
        return applies

    def moved_inside(self, x: Tensor) -> Tensor:
        """`x`, with each value that `where` excludes mapped linearly into what it allows."""
        x = x.clone() if self._restricted else x
        for column in self._restricted:
            value, part, whole = x[:, column].clone(), self.domain, self.whole
            share = (value - whole.low[column].item()) / whole.span[column].item()
            mapped = part.low[column].item() + share * part.span[column].item()
            allowed = part.nearest(column, value) == value
            x[:, column] = value.where(allowed, part.nearest(column, mapped))
        return x

    def exact_in_float32(self, column: int, values: Tensor) -> Tensor:
        """Nearby values that a model which casts its input to float32 sees unchanged.

        That cast keeps a direction, but makes a straight line look bent. A column whose range
        float32 cannot resolve is left alone.
        """
        if values.dtype != torch.float64 or self.is_direction or column in self.domain.discrete:
            return values
        low, high = self.domain.low[column].item(), self.domain.high[column].item()
        unit = torch.finfo(torch.float32).eps * max(abs(low), abs(high))
        if not 1e-30 < unit < min(1e-3 * (high - low), 1e30):
            return values
        low, high = (
            end if float(np.float32(end)) == end else end + side * unit
            for end, side in ((low, 1), (high, -1))
        )
        return values.clamp(low, high).float().double()

    def steps(self, points: Tensor) -> Tensor:
        """(rows, n_points - 1, len(columns)): each move from one point to the next, in ranges."""
        return self._steps(points[..., list(self.columns)])

    def slack(self, steps: Tensor, outputs: Tensor) -> Tensor:
        """By how much (rows, n_points) outputs meet the inequality. Below 0 is a violation."""
        weights, bound = self.terms(steps.to(outputs))
        # The weights sum to 0, so the first output can be taken off, which spares rounding.
        return ((weights * (outputs - outputs[:, :1])[:, None]).sum(2) - bound).amax(1)

    def worst_along(self, values: Tensor, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The least slack of each sweep along one column, and its (rows, n_points) places.

        `values` and `outputs` are (rows, size), with ascending values. NaN is no violation.
        """
        outputs = outputs.double()
        places = self._candidates(values.double(), self.signs[0] * outputs)
        at = [each[:, None].take_along_dim(places, 2).flatten(0, 1) for each in (values, outputs)]
        slack = self.slack(self._steps(at[0][..., None].double()), at[1]).nan_to_num(0)
        least, best = slack.view(len(values), -1).min(1)
        return least, places.expand(len(values), -1, -1)[torch.arange(len(values)), best]

    def can_fail(self) -> bool:
        """Whether the columns take enough different values for a violation."""
        levels = [self.domain.discrete.get(column, range(3)) for column in self.columns]
        varies = all(self.domain.varies(column) for column in self.columns)
        return varies and min(map(len, levels)) >= self.n_values

    @cached_property
    def _restricted(self) -> list[int]:
        """The columns in which a row must meet `where` for the inequality to apply to it."""
        return self._narrowed_columns()

    def _narrowed_columns(self) -> list[int]:
        narrower = (self.domain.low > self.whole.low) | (self.domain.high < self.whole.high)
        return narrower.nonzero().flatten().tolist()

    def _steps(self, values: Tensor) -> Tensor:
        moves = values.to(torch.promote_types(values.dtype, torch.float32)).diff(dim=1)
        return moves / moves.new_tensor(self.spans)

    def _candidates(self, values: Tensor, signed: Tensor) -> Tensor:
        """(rows or 1, candidates, n_points) places in a sweep, among which the worst is."""
        raise NotImplementedError(f"A sweep along one column cannot judge {self.shape.kind}.")

    def _values(self, x: Tensor, reach: Tensor, which: int = 0) -> Tensor:
        """(rows, n_values) ascending values of one column: below the row's, it, and above it."""
        column, three = self.columns[which], self.n_values == 3
        value, below, above = x[:, column], reach[:, 2 * which], reach[:, 2 * which + 1]
        if column in self.domain.discrete:
            levels = self.domain.levels(column, x)
            last = len(levels) - 1
            middle = torch.bucketize(value.contiguous(), levels).clamp(int(three), last - 1)
            start = (middle - (below * last).long().clamp(min=int(three))).clamp(min=0)
            end = (middle + (above * last).long().clamp(min=1)).clamp(max=last)
            return levels[torch.stack([start, middle, end] if three else [start, end], 1)]
        low, high = (side[column] for side in self.domain.limits(x))
        below, above = below * (high - low), above * (high - low)
        middle = value.clamp(low + below / 8, high - above / 8) if three else value
        start, end = middle - below, middle + above
        return torch.stack([start, middle, end] if three else [start, end], 1).clamp(low, high)

    def _with(self, x: Tensor, *values: Tensor) -> Tensor:
        points = x[:, None].repeat(1, self.n_points, 1)
        for column, each in zip(self.columns, values, strict=True):
            points[:, :, column] = self.exact_in_float32(column, each)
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

    def _candidates(self, values: Tensor, signed: Tensor) -> Tensor:
        rises = signed - self.bound * (values - values[:, :1])
        peaks, starts = rises.nan_to_num(-torch.inf).cummax(1)
        ends = (peaks - rises).nan_to_num(0).argmax(1, keepdim=True)
        return torch.stack([starts.gather(1, ends), ends], 2)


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

    def _candidates(self, values: Tensor, signed: Tensor) -> Tensor:
        last = values.shape[1] - 1
        middle = torch.arange(last + 1, device=values.device)[:, None]
        strides = 2 ** torch.arange(last.bit_length(), device=values.device)
        triples = torch.stack([middle + side * strides for side in (-1, 0, 1)], 2)
        return triples.clamp(0, last).view(1, -1, 3)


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

    def _candidates(self, values: Tensor, signed: Tensor) -> Tensor:
        filled, last = signed.nan_to_num(torch.inf), values.shape[1] - 1
        left, starts = filled.cummin(1)
        right, ends = (each.flip(1) for each in filled.flip(1).cummin(1))
        middle = (signed - left.maximum(right)).nan_to_num(0).argmax(1, keepdim=True)
        return torch.stack([starts.gather(1, middle), middle, last - ends.gather(1, middle)], 2)


class Dominance(Inequality):
    """From one point, a step along the first column raises f at least as much as one along the
    second. Both go the way in which f rises, by the same share of their ranges. Where levels allow
    no equal steps, the first is the longer.
    """

    n_points = 3

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        sides = list(enumerate(self.columns))
        room = min(float(self.domain.span[column]) / self.spans[i] for i, column in sides)
        share, ends = room * reach[:, :2].sum(1).clamp(max=1), {}
        if discrete := [i for i, column in sides if column in self.domain.discrete]:
            ends[discrete[-1]] = self._values(x, reach, discrete[-1])
            share = ends[discrete[-1]].diff()[:, 0] / self.spans[discrete[-1]]
        for i, column in sides:
            if i not in ends:
                ends[i] = self._segment(column, x[:, column], share * self.spans[i])
        a, b = (ends[i] if self.signs[i] > 0 else ends[i].flip(1) for i in (0, 1))
        return self._with(x, a[:, [0, 1, 0]], b[:, [0, 0, 1]])

    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        first, second = steps.abs().amax(1).unbind(1)
        # Rounding may leave the first step a little short. A much shorter one shows nothing.
        ratio = _ratio(first, second).clamp(max=1)
        weights = torch.stack([ratio - 1, torch.ones_like(ratio), -ratio], 1)
        return (weights * (ratio > 0.999)[:, None])[:, None], 0.0

    def scale(self, steps: Tensor) -> Tensor:
        return steps.abs().amax(1).amin(1)

    def _segment(self, column: int, value: Tensor, length: Tensor) -> Tensor:
        """(rows, 2) ends around each value, `length` apart, or the next levels that far apart."""
        low, high = (side[column] for side in self.domain.limits(value))
        if column not in self.domain.discrete:
            start = (value - length / 2).minimum(high - length).maximum(low)
            return torch.stack([start, start + length], 1).clamp(low, high)
        levels, length = self.domain.levels(column, value), length.detach() * (1 - 1e-4)
        latest = value.detach().minimum(levels[-1] - length)
        start = levels[(torch.bucketize(latest, levels, right=True) - 1).clamp(min=0)]
        end = levels[torch.bucketize(start + length, levels).clamp(max=len(levels) - 1)]
        return torch.stack([start, end], 1)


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


class OutputBound(Inequality):
    """`sign * f(x) >= bound` at a single point: one side of `bounds`. It has no `columns`.

    Its slack is in the output's units, so its scale is 1.
    """

    n_points = n_values = 1

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        return x[:, None].clone()

    def around(self, x: Tensor, step: Tensor) -> Tensor:
        return self.points(x, step)

    def terms(self, steps: Tensor) -> tuple[Tensor, Tensor | float]:
        return self.signs[0] * steps.new_ones(1, 1, 1), self.bound

    def slack(self, steps: Tensor, outputs: Tensor) -> Tensor:
        return self.signs[0] * outputs[:, 0] - self.bound

    def scale(self, steps: Tensor) -> Tensor:
        return steps.new_ones(len(steps))

    def can_fail(self) -> bool:
        return True


class Anchor(OutputBound):
    """One side of an anchor: an `OutputBound` on the points whose one column equals `shape.at`.

    `domain` has that column fixed there, which may be outside `whole`: data seldom hold a time of
    exactly 0. Any row stands for the point that it gives when the column is set to that value.
    """

    def points(self, x: Tensor, reach: Tensor) -> Tensor:
        points = x[:, None].clone()
        points[:, :, self.columns[0]] = self.domain.low[self.columns[0]].item()
        return points

    @cached_property
    def _restricted(self) -> list[int]:
        return [column for column in self._narrowed_columns() if column not in self.columns]


def _ratio(top: Tensor, bottom: Tensor) -> Tensor:
    """`top / bottom`, where rounding may have made both 0."""
    return top / bottom.where(bottom > 0, 1)
