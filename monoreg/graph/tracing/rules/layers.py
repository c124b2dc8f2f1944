"""Rules for linear layers, convolutions, pooling, normalisation and embeddings."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from monoreg.graph.intervals import MOST_TERMS
from monoreg.graph.nodes import Linear, Lookup, Maximum
from monoreg.graph.tracing.rules.base import broadcast, constant, gathered, indices, require, rule
from monoreg.graph.tracing.rules.rearranging import pad
from monoreg.graph.tracing.tracer import WIDEST, Tracer

_MOST_POSITIONS = 4096  # Of one channel, for pooling.


@rule("linear", spaces=[functional])
def linear(x: Tracer, weight: Tensor, bias: Tensor | None = None) -> Tracer:
    weight = constant(weight, x)
    fits = x.row and weight.ndim <= 2 and weight.shape[-1] == x.row[-1]
    require(fits, x, "mixes the rows of a batch")
    require(max(weight.shape) <= MOST_TERMS, x, "is too large to follow")
    result = x.apply(Linear, weight.reshape(-1, x.row[-1]), row=(*x.row[:-1], *weight.shape[:-1]))
    return result if bias is None else (result + bias).alias(dtype=x.dtype)  # type: ignore[attr-defined]


@rule("batch_norm", spaces=[functional])
def _batch_norm(
    x: Any,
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
    return (result + (0 if bias is None else channels(bias))).alias(dtype=x.dtype)


@rule("embedding", spaces=[functional], integers=True)
def _embedding(
    x: Tracer, weight: Tensor, padding_idx: Any = None, max_norm: Any = None, *_: Any, **__: Any
) -> Tracer:
    require(max_norm is None, x, "changes its embedding as it runs")
    table = constant(weight, x)
    repeated = broadcast(x.alias((*x.row, 1)), (*x.row, table.shape[1]))
    return repeated.apply(Lookup, table).alias(dtype=table.dtype)


def _convolution(
    axes: int,
    x: Tracer,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tracer:
    """Each window's values side by side, and then one matrix for all windows."""
    require(len(x.row) == axes + 1, x, "mixes the rows of a batch")
    weight, strides, gaps = constant(weight, x), _each(stride, axes), _each(dilation, axes)
    reaches = [gap * (size - 1) for gap, size in zip(gaps, weight.shape[2:], strict=True)]
    if padding == "same":
        sides = [(reach // 2, reach - reach // 2) for reach in reaches]
    else:
        sides = [(side, side) for side in _each(0 if padding == "valid" else padding, axes)]
    x = pad(x, [side for pair in reversed(sides) for side in pair])
    index = indices(x)
    for axis, (reach, step, gap) in enumerate(zip(reaches, strides, gaps, strict=True)):
        index = index.unfold(2 + axis, reach + 1, step)[..., ::gap]
    require(index.numel() <= WIDEST, x, "is too large to follow")
    windows = gathered([x], index.movedim(1, axes + 1).flatten(axes + 1))
    result = linear(windows, torch.block_diag(*weight.flatten(1).chunk(groups)), bias)
    return gathered([result], indices(result).movedim(-1, 1))


def _each(value: Any, axes: int) -> list[int]:
    values = list(value) if isinstance(value, Sequence) else [value]
    return values * (axes // len(values))


def _pooling(
    function: Callable[..., Tensor], axes: int, x: Tracer, *args: Any, **kwargs: Any
) -> Tracer:
    """Pools each one-hot channel, which shows the windows under all of torch's options."""
    require(len(x.row) in (axes, axes + 1), x, "mixes the rows of a batch")
    channels, positions = x.row[:-axes], math.prod(x.row[-axes:])
    require(positions <= _MOST_POSITIONS, x, "is too large to follow")
    one_hot = torch.eye(positions, dtype=torch.float64)
    pooled = function(one_hot.view(positions, 1, *x.row[-axes:]), *args, **kwargs)
    matrix, row = pooled.flatten(1).T, (*channels, *pooled.shape[2:])
    x = x.alias((*channels, positions))
    if "avg" in function.__name__:
        return linear(x, matrix).alias(row)
    inside, members = (matrix > 0).byte().topk(int((matrix > 0).sum(1).max()))
    require(inside[:, 0].all(), x, "pools an empty window")
    members = members.where(inside > 0, members[:, :1])
    return gathered([x], indices(x)[..., members]).apply(Maximum, row=row)


for _axes in (1, 2, 3):
    rule(f"conv{_axes}d", spaces=[functional])(partial(_convolution, _axes))
    for _kind in ("avg", "max", "adaptive_avg", "adaptive_max"):
        _name = f"{_kind}_pool{_axes}d"
        rule(_name, spaces=[functional])(partial(_pooling, getattr(functional, _name), _axes))
