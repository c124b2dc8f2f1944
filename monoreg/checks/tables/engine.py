"""The audit of a table model: proofs where it is described, and then the search."""

import time
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from monoreg.checks.conclusion import conclude
from monoreg.checks.findings import (
    Cause,
    Examination,
    Finding,
    Method,
    Obstacle,
    features_of,
    hardest_method,
)
from monoreg.checks.rounding import row_tolerance
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.tables.provers.proving import Goal, Proving
from monoreg.checks.tables.provers.shapes import halves, prove_shape
from monoreg.checks.tables.scope import box_and_levels, merged_over_outputs, scope_notes
from monoreg.checks.tables.searching import RowSearch, Stated
from monoreg.checks.tables.subject import Direction, Subject, open_table
from monoreg.checks.verdict import Audit
from monoreg.frontends.boosters.threads import safe_threads
from monoreg.frontends.registry import Model
from monoreg.probing.probe import Transform
from monoreg.spec.claims import AnyConstraints
from monoreg.spec.constraints import DIRECTIONS
from monoreg.spec.domain import Domain
from monoreg.spec.shapes import Shape

_PROVERS_SHARE = 0.85  # Of the budget. The search gets the rest, and whatever they leave.
_ROWS_TO_SHOW_A_MOVE = (4, 128)


