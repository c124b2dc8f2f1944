"""Which units depend on a constrained feature, as a mask of each node's width."""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.nodes import Node


def dependence_rule(node: Node, inputs: list[Tensor]) -> Tensor:
    x = inputs[0]
    match node:
        case nodes.Linear():
            groups = x.view(-1, node.weight.shape[1]).float()
            return (groups @ (node.weight != 0).float().T).flatten() > 0
        case nodes.Scale():
            return x & (node.factor != 0)
        case nodes.Gather():
            return torch.cat(inputs)[node.index]
        case nodes.Add() | nodes.Product():
            return x | inputs[1]
        case nodes.Maximum():
            return node.grouped(x).any(-1)
        case nodes.Leaf():
            return ((node.signs != 0) & x).any(1)
        case nodes.Free():
            return x.new_zeros(node.width)
    return x
