"""Runs the provers and the search in turn, the quickest first."""

import math
from functools import partial

import torch

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.provers.base import Attempt, Problem, Prover
from monoreg.checks.provers.bounds import by_bounds
from monoreg.checks.provers.finiteness import Finiteness, check_finiteness
from monoreg.checks.provers.outputs import by_values
from monoreg.checks.provers.shapes import by_curvature
from monoreg.checks.provers.solver import by_solver
from monoreg.checks.provers.structure import by_structure
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.search.monotone import OutOfTime, Search
from monoreg.checks.search.real_rows import refute_from_data
from monoreg.checks.search.sweeps import outputs_across
from monoreg.graph.tracing.capture import capture_for_proof
from monoreg.graph.tracing.tracer import MixesRows, NotFinite, Patched, Unsupported

# The work that one second of budget buys. Counting work keeps a verdict the same on any machine
# that is fast enough; the clock only cuts it short.
_ROUNDS_A_SECOND = 0.3
# A fall that is only rounding still refutes the model if it is large enough to change a decision:
# this share of the output's spread, or that share of all that the feature does to the output.
LARGE_ROUNDING = 1e-3
_LARGE_FOR_A_FEATURE = 0.025
_MOST_FROM_DATA = 4  # Refuted inequalities for which to seek a counterexample from a real row.
_CAUSES = {Patched: Cause.PATCHED, MixesRows: Cause.MIXES_ROWS, NotFinite: Cause.NOT_FINITE}

# The quick provers run before the search, and the slow ones after its first round. The work is in
# multiplications. The short run of the bounds spares the solver the nets that need few splits.
QUICK: list[Prover] = [
    by_structure,
    partial(by_bounds, work_a_second=0),
    by_curvature,
    partial(by_values, work_a_second=0),
]
SLOW: list[Prover] = [
    partial(by_bounds, work_a_second=2e7),
    partial(by_solver, time_share=0.7),
    partial(by_bounds, work_a_second=5e8),
    partial(by_values, work_a_second=5e8),
]


