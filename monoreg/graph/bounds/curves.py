"""Curved activations, with the places where each one and its slope turn."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from monoreg.graph.bounds.intervals import Interval

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Curve:
    """A function that is monotone between `turns`, as its slope is between `bends`.

    It is continuous, but for a jump down of at most `drop` at `jump`.
    """

    value: Function
    slope: Function
    turns: tuple[float, ...] = ()
    bends: tuple[float, ...] = ()
    jump: float | None = None
    drop: float = 0.0

    @property
    def rises(self) -> bool:
        """Whether the function never falls."""
        return not self.turns and self.jump is None

    def values(self, x: Interval, slack: float) -> Interval:
        low, high = _extremes(self.value, self.turns, x, slack)
        return Interval(low - self.drop, high + self.drop) if slack else Interval(low, high)

    def slopes(self, x: Interval, slack: float) -> Interval:
        low, high = _extremes(self.slope, self.bends, x, slack)
        low = low if self.turns else low.clamp(min=0)
        if slack and self.jump is not None:
            low = low.masked_fill((x.low <= self.jump) & (x.high >= self.jump), -torch.inf)
        return Interval(low, high)


def _extremes(function: Function, turns: tuple[float, ...], x: Interval, slack: float) -> Interval:
    inner = (torch.full_like(x.low, turn).clamp(x.low, x.high) for turn in turns)
    values = function(torch.stack([x.low, x.high, *inner]))
    # Tails are computed with cancellation, so their error is absolute as well as relative.
    return Interval(values.amin(0) - slack, values.amax(0) + slack).widened(slack)


@cache  # Two traces are compared, and functions are equal only if they are the same object.
def elu(alpha: float) -> Curve:
    return Curve(
        lambda x: functional.elu(x, alpha),
        lambda x: torch.where(x > 0, 1, alpha * x.clamp(max=0).exp()),
        turns=(0,) if alpha < 0 else (),
        bends=(0,),
    )


@cache
def celu(alpha: float) -> Curve:
    """It rises for either sign of `alpha`."""
    return Curve(
        lambda x: functional.celu(x, alpha), lambda x: (x.clamp(max=0) / alpha).exp(), bends=(0,)
    )


@cache
def softplus(threshold: float, dtype: torch.dtype) -> Curve:
    """Torch returns `x` itself past `threshold`. That is a jump down, unless `dtype` hides it."""
    drop = float(_softplus(torch.tensor(-threshold, dtype=torch.float64)))
    if drop < torch.finfo(torch.promote_types(dtype, torch.float32)).eps * threshold / 8:
        return CURVES["softplus"]
    return Curve(
        lambda x: torch.where(x > threshold, x, _softplus(x)),
        lambda x: torch.where(x > threshold, 1, x.sigmoid()),
        jump=threshold,
        drop=drop,
    )


def _softplus(x: Tensor) -> Tensor:
    return -functional.logsigmoid(-x)


def _gelu_slope(x: Tensor) -> Tensor:
    return torch.special.ndtr(x) + x * torch.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _gelu_tanh_slope(x: Tensor) -> Tensor:
    scale = math.sqrt(8 / math.pi)
    inner = scale * (x + 0.044715 * x**3)
    return inner.sigmoid() * (1 + x * (-inner).sigmoid() * scale * (1 + 3 * 0.044715 * x**2))


def _mish_slope(x: Tensor) -> Tensor:
    gate = _softplus(x).tanh()
    return gate + x * x.sigmoid() * (1 - gate * gate)


CURVES = {
    "sigmoid": Curve(torch.sigmoid, lambda x: x.sigmoid() * (-x).sigmoid(), bends=(0,)),
    "tanh": Curve(torch.tanh, lambda x: 4 * (2 * x).sigmoid() * (-2 * x).sigmoid(), bends=(0,)),
    "exp": Curve(torch.exp, torch.exp),
    "atan": Curve(torch.atan, lambda x: 1 / (1 + x * x), bends=(0,)),
    "asinh": Curve(torch.asinh, lambda x: (1 + x * x).rsqrt(), bends=(0,)),
    "softplus": Curve(_softplus, torch.sigmoid),
    "logsigmoid": Curve(functional.logsigmoid, lambda x: (-x).sigmoid()),
    "softsign": Curve(functional.softsign, lambda x: (1 + x.abs()) ** -2, bends=(0,)),
    "square": Curve(torch.square, lambda x: 2 * x, turns=(0,)),
    "silu": Curve(
        functional.silu,
        lambda x: x.sigmoid() * (1 + x * (-x).sigmoid()),
        turns=(-1.2784645427611,),
        bends=(-2.3993572805155, 2.3993572805155),
    ),
    "gelu": Curve(
        functional.gelu, _gelu_slope, turns=(-0.75179152469356,), bends=(-(2**0.5), 2**0.5)
    ),
    "gelu_tanh": Curve(
        lambda x: functional.gelu(x, approximate="tanh"),
        _gelu_tanh_slope,
        turns=(-0.75246142207102,),
        bends=(-1.4185040087908, 1.4185040087908),
    ),
    "mish": Curve(
        functional.mish,
        _mish_slope,
        turns=(-1.1924312145155,),
        bends=(-2.2563763963608, 1.4905711794854),
    ),
    "hardswish": Curve(
        functional.hardswish,
        lambda x: torch.where(x.abs() <= 3, x / 3 + 0.5, (x > 0).to(x)),
        turns=(-1.5,),
        bends=(-3, 3),
    ),
}
