"""Follows the signs of the weights from each feature to the output. It holds for any input."""

import torch
from torch import Tensor

from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.wording import listed
from monoreg.graph.bounds.directions import Directions, direction_rule, directions
from monoreg.graph.nodes import Node


def by_structure(problem: Problem, open: Tensor) -> Attempt:
    claims, graph = problem.search.claims, problem.graph
    # Claims on constant columns come last. They matter only outside the box.
    ordered = [*claims.listed, *(c for c in claims.declared if c not in claims.listed)]
    columns = torch.tensor([claims.domain.index(claim.feature) for claim in ordered])
    found = directions(graph, columns.to(problem.search.probe.like.device))
    rises, falls = found[graph.scores]
    wrong = [
        bool((falls if claim.direction > 0 else rises)[k, claims.outputs.index(claim.output)])
        for k, claim in enumerate(ordered)
    ]
    first = wrong.index(True) if any(wrong) else 0
    layers = dict.fromkeys(n.where for n in graph.nodes[1:] if _reverses(n, found, first))
    obstacle = (
        "monotonicity is not guaranteed by the structure: "
        f"{listed([*layers], most=3) or 'the model'} can reverse the direction of feature "
        f"{claims.domain.label(int(columns[first]))}"
    )
    proved = ~torch.tensor(wrong[: len(claims)])
    return Attempt("structure", "the signs of the weights", proved, not any(wrong), obstacle)


def _reverses(node: Node, found: dict[Node, Directions], claim: int) -> bool:
    """Whether the node could move both ways if every source that moves were to rise."""
    moving = [(found[s].rises | found[s].falls)[claim, None] for s in node.sources]
    result = direction_rule(node, [Directions(each, torch.zeros_like(each)) for each in moving])
    return bool(result.falls.any() and result.rises.any())
