"""Rules for arithmetic, layers and activations. Importing this module registers every rule."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from monoreg.graph import activations
from monoreg.graph.nodes import (
    Clamp,
    Elementwise,
    Leaky,
    Linear,
    Maximum,
    Node,
    Product,
    Scale,
    Shift,
    Sum,
)
from monoreg.graph.tracing.rearranging import (
    broadcast,
    constant,
    gathered,
    indices,
    joint_indices,
    per_unit,
    promoted,
    require,
    rule,
    within_row,
)
from monoreg.graph.tracing.tracer import Tracer

_LARGEST_MATRIX = 1 << 24
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
Dims = int | Sequence[int]


def _aligned(a: Tracer, b: Tracer) -> tuple[Tracer, Tracer]:
    require(len(a.row) == len(b.row), a, "mixes the rows of a batch")
    return broadcast(a, b.row), broadcast(b, a.row)


def _combine(both: type[Node], one: type[Node], a: Any, b: Any) -> Tracer:
    """A commutative operation: `both` for two tracers, `one` for a tracer and a constant."""
    a, b = (a, b) if isinstance(a, Tracer) else (b, a)
    if isinstance(b, Tracer):
        a, b = _aligned(a, b)
        return a.with_node(both((a.node, b.node), a.node.width), a.row).alias(dtype=promoted(a, b))
    dtype = promoted(a, b)
    a, values = per_unit(b, a)
    return a.apply(one, values).alias(dtype=dtype)


@rule("add", "__radd__")
def _add(a: Any, b: Any, *, alpha: float = 1) -> Tracer:
    return _combine(Sum, Shift, a, b if alpha == 1 else b * alpha)


@rule("sub", "subtract")
def _subtract(a: Any, b: Any, *, alpha: float = 1) -> Tracer:
    return _add(a, -(b if isinstance(b, Tracer) else constant(b, a)), alpha=alpha)


@rule("mul", "multiply", "__rmul__")
def _multiply(a: Any, b: Any) -> Tracer:
    return _combine(Product, Scale, a, b)


@rule("div", "divide", "true_divide")
def _divide(x: Tracer, by: Any) -> Tracer:
    return _multiply(x, 1 / constant(by, x).double()).alias(dtype=promoted(x, by))


@rule("neg", "negative")
def _negate(x: Tracer) -> Tracer:
    return _multiply(x, -1)


rule("rsub", "__rsub__")(lambda a, b: _subtract(b, a))


@rule("pow", "__pow__")
def _power(x: Tracer, exponent: float) -> Tracer:
    require(
        type(exponent) in (int, float) and exponent in (2, 3), x, "takes a power other than 2 or 3"
    )
    squared = x.apply(Elementwise, activations.ACTIVATIONS["square"])
    return squared if exponent == 2 else _multiply(squared, x)


@rule("linear", spaces=[functional])
def _linear(x: Tracer, weight: Tensor, bias: Tensor | None = None) -> Tracer:
    weight = constant(weight, x)
    require(
        x.row and weight.ndim <= 2 and weight.shape[-1] == x.row[-1], x, "mixes the rows of a batch"
    )
    row, copies = (*x.row[:-1], *weight.shape[:-1]), math.prod(x.row[:-1])
    matrix = weight.reshape(-1, x.row[-1])
    if copies > 1:
        require(copies**2 * matrix.numel() <= _LARGEST_MATRIX, x, "is too large to follow")
        matrix = torch.block_diag(*[matrix] * copies)
    result = x.apply(Linear, matrix, row=row)
    return result if bias is None else _add(result, bias)


@rule("matmul", "mm", "mv", "__matmul__")
def _matmul(x: Tracer, matrix: Tensor) -> Tracer:
    return _linear(x, constant(matrix, x).t())


@rule("batch_norm", spaces=[functional])
def _batch_norm(
    x: Tracer,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tracer:
    require(not training, x, "normalises by the statistics of each batch")

    def channels(values: Any) -> Tensor:
        return constant(values, x).double().view(-1, *[1] * (len(x.row) - 1))

    result = (x - channels(running_mean)) * (channels(running_var) + eps).rsqrt()
    result = result if weight is None else result * channels(weight)
    return _add(result, 0 if bias is None else channels(bias)).alias(dtype=x.dtype)


@rule("where", spaces=[torch])
def _where(mask: Tensor, a: Any, b: Any) -> Tracer:
    x = a if isinstance(a, Tracer) else b
    chosen = constant(mask, x).bool().to(x.dtype)
    return _add(a * chosen, b * (1 - chosen))


def _grouped(x: Tracer, dim: Dims, keepdim: bool) -> tuple[Tracer, Sequence[int]]:
    """`x` with the units that a reduction joins side by side, and the reduced row's shape."""
    dims = [within_row(x, each) for each in ([dim] if isinstance(dim, int) else dim)]
    require(dims, x, "mixes the rows of a batch")
    index = indices(x)
    groups = gathered([x], index.movedim(dims, list(range(-len(dims), 0))))
    return groups, index.sum(dims, keepdim).shape[1:]


