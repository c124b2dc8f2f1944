"""What a prover is given, and what it returns."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from monoreg.checks.search.monotone import Search
from monoreg.checks.verdict import Method
from monoreg.graph.nodes import Graph


@dataclass(frozen=True)
class Problem:
    """A traced model. Provers hand the places that they cannot prove to `search`."""

    graph: Graph
    search: Search
    budget: float


@dataclass(frozen=True)
class Attempt:
    """Which claims a prover has `proved`, and the `obstacle` that it met with the others."""

    method: Method
    tried: str
    proved: Tensor
    everywhere: bool = False
    obstacle: str = ""


class Prover(Protocol):
    def __call__(self, problem: Problem, open: Tensor) -> Attempt | None:
        """Tries the claims that `open` marks. None if the method does not apply."""
