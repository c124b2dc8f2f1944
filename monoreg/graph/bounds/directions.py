"""Which way each unit may move as a feature rises, from the signs of the weights."""

from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.nodes import Graph, Node


class Directions(NamedTuple):
    """Whether each unit may rise, and may fall, as each feature rises: (features, width)."""

    rises: Tensor
    falls: Tensor

    def scaled(self, up: Tensor | bool, down: Tensor | bool) -> "Directions":
        """After an elementwise step that may keep (`up`) or reverse (`down`) each direction."""
        return Directions(self.rises & up | self.falls & down, self.falls & up | self.rises & down)

    def matmul(self, up: Tensor, down: Tensor) -> "Directions":
        """The same for (outputs, inputs) masks."""
        rises, falls, up, down = (mask.float() for mask in (*self, up.T, down.T))
        return Directions(rises @ up + falls @ down > 0, falls @ up + rises @ down > 0)

    def union(self, other: "Directions") -> "Directions":
        return Directions(self.rises | other.rises, self.falls | other.falls)


def directions(graph: Graph, columns: Tensor) -> dict[Node, Directions]:
    """For each of the input's `columns`. It holds for any input."""
    rises = columns[:, None] == torch.arange(graph.input.width, device=columns.device)
    found = {graph.input: Directions(rises, torch.zeros_like(rises))}
    for node in graph.nodes[1:]:
        found[node] = direction_rule(node, [found[source] for source in node.sources])
    return found


def direction_rule(node: Node, inputs: list[Directions]) -> Directions:
    x = inputs[0]
    match node:
        case nodes.Linear():
            return x.matmul(node.weight > 0, node.weight < 0)
        case nodes.Shift() | nodes.Clamp():
            return x
        case nodes.Scale():
            return x.scaled(node.factor > 0, node.factor < 0)
        case nodes.Gather():
            return Directions(*(torch.cat(s, 1)[:, node.index] for s in zip(*inputs, strict=True)))
        case nodes.Sum():
            return x.union(inputs[1])
        case nodes.Product():
            return x.union(inputs[1]).scaled(True, True)
        case nodes.Maximum():
            return Directions(*(node.grouped(side).any(-1) for side in x))
        case nodes.Leaky():
            return x.scaled(True, node.leak < 0)
        case nodes.Elementwise():
            return x.scaled(True, not node.activation.rises)
        case nodes.Leaf():
            return x.matmul(~(node.signs <= 0), ~(node.signs >= 0))
    raise NotImplementedError(node)
