"""Runs the provers and the search in turn, the quickest first."""

import math
import time
from functools import partial

import torch

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.provers.base import Attempt, Problem, Prover
from monoreg.checks.provers.bounds import by_bounds
from monoreg.checks.provers.shapes import by_curvature
from monoreg.checks.provers.solver import by_solver
from monoreg.checks.provers.structure import by_structure
from monoreg.checks.rounding import spread
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.search.monotone import OutOfTime, Search
from monoreg.graph.tracing.capture import capture_for_proof
from monoreg.graph.tracing.tracer import Unsupported

# The work that one second of budget buys. Counting work keeps a verdict the same on any machine
# that is fast enough; the clock only cuts it short.
_ROUNDS_A_SECOND = 0.3
_TRACING_SECONDS = 1.0  # Allowed however small the budget.
LARGE_ROUNDING = 1e-3  # Of the output's spread. A larger fall by rounding refutes the model.
# The quick provers run before the search, and the slow ones after its first round.
QUICK: list[Prover] = [by_structure, partial(by_bounds, work_a_second=0), by_curvature]
SLOW: list[Prover] = [
    partial(by_bounds, work_a_second=2e7),
    partial(by_solver, time_share=0.7),
    partial(by_bounds, work_a_second=5e8),
]


class Decision:
    """The state of one audit.

    Attributes:
        open: which claims are not proved: the directions, and then the other inequalities.
        attempts: all that the provers returned, in order.
        tried: what each prover did at its last attempt.
        spread: the range of each output over the search's sample.
        rounding: for a proved model, how far its dtype moves an output, over that range.
        refusal: why the model could not be traced, if it could not.
    """

    def __init__(self, search: Search, budget: float) -> None:
        self.search, self.budget = search, budget
        count = len(search.claims.every)
        self.open = torch.ones(count, dtype=torch.bool)
        self.attempts: list[Attempt] = []
        self.tried: dict[Prover, str] = {}
        self.problem: Problem | None = None
        self.spread = spread(search.probe(search.sample).nan_to_num(0, 0, 0))
        self.refusal: Obstacle | None = None
        self.rounding, self.is_out_of_time = 0.0, False

    @property
    def proofs(self) -> list[Attempt]:
        """The attempts that proved something."""
        return [attempt for attempt in self.attempts if attempt.proved.any()]

    def proved_shares(self) -> list[float]:
        """For each inequality, the largest share of the box on which the bounds proved it."""
        shares = [attempt.shares for attempt in self.attempts if attempt.shares is not None]
        return torch.stack([torch.zeros(len(self.open)).double(), *shares]).amax(0).tolist()

    def refutations(self) -> list[list[Counterexample]]:
        """The counterexamples to each inequality. Rounding counts only if nothing else does."""
        search = self.search
        if search.counterexamples:
            return search.findings.confirmed
        return [
            [each for each in found if each.drop > LARGE_ROUNDING * self.spread[inequality.score]]
            for inequality, found in zip(search.inequalities, search.findings.rounding, strict=True)
        ]

    @property
    def is_pending(self) -> bool:
        return bool(self.open.any()) and not self.search.counterexamples

    def run(self) -> None:
        search = self.search
        if not self.is_pending:
            return
        try:
            deadline = max(search.deadline, time.monotonic() + _TRACING_SECONDS)
            graph = capture_for_proof(search.probe, search.sample, deadline)
            self.problem = Problem(graph, search, self.budget)
        except Unsupported as error:
            cause = Cause.UNSUPPORTED_OPERATION if search.probe.modules else Cause.FUNCTION
            self.refusal = Obstacle(cause, f"no proof was possible, since {error}")
        try:
            self._prove(QUICK)
            search.coarse()  # Even for a proved model: a counterexample outranks a proof.
            if not self.open.any():
                self._search_for_rounding()
            for number in range(math.ceil(self.budget * _ROUNDS_A_SECOND)):
                if self.is_pending:
                    search.round(number)
                    self._prove([] if number else SLOW)
        except OutOfTime:
            self.is_out_of_time = True

    def _prove(self, provers: list[Prover]) -> None:
        for prover in provers:
            if self.problem and self.is_pending and (attempt := prover(self.problem, self.open)):
                self.attempts.append(attempt)
                self.tried[getattr(prover, "func", prover)] = attempt.tried
                self.open = self.open & ~attempt.proved

    def _search_for_rounding(self) -> None:
        """A proof says nothing of rounding, so where that is large the search goes on."""
        probe, points = self.search.probe, self.search.sample
        if (exact := probe.precisely(probe, points)) is None:
            return
        errors = (probe(points) - exact).abs().amax(0)
        self.rounding = float((errors / self.spread).nan_to_num(0, 0).max())
        if self.rounding > LARGE_ROUNDING or (errors > self.search.tolerance).any():
            self.search.round(0)
