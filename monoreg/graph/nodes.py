"""The few operations that every captured forward pass is reduced to.

A node's value is (boxes, width). Each node can bound its value, pass bounds on a gradient
(boxes, outputs, width) back to its sources, and say which way it moves with each feature.
Slope bounds hold for the chord between any two points of a box, so kinks need no special care.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from monoreg.graph.bounds.curves import Curve
from monoreg.graph.bounds.intervals import Interval


class Trend(NamedTuple):
    """Whether each unit may rise, and may fall, as each feature rises: (features, width)."""

    rises: Tensor
    falls: Tensor

    def through(self, up: Tensor, down: Tensor) -> "Trend":
        """After an elementwise step that may keep (`up`) or reverse (`down`) each direction."""
        return Trend(self.rises & up | self.falls & down, self.falls & up | self.rises & down)

    def mixed(self, up: Tensor, down: Tensor) -> "Trend":
        """The same for (outputs, inputs) masks."""
        rises, falls, up, down = (mask.float() for mask in (*self, up.T, down.T))
        return Trend(rises @ up + falls @ down > 0, falls @ up + rises @ down > 0)

    def lost(self) -> "Trend":
        """After a step that may go either way."""
        return Trend(self.rises | self.falls, self.rises | self.falls)

    def joined(self, other: "Trend") -> "Trend":
        return Trend(self.rises | other.rises, self.falls | other.falls)


@dataclass(eq=False)
class Node:
    """The base of all operations, and by itself the input. `where` names the layer."""

    sources: tuple["Node", ...]
    width: int
    where: str = field(default="", kw_only=True)

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        raise NotImplementedError

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        raise NotImplementedError

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        raise NotImplementedError


@dataclass(eq=False)
class Linear(Node):
    """`x @ weight.T`."""

    weight: Tensor

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return inputs[0].matmul(self.weight.to(inputs[0].low).T, slack)

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        return [gradient.matmul(self.weight.to(gradient.low), slack)]

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0].mixed(self.weight > 0, self.weight < 0)


@dataclass(eq=False)
class Shift(Node):
    """`x + offset`."""

    offset: Tensor

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return inputs[0].shifted(self.offset.to(inputs[0].low), slack)

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        return [gradient]

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0]


@dataclass(eq=False)
class Scale(Node):
    """`x * factor`."""

    factor: Tensor

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return inputs[0].scaled(self.factor.to(inputs[0].low), slack)

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        return [self.bound([gradient], slack)]

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0].through(self.factor > 0, self.factor < 0)


@dataclass(eq=False)
class Gather(Node):
    """The sources side by side, then the columns `index`."""

    index: Tensor

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return Interval(*(torch.cat(side, 1)[:, self.index] for side in zip(*inputs, strict=True)))

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        widths = [source.width for source in self.sources]
        empty = gradient.low.new_zeros(*gradient.low.shape[:2], sum(widths))
        low, high = (empty.index_add(2, self.index, side) for side in gradient)
        if slack:
            low = low - slack * empty.index_add(2, self.index, gradient.low.abs())
            high = high + slack * empty.index_add(2, self.index, gradient.high.abs())
        return list(map(Interval, low.split(widths, 2), high.split(widths, 2)))

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return Trend(*(torch.cat(side, 1)[:, self.index] for side in zip(*inputs, strict=True)))


class Sum(Node):
    """`a + b`."""

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return inputs[0].plus(inputs[1], slack)

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        return [gradient, gradient]

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0].joined(inputs[1])


class Product(Node):
    """`a * b`."""

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return inputs[0].times(inputs[1], slack)

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        return [gradient.times(other.per_output(), slack) for other in reversed(inputs)]

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0].joined(inputs[1]).lost()


class Maximum(Node):
    """The largest in each of `width` equal runs of the source."""

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return Interval(*(self._runs(side).amax(-1) for side in inputs[0]))

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        low, high = map(self._runs, inputs[0])
        may_win = high >= low.amax(-1, keepdim=True)
        wins = may_win & (may_win.sum(-1, keepdim=True) == 1)
        share = Interval(wins.flatten(1).to(low), may_win.flatten(1).to(low))
        spread = Interval(*(side.repeat_interleave(low.shape[-1], 2) for side in gradient))
        return [spread.times(share.per_output(), slack)]

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return Trend(*(self._runs(side).any(-1) for side in inputs[0]))

    def _runs(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (self.width, -1))


class Activation(Node):
    """A function of each unit by itself."""

    def slopes(self, x: Interval, slack: float) -> Interval:
        raise NotImplementedError

    def pull(self, gradient: Interval, inputs: Sequence[Interval], slack: float) -> list[Interval]:
        return [gradient.times(self.slopes(inputs[0], slack).per_output(), slack)]


@dataclass(eq=False)
class Clamp(Activation):
    """`x.clamp(floor, ceiling)`, with `floor <= ceiling`. ReLU is one."""

    floor: Tensor
    ceiling: Tensor

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return Interval(*(x.clamp(self.floor.to(x), self.ceiling.to(x)) for x in inputs[0]))

    def slopes(self, x: Interval, slack: float) -> Interval:
        floor, ceiling = self.floor.to(x.low), self.ceiling.to(x.low)
        sometimes = (x.high > floor) & (x.low < ceiling)
        always = sometimes & (x.low >= floor) & (x.high <= ceiling)
        return Interval(always.to(floor), sometimes.to(floor))

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0]


@dataclass(eq=False)
class Leaky(Activation):
    """`x` above 0 and `leak * x` below."""

    leak: Tensor

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        low, high = inputs[0]
        ends = torch.stack([low, high, torch.zeros_like(low).clamp(low, high)])
        values = torch.where(ends > 0, ends, ends * self.leak.to(low))
        return Interval(values.amin(0), values.amax(0)).widened(slack)

    def slopes(self, x: Interval, slack: float) -> Interval:
        leak = self.leak.to(x.low)
        left, right = torch.where(x.low < 0, leak, 1), torch.where(x.high > 0, 1, leak)
        return Interval(torch.minimum(left, right), torch.maximum(left, right))

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0].through(torch.ones_like(self.leak, dtype=torch.bool), self.leak < 0)


@dataclass(eq=False)
class Curved(Activation):
    """`curve(x)`."""

    curve: Curve

    def bound(self, inputs: Sequence[Interval], slack: float) -> Interval:
        return self.curve.values(inputs[0], slack)

    def slopes(self, x: Interval, slack: float) -> Interval:
        return self.curve.slopes(x, slack)

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0] if self.curve.rises else inputs[0].lost()


@dataclass(eq=False)
class Constrained(Node):
    """One of our constrained layers, of which only the (outputs, inputs) `signs` are known."""

    signs: Tensor
    layer: nn.Module

    def trend(self, inputs: Sequence[Trend]) -> Trend:
        return inputs[0].mixed(~(self.signs <= 0), ~(self.signs >= 0))
