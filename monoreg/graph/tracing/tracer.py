"""A tensor with no values, which records what a forward pass does to it.

It has no batch size either. Whatever would let the forward pass branch on the values or on the
number of rows is refused, so the one recorded pass holds for every input.
"""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from monoreg import torch_private
from monoreg.graph.bounds.dependence import dependence_rule
from monoreg.graph.bounds.values import evaluate
from monoreg.graph.nodes import Gather, Node
from monoreg.probing.devices import CPU

WIDEST = 1 << 22
# Tracing does not watch the clock, so that a slow backbone cannot cost a proof. This ends a pass
# that unrolls a very long loop, after some ten seconds.
_MOST_NODES = 100_000
_RUNNING = {"forward": "self", "record_leaf": "module"}  # Functions, and their modules.
Follow = Callable[["Recording", Any, Sequence[Any], dict[str, Any]], Any]


class Unsupported(Exception):
    """The forward pass does something that the graph cannot account for."""


class Patched(Unsupported):
    """A hook changes what a module does."""


class NotFinite(Unsupported):
    """The model gave NaN or infinity at a point of the domain."""


class MixesRows(Unsupported):
    """A row's output was seen to depend on the other rows of its batch."""


class Recording:
    """The nodes of one forward pass, and the first thing in it that was refused.

    Args:
        points: (rows, inputs) on which the parts that are not traced are run.
        constrained: a mask of the inputs.
        follow: records one call of a torch function.
        levels: the only values of each discrete input.
        model_device, default_device: where the model is, and where its new tensors go.

    Attributes:
        needs_levels: whether a rule has relied on `levels`.
        sealed: the modules that were run as sealed boxes, with their parts.
        len_callers: the globals of each function that called Python's own `len` on a tracer.
    """

    def __init__(
        self,
        model: nn.Module,
        points: Tensor,
        constrained: Tensor,
        follow: Follow,
        levels: Mapping[int, Tensor],
        model_device: torch.device,
        default_device: torch.device,
    ) -> None:
        self.names = {
            id(module): (f"layer {name!r}" if name else "the model") + f" ({type(module).__name__})"
            for name, module in model.named_modules()
        }
        self.follow, self.levels = follow, levels
        self.model_device, self.default_device = model_device, default_device
        self.input = Node((), points.shape[1], where="the model")
        self.nodes = [self.input]
        self.refusal: str | None = None
        self.batch = BatchSize(self)
        self.is_paused = self.needs_levels = False
        self.sealed: set[nn.Module] = set()
        self.len_callers: list[dict[str, Any]] = []
        self._samples, self._dependence = {self.input: points}, {self.input: constrained}

    def add(self, node: Node) -> Node:
        if not 0 < node.width <= WIDEST:
            self.refuse(f"has {node.width:,} units, where 1 to {WIDEST:,} can be followed")
        if len(self.nodes) >= _MOST_NODES:
            self.refuse(f"takes more than {_MOST_NODES:,} steps, which is too many to follow")
        node.where = node.where or self.layer()
        self.nodes.append(node)
        return node

    def sample(self, node: Node) -> Tensor:
        """The node's value at the points, in float64."""
        return self._computed(self._samples, evaluate)[node]

    def is_free(self, node: Node) -> bool:
        """Whether no unit of the node depends on a constrained feature."""
        return not self._computed(self._dependence, dependence_rule)[node].any()

    def refuse(self, reason: str) -> NoReturn:
        """Raises, and remembers it in case the forward pass catches the error and goes on."""
        self.refusal = self.refusal or f"{self.layer()} {reason}"
        raise Unsupported(self.refusal)

    def layer(self) -> str:
        """The innermost module whose code is running."""
        frame: Any = sys._getframe()
        while frame is not None:
            variable = _RUNNING.get(frame.f_code.co_name)
            if variable and id(frame.f_locals.get(variable)) in self.names:
                return self.names[id(frame.f_locals[variable])]
            frame = frame.f_back
        return "the model"

    def _computed(self, known: dict[Node, Tensor], rule: Any) -> dict[Node, Tensor]:
        with torch.no_grad():
            for node in self.nodes[len(known) :]:
                known[node] = rule(node, [known[source] for source in node.sources])
        return known


class BatchSize(torch.SymInt):
    """Stands for the number of rows. It can be the first size of a tensor, and nothing else.

    Torch accepts it among sizes since it is a `SymInt`, all of whose methods read `node`.
    """

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    def _refuse(self, *_: object) -> NoReturn:
        self.recording.refuse("computes with the number of rows")

    node = property(_refuse)
    __bool__ = __index__ = __int__ = __float__ = __hash__ = __str__ = __repr__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __mod__ = _refuse
    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = __pow__ = _refuse


