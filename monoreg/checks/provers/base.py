"""What a prover is given, and what it returns.

Claims are numbered as the search numbers them: the directions, and then the other inequalities.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from monoreg.checks.findings import Method, Obstacle
from monoreg.checks.search.monotone import Search
from monoreg.graph.bounds.boxes import clipped, clipping_box, whole_box
from monoreg.graph.bounds.targets import Targets
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph


@dataclass(frozen=True)
class Problem:
    """A traced model. Provers hand the places that they cannot prove to `search`."""

    graph: Graph
    search: Search
    budget: float

    @cached_property
    def clipping(self) -> Interval:
        return clipping_box(self.graph)

    def box(self, targets: Targets) -> Interval:
        """The box on which the targets must be proved."""
        clips = targets.allows_clipping
        box = whole_box(self.graph, targets.domain, self.search.probe, rounded=not clips)
        return clipped(box, self.clipping) if clips else box

    def covered(self, targets: Targets) -> Tensor:
        """For each input, whether a proof on `box(targets)` holds for all its values."""
        box, clip = self.box(targets), self.clipping
        inside = ((box.low <= clip.low) & (clip.high <= box.high))[0]
        return inside if targets.allows_clipping else torch.zeros_like(inside)


@dataclass(frozen=True)
class Attempt:
    """Which claims a prover has `proved`, and the `obstacle` that it met with the others.

    Attributes:
        everywhere, any_arguments: whether its proofs hold outside the box, and for all values of
            the per-row arguments.
        shares: for each claim, the share of the box on which it is proved.
    """

    method: Method
    tried: str
    proved: Tensor
    everywhere: bool = False
    any_arguments: bool = False
    obstacle: Obstacle | None = None
    shares: Tensor | None = None


class Prover(Protocol):
    def __call__(self, problem: Problem, unproved: Tensor) -> Attempt | None:
        """Tries the claims that `unproved` marks. None if the method does not apply."""
