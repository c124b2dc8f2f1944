"""Rules for arithmetic, activations and conversions."""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from monoreg.graph import activations, nodes
from monoreg.graph.activations import ACTIVATIONS, Steps
from monoreg.graph.nodes import Add, Clamp, Elementwise, Leaky, Node, Product, Scale, Shift
from monoreg.graph.tracing.rules.base import aligned, constant, per_unit, promoted, require, rule
from monoreg.graph.tracing.tracer import Tracer
from monoreg.probing.devices import CPU

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_WIDE_INTEGERS = (torch.int32, torch.int64)


def _combine(both: type[Node], one: type[Node], a: Any, b: Any) -> Tracer:
    """A commutative operation: `both` for two tracers, `one` for a tracer and a constant."""
    a, b = (a, b) if isinstance(a, Tracer) else (b, a)
    dtype = promoted(a, b)
    exact = dtype.is_floating_point or dtype in _WIDE_INTEGERS
    require(exact or (dtype == torch.bool and both is Product), a, f"computes in {dtype}")
    if isinstance(b, Tracer):
        a, b = aligned(a, b)
        return a.with_node(both((a.node, b.node), a.node.width), a.row).alias(dtype=dtype)
    a, values = per_unit(b, a)
    return a.apply(one, values).alias(dtype=dtype)


@rule("add", "__radd__", integers=True)
def _add(a: Any, b: Any, *, alpha: float = 1) -> Tracer:
    return _combine(Add, Shift, a, b if alpha == 1 else b * alpha)


@rule("sub", "subtract", integers=True)
def _subtract(a: Any, b: Any, *, alpha: float = 1) -> Tracer:
    if isinstance(b, Tensor) and not b.is_floating_point():
        b = b.to(promoted(a, b))
    return _add(a, -b, alpha=alpha)


@rule("mul", "multiply", "__rmul__", integers=True)
def _multiply(a: Any, b: Any) -> Tracer:
    if a is b and a.is_floating_point():
        return _power(a, 2)
    return _combine(Product, Scale, a, b)


@rule("div", "divide", "true_divide", integers=True)
def _divide(a: Any, b: Any) -> Tracer:
    dtype = promoted(a, b, 1.0)
    inverse = (
        _power(b.alias(dtype=dtype), -1) if isinstance(b, Tracer) else 1 / constant(b, a).double()
    )
    return _multiply(a, inverse).alias(dtype=dtype)


rule("neg", "negative", integers=True)(lambda x: _multiply(x, -1))
rule("rsub", "__rsub__", integers=True)(lambda a, b: _subtract(b, a))
rule("__rtruediv__", "__rdiv__", integers=True)(lambda a, b: _divide(b, a))


@rule("pow", "__pow__")
def _power(x: Any, exponent: Any) -> Tracer:
    if not isinstance(x, Tracer):
        base = constant(x, exponent).double()
        require((base > 0).all(), exponent, "raises a number that is not above 0 to a power")
        result = _multiply(exponent, base.log()).apply(Elementwise, ACTIVATIONS["exp"])
        return result.alias(dtype=promoted(x, exponent))
    is_fixed = isinstance(exponent, Real) and math.isfinite(exponent) and exponent != 0
    require(is_fixed, x, "takes a power that is not a fixed number")
    return _multiply(x, 1) if exponent == 1 else x.apply(Elementwise, activations.power(exponent))


rule("__rpow__")(lambda x, base: _power(base, x))
rule("__ipow__")(lambda x, exponent: x.write(_power(x, exponent)))
rule("exp2")(lambda x: _power(2, x))
rule("log10")(lambda x: x.log() / math.log(10))
rule("log2")(lambda x: x.log() / math.log(2))
rule("square")(lambda x: _power(x, 2))
rule("sqrt")(lambda x: _power(x, 0.5))
rule("rsqrt")(lambda x: _power(x, -0.5))
rule("reciprocal")(lambda x: _power(x, -1))
rule("log1p")(lambda x: (x + 1).log())
rule("expm1")(lambda x: x.exp() - 1)


@rule("where", spaces=[torch], integers=True)
def _where(mask: Tensor, a: Any, b: Any) -> Tracer:
    x = next(each for each in (mask, a, b) if isinstance(each, Tracer))
    dtype = torch.result_type(*(_empty(each, CPU) for each in (a, b)))
    require(mask.dtype == torch.bool and dtype.is_floating_point, x, "selects among integers")
    chosen = mask.alias(dtype=torch.float64) if isinstance(mask, Tracer) else mask.double()
    return _add(a * chosen, b * (1 - chosen).relu()).alias(dtype=dtype)


rule("masked_fill", integers=True)(lambda x, mask, value: _where(mask, value, x))


@rule("clamp", "clip")
def clamp(x: Tracer, min: Any = None, max: Any = None) -> Tracer:
    wide, floor = per_unit(-math.inf if min is None else min, x, finite=False)
    wider, ceiling = per_unit(math.inf if max is None else max, wide, finite=False)
    sound = wider is wide and (floor <= ceiling).all() and floor.max() < math.inf
    require(sound and ceiling.min() > -math.inf, x, "clamps to an empty range")
    return wide.apply(Clamp, floor, ceiling).alias(dtype=promoted(x, min, max))


rule("relu")(lambda x: clamp(x, 0))
rule("relu6")(lambda x: clamp(x, 0, 6))
rule("clamp_min")(lambda x, min: clamp(x, min))
rule("clamp_max")(lambda x, max: clamp(x, None, max))
rule("hardtanh")(lambda x, min_val=-1.0, max_val=1.0: clamp(x, min_val, max_val))
rule("hardsigmoid")(lambda x: clamp(x + 3, 0, 6) / 6)