@rule("sum")
def _sum(x: Tracer, dim: Dims = (), keepdim: bool = False) -> Tracer:
    groups, row = _grouped(x, dim, keepdim)
    groups = groups.alias((math.prod(row), x.node.width // math.prod(row)))
    return _linear(groups, torch.ones(groups.row[1])).alias(row)


@rule("mean")
def _mean(x: Tracer, dim: Dims = (), keepdim: bool = False) -> Tracer:
    total = _sum(x, dim, keepdim)
    return _divide(total, x.node.width // total.node.width)


@rule("amax")
def _amax(x: Tracer, dim: Dims = (), keepdim: bool = False) -> Tracer:
    groups, row = _grouped(x, dim, keepdim)
    return groups.apply(Maximum, row=row)


@rule("maximum")
def _maximum(a: Any, b: Any) -> Tracer:
    a, b = (a, b) if isinstance(a, Tracer) else (b, a)
    if not isinstance(b, Tracer):
        return _clamp(a, min=b)
    pair = _aligned(a, b)
    return _amax(gathered(pair, torch.stack(joint_indices(pair), -1)), -1)


class _Extreme:
    """What `max` and `min` return along a dimension, less the indices."""

    def __init__(self, values: Tracer) -> None:
        self.values = values

    def __getitem__(self, place: int) -> Tracer:
        require(place == 0, self.values, "uses the place of a maximum or minimum")
        return self.values


@rule("max")
def _max(x: Tracer, dim: Any = (), keepdim: bool = False) -> Any:
    return _maximum(x, dim) if isinstance(dim, Tensor) else _Extreme(_amax(x, dim, keepdim))


@rule("min")
def _min(x: Tracer, dim: Any = (), keepdim: bool = False) -> Any:
    return _minimum(x, dim) if isinstance(dim, Tensor) else _Extreme(_amin(x, dim, keepdim))


@rule("amin")
def _amin(x: Tracer, dim: Dims = (), keepdim: bool = False) -> Tracer:
    return _negate(_amax(_negate(x), dim, keepdim))


@rule("minimum")
def _minimum(a: Any, b: Any) -> Tracer:
    a, b = (a, b) if isinstance(a, Tracer) else (b, a)
    return _negate(_maximum(-a, -b)) if isinstance(b, Tracer) else _clamp(a, max=b)


@rule("clamp", "clip")
def _clamp(x: Tracer, min: Any = None, max: Any = None) -> Tracer:
    wide, floor = per_unit(-math.inf if min is None else min, x, finite=False)
    wider, ceiling = per_unit(math.inf if max is None else max, wide, finite=False)
    sound = wider is wide and (floor <= ceiling).all() and floor.max() < math.inf
    require(sound and ceiling.min() > -math.inf, x, "clamps to an empty range")
    return wide.apply(Clamp, floor, ceiling).alias(dtype=promoted(x, min, max))


rule("relu")(lambda x: _clamp(x, 0))
rule("relu6")(lambda x: _clamp(x, 0, 6))
rule("clamp_min")(lambda x, min: _clamp(x, min))
rule("clamp_max")(lambda x, max: _clamp(x, None, max))
rule("hardtanh")(lambda x, min_val=-1.0, max_val=1.0: _clamp(x, min_val, max_val))
rule("hardsigmoid")(lambda x: _clamp(x + 3, 0, 6) / 6)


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
    return x.apply(
        Elementwise, activations.ACTIVATIONS[{"none": "gelu", "tanh": "gelu_tanh"}[approximate]]
    )


def _register_activation(name: str) -> None:
    rule(name)(lambda x: x.apply(Elementwise, activations.ACTIVATIONS[name]))


for _name in activations.ACTIVATIONS.keys() - {"softplus", "gelu", "gelu_tanh"}:
    _register_activation(_name)