class Decision:
    """The state of one audit.

    Attributes:
        unproved: which claims are not proved: the directions, and then the other inequalities.
        attempts: all that the provers returned, in order.
        tried: what each prover did at its last attempt.
        finiteness: where the traced model is known to give no NaN and no overflow.
        rounding: for a proved model, how far its dtype moves an output, over the output's spread.
        drowned: the inequalities of a proved model whose features move the output little more
            than its rounding does, each with the ratio of the rounding to that move.
        refusal: why no prover could run, if none could.
    """

    def __init__(self, search: Search, budget: float) -> None:
        self.search, self.budget = search, budget
        self.unproved = torch.ones(len(search.claims.every), dtype=torch.bool)
        self.attempts: list[Attempt] = []
        self.tried: dict[Prover, str] = {}
        self.problem: Problem | None = None
        self.finiteness = Finiteness()
        self.refusal: Obstacle | None = None
        self.rounding, self.is_out_of_time = 0.0, False
        self.drowned: dict[int, float] = {}
        self._effects: dict[int, float] = {}

    @property
    def is_pending(self) -> bool:
        return bool(self.unproved.any()) and not self.search.counterexamples

    @property
    def proofs(self) -> list[Attempt]:
        """The attempts that proved something."""
        return [attempt for attempt in self.attempts if attempt.proved.any()]

    def proved_shares(self) -> list[float]:
        """For each inequality, the largest share of the box on which the bounds proved it."""
        shares = [attempt.shares for attempt in self.attempts if attempt.shares is not None]
        return torch.stack([torch.zeros(len(self.unproved)).double(), *shares]).amax(0).tolist()

    def refutations(self) -> list[list[Counterexample]]:
        """The counterexamples to each inequality. Rounding counts only if nothing else does."""
        evidence, numbers = self.search.evidence, range(len(self.unproved))
        if self.search.counterexamples:
            return [evidence.counterexamples(number) for number in numbers]
        return [
            [each for each in evidence.rounding[number] if self._is_large(number, each.drop)]
            for number in numbers
        ]

    def run(self) -> None:
        """Tracing, the proof by structure and a first search run whatever the clock says."""
        search = self.search
        if not self.is_pending:
            return
        self._trace()
        try:
            try:
                self._prove(QUICK)
            except OutOfTime:
                self.is_out_of_time = True
            search.coarse()  # Even for a proved model: a counterexample outranks a proof.
            if not self.unproved.any():
                self._search_for_rounding()
            for number in range(math.ceil(self.budget * _ROUNDS_A_SECOND)):
                if self.is_pending:
                    search.round(number)
                    self._prove([] if number else SLOW)
        except OutOfTime:
            self.is_out_of_time = True
        self._measure_effects()
        self._search_from_data()

    def _trace(self) -> None:
        search = self.search
        try:
            graph = capture_for_proof(search.probe, search.sample)
        except Unsupported as error:
            cause = _CAUSES.get(type(error), Cause.UNSUPPORTED_OPERATION)
            text = f"no proof was possible, since {error}"
            self.refusal = Obstacle(cause if search.probe.modules else Cause.FUNCTION, text)
            return
        problem = Problem(graph, search, self.budget)
        self.finiteness = check_finiteness(problem)
        self.refusal = self.finiteness.obstacle
        if self.refusal is None:
            self.problem = problem

    def _prove(self, provers: list[Prover]) -> None:
        for prover in provers:
            if (
                self.problem
                and self.is_pending
                and (attempt := prover(self.problem, self.unproved))
            ):
                self.attempts.append(attempt)
                self.tried[getattr(prover, "func", prover)] = attempt.tried
                self.unproved = self.unproved & ~attempt.proved

    def _search_for_rounding(self) -> None:
        """A proof says nothing of rounding, so where that is large the search goes on."""
        search, probe = self.search, self.search.probe
        if (exact := probe.precisely(probe, search.sample)) is None:
            return
        scores = probe(search.sample)
        errors = (scores - exact).abs()
        self.rounding = float((errors.amax(0) / search.tolerance.spread).nan_to_num(0, 0).max())
        for number, inequality in enumerate(search.inequalities):
            error, move = (
                float(errors[:, inequality.score].max()),
                search.evidence.moves.get(number),
            )
            if move and error > _LARGE_FOR_A_FEATURE * move:
                self.drowned[number] = error / move
        is_noisy = any(
            (errors[:, score] > search.tolerance.noise(score, scores[:, score])).any()
            for score in range(scores.shape[1])
        )
        if self.rounding > LARGE_ROUNDING or is_noisy:
            search.round(0)

    def _measure_effects(self) -> None:
        """For each inequality that rounding violates, how far its features move the output."""
        search, probe = self.search, self.search.probe
        for number, found in enumerate(search.evidence.rounding):
            inequality = search.inequalities[number]
            if found and inequality.columns and not search.counterexamples:
                across = partial(outputs_across, probe, inequality)
                outputs = probe.precisely(across, search.sample)
                if outputs is not None:
                    self._effects[number] = float((outputs.amax(1) - outputs.amin(1)).max())

    def _is_large(self, number: int, drop: float) -> bool:
        spread = float(self.search.tolerance.spread[self.search.inequalities[number].score])
        effect = self._effects.get(number, 0.0)
        # Along a flat feature any rounding is all of the effect, and says nothing.
        has_effect = effect > LARGE_ROUNDING * drop
        is_large_for_the_feature = has_effect and drop > _LARGE_FOR_A_FEATURE * effect
        return drop > LARGE_ROUNDING * spread or is_large_for_the_feature

    def _search_from_data(self) -> None:
        confirmed = self.search.evidence.confirmed
        refuted = [number for number, found in enumerate(confirmed) if found]
        refuted.sort(key=lambda number: -confirmed[number][0].drop)
        refute_from_data(self.search, refuted[:_MOST_FROM_DATA], {})
