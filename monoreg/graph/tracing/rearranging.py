"""Rules for the operations that move values about, and what all rules share.

A rule takes the arguments of the torch function that it stands for. It raises on anything that it
does not cover, and above all on anything that would reach across the rows of a batch.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from monoreg.graph.nodes import Gather
from monoreg.graph.tracing.tracer import RULES, Tracer

Rule = TypeVar("Rule", bound=Callable[..., Any])


def rule(
    *names: str, spaces: Sequence[Any] = (torch, Tensor, functional)
) -> Callable[[Rule], Rule]:
    """Registers a rule for the functions of these names, and for their in-place forms."""

    def register(follow: Rule) -> Rule:
        def maybe_in_place(*args: Any, inplace: bool = False, **kwargs: Any) -> Any:
            result = follow(*args, **kwargs)
            return args[0].write(result) if inplace else result

        for space in spaces:
            for name in names:
                if hasattr(space, name):
                    RULES[getattr(space, name)] = maybe_in_place
                if hasattr(space, name + "_"):
                    RULES[getattr(space, name + "_")] = lambda *args, **kwargs: maybe_in_place(
                        *args, inplace=True, **kwargs
                    )
        return follow

    return register


def require(condition: object, x: Tracer, reason: str) -> None:
    """Refuses the pass for `reason` unless the condition holds."""
    if not condition:
        x.recording.refuse(reason)


def constant(value: Any, x: Tracer, *, finite: bool = True) -> Tensor:
    """A copy of a number or an ordinary tensor, as it is at this moment of the pass."""
    if isinstance(value, int | float):
        value = torch.tensor(float(value), dtype=torch.float64, device=x.recording.device)
    plain = type(value) in (Tensor, nn.Parameter) and not value.is_complex()
    require(plain, x, "combines values in a way that cannot be followed")
    value = value if value.layout == torch.strided else value.to_dense()
    value = value.to(x.recording.device, None if value.is_floating_point() else x.dtype, copy=True)
    sound = value.isfinite().all() if finite else not value.isnan().any()
    require(sound, x, "has a weight that is NaN or infinite")
    return value


def promoted(x: Tracer, *others: Any) -> torch.dtype:
    """The dtype of an elementwise result. As in torch, a scalar does not widen it."""
    dtypes = [each.dtype for each in others if isinstance(each, Tensor) and each.ndim]
    return reduce(torch.promote_types, dtypes, x.dtype)


def per_unit(value: Any, x: Tracer, *, finite: bool = True) -> tuple[Tracer, Tensor]:
    """`x` and a constant, broadcast together. The constant comes back with one number a unit."""
    value = constant(value, x, finite=finite)
    if value.ndim > len(x.row):
        same_for_all = value.ndim == len(x.row) + 1 and len(value) == 1
        require(same_for_all, x, "treats the rows of a batch differently")
        value = value[0]
    x = broadcast(x, value.shape)
    return x, value.expand(x.row).reshape(-1)


def broadcast(x: Tracer, row: Sequence[int]) -> Tracer:
    """`x`, repeated along its unit dimensions to fit `row`."""
    if not row or tuple(row) == x.row:
        return x
    spread = torch.broadcast_tensors(indices(x), torch.empty(1, *row, device=x.device))[0]
    return gathered([x], spread)


def indices(x: Tracer, start: int = 0) -> Tensor:
    """A batch of one row whose values are the numbers of `x`'s units."""
    return torch.arange(start, start + math.prod(x.row), device=x.device).view(1, *x.row)


def joint_indices(parts: Sequence[Tracer]) -> list[Tensor]:
    """`indices` for several tensors, counted on from one to the next."""
    widths = [part.node.width for part in parts]
    return [indices(part, sum(widths[:k])) for k, part in enumerate(parts)]


def gathered(parts: Sequence[Tracer], index: Tensor) -> Tracer:
    """The units of `parts` that a rearranged copy of their `indices` names."""
    require(index.shape[:1] == (1,), parts[0], "mixes the rows of a batch")
    node = Gather(tuple(part.node for part in parts), index.numel(), index.reshape(-1))
    return parts[0].with_node(node, index.shape[1:]).alias(dtype=promoted(*parts))


def within_row(x: Tracer, dim: int, rank: int | None = None) -> int:
    """`dim` as a positive number, if it is not the batch's."""
    rank = rank or len(x.row) + 1
    require(
        isinstance(dim, int) and -rank < dim < rank and dim != 0, x, "mixes the rows of a batch"
    )
    return dim % rank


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
    return x.alias(indices(x).squeeze(within_row(x, dim)).shape[1:])


@rule("unsqueeze")
def _unsqueeze(x: Tracer, dim: int) -> Tracer:
    return x.alias(indices(x).unsqueeze(within_row(x, dim, len(x.row) + 2)).shape[1:])


@rule("transpose", "swapaxes")
def _transpose(x: Tracer, dim0: int, dim1: int) -> Tracer:
    return gathered([x], indices(x).transpose(within_row(x, dim0), within_row(x, dim1))).view_of(x)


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
    return gathered([x], indices(x)[(first, *rest)]).view_of(x)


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
    return tuple(gathered([x], index).view_of(x) for index in pieces)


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
    return Tracer(x.recording, x.node, x.row, x.dtype)


@rule("contiguous", "detach", "positive")
def _same(x: Tracer) -> Tracer:
    return x.alias()


@rule("dropout", "dropout1d", "alpha_dropout", spaces=[functional])
def _dropout(x: Tracer, p: float = 0.5, training: bool = True) -> Tracer:
    require(not training or p == 0, x, "keeps dropout on in eval mode")
    return x.alias()


@rule("to", "type_as", spaces=[Tensor])
def _to(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    args = tuple(_empty(each) if isinstance(each, Tracer) else each for each in args)
    if not isinstance(x, Tracer):
        return x.to(*args, **kwargs)
    dtype = _empty(x).to(*args, **kwargs).dtype
    require(dtype in (x.dtype, torch.float32, torch.float64), x, f"rounds its values to {dtype}")
    return x.alias(dtype=dtype)


def _empty(x: Tracer) -> Tensor:
    return torch.empty(0, dtype=x.dtype, device=x.device)


rule("float", spaces=[Tensor])(lambda x: _to(x, torch.float32))
rule("double", spaces=[Tensor])(lambda x: _to(x, torch.float64))
