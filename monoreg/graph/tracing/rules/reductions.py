"""Rules for sums, extremes, sorting and softmax within a row."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from monoreg.graph.nodes import LogSumExp, Maximum
from monoreg.graph.tracing.rules.base import (
    aligned,
    gathered,
    indices,
    joint_indices,
    require,
    rule,
    within_row,
)
from monoreg.graph.tracing.rules.layers import linear
from monoreg.graph.tracing.rules.operations import clamp
from monoreg.graph.tracing.tracer import WIDEST, Tracer

Dims = int | Sequence[int]


class _Values:
    """What `max`, `min` and `sort` return, less the indices, which cannot be used."""

    def __init__(self, values: Tracer) -> None:
        self.values = values

    def __getitem__(self, place: int) -> Any:
        return (self.values, self.indices)[place]

    @property
    def indices(self) -> "_Indices":
        return _Indices(self.values)


class _Indices:
    def __init__(self, values: Tracer) -> None:
        self.recording = values.recording

    def _refuse(self, *_: object, **__: object) -> Any:
        self.recording.refuse("uses the indices of a maximum, a minimum or a sort")

    __getattr__ = __bool__ = __eq__ = __ne__ = __hash__ = __index__ = _refuse


def _grouped(x: Tracer, dim: Dims, keepdim: bool) -> tuple[Tracer, Sequence[int]]:
    """`x` with the units that a reduction joins side by side, and the reduced row's shape."""
    dims = [within_row(x, each) for each in ([dim] if isinstance(dim, int) else dim)]
    require(dims, x, "mixes the rows of a batch")
    index = indices(x)
    groups = gathered([x], index.movedim(dims, list(range(-len(dims), 0))))
    return groups, index.sum(dims, keepdim).shape[1:]


def _against_all(x: Tracer, dim: int) -> Tracer:
    """`x` with one more axis, which holds for each unit all the units along `dim`."""
    dim = within_row(x, dim)
    require(x.node.width * x.row[dim - 1] <= WIDEST, x, "is too large to follow")
    return gathered([x], indices(x).unsqueeze(-1).transpose(dim, -1).expand(1, *x.row, -1))


@rule("sum")
def _sum(x: Tracer, dim: Dims = (), keepdim: bool = False) -> Tracer:
    groups, row = _grouped(x, dim, keepdim)
    groups = groups.alias((math.prod(row), x.node.width // math.prod(row)))
    return linear(groups, torch.ones(groups.row[1])).alias(row)


@rule("mean")
def _mean(x: Tracer, dim: Dims = (), keepdim: bool = False) -> Tensor:
    total = _sum(x, dim, keepdim)
    return total / (x.node.width // total.node.width)


@rule("cumsum")
def _cumsum(x: Any, dim: int) -> Tensor:
    size = x.row[within_row(x, dim) - 1]
    require(size**2 <= WIDEST, x, "is too large to follow")
    return linear(x.transpose(dim, -1), torch.ones(size, size).tril()).transpose(dim, -1)


@rule("amax")
def _amax(x: Any, dim: Dims = (), keepdim: bool = False) -> Any:
    groups, row = _grouped(x, dim, keepdim)
    return groups.apply(Maximum, row=row)


@rule("amin")
def _amin(x: Tracer, dim: Dims = (), keepdim: bool = False) -> Tracer:
    return -_amax(-x, dim, keepdim)


@rule("logsumexp")
def _logsumexp(x: Any, dim: Dims, keepdim: bool = False) -> Tracer:
    groups, row = _grouped(x, dim, keepdim)
    return groups.apply(LogSumExp, row=row)


def _paired(a: Tracer, b: Tracer) -> Tracer:
    pair = aligned(a, b)
    return gathered(pair, torch.stack(joint_indices(pair), -1))


rule("logaddexp")(lambda a, b: _logsumexp(_paired(a, b), -1))


@rule("maximum")
def _maximum(a: Any, b: Any) -> Tracer:
    a, b = (a, b) if isinstance(a, Tracer) else (b, a)
    return _amax(_paired(a, b), -1) if isinstance(b, Tracer) else clamp(a, min=b)


@rule("minimum")
def _minimum(a: Any, b: Any) -> Tracer:
    a, b = (a, b) if isinstance(a, Tracer) else (b, a)
    return _amin(_paired(a, b), -1) if isinstance(b, Tracer) else clamp(a, max=b)


@rule("max")
def _max(x: Tracer, dim: Any = (), keepdim: bool = False) -> Any:
    return _maximum(x, dim) if isinstance(dim, Tensor) else _Values(_amax(x, dim, keepdim))


@rule("min")
def _min(x: Tracer, dim: Any = (), keepdim: bool = False) -> Any:
    return _minimum(x, dim) if isinstance(dim, Tensor) else _Values(_amin(x, dim, keepdim))


@rule("sort")
def _sort(x: Tracer, dim: int = -1, descending: bool = False, *, stable: Any = None) -> _Values:
    groups, dim = _against_all(x, dim), within_row(x, dim)
    size = x.row[dim - 1]
    place = torch.arange(size).view(-1, *[1] * (len(x.row) - dim)).expand(x.row)
    rank = place if descending else size - 1 - place
    return _Values(groups.apply(Maximum, rank.flatten(), row=x.row))


@rule("topk")
def _topk(x: Tracer, k: int, dim: int = -1, largest: bool = True) -> _Values:
    ordered = _sort(x, dim, largest).values
    return _Values(gathered([ordered], indices(ordered).narrow(dim, 0, k)))


@rule("median")
def _median(x: Tracer, dim: int, keepdim: bool = False) -> _Values:
    ordered = _sort(x, dim).values
    index = indices(ordered).narrow(dim, (x.row[within_row(x, dim) - 1] - 1) // 2, 1)
    return _Values(gathered([ordered], index if keepdim else index.squeeze(dim)))


@rule("log_softmax")
def _log_softmax(x: Tracer, dim: int, _stacklevel: int = 3, dtype: Any = None) -> Tensor:
    """`-logsumexp(x[j] - x[i])`, in which the term of j = i is exactly 0."""
    require(dtype is None and _stacklevel in (3, 5), x, "takes a softmax in another dtype")
    groups, dim = _against_all(x, dim), within_row(x, dim)
    own = torch.eye(x.row[dim - 1])
    others = (1 - own).view(-1, *[1] * (len(x.row) - dim), len(own))
    return -_logsumexp((groups - x.unsqueeze(-1)) * others, -1).alias(dtype=x.dtype)


rule("softmax")(lambda *args, **kwargs: _log_softmax(*args, **kwargs).exp())
