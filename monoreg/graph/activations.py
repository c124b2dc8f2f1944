"""Nonlinear activations, with their slopes, extrema and inflection points."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from monoreg.graph.intervals import Interval

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Activation:
    """A function that is monotone between `extrema`, as its slope is between `inflections`.

    It is continuous, but for a jump down of at most `drop` at `jump`.
    """

    value: Function
    slope: Function
    extrema: tuple[float, ...] = ()
    inflections: tuple[float, ...] = ()
    jump: float | None = None
    drop: float = 0.0

    @property
    def rises(self) -> bool:
        """Whether the function never falls."""
        return not self.extrema and self.jump is None

    def values(self, x: Interval, slack: float) -> Interval:
        low, high = _extremes(self.value, self.extrema, x, slack)
        return Interval(low - self.drop, high + self.drop) if slack else Interval(low, high)

    def slopes(self, x: Interval, slack: float) -> Interval:
        low, high = _extremes(self.slope, self.inflections, x, slack)
        low = low if self.extrema else low.clamp(min=0)
        if slack and self.jump is not None:
            low = low.masked_fill((x.low <= self.jump) & (x.high >= self.jump), -torch.inf)
        return Interval(low, high)


def _extremes(
    function: Function, extrema: tuple[float, ...], x: Interval, slack: float
) -> Interval:
    inner = (torch.full_like(x.low, turn).clamp(x.low, x.high) for turn in extrema)
    values = function(torch.stack([x.low, x.high, *inner]))
    # Tails are computed with cancellation, so their error is absolute as well as relative.
    return Interval(values.amin(0) - slack, values.amax(0) + slack).widened(slack)


@cache  # Two traces are compared, and functions are equal only if they are the same object.
def elu(alpha: float) -> Activation:
    return Activation(
        lambda x: functional.elu(x, alpha),
        lambda x: torch.where(x > 0, 1, alpha * x.clamp(max=0).exp()),
        extrema=(0,) if alpha < 0 else (),
        inflections=(0,),
    )


@cache
def celu(alpha: float) -> Activation:
    """It rises for either sign of `alpha`."""
    return Activation(
        lambda x: functional.celu(x, alpha),
        lambda x: (x.clamp(max=0) / alpha).exp(),
        inflections=(0,),
    )


@cache
def softplus(threshold: float, dtype: torch.dtype) -> Activation:
    """Torch returns `x` itself past `threshold`. That is a jump down, unless `dtype` hides it."""
    drop = float(_softplus(torch.tensor(-threshold, dtype=torch.float64)))
    if drop < torch.finfo(torch.promote_types(dtype, torch.float32)).eps * threshold / 8:
        return ACTIVATIONS["softplus"]
    return Activation(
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


ACTIVATIONS = {
    "sigmoid": Activation(torch.sigmoid, lambda x: x.sigmoid() * (-x).sigmoid(), inflections=(0,)),
    "tanh": Activation(
        torch.tanh, lambda x: 4 * (2 * x).sigmoid() * (-2 * x).sigmoid(), inflections=(0,)
    ),
    "exp": Activation(torch.exp, torch.exp),
    "atan": Activation(torch.atan, lambda x: 1 / (1 + x * x), inflections=(0,)),
    "asinh": Activation(torch.asinh, lambda x: (1 + x * x).rsqrt(), inflections=(0,)),
    "softplus": Activation(_softplus, torch.sigmoid),
    "logsigmoid": Activation(functional.logsigmoid, lambda x: (-x).sigmoid()),
    "softsign": Activation(functional.softsign, lambda x: (1 + x.abs()) ** -2, inflections=(0,)),
    "square": Activation(torch.square, lambda x: 2 * x, extrema=(0,)),
    "silu": Activation(
        functional.silu,
        lambda x: x.sigmoid() * (1 + x * (-x).sigmoid()),
        extrema=(-1.2784645427611,),
        inflections=(-2.3993572805155, 2.3993572805155),
    ),
    "gelu": Activation(
        functional.gelu, _gelu_slope, extrema=(-0.75179152469356,), inflections=(-(2**0.5), 2**0.5)
    ),
    "gelu_tanh": Activation(
        lambda x: functional.gelu(x, approximate="tanh"),
        _gelu_tanh_slope,
        extrema=(-0.75246142207102,),
        inflections=(-1.4185040087908, 1.4185040087908),
    ),
    "mish": Activation(
        functional.mish,
        _mish_slope,
        extrema=(-1.1924312145155,),
        inflections=(-2.2563763963608, 1.4905711794854),
    ),
    "hardswish": Activation(
        functional.hardswish,
        lambda x: torch.where(x.abs() <= 3, x / 3 + 0.5, (x > 0).to(x)),
        extrema=(-1.5,),
        inflections=(-3, 3),
    ),
}
