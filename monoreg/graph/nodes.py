"""The few operations that every traced forward pass is reduced to. A value is (rows, width)."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from monoreg.graph.activations import Activation


@dataclass(eq=False)
class Node:
    """The base of all operations, and by itself the input. `where` names the layer."""

    sources: tuple["Node", ...]
    width: int
    where: str = field(default="", kw_only=True)


@dataclass(eq=False)
class Linear(Node):
    """`x @ weight.T`."""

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


class Sum(Node):
    """`a + b`."""


class Product(Node):
    """`a * b`."""


class Maximum(Node):
    """The largest in each of `width` equal groups of adjacent units."""

    def grouped(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.width, -1))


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
class Leaf(Node):
    """One of our constrained layers, of which only the (outputs, inputs) `signs` are known."""

    signs: Tensor
    layer: nn.Module


class Graph:
    """The nodes that lead to the scores: the input first, each after its sources, scores last."""

    def __init__(self, recorded: list[Node], scores: Node) -> None:
        needed = {scores}
        for node in reversed(recorded):
            if node in needed:
                needed.update(node.sources)
        self.nodes = [node for node in recorded if node in needed]
        self.input, self.scores = self.nodes[0], scores
        self.leaf = next((node for node in self.nodes if isinstance(node, Leaf)), None)
