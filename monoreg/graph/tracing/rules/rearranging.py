"""Rules for the operations that move values about."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from monoreg.graph.nodes import Scale, Shift
from monoreg.graph.tracing.rules.base import (
    broadcast,
    constant,
    gathered,
    indices,
    joint_indices,
    per_unit,
    require,
    sizes_of,
    within_row,
)
from monoreg.graph.tracing.rules.base import rule as base_rule
from monoreg.graph.tracing.rules.factories import as_batch, repeated_row
from monoreg.graph.tracing.tracer import Tracer

# The in-place forms, such as `transpose_`, change a tensor's shape and not its memory.
rule = partial(base_rule, integers=True, in_place=False)


def _view(x: Tracer, index: Tensor) -> Tracer:
    """The units that `index` names, as a tensor that is certain to share their memory."""
    return gathered([x], index).part_of(x, index)


@rule("reshape")
def _reshape(x: Tracer, shape: Sequence[Any]) -> Tracer:
    first, *rest = shape
    keeps_rows = first is x.recording.batch or (first == -1 and math.prod(rest) == x.node.width)
    require(keeps_rows and all(type(size) is int for size in rest), x, "mixes the rows of a batch")
    return x.alias(indices(x).view(1, *rest).shape[1:])


@rule("flatten", "ravel")
def _flatten(x: Tracer, start_dim: int = 0, end_dim: int = -1) -> Tracer:
    if x.node.width > 1:
        within_row(x, start_dim)
    return x.alias(indices(x).flatten(start_dim, end_dim).shape[1:])


@rule("unflatten")
def _unflatten(x: Tracer, dim: int, sizes: Sequence[int]) -> Tracer:
    return x.alias(indices(x).unflatten(within_row(x, dim), sizes).shape[1:])


@rule("squeeze")
def _squeeze(x: Tracer, dim: int | None = None) -> Tracer:
    if dim is None:
        require(
            x.node.width == 1, x, "squeezes with no dim, so its shape depends on the batch size"
        )
        return x.alias(())
    return x.alias(indices(x).squeeze(within_row(x, dim)).shape[1:]).part_of(x, indices(x))


@rule("unsqueeze")
def _unsqueeze(x: Tracer, dim: int) -> Tracer:
    index = indices(x).unsqueeze(within_row(x, dim, len(x.row) + 2))
    return x.alias(index.shape[1:]).part_of(x, index)


@rule("transpose", "swapaxes")
def _transpose(x: Tracer, dim0: int, dim1: int) -> Tracer:
    return _view(x, indices(x).transpose(within_row(x, dim0), within_row(x, dim1)))


@rule("permute")
def _permute(x: Tracer, *dims: Any) -> Tracer:
    order = sizes_of(dims)
    require(order[0] == 0, x, "mixes the rows of a batch")
    return _view(x, indices(x).permute(*order))


@rule("expand", "broadcast_to")
def _expand(x: Tensor, *given: Any) -> Tracer:
    first, *rest = sizes = sizes_of(given)
    x = _with_batch_axis(x, sizes)
    keeps_rows = (first is x.recording.batch or first == -1) and len(rest) == len(x.row)
    require(keeps_rows, x, "mixes the rows of a batch")
    return gathered([x], indices(x).expand(1, *rest)).view_of(x)


@rule("repeat", "tile")
def _repeat(x: Tensor, *given: Any) -> Tracer:
    """An ordinary tensor may be repeated for each row. A batch must keep its rows."""
    counts = sizes_of(given)
    counts = (1,) * (x.ndim - len(counts)) + counts
    is_batch, x = isinstance(x, Tracer), _with_batch_axis(x, counts)
    keeps_rows = len(counts) == x.ndim and (not is_batch or counts[0] == 1)
    require(keeps_rows, x, "mixes the rows of a batch")
    return gathered([x], indices(x).repeat(1, *counts[1:]))


def _with_batch_axis(x: Tensor, sizes: Sequence[Any]) -> Tracer:
    """`x` as a tracer. If it is an ordinary tensor, `sizes` must begin with the batch size."""
    if isinstance(x, Tracer):
        return x
    return as_batch(sizes[0].recording, x[(None,) * (len(sizes) - x.ndim)])


@rule("repeat_interleave")
def _repeat_interleave(x: Tracer, repeats: int, dim: int) -> Tracer:
    return gathered([x], indices(x).repeat_interleave(repeats, within_row(x, dim)))


rule("expand_as")(lambda x, other: _expand(x, other.shape))
rule("view_as", "reshape_as")(lambda x, other: _reshape(x, other.shape))


@rule("flip")
def _flip(x: Tracer, dims: int | Sequence[int]) -> Tracer:
    dims = [dims] if isinstance(dims, int) else dims
    return gathered([x], indices(x).flip([within_row(x, dim) for dim in dims]))


@rule("pad")
def pad(x: Tracer, pad: Sequence[int], mode: str = "constant", value: Any = None) -> Tracer:
    require(len(pad) <= 2 * len(x.row), x, "mixes the rows of a batch")
    place = functional.pad(indices(x, 1).double(), pad, mode).long()
    result, inside = gathered([x], (place - 1).relu()), place.flatten() > 0
    if inside.all():
        return result
    require(x.is_floating_point() or not value, x, "pads integers")
    return result.apply(Scale, inside.double()).apply(Shift, constant(value or 0, x) * ~inside)


@rule("__getitem__")
def _index(x: Tracer, key: Any) -> Tracer:
    first, *rest = key if isinstance(key, tuple) else (key,)
    whole = isinstance(first, slice) and first == slice(None)
    trailing = first is Ellipsis and sum(each is not None for each in rest) <= len(x.row)
    require(whole or trailing, x, "picks rows of a batch")
    # Two lists of indices, or a mask of two dimensions, can move or reach the batch dimension.
    lists = [each for each in rest if not (each is None or type(each) in (int, slice))]
    simple = not lists or (len(x.row) == 1 and len(rest) == 1)
    require(simple and not isinstance(lists[0] if lists else None, Tracer), x, "indexes by values")
    twice = indices(x).expand(2, *x.row)[(first, *rest)]
    require(len(twice) == 2 and torch.equal(twice[0], twice[1]), x, "picks rows of a batch")
    index = indices(x)[(first, *rest)]
    return gathered([x], index).view_of(x) if lists else _view(x, index)


@rule("__setitem__")
def _assign(x: Tracer, key: Any, value: Any) -> None:
    """Each unit is gathered from `x` or from `value`."""
    if isinstance(key, Tracer) and key.dtype == torch.bool and key.row == x.row:
        require(getattr(value, "ndim", 0) == 0, x, "mixes the rows of a batch")
        x.masked_fill_(key, value)
        return
    value = _fitted(value, _index(x, key))
    places = indices(x)[key].flatten()
    require(len(places.unique()) == len(places), x, "assigns to one place twice")
    index, new = joint_indices([x, value])
    index[key] = new
    x.write(gathered([x, value], index))


def _fitted(value: Any, x: Tracer) -> Tracer:
    """A number, an ordinary tensor or a tracer, as it would be stored in all of `x`."""
    require(x.is_floating_point(), x, "assigns to a tensor of integers")
    if isinstance(value, Tracer):
        require(len(value.row) == len(x.row), x, "mixes the rows of a batch")
        value = broadcast(value, x.row)
        require(value.row == x.row, x, "fills a tensor with values that do not fit")
        return value.to(x.dtype)
    wide, values = per_unit(value, x)
    require(wide is x, x, "fills a tensor with values that do not fit")
    return repeated_row(x.recording, values.view(x.row)).alias(dtype=x.dtype, device=x.device)


rule("copy_", "fill_")(lambda x, value: x.write(_fitted(value, x)))
rule("zero_")(lambda x: x.write(_fitted(0, x)))


@rule("narrow")
def _narrow(x: Tracer, dim: int, start: int, length: int) -> Tracer:
    return _view(x, indices(x).narrow(within_row(x, dim), start, length))


@rule("select")
def _select(x: Tracer, dim: int, index: int) -> Tracer:
    return _view(x, indices(x).select(within_row(x, dim), index))


@rule("index_select")
def _index_select(x: Tracer, dim: int, index: Tensor) -> Tracer:
    require(type(index) is Tensor, x, "indexes by values")
    return gathered([x], indices(x).index_select(within_row(x, dim), index))


@rule("cat", "concat", "concatenate")
def _cat(tensors: Sequence[Tracer], dim: int = 0) -> Tracer:
    return gathered(tensors, torch.cat(joint_indices(tensors), within_row(tensors[0], dim)))


@rule("stack")
def _stack(tensors: Sequence[Tracer], dim: int = 0) -> Tracer:
    dim = within_row(tensors[0], dim, len(tensors[0].row) + 2)
    return gathered(tensors, torch.stack(joint_indices(tensors), dim))


def _pieces(x: Tracer, pieces: Sequence[Tensor]) -> tuple[Tracer, ...]:
    return tuple(_view(x, index) for index in pieces)


@rule("split")
def _split(x: Tracer, split_size: Any, dim: int = 0) -> tuple[Tracer, ...]:
    return _pieces(x, indices(x).split(split_size, within_row(x, dim)))


@rule("chunk")
def _chunk(x: Tracer, chunks: int, dim: int = 0) -> tuple[Tracer, ...]:
    return _pieces(x, indices(x).chunk(chunks, within_row(x, dim)))


@rule("unbind")
def _unbind(x: Tracer, dim: int = 0) -> tuple[Tracer, ...]:
    return _pieces(x, indices(x).unbind(within_row(x, dim)))


@rule("clone")
def _clone(x: Tracer) -> Tracer:
    return Tracer(x.recording, x.node, x.row, x.dtype, x.device)


@rule("contiguous", "detach", "positive")
def _same(x: Tracer) -> Tracer:
    return x.alias()


@rule("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", spaces=[functional])
def _dropout(x: Tracer, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tracer:
    require(not training or p == 0, x, "keeps dropout on in eval mode")
    return x.alias()
