"""Nonlinear activations, with their slopes, extrema and inflection points."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from monoreg.graph.intervals import Interval

Function = Callable[[Tensor], Tensor]
_INF = math.inf
# Where a function gives NaN at infinity, its value far out stands in for the limit.
_FAR_ENDS = torch.tensor([[-_INF, _INF], [-1e100, 1e100]], dtype=torch.float64, device="cpu")


@dataclass(frozen=True)
class Activation:
    """A function that is monotone between `extrema`, as its slope is between `inflections`.

    Attributes:
        name: with its parameters. Two activations of one name are equal.
        sign: +1 if it never falls, -1 if it never rises. Ignored if there are `extrema`.
        least, most: bounds on its values.
        start: where it begins to be defined. Nothing is known of a box that reaches below.
        has_pole: whether it is infinite at `start`.
        is_defined_below: whether it has values below `start` all the same, as `1 / x` does.
        is_exponential: whether it overflows at inputs of an everyday size.
        jump, drop: where it jumps down, and by how much at most. Elsewhere it is continuous.
    """

    name: str
    value: Function = field(compare=False)
    slope: Function = field(compare=False)
    extrema: tuple[float, ...] = ()
    inflections: tuple[float, ...] = ()
    sign: int = 1
    least: float = -_INF
    most: float = _INF
    start: float = -_INF
    has_pole: bool = False
    is_defined_below: bool = False
    is_exponential: bool = False
    jump: float | None = None
    drop: float = 0.0

    @property
    def never_falls(self) -> bool:
        """Whether it is defined for every input, and never falls."""
        return self.sign > 0 and not self.extrema and self.jump is None and self.start == -_INF

    def values(self, x: Interval, slack: float) -> Interval:
        low, high = _hull(self._at(self.value, self.extrema, x), slack)
        drop = self.drop if slack else 0
        bounds = Interval((low - drop).clamp(min=self.least), (high + drop).clamp(max=self.most))
        bounds = self._where_defined(x, bounds)
        if self.is_defined_below and (is_below := x.high < self.start).any():
            ends = torch.stack([side.where(is_below, self.start - 1) for side in x])
            low, high = _hull(self.value(ends), slack)
            return Interval(low.where(is_below, bounds.low), high.where(is_below, bounds.high))
        return bounds

    def slopes(self, x: Interval, slack: float) -> Interval:
        slopes = _hull(self._at(self.slope, self.inflections, x), slack)
        if not self.extrema:
            slopes = slopes.map(Tensor.relu if self.sign > 0 else partial(Tensor.clamp, max=0))
        else:  # Each of these falls before its first extremum, and rises after its last.
            low = slopes.low.where(x.low < self.extrema[-1], slopes.low.relu())
            high = slopes.high.where(x.high > self.extrema[0], slopes.high.clamp(max=0))
            slopes = Interval(low, high)
        if slack and self.jump is not None:
            slopes = Interval(slopes.low.masked_fill(self._jumps(x), -_INF), slopes.high)
        return self._where_defined(x, slopes)

    def curvature(self, x: Interval) -> Interval:
        """Bounds with the signs that the second derivative can have."""
        changes = self._at(self.slope, self.inflections, x).diff(dim=0)
        up, down = ((~fails).any(0) | self._jumps(x) for fails in (changes <= 0, changes >= 0))
        return self._where_defined(x, Interval.unbounded(x.low, up, down))

    def _jumps(self, x: Interval) -> Tensor:
        jump = math.nan if self.jump is None else self.jump
        return (x.low <= jump) & (x.high >= jump)

    def _at(self, function: Function, inner: tuple[float, ...], x: Interval) -> Tensor:
        """The function at the low end, at each inner point, and at the high end."""
        between = (torch.full_like(x.low, point).clamp(x.low, x.high) for point in inner)
        points = torch.stack([x.low, *between, x.high])
        points = points if self.start == -_INF else points.clamp(min=self.start).abs()
        if not (infinite := points.isinf()).any():
            return function(points)
        ends, far = function(_FAR_ENDS)
        first, last = ends.where(~ends.isnan(), far.where(far.abs() < 100, far * _INF)).tolist()
        limits = torch.full_like(points, first).masked_fill(points > 0, last)
        return torch.where(infinite, limits, function(points.masked_fill(infinite, 1)))

    def _where_defined(self, x: Interval, bounds: Interval) -> Interval:
        if self.start == -_INF:
            return bounds
        low, high, outside = *bounds, x.low < self.start
        return Interval(low.masked_fill(outside, -_INF), high.masked_fill(outside, _INF))


@dataclass(frozen=True)
class Steps(Activation):
    """A step function that never falls. The slope of a chord across a step has no bound.

    The model's rounding may move its input by the share `margin`, and so across a step.
    """

    margin: float = 0.0

    @property
    def never_falls(self) -> bool:
        return not self.margin  # Otherwise a larger input may be rounded to below a smaller one.

    def values(self, x: Interval, slack: float) -> Interval:
        return x.widened(self.margin if slack else 0).map(lambda side: self.value(side).to(side))

    def slopes(self, x: Interval, slack: float) -> Interval:
        low, high = self.values(x, slack)
        return Interval.unbounded(low, low != high, False)

    def curvature(self, x: Interval) -> Interval:
        high = self.slopes(x, 0).high
        return Interval(-high, high)


def _hull(values: Tensor, slack: float) -> Interval:
    # Tails are computed with cancellation, so their error is absolute as well as relative.
    most = torch.finfo(values.dtype).max / 2
    low, high = values.amin(0).clamp(max=most), values.amax(0).clamp(min=-most)
    return Interval(low - slack, high + slack).widened(slack)


def elu(alpha: float) -> Activation:
    return Activation(
        f"elu({alpha})",
        lambda x: functional.elu(x, alpha),
        lambda x: torch.where(x > 0, 1, alpha * x.clamp(max=0).exp()),
        extrema=(0,) if alpha < 0 else (),
        inflections=(0,),
        least=min(-alpha, 0),
    )


def celu(alpha: float) -> Activation:
    """It rises for either sign of `alpha`."""
    return Activation(
        f"celu({alpha})",
        lambda x: functional.celu(x, alpha),
        lambda x: (x.clamp(max=0) / alpha).exp(),
        inflections=(0,),
        is_exponential=alpha < 0,
    )


def power(exponent: float) -> Activation:
    """Defined from 0 on, unless the exponent is a whole number above 1."""
    whole = exponent > 1 and exponent % 1 == 0
    return Activation(
        f"pow({exponent})",
        lambda x: x**exponent,
        lambda x: exponent * x ** (exponent - 1),
        extrema=(0,) if whole and exponent % 2 == 0 else (),
        inflections=(0,) if whole else (),
        sign=1 if exponent > 0 else -1,
        least=-_INF if whole and exponent % 2 else 0,
        start=-_INF if whole else 0,
        has_pole=exponent < 0,
        is_defined_below=exponent < 0 and exponent % 1 == 0,
    )


def softplus(threshold: float, dtype: torch.dtype) -> Activation:
    """Torch returns `x` itself past `threshold`. That is a jump down, unless `dtype` hides it."""
    drop = float(_softplus(torch.tensor(-threshold, dtype=torch.float64)))
    if drop <= torch.finfo(torch.promote_types(dtype, torch.float32)).eps * threshold / 8:
        return Activation("softplus", _softplus, torch.sigmoid, least=0)
    return Activation(
        f"softplus({threshold})",
        lambda x: torch.where(x > threshold, x, _softplus(x)),
        lambda x: torch.where(x > threshold, 1, x.sigmoid()),
        least=min(threshold, 0),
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


def _sigmoid_slope(x: Tensor) -> Tensor:
    return x.sigmoid() * (-x).sigmoid()


# The name, the function and its slope, then the extrema and the inflection points.
_LISTED = [
    Activation("sigmoid", torch.sigmoid, _sigmoid_slope, (), (0,), least=0, most=1),
    Activation("tanh", torch.tanh, lambda x: 4 * _sigmoid_slope(2 * x), (), (0,), least=-1, most=1),
    Activation("exp", torch.exp, torch.exp, least=0, is_exponential=True),
    Activation("log", torch.log, torch.reciprocal, start=0, has_pole=True),
    Activation(
        "erf",
        torch.erf,
        lambda x: 2 / math.sqrt(math.pi) * (-x * x).exp(),
        (),
        (0,),
        least=-1,
        most=1,
    ),
    Activation("atan", torch.atan, lambda x: 1 / (1 + x * x), (), (0,)),
    Activation("asinh", torch.asinh, lambda x: (1 + x * x).rsqrt(), (), (0,)),
    Activation("logsigmoid", functional.logsigmoid, lambda x: (-x).sigmoid(), most=0),
    Activation(
        "softsign", functional.softsign, lambda x: (1 + x.abs()) ** -2, (), (0,), least=-1, most=1
    ),
    Activation(
        "silu",
        functional.silu,
        lambda x: x.sigmoid() * (1 + x * (-x).sigmoid()),
        (-1.2784645427611,),
        (-2.3993572805155, 2.3993572805155),
    ),
    Activation("gelu", functional.gelu, _gelu_slope, (-0.75179152469356,), (-(2**0.5), 2**0.5)),
    Activation(
        "gelu_tanh",
        lambda x: functional.gelu(x, approximate="tanh"),
        _gelu_tanh_slope,
        (-0.75246142207102,),
        (-1.4185040087908, 1.4185040087908),
    ),
    Activation(
        "mish",
        functional.mish,
        _mish_slope,
        (-1.1924312145155,),
        (-2.2563763963608, 1.4905711794854),
    ),
    Activation(
        "hardswish",
        functional.hardswish,
        lambda x: torch.where(x.abs() <= 3, x / 3 + 0.5, (x > 0).to(x)),
        (-1.5,),
        (-3, 3),
    ),
]
ACTIVATIONS = {activation.name: activation for activation in _LISTED}