def audit_table(
    model: Model,
    constraints: AnyConstraints | None = None,
    domain: Domain | None = None,
    data: Any = None,
    *,
    budget: float = 10.0,
    seed: int = 0,
    tolerance: float | None = None,
    transform: Transform | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Audit:
    """The verdict in the table's names and values. The arguments are those of `audit`."""
    started, tables = time.monotonic(), [] if data is None else [data]
    with safe_threads(getattr(model, "__self__", model)):
        call = {"transform": transform, "args": args, "kwargs": kwargs}
        subject = open_table(model, constraints, domain, tables, **call)
        _ = subject.claims  # Bad constraints are refused before any work.
        with warnings.catch_warnings(action="ignore"):
            audit = _TableAudit(subject.checked(seed), seed, tolerance)
            audit.prove(started + _PROVERS_SHARE * budget)
            audit.search(started + budget)
            examination = audit.examination(started + budget)
    return conclude(replace(examination, seconds=time.monotonic() - started))


class _TableAudit:
    """What is known so far of each constraint, as it was stated."""

    def __init__(self, subject: Subject, seed: int, tolerance: float | None) -> None:
        self.subject, self.tolerance = subject, tolerance
        self.random = np.random.default_rng(seed)
        self.stated: list[Stated] = [*subject.claims.stated, *subject.claims.shapes]
        self.proving = None if subject.description is None else Proving(subject, seed, tolerance)
        self.rows = RowSearch(subject, seed, tolerance)
        self.goals: dict[Stated, list[Goal]] = defaultdict(list)
        self.proved: dict[Stated, Method] = {}
        self.found: dict[Stated, list[Counterexample]] = defaultdict(list)
        self.obstacles: dict[Stated, list[Obstacle]] = defaultdict(list)
        self.flat: set[Stated] = set()

    def prove(self, deadline: float) -> None:
        """Decides the constraints that the description allows."""
        subject, proving = self.subject, self.proving
        directions = subject.directions()
        if proving is None:
            return
        directions += [half for shape in subject.claims.shapes for half in halves(subject, shape)]
        for direction in directions:
            self.goals[direction.stated].append(proving.goal(direction))
        proving.decide([goal for goals in self.goals.values() for goal in goals], deadline)
        for stated in self.stated:
            if goals := self.goals.get(stated):
                self._record(stated, goals)
                continue
            assert isinstance(stated, Shape)
            if method := prove_shape(proving, stated, deadline):
                self.proved[stated] = method
            else:
                text = f"no prover could show `{stated.kind}` for this model"
                self.obstacles[stated].append(Obstacle(Cause.UNPROVED_SHAPE, text))
        self._find_flat()

    def search(self, deadline: float) -> None:
        """Searches for a counterexample to each open constraint, for as long as it finds some."""
        while left := [each for each in self.stated if self._is_open(each)]:
            findings = self.rows.search(left, deadline)
            for finding in findings:
                self.found[finding.claim] += finding.counterexamples
                if finding.is_flat:
                    self.flat.add(finding.claim)
                self.obstacles[finding.claim] += finding.obstacles
            if not any(finding.counterexamples for finding in findings):
                break
        self._add_real_rows(deadline)

    def examination(self, deadline: float) -> Examination:
        """The findings, and the conditions under which they were reached."""
        subject = self.subject
        findings = tuple(self._finding(stated, deadline) for stated in self.stated)
        outputs = subject.claims.outputs
        if subject.is_own:
            findings = merged_over_outputs(findings)
            named = subject.outputs.phrase
        else:
            named = subject.outputs.subject(None) if outputs == (None,) else "the model"
        box, levels = box_and_levels(subject.domain)
        is_inside = subject.domain.is_inside
        return Examination(
            findings=findings,
            box=box,
            levels=levels,
            subject=named,
            tried=(*(self.proving.tried if self.proving else ()), *self.rows.tried),
            notes=tuple(scope_notes(subject, findings)),
            tolerance=self._usual_tolerance(),
            arguments="given" if subject.scorer.has_arguments else None,
            has_data=len(is_inside) > 0,
            outside=int((~is_inside).sum()),
        )

    def _record(self, stated: Stated, goals: list[Goal]) -> None:
        if all(goal.is_proved for goal in goals):
            self.proved[stated] = hardest_method(goal.method for goal in goals)
        for goal in goals:
            is_direction = not isinstance(stated, Shape) or stated.kind in DIRECTIONS
            if goal.task.pair and is_direction:
                self.found[stated].append(self.rows.counterexample(stated, goal.task.pair))
            elif goal.obstacles is None and not goal.task.pair:
                progress = f" when {goal.task.progress}" if goal.task.progress else ""
                late = Obstacle(Cause.OUT_OF_TIME, f"the time ran out{progress}", per_feature=True)
                self.obstacles[stated].append(late)
            else:
                self.obstacles[stated] += goal.obstacles or ()

    def _is_open(self, stated: Stated) -> bool:
        return stated not in self.proved and not self.found.get(stated)

    def _finding(self, stated: Stated, deadline: float) -> Finding:
        unread = () if self.subject.obstacle is None else (self.subject.obstacle,)
        if found := self.found.get(stated):
            return Finding(stated, "refuted", counterexamples=tuple(found), obstacles=unread)
        if stated not in self.proved:
            obstacles = (*unread, *dict.fromkeys(self.obstacles[stated]))
            return Finding(stated, "unknown", obstacles=obstacles, is_flat=stated in self.flat)
        assert self.proving is not None
        goals = self.goals.get(stated, [])
        # A valley of ours goes on beyond the range, where its encoding is constant.
        is_limited = isinstance(stated, Shape) and (bool(stated.where) or not self.subject.is_own)
        everywhere = bool(goals) and not is_limited
        everywhere = everywhere and all(self.proving.holds_everywhere(g, deadline) for g in goals)
        return Finding(
            stated, "proved", self.proved[stated], everywhere, is_flat=stated in self.flat
        )

    def _find_flat(self) -> None:
        """Notes the proved directions along which the output is the same at both ends.

        Nearly all show a move at a few rows, so those come first, in one call for them all.
        """
        goals = [goal for stated in self.proved for goal in self.goals.get(stated, ())]
        still = [goal for goal in goals if goal.direction.column.low < goal.direction.column.high]
        domains = dict.fromkeys(goal.direction.domain for goal in still)
        for count in _ROWS_TO_SHOW_A_MOVE:
            if not still:
                return
            drawn = {each: each.scattered(count, self.random) for each in domains}
            rows = [_at_both_ends(goal.direction, drawn[goal.direction.domain]) for goal in still]
            scores = self.subject.scores(np.concatenate(rows)).reshape(len(still), 2, count, -1)
            is_same = (scores[:, 0] == scores[:, 1]).all(1)
            still = [goal for k, goal in enumerate(still) if is_same[k, goal.direction.output]]
        flat = {g for g in still if not any(p.can_move(weights, g.task) for p, weights in g.needs)}
        self.flat |= {s for s in self.proved if self.goals.get(s) and flat >= set(self.goals[s])}

    def _add_real_rows(self, deadline: float) -> None:
        """Beside a prover's counterexample, offers one from a real row, as the search does."""
        lacking = [
            stated
            for stated, goals in self.goals.items()
            if self.found.get(stated) and any(goal.task.pair for goal in goals)
        ]
        features = {feature for stated in lacking for feature in features_of(stated)}
        positions = map(self.subject.claims.domain.index, features)
        # A value right on a threshold would cross it once it is printed, or rounded to float32.
        columns = self.subject.domain.columns
        codes = {
            k: columns[k].shortest_in_pieces(self.proving.telling_codes(k, deadline))
            for k in positions
            if self.proving
        }
        for stated, real in self.rows.from_real_rows(lacking, codes, deadline).items():
            worse = [each for each in self.found[stated] if each.drop > real.drop]
            self.found[stated] = [*worse, real]

    def _usual_tolerance(self) -> float:
        """Each row has its own tolerance. This is the one for the outputs of some rows together."""
        if self.tolerance is not None:
            return self.tolerance
        scores = self.subject.scores(self.subject.domain.sample(32, self.random))
        chosen = [self.subject.outputs.index(output) for output in self.subject.claims.outputs]
        return float(row_tolerance(scores[:, chosen].T.astype(float)).max())


def _at_both_ends(direction: Direction, rows: np.ndarray) -> np.ndarray:
    """The rows with a direction's column at its lowest, and then at its highest."""
    both, column = np.tile(rows, (2, 1)), direction.column
    both[:, direction.position] = np.repeat([column.low, column.high], len(rows))
    return both
