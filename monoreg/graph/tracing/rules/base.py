"""The table of rules, and what all rules share.

A rule takes the arguments of the torch function that it stands for. It raises on anything that it
does not cover, and above all on anything that would reach across the rows of a batch.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import product
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from monoreg.graph.intervals import MOST_TERMS
from monoreg.graph.nodes import Gather
from monoreg.graph.tracing.tracer import Tracer
from monoreg.probing.devices import CPU

Function = TypeVar("Function", bound=Callable[..., Any])


class Rule(NamedTuple):
    """How to follow one torch function.

    Attributes:
        takes_integers: whether it is given tracers of integers or booleans.
        reads_devices: whether it must see the device of an ordinary tensor. Any other rule gets a
            copy of the tensor on the CPU.
    """

    follow: Callable[..., Any]
    takes_integers: bool
    reads_devices: bool


_RULES: dict[Callable[..., Any], Rule] = {}
_ATEN_RULES: dict[str, Rule] = {}


def rule(
    *names: str,
    spaces: Sequence[Any] = (torch, Tensor, functional),
    integers: bool = False,
    in_place: bool = True,
    reads_devices: bool = False,
) -> Callable[[Function], Function]:
    """Registers a rule for the functions and ATen operators of these names.

    With `in_place`, it also serves their in-place forms, which write its result to the first
    argument.
    """

    def register(follow: Function) -> Function:
        def maybe_in_place(*args: Any, inplace: bool = False, **kwargs: Any) -> Any:
            result = follow(*args, **kwargs)
            return args[0].write(result) if inplace else result

        forms: dict[str, Callable[..., Any]] = {"": follow}
        if in_place:
            forms = {"": maybe_in_place, "_": partial(maybe_in_place, inplace=True)}
        for name, (suffix, form) in product(names, forms.items()):
            entry = Rule(form, integers, reads_devices)
            _ATEN_RULES.setdefault(name + suffix, entry)
            for space in spaces:
                if function := getattr(space, name + suffix, None):
                    _RULES[function] = entry
        return follow

    return register


def aten_rule(*names: str) -> Callable[[Function], Function]:
    """Registers a rule for ATen operators whose arguments are not those of torch's functions."""

    def register(follow: Function) -> Function:
        _ATEN_RULES.update(dict.fromkeys(names, Rule(follow, True, True)))
        return follow

    return register


def find_rule(function: Any) -> Rule | None:
    """The rule for a torch function, or for an overload of an ATen operator."""
    if getattr(function, "namespace", None) == "aten":
        return _ATEN_RULES.get(name_of(function))
    return _RULES.get(function)


def name_of(function: Any) -> str:
    """The name of a function, a property's getter or an operator, without its overload's."""
    named = function.__self__ if function.__name__ == "__get__" else function
    return getattr(named, "__name__", "").partition(".")[0]


def sizes_of(given: Sequence[Any]) -> tuple[Any, ...]:
    """Sizes or axes that may be given one by one, or as a single sequence."""
    return tuple(given[0] if given and isinstance(given[0], Sequence) else given)


def require(condition: object, x: Tracer, reason: str) -> None:
    """Refuses the pass for `reason` unless the condition holds."""
    if not condition:
        x.recording.refuse(reason)


def constant(value: Any, x: Tracer, *, finite: bool = True) -> Tensor:
    """A copy of a number or an ordinary tensor, as it is at this moment of the pass."""
    if isinstance(value, int | float):
        value = torch.tensor(float(value), dtype=torch.float64)
    plain = type(value) in (Tensor, nn.Parameter) and not value.is_complex()
    require(plain, x, "combines values in a way that cannot be followed")
    value = value if value.layout == torch.strided else value.to_dense()
    value = value.to(CPU, copy=True)
    value = value if value.is_floating_point() else value.double()
    sound = value.isfinite().all() if finite else not value.isnan().any()
    require(sound, x, "has a weight that is NaN or infinite")
    return value


def promoted(*operands: Any) -> torch.dtype:
    """The dtype that torch gives to an elementwise result. None stands for no operand."""
    tracer, *others = sorted(operands, key=lambda each: not isinstance(each, Tracer))

    def promote(dtype: torch.dtype, other: Any) -> torch.dtype:
        if isinstance(other, Tensor) and other.ndim:
            return torch.promote_types(dtype, other.dtype)
        return dtype if other is None else torch.result_type(torch.empty(1, dtype=dtype), other)

    return reduce(promote, others, tracer.dtype)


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
    spread = torch.broadcast_tensors(indices(x), torch.empty(1, *row))[0]
    return gathered([x], spread)


def indices(x: Tracer, start: int = 0) -> Tensor:
    """A batch of one row whose values are the numbers of `x`'s units."""
    return torch.arange(start, start + math.prod(x.row), device=CPU).view(1, *x.row)


def joint_indices(parts: Sequence[Tracer]) -> list[Tensor]:
    """`indices` for several tensors, counted on from one to the next."""
    widths = [part.node.width for part in parts]
    return [indices(part, sum(widths[:k])) for k, part in enumerate(parts)]


def gathered(parts: Sequence[Tracer], index: Tensor) -> Tracer:
    """The units of `parts` that a rearranged copy of their `indices` names."""
    require(index.shape[:1] == (1,), parts[0], "mixes the rows of a batch")
    if index.numel() > MOST_TERMS:
        require(index.flatten().bincount().max() <= MOST_TERMS, parts[0], "is too large to follow")
    node = Gather(tuple(part.node for part in parts), index.numel(), index.reshape(-1))
    return parts[0].with_node(node, index.shape[1:]).alias(dtype=promoted(*parts))


def aligned(a: Tracer, b: Tracer) -> tuple[Tracer, Tracer]:
    """Two tracers, broadcast together."""
    require(len(a.row) == len(b.row), a, "mixes the rows of a batch")
    return broadcast(a, b.row), broadcast(b, a.row)


def within_row(x: Tracer, dim: int, rank: int | None = None) -> int:
    """`dim` as a positive number, if it is not the batch's."""
    rank = rank or len(x.row) + 1
    require(
        isinstance(dim, int) and -rank < dim < rank and dim != 0, x, "mixes the rows of a batch"
    )
    return dim % rank
