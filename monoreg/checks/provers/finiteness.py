"""The condition of every proof: the model gives no NaN, and nothing in it overflows."""

from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.provers.base import Problem
from monoreg.graph.bounds.boxes import any_input, clipped, clipping_box, whole_box
from monoreg.graph.bounds.definedness import Fault, find_fault
from monoreg.graph.bounds.dependence import constrained_inputs
from monoreg.graph.bounds.observed import deep_free_layers, observed_ranges
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Elementwise, Graph
from monoreg.spec.claims import Claims
from monoreg.spec.inequalities import Anchor


class Finiteness(NamedTuple):
    """Where each operation is known to be defined and in range.

    Attributes:
        obstacle: what may go wrong inside the domain, which then rules out any proof.
        everywhere: whether nothing can for any input.
        any_arguments: whether nothing can in the domain, for any per-row arguments.
        trusts_a_branch: whether a free branch was too deep to bound, and was taken at the size
            that it was seen to have.
    """

    obstacle: Obstacle | None = None
    everywhere: bool = False
    any_arguments: bool = False
    trusts_a_branch: bool = False


def check_finiteness(problem: Problem) -> Finiteness:
    """Checks the domain first, with any anchors that lie outside it, and then all inputs."""
    graph, probe = problem.graph.with_untraced_inputs(), problem.search.probe
    faces = [each.domain for each in probe.claims.inequalities if isinstance(each, Anchor)]
    boxes = [
        whole_box(graph, domain, probe, rounded=True)
        for domain in dict.fromkeys([probe.domain, *faces])
    ]
    trusts_a_branch = False
    for box in boxes:
        if (fault := find_fault(graph, box)) is None:
            continue
        if fault := _fault_with_observed_layers(graph, box, fault, probe.claims):
            text = (
                "no proof was possible, since the model may give NaN or an overflow in the box: "
                f"{fault.node.where} {fault.problem}"
            )
            return Finiteness(Obstacle(Cause.NOT_FINITE, text))
        trusts_a_branch = True
    if trusts_a_branch:
        return Finiteness(trusts_a_branch=True)
    if not find_fault(graph, clipped(any_input(graph), clipping_box(graph))):
        return Finiteness(everywhere=True, any_arguments=True)
    box, width = boxes[0].map(Tensor.clone), len(probe.domain)
    box.low[:, width:], box.high[:, width:] = -torch.inf, torch.inf
    return Finiteness(any_arguments=graph.input.width == width or not find_fault(graph, box))


def _fault_with_observed_layers(
    graph: Graph, box: Interval, fault: Fault, claims: Claims
) -> Fault | None:
    """What is left of a fault if the deep layers of free branches keep their observed sizes."""
    layers = deep_free_layers(graph, constrained_inputs(claims, graph.input.width))
    if not layers:
        return fault
    target = fault.node.sources[0] if isinstance(fault.node, Elementwise) else fault.node
    return find_fault(graph, box, observed_ranges(graph, box, layers, target))
