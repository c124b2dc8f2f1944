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
from monoreg.graph.tracing.stand_in import RULES, StandIn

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


def need(condition: object, x: StandIn, reason: str) -> None:
    """Refuses the pass for `reason` unless the condition holds."""
    if not condition:
        x.recording.refuse(reason)


def constant(value: Any, x: StandIn, *, finite: bool = True) -> Tensor:
    """A copy of a number or an ordinary tensor, as it is at this moment of the pass."""
    if isinstance(value, int | float):
        value = torch.tensor(float(value), dtype=torch.float64, device=x.recording.device)
    plain = type(value) in (Tensor, nn.Parameter) and not value.is_complex()
    need(plain, x, "combines values in a way that cannot be followed")
    value = value if value.layout == torch.strided else value.to_dense()
    value = value.to(x.recording.device, None if value.is_floating_point() else x.dtype, copy=True)
    sound = value.isfinite().all() if finite else not value.isnan().any()
    need(sound, x, "has a weight that is NaN or infinite")
    return value


def promoted(x: StandIn, *others: Any) -> torch.dtype:
    """The dtype of an elementwise result. As in torch, a scalar does not widen it."""
    dtypes = [each.dtype for each in others if isinstance(each, Tensor) and each.ndim]
    return reduce(torch.promote_types, dtypes, x.dtype)


def per_unit(value: Any, x: StandIn, *, finite: bool = True) -> tuple[StandIn, Tensor]:
    """`x` and a constant, broadcast together. The constant comes back with one number a unit."""
    value = constant(value, x, finite=finite)
    if value.ndim > len(x.row):
        same_for_all = value.ndim == len(x.row) + 1 and len(value) == 1
        need(same_for_all, x, "treats the rows of a batch differently")
        value = value[0]
    x = broadcast(x, value.shape)
    return x, value.expand(x.row).reshape(-1)


def broadcast(x: StandIn, row: Sequence[int]) -> StandIn:
    """`x`, repeated along its unit dimensions to fit `row`."""
    if not row or tuple(row) == x.row:
        return x
    spread = torch.broadcast_tensors(places(x), torch.empty(1, *row, device=x.device))[0]
    return gathered([x], spread)


def places(x: StandIn, start: int = 0) -> Tensor:
    """A batch of one row whose values are the numbers of `x`'s units."""
    return torch.arange(start, start + math.prod(x.row), device=x.device).view(1, *x.row)


def numbered(parts: Sequence[StandIn]) -> list[Tensor]:
    """`places` for several tensors, counted on from one to the next."""
    widths = [part.node.width for part in parts]
    return [places(part, sum(widths[:k])) for k, part in enumerate(parts)]


def gathered(parts: Sequence[StandIn], index: Tensor) -> StandIn:
    """The units of `parts` that a rearranged copy of their `places` names."""
    need(index.shape[:1] == (1,), parts[0], "mixes the rows of a batch")
    node = Gather(tuple(part.node for part in parts), index.numel(), index.reshape(-1))
    return parts[0].holding(node, index.shape[1:]).alias(dtype=promoted(*parts))


def within_row(x: StandIn, dim: int, rank: int | None = None) -> int:
    """`dim` as a positive number, if it is not the batch's."""
    rank = rank or len(x.row) + 1
    need(isinstance(dim, int) and -rank < dim < rank and dim != 0, x, "mixes the rows of a batch")
    return dim % rank


@rule("reshape")
def _reshape(x: StandIn, shape: Sequence[Any]) -> StandIn:
    first, *rest = shape
    keeps_rows = first is x.recording.batch or (first == -1 and math.prod(rest) == x.node.width)
    need(keeps_rows and all(type(size) is int for size in rest), x, "mixes the rows of a batch")
    return x.alias(places(x).view(1, *rest).shape[1:])


@rule("flatten", "ravel")
def _flatten(x: StandIn, start_dim: int = 0, end_dim: int = -1) -> StandIn:
    if x.node.width > 1:
        within_row(x, start_dim)
    return x.alias(places(x).flatten(start_dim, end_dim).shape[1:])


@rule("unflatten")
def _unflatten(x: StandIn, dim: int, sizes: Sequence[int]) -> StandIn:
    return x.alias(places(x).unflatten(within_row(x, dim), sizes).shape[1:])