class Tracer(Tensor):
    """A (batch, *row) tensor that is `node`'s value.

    Tensors that may share memory share the list `writes`. One that has missed a write through
    another cannot be read again, which is right whether or not they really are views. A slice is
    known to be one, so it passes its writes on to the whole, and reads the whole's.

    It reports the device that the real tensor would be on, although the graph is on the CPU.
    """

    recording: Recording
    row: tuple[int, ...]
    writes: list[None]
    _node: Node
    _seen: int
    _device: torch.device
    _whole: "tuple[Tracer, Tensor] | None"

    @staticmethod
    def __new__(
        cls: Any,
        recording: Recording,
        node: Node,
        row: Sequence[int],
        dtype: torch.dtype,
        device: torch.device,
    ) -> Any:
        self = torch_private.wrapper_tensor(cls, (1, *row), dtype, CPU)
        self.recording, self.row, self._node = recording, tuple(row), node
        self.writes, self._seen, self._device = [], 0, device
        self._whole = None
        return self

    def __init__(self, *_: object) -> None:
        pass

    @property
    def node(self) -> Node:
        if self._whole is not None and self._seen != len(self.writes):
            whole, places = self._whole
            self._node = self.recording.add(Gather((whole.node,), len(places), places))
            self._seen = len(self.writes)
        self.check_writes()
        return self._node

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self._device

    @property
    def is_cpu(self) -> bool:  # type: ignore[override]
        return self._device.type == "cpu"

    @property
    def is_cuda(self) -> bool:  # type: ignore[override]
        return self._device.type == "cuda"

    def reads(self) -> tuple[Node, ...]:
        """The traced nodes whose values a function gets when it is given this tensor."""
        return (self.node,)

    def check_writes(self) -> None:
        if self._seen != len(self.writes):
            self.recording.refuse("reads a tensor that was changed in place through a view")

    def is_free(self) -> bool:
        return self.recording.is_free(self.node)

    def samples(self) -> tuple[Tensor, Tensor]:
        """New tensors with the values at all the recording's points, and at all but the first."""
        values = self.recording.sample(self.node).reshape(-1, *self.row).to(self.dtype)
        return values.to(self.device, copy=True), values[1:].to(self.device, copy=True)

    def apply(self, kind: type[Node], *fields: Any, row: Sequence[int] | None = None) -> "Tracer":
        """The result of one more operation on this tensor alone."""
        row = self.row if row is None else row
        return self.with_node(kind((self.node,), math.prod(row), *fields), row)

    def with_node(self, node: Node, row: Sequence[int]) -> "Tracer":
        """A new tensor for a new node."""
        return Tracer(self.recording, self.recording.add(node), row, self.dtype, self.device)

    def alias(
        self,
        row: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
        device: torch.device | None = None,
    ) -> "Tracer":
        """The same values, perhaps in the same memory."""
        row = self.row if row is None else row
        dtype, device = dtype or self.dtype, device or self.device
        return Tracer(self.recording, self.node, row, dtype, device).view_of(self)

    def view_of(self, other: "Tracer") -> "Tracer":
        self.writes, self._seen = other.writes, len(other.writes)
        return self

    def part_of(self, whole: "Tracer", places: Tensor) -> "Tracer":
        """Marks this tensor as certain to be a view of the units `places` of `whole`."""
        self._whole = whole, places.flatten()
        return self.view_of(whole)

    def write(self, result: "Tracer") -> "Tracer":
        """Takes the result of an in-place operation."""
        if result.row != self.row or result.is_floating_point() != self.is_floating_point():
            self.recording.refuse("changes the shape or dtype of a tensor in place")
        node = result.node
        if self._whole is None:
            self.writes.append(None)
        else:
            whole, places = self._whole
            index = torch.arange(whole.node.width, device=CPU)
            index[places] = len(index) + torch.arange(len(places), device=CPU)
            whole.write(whole.with_node(Gather((whole.node, node), len(index), index), whole.row))
        self._node = node
        return self.view_of(self)

    @property
    def shape(self) -> Any:  # type: ignore[override]
        return (self.recording.batch, *self.row)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    # Each way to give sizes becomes the one that has a rule.
    def view(self, *shape: Any) -> "Tracer":
        return self._with_sizes(torch.reshape, shape)

    def expand(self, *sizes: Any) -> "Tracer":  # type: ignore[override]
        return self._with_sizes(torch.broadcast_to, sizes)

    reshape = view  # type: ignore[assignment]

    def _with_sizes(self, function: Any, sizes: Sequence[Any]) -> "Tracer":
        sizes = tuple(sizes[0] if isinstance(sizes[0], Sequence) else sizes)
        return self.recording.follow(self.recording, function, (self, sizes), {})

    def __len__(self) -> int:
        self.recording.len_callers.append(sys._getframe(1).f_globals)
        self.recording.refuse("takes len() of a batch, where x.shape[0] could be followed")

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
        recording = tracers_in(args, kwargs)[0].recording
        if not all(kind in (Tensor, nn.Parameter) or issubclass(kind, Tracer) for kind in types):
            recording.refuse("uses a subclass of Tensor")
        return recording.follow(recording, func, args, kwargs)

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        recording = tracers_in(args, kwargs or {})[0].recording
        recording.refuse(f"runs {func} outside Python, where it cannot be followed")


def tracers_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Tracer]:
    leaves = [*args, *kwargs.values()]
    if not all(each is None or isinstance(each, Tensor | int | float) for each in leaves):
        leaves = torch_private.tree_leaves(leaves)
    return [leaf for leaf in leaves if isinstance(leaf, Tracer)]


_METADATA = {Tensor.dim, Tensor.is_floating_point, torch.is_floating_point} | {
    getattr(Tensor, name).__get__ for name in ("dtype", "ndim")
}