@rule("leaky_relu")
def _leaky_relu(x: Tracer, negative_slope: Any = 0.01) -> Tracer:
    x, leak = per_unit(negative_slope, x)
    return x.apply(Leaky, leak)


@rule("prelu")
def _prelu(x: Tracer, weight: Tensor) -> Tracer:
    channels = (-1, *[1] * (len(x.row) - 1)) if x.row else ()
    return _leaky_relu(x, constant(weight, x).view(channels))


rule("abs", "absolute")(lambda x: _leaky_relu(x, -1))


@rule("elu")
def _elu(x: Tracer, alpha: float = 1.0) -> Tracer:
    require(math.isfinite(alpha), x, f"has an ELU with alpha {alpha}")
    return x.apply(Elementwise, activations.elu(float(alpha)))


@rule("celu")
def _celu(x: Tracer, alpha: float = 1.0) -> Tracer:
    require(math.isfinite(alpha) and alpha, x, f"has a CELU with alpha {alpha}")
    return x.apply(Elementwise, activations.celu(float(alpha)))


rule("selu")(lambda x: _elu(x, _SELU_ALPHA) * _SELU_SCALE)


@rule("softplus")
def _softplus(x: Tracer, beta: float = 1.0, threshold: float = 20.0) -> Tracer:
    curve = activations.softplus(float(threshold), x.dtype)
    return _divide(_multiply(x, beta).apply(Elementwise, curve), beta)


@rule("gelu")
def _gelu(x: Tracer, approximate: str = "none") -> Tracer:
    return x.apply(Elementwise, ACTIVATIONS[{"none": "gelu", "tanh": "gelu_tanh"}[approximate]])


def _steps(
    x: Tracer, name: str, function: Callable[[Tensor], Tensor], dtype: torch.dtype
) -> Tracer:
    is_exact = not x.is_floating_point() or _is_input(x.node)
    margin = 0.0 if is_exact else 16 * torch.finfo(x.dtype).eps
    return x.apply(Elementwise, Steps(name, function, torch.zeros_like, margin=margin)).alias(
        dtype=dtype
    )


def _is_input(node: Node) -> bool:
    return not node.sources or (
        isinstance(node, nodes.Gather) and all(map(_is_input, node.sources))
    )


@rule("bucketize")
def _bucketize(x: Tracer, boundaries: Tensor, *, right: bool = False) -> Tracer:
    edges = constant(boundaries, x, finite=False).double()
    require((edges[1:] >= edges[:-1]).all(), x, "has boundaries that are out of order")

    def bucket(values: Tensor) -> Tensor:
        return torch.bucketize(values.contiguous(), edges.to(values), right=right)

    return _steps(x, f"bucketize({edges.tolist()}, {right})", bucket, torch.int64)


def _register_comparison(name: str, rising: Callable[..., Tensor], negated: bool) -> None:
    @rule(name, f"__{name}__", integers=True)
    def compare(x: Tracer, threshold: float) -> Tracer:
        require(type(threshold) in (int, float), x, "compares with something other than a number")
        edge = torch.tensor(threshold, dtype=promoted(x, threshold)).item()
        result = _steps(x, f"{name}({edge})", lambda values: rising(values, edge), torch.int64)
        return (clamp(_subtract(1, result), 0, 1) if negated else result).alias(dtype=torch.bool)


@rule("to", "type_as", spaces=[Tensor], integers=True, reads_devices=True)
def _to(x: Any, *args: Any, **kwargs: Any) -> Tensor:
    args = tuple(map(_empty, args))
    if not isinstance(x, Tracer):
        return x.to(*args, **kwargs)
    converted = _empty(x).to(*args, **kwargs)
    dtype, x = converted.dtype, x.alias(device=converted.device)
    if kwargs.get("copy"):
        x = x.clone()
    if dtype in _WIDE_INTEGERS and x.is_floating_point():
        return _steps(x, "trunc", torch.trunc, dtype)
    keeps = (x.dtype, torch.float32, torch.float64, torch.int64)
    require(dtype in keeps, x, f"rounds its values to {dtype}")
    return x.alias(dtype=dtype)


def _empty(x: Any, device: torch.device | None = None) -> Any:
    """A tracer as an ordinary tensor of its dtype."""
    if not isinstance(x, Tracer):
        return x
    return torch.empty(0, dtype=x.dtype, device=device or x.device)


rule("cpu", spaces=[Tensor], integers=True)(lambda x: _to(x, CPU))
rule("cuda", spaces=[Tensor], integers=True)(lambda x, device="cuda": _to(x, device))
for _name, _dtype in {
    "float": torch.float32,
    "double": torch.float64,
    "long": torch.int64,
    "int": torch.int32,
}.items():
    rule(_name, spaces=[Tensor], integers=True)(lambda x, *, dtype=_dtype: _to(x, dtype))
for _name in ACTIVATIONS.keys() - {"gelu", "gelu_tanh"}:
    rule(_name)(lambda x, *, name=_name: x.apply(Elementwise, ACTIVATIONS[name]))
for _name in ("floor", "ceil", "round", "trunc", "sign"):
    rule(_name)(lambda x, *, name=_name: _steps(x, name, getattr(torch, name), x.dtype))
for _name, _rising in {"gt": torch.gt, "ge": torch.ge, "lt": torch.ge, "le": torch.gt}.items():
    _register_comparison(_name, _rising, negated=_name.startswith("l"))
