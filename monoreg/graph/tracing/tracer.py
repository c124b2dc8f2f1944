"""A tensor with no values, which records what a forward pass does to it.

It has no batch size either. Whatever would let the forward pass depend on the values or on the
number of rows is refused, so the one recorded pass holds for every input.
"""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.graph.intervals import WIDEST
from monoreg.graph.nodes import Node

RULES: dict[Callable[..., Any], Callable[..., Any]] = {}


class Unsupported(Exception):
    """The forward pass does something that the graph cannot account for."""


class Recording:
    """The nodes of one forward pass, and the first thing in it that was refused."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.names = {
            id(module): (f"layer {name!r}" if name else "the model") + f" ({type(module).__name__})"
            for name, module in model.named_modules()
        }
        self.device = device
        self.nodes: list[Node] = []
        self.refusal: str | None = None
        self.batch = BatchSize(self)

    def add(self, node: Node) -> Node:
        if not 0 < node.width <= WIDEST:
            self.refuse(f"has {node.width:,} units, where 1 to {WIDEST:,} can be followed")
        node.where = node.where or self.layer()
        self.nodes.append(node)
        return node

    def refuse(self, reason: str) -> NoReturn:
        """Raises, and remembers it in case the forward pass catches the error and goes on."""
        self.refusal = self.refusal or f"{self.layer()} {reason}"
        raise Unsupported(self.refusal)

    def layer(self) -> str:
        """The innermost module whose code is running."""
        frame: Any = sys._getframe()
        while frame is not None:
            if frame.f_code.co_name == "forward" and id(frame.f_locals.get("self")) in self.names:
                return self.names[id(frame.f_locals["self"])]
            frame = frame.f_back
        return "the model"


class BatchSize:
    """Stands for the number of rows. It can be handed to `view` or `reshape`, and nothing else."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def _refuse(self, *_: object) -> NoReturn:
        self.recording.refuse("computes with the number of rows")

    __bool__ = __index__ = __int__ = __float__ = __hash__ = __str__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = _refuse


class Tracer(Tensor):
    """A (batch, *row) tensor that is `node`'s value.

    Tensors that may share memory share the list `writes`. One that has missed a write through
    another cannot be read again, which is right whether or not they really are views.
    """

    recording: Recording
    row: tuple[int, ...]
    writes: list[None]
    _node: Node
    _seen: int

    @staticmethod
    def __new__(
        cls: Any, recording: Recording, node: Node, row: Sequence[int], dtype: torch.dtype
    ) -> "Tracer":
        self = Tensor._make_wrapper_subclass(cls, (1, *row), dtype=dtype, device=recording.device)
        self.recording, self.row, self._node = recording, tuple(row), node
        self.writes, self._seen = [], 0
        return self

    def __init__(self, *_: object) -> None:
        pass

    @property
    def node(self) -> Node:
        if self._seen != len(self.writes):
            self.recording.refuse("reads a tensor that was changed in place through a view")
        return self._node

    def apply(self, kind: type[Node], *fields: Any, row: Sequence[int] | None = None) -> "Tracer":
        """The result of one more operation on this tensor alone."""
        row = self.row if row is None else row
        return self.with_node(kind((self.node,), math.prod(row), *fields), row)

    def with_node(self, node: Node, row: Sequence[int]) -> "Tracer":
        """A new tensor for a new node."""
        return Tracer(self.recording, self.recording.add(node), row, self.dtype)

    def alias(self, row: Sequence[int] | None = None, dtype: torch.dtype | None = None) -> "Tracer":
        """The same values, perhaps in the same memory."""
        row = self.row if row is None else row
        return Tracer(self.recording, self.node, row, dtype or self.dtype).view_of(self)

    def view_of(self, other: "Tracer") -> "Tracer":
        self.writes, self._seen = other.writes, len(other.writes)
        return self

    def write(self, result: "Tracer") -> "Tracer":
        """Takes the result of an in-place operation."""
        if result.row != self.row:
            self.recording.refuse("changes the shape of a tensor in place")
        self._node = result.node
        self.writes.append(None)
        return self.view_of(self)

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return (self.recording.batch, *self.row)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def view(self, *shape: Any) -> "Tracer":
        return RULES[torch.reshape](self, shape[0] if isinstance(shape[0], Sequence) else shape)

    reshape = view  # type: ignore[assignment]

    def __len__(self) -> int:
        self.recording.refuse("takes len() of a batch; x.shape[0] can be followed into a reshape")

    def __repr__(self) -> str:  # type: ignore[override]
        self.recording.refuse("prints a tensor")

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _METADATA:
            with torch_private.disable_torch_function():
                return func(*args, **kwargs)
        recording = _recording_of(args, kwargs)
        name = getattr(func.__self__ if func.__name__ == "__get__" else func, "__name__", func)
        if func not in RULES or any(kind not in (Tracer, Tensor, nn.Parameter) for kind in types):
            recording.refuse(f"uses {name}, which cannot be followed")
        try:
            return RULES[func](*args, **kwargs)
        except Unsupported:
            raise
        except Exception:
            recording.refuse(f"uses {name} in a way that cannot be followed")

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        _recording_of(args, kwargs).refuse(
            f"runs {func} outside Python, where it cannot be followed"
        )


def _recording_of(*arguments: Any) -> Recording:
    leaves = torch_private.tree_leaves(arguments)
    return next(leaf.recording for leaf in leaves if isinstance(leaf, Tracer))


_METADATA = {Tensor.dim, Tensor.is_floating_point, torch.is_floating_point} | {
    getattr(Tensor, name).__get__ for name in ("dtype", "device", "ndim", "is_cpu", "is_cuda")
}
