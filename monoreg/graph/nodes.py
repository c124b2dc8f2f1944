"""The few operations that every traced forward pass is reduced to. A value is (rows, width)."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from monoreg.graph.activations import Activation
from monoreg.spec.guarantee import Guarantee


@dataclass(eq=False)
class Node:
    """The base of all operations, and by itself the input.

    Attributes:
        where: names the layer.
        dtypes: those in which the model holds the value. A step inside one of torch's operations
            has none.
    """

    sources: tuple["Node", ...]
    width: int
    where: str = field(default="", kw_only=True)
    dtypes: set[torch.dtype] = field(default_factory=set, kw_only=True, compare=False)


@dataclass(eq=False)
class Linear(Node):
    """`x @ weight.T`, for each group of `weight.shape[1]` adjacent units."""

    weight: Tensor


@dataclass(eq=False)
class Shift(Node):
    """`x + offset`."""

    offset: Tensor


@dataclass(eq=False)
class Scale(Node):
    """`x * factor`."""

    factor: Tensor


@dataclass(eq=False)
class Gather(Node):
    """The sources side by side, then the columns `index`."""

    index: Tensor

    def origin(self, unit: int) -> tuple[Node, int]:
        """The source, and the unit of it, that one unit is a copy of."""
        unit = int(self.index[unit])
        for source in self.sources:
            if unit < source.width:
                break
            unit -= source.width
        return source, unit


class Add(Node):
    """`a + b`."""


class Product(Node):
    """`a * b`."""


@dataclass(eq=False)
class Maximum(Node):
    """The largest in each of `width` equal groups of adjacent units, or the `rank`-th largest."""

    rank: Tensor | None = None

    def grouped(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.width, -1))

    def select(self, x: Tensor) -> Tensor:
        if self.rank is None:
            return self.grouped(x).amax(-1)
        ordered = self.grouped(x).sort(descending=True).values
        return ordered[..., torch.arange(self.width, device=x.device), self.rank]


class LogSumExp(Maximum):
    """The smooth maximum of each group."""

    def select(self, x: Tensor) -> Tensor:
        return self.grouped(x).logsumexp(-1)


@dataclass(eq=False)
class Clamp(Node):
    """`x.clamp(floor, ceiling)`, with `floor <= ceiling`. ReLU is one."""

    floor: Tensor
    ceiling: Tensor


@dataclass(eq=False)
class Leaky(Node):
    """`x` above 0 and `leak * x` below."""

    leak: Tensor


@dataclass(eq=False)
class Elementwise(Node):
    """`activation.value(x)`."""

    activation: Activation


@dataclass(eq=False)
class Lookup(Node):
    """Unit u is `table[x[u], u % table.shape[1]]`.

    The indices are whole numbers. The analyses join the rows by straight lines.
    """

    table: Tensor


@dataclass(eq=False)
class Untraced(Node):
    """A function whose inside is not traced.

    Attributes:
        sample: its value at the recording's points.
        reads: the nodes that it gets besides its sources. No slope passes through them.
    """

    sample: Tensor = field(compare=False)
    reads: tuple[Node, ...] = field(default=(), kw_only=True, compare=False)


@dataclass(eq=False)
class Free(Untraced):
    """Any function of units that depend on no constrained feature. Only its range is known.

    Attributes:
        defined_on: a node that it reads, and ranges such that it gives no NaN while each unit of
            that node stays in one of them. None if nothing is known to make it give NaN.
    """

    low: float = -torch.inf
    high: float = torch.inf
    defined_on: tuple[Node, tuple[tuple[float, float], ...]] | None = field(
        default=None, compare=False
    )


@dataclass(eq=False)
class Leaf(Untraced):
    """A module that keeps its constraints by itself."""

    guarantee: Guarantee

    @property
    def signs(self) -> Tensor:
        return self.guarantee.signs


class Graph:
    """The nodes that lead to the scores: the input first, each after its sources, scores last.

    The input has the domain's columns, and then those of the per-row arguments. All its tensors
    are on the CPU, wherever the model is. Autograd still leads from them to the model's weights.

    Attributes:
        arguments: (rows, columns), the per-row arguments that were given.
        has_constants: whether further arguments were traced as constants.
        needs_levels: whether the graph is the model only where discrete columns keep their levels.
        sealed: the submodules that were run as sealed boxes, if tracing needed that.
    """

    def __init__(
        self,
        recorded: list[Node],
        scores: Node,
        arguments: Tensor,
        has_constants: bool,
        needs_levels: bool = False,
        sealed: frozenset[nn.Module] = frozenset(),
    ) -> None:
        needed = {scores}
        for node in reversed(recorded):
            if node in needed:
                needed.update(node.sources)
        self.nodes = [node for node in recorded if node in needed]
        self.input, self.scores = self.nodes[0], scores
        self.arguments, self.has_constants = arguments, has_constants
        self.needs_levels, self.sealed = needs_levels, sealed
        self.leaf = next((node for node in self.nodes if isinstance(node, Leaf)), None)
        self._recorded = recorded

    def with_untraced_inputs(self) -> "Graph":
        """A graph that ends in the scores, and in all that the parts which are not traced read."""
        needed, ends = {self.scores}, {self.scores: None}
        for node in reversed(self._recorded):
            if node in needed:
                reads = node.reads if isinstance(node, Untraced) else ()
                needed.update(node.sources, reads)
                ends |= dict.fromkeys(reads)
        if len(ends) == 1:
            return self
        width = sum(node.width for node in ends)
        end = Gather(tuple(ends), width, torch.arange(width, device="cpu"))
        return Graph(
            [*self._recorded, end], end, self.arguments, self.has_constants, self.needs_levels
        )