@rule("squeeze")
def _squeeze(x: StandIn, dim: int | None = None) -> StandIn:
    if dim is None:
        need(x.node.width == 1, x, "squeezes with no dim, so its shape depends on the batch size")
        return x.alias(())
    return x.alias(places(x).squeeze(within_row(x, dim)).shape[1:])


@rule("unsqueeze")
def _unsqueeze(x: StandIn, dim: int) -> StandIn:
    return x.alias(places(x).unsqueeze(within_row(x, dim, len(x.row) + 2)).shape[1:])


@rule("transpose", "swapaxes")
def _transpose(x: StandIn, dim0: int, dim1: int) -> StandIn:
    return gathered([x], places(x).transpose(within_row(x, dim0), within_row(x, dim1))).sharing(x)


@rule("__getitem__")
def _index(x: StandIn, key: Any) -> StandIn:
    first, *rest = key if isinstance(key, tuple) else (key,)
    whole = isinstance(first, slice) and first == slice(None)
    trailing = first is Ellipsis and sum(each is not None for each in rest) <= len(x.row)
    need(whole or trailing, x, "picks rows of a batch")
    # Two lists of indices, or a mask of two dimensions, can move or reach the batch dimension.
    lists = [each for each in rest if not (each is None or type(each) in (int, slice))]
    simple = not lists or (len(x.row) == 1 and len(rest) == 1)
    need(simple and not isinstance(lists[0] if lists else None, StandIn), x, "indexes by values")
    twice = places(x).expand(2, *x.row)[(first, *rest)]
    need(len(twice) == 2 and torch.equal(twice[0], twice[1]), x, "picks rows of a batch")
    return gathered([x], places(x)[(first, *rest)]).sharing(x)


@rule("index_select")
def _index_select(x: StandIn, dim: int, index: Tensor) -> StandIn:
    need(type(index) is Tensor, x, "indexes by values")
    return gathered([x], places(x).index_select(within_row(x, dim), index))


@rule("cat", "concat", "concatenate")
def _cat(tensors: Sequence[StandIn], dim: int = 0) -> StandIn:
    return gathered(tensors, torch.cat(numbered(tensors), within_row(tensors[0], dim)))


@rule("stack")
def _stack(tensors: Sequence[StandIn], dim: int = 0) -> StandIn:
    dim = within_row(tensors[0], dim, len(tensors[0].row) + 2)
    return gathered(tensors, torch.stack(numbered(tensors), dim))


def _pieces(x: StandIn, indices: Sequence[Tensor]) -> tuple[StandIn, ...]:
    return tuple(gathered([x], index).sharing(x) for index in indices)


@rule("split")
def _split(x: StandIn, split_size: Any, dim: int = 0) -> tuple[StandIn, ...]:
    return _pieces(x, places(x).split(split_size, within_row(x, dim)))


@rule("chunk")
def _chunk(x: StandIn, chunks: int, dim: int = 0) -> tuple[StandIn, ...]:
    return _pieces(x, places(x).chunk(chunks, within_row(x, dim)))


@rule("unbind")
def _unbind(x: StandIn, dim: int = 0) -> tuple[StandIn, ...]:
    return _pieces(x, places(x).unbind(within_row(x, dim)))


@rule("clone")
def _clone(x: StandIn) -> StandIn:
    return StandIn(x.recording, x.node, x.row, x.dtype)


@rule("contiguous", "detach", "positive")
def _same(x: StandIn) -> StandIn:
    return x.alias()


@rule("dropout", "dropout1d", "alpha_dropout", spaces=[functional])
def _dropout(x: StandIn, p: float = 0.5, training: bool = True) -> StandIn:
    need(not training or p == 0, x, "keeps dropout on in eval mode")
    return x.alias()


@rule("to", "type_as", spaces=[Tensor])
def _to(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    args = tuple(_empty(each) if isinstance(each, StandIn) else each for each in args)
    if not isinstance(x, StandIn):
        return x.to(*args, **kwargs)
    dtype = _empty(x).to(*args, **kwargs).dtype
    need(dtype in (x.dtype, torch.float32, torch.float64), x, f"rounds its values to {dtype}")
    return x.alias(dtype=dtype)


def _empty(x: StandIn) -> Tensor:
    return torch.empty(0, dtype=x.dtype, device=x.device)


rule("float", spaces=[Tensor])(lambda x: _to(x, torch.float32))
rule("double", spaces=[Tensor])(lambda x: _to(x, torch.float64))
