"""Which units depend on a constrained feature, as a mask of each node's width."""

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.nodes import Node
from monoreg.spec.claims import Claims


def constrained_inputs(claims: Claims, width: int) -> Tensor:
    """The mask of a graph's input, which has the domain's columns and then any arguments."""
    features = [claim.feature for claim in claims.declared]
    features += [feature for shape in claims.shapes for feature in shape.features]
    mask = torch.zeros(width, dtype=torch.bool, device="cpu")
    mask[[column for feature in features for column in claims.domain.columns(feature)]] = True
    return mask


def dependence_rule(node: Node, inputs: list[Tensor]) -> Tensor:
    """The mask of one node, from those of its sources."""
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
