"""Decides a network that reads features of the raw columns, with the engine for modules.

That engine proves it on a box around the features. The box also holds points that no row gives,
such as half of one level and half of another. If the network falls only at such a point, the
column that is to blame is split into two groups of its pieces, and each group is decided in turn.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import nn

from monoreg.checks.findings import Cause, Examination, Finding, Obstacle, hardest_method
from monoreg.checks.modules.auditing import examine_module
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.tables.domains.pieces import PiecewiseFeatures
from monoreg.checks.tables.domains.table_domain import apart_codes
from monoreg.checks.tables.provers.base import DirectionTask, PartProver
from monoreg.ir.parts import ModulePart, dense_layer
from monoreg.spec.claims import AnyConstraints, Claim
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

ChosenPieces = dict[int, np.ndarray]  # For each column, the numbers of some of its pieces.
_START_ROWS = 4096  # A penalised net falls near few rows, so the search needs many to start from.
_MOST_SUSPECTS = 8


class NetworkProver(PartProver):
    """Each feature that moves with the column must move the network's score the right way."""

    tried = "the provers for networks"

    def __init__(self, part: ModulePart, features: PiecewiseFeatures) -> None:
        super().__init__(features)
        self.part = part
        self._moving: dict[int, dict[int, int] | None] = {}
        # What is known on the whole box, for each output, feature and direction.
        self._findings: dict[tuple[int, int, int], Finding] = {}
        # For each feature, the points at which the network was seen to go the wrong way along it.
        self._suspects: dict[int, list[Counterexample]] = defaultdict(list)

    def prepare(self, requests: Sequence[tuple[np.ndarray, DirectionTask]]) -> None:
        """One audit of the module settles all the requests about single outputs, if it proves."""
        self._measure_signs({task.position for _, task in requests})
        wanted: dict[int, dict[int, int]] = defaultdict(dict)
        for weights, task in requests:
            for output, feature, sign in self._needs(weights, task.position) or ():
                wanted[output].setdefault(feature, sign)
        if not wanted:
            return
        by_output = {output: _constraints(signs) for output, signs in wanted.items()}
        constraints = by_output if self.part.width > 1 else by_output[0]
        box = self.part.box or self._box.around(self._box.whole())
        examination = self._examine(self.part.module, constraints, box, self.deadline)
        for finding in examination.findings:
            assert isinstance(finding.claim, Claim)
            claim = finding.claim
            self._suspects[box.index(claim.feature)] += finding.counterexamples[:_MOST_SUSPECTS]
            # A counterexample to one claim ends the work on the others.
            if finding.status == "proved" or examination.status == "unknown":
                key = int(claim.output or 0), box.index(claim.feature), claim.direction
                self._findings[key] = finding

    def prove(self, weights: np.ndarray, task: DirectionTask) -> Sequence[Obstacle]:
        if obstacles := self.not_understood(self.features.followed(task.position)):
            return obstacles
        findings = self._known_findings(weights, task.position)
        if findings is not None and not (obstacles := self._shortfall(findings)):
            return []
        rows, signs = self.domain.sample(64, task.random), self._signs(task.position)
        if task.refutes(rows, self.domain.grid(task.position, 32)) or signs is None:
            text = "a feature of the network goes both up and down as the column rises"
            return [Obstacle(Cause.MIXED_SIGNS, text, per_feature=True)]
        suspects = [each for feature in signs for each in self._suspects[feature]]
        if any(self._offer(each, self._box.whole(task.position), task) for each in suspects):
            return [Obstacle(Cause.HIDDEN_FALL, "the network goes the wrong way", per_feature=True)]
        if findings is not None or not signs:
            return obstacles
        return self._prove_by_splitting(weights, signs, task)

    def holds_everywhere(self, weights: np.ndarray, task: DirectionTask) -> bool:
        findings = self._known_findings(weights, task.position)
        if findings is None or self.features.directions(task.position) != self._signs(
            task.position
        ):
            return False
        return self.part.box is not None or all(finding.everywhere for finding in findings)

    def is_convex(self, weights: np.ndarray, position: int, deadline: float) -> bool:
        readers, signs = self.features.of_column(position), self._signs(position)
        if not all(self.features.is_straight(k, position) for k in readers):
            return False
        if signs is None or len(signs) != 1 or len(weights) > 1:
            return signs == {}
        shape = (
            Constraints(convex=list(signs)) if weights[0] > 0 else Constraints(concave=list(signs))
        )
        box = self.part.box or self._box.around(self._box.whole())
        return not self._shortfall(self._examine(self.part.module, shape, box, deadline).findings)

    @cached_property
    def _box(self) -> "_FeatureBox":
        return _FeatureBox(self.features, self._start_rows)

    @cached_property
    def _start_rows(self) -> np.ndarray:
        return self.features.matrix(self.domain.sample(_START_ROWS, np.random.default_rng(0)))

    def _signs(self, position: int) -> dict[int, int] | None:
        """Which way each feature moves as a column rises. None if one moves both ways."""
        if position not in self._moving:
            self._measure_signs({position})
        return self._moving[position]

    def _measure_signs(self, positions: set[int]) -> None:
        """One call serves all the columns, since each feature that is followed reads only one."""
        ends = {position: self.features.ends(position) for position in positions}
        matrix = self.features.along(ends)
        for position, codes in ends.items():
            signs, is_monotone = self.features.stated_signs(position), True
            for index in self.features.followed(position):
                moves = set(np.sign(np.diff(matrix[: len(codes), index])).tolist()) - {0}
                is_monotone = is_monotone and moves in (set(), {1}, {-1})
                signs[index] = int(moves.pop()) if moves in ({1}, {-1}) else 0
            moving = {index: sign for index, sign in signs.items() if sign}
            self._moving[position] = moving if is_monotone else None

    def _needs(self, weights: np.ndarray, position: int) -> list[tuple[int, int, int]] | None:
        """The (output, feature, direction) claims that prove a request about a single output."""
        if np.count_nonzero(weights) != 1 or self.not_understood(self.features.followed(position)):
            return None
        if (signs := self._signs(position)) is None:
            return None
        output = int(np.flatnonzero(weights)[0])
        return [(output, k, sign * int(np.sign(weights[output]))) for k, sign in signs.items()]

    def _known_findings(self, weights: np.ndarray, position: int) -> list[Finding] | None:
        needs = self._needs(weights, position)
        if needs is None or not all(each in self._findings for each in needs):
            return None
        return [self._findings[each] for each in needs]

    def _shortfall(self, findings: Sequence[Finding], *, on_own_box: bool = True) -> list[Obstacle]:
        """What keeps some findings on a box from being a proof. If nothing, notes their method.

        `on_own_box` says that they are about the part's own box, if it has one.
        """
        if unproved := [finding for finding in findings if finding.status != "proved"]:
            met = dict.fromkeys(each for finding in unproved for each in finding.obstacles)
            return [
                Obstacle(Cause.MIXED_SIGNS, "the network was not proved", per_feature=True),
                *met,
            ]
        # Nothing bounds a feature that is not understood, so the proof must hold for any value.
        is_bounded = on_own_box and self.part.box is not None
        needs_bounds = not is_bounded and not all(each.everywhere for each in findings)
        if needs_bounds and (obstacles := self.not_understood(range(len(self.features.features)))):
            return obstacles
        self.method = hardest_method([self.method, *(finding.method for finding in findings)])
        return []

    def _prove_by_splitting(
        self, weights: np.ndarray, signs: dict[int, int], task: DirectionTask
    ) -> Sequence[Obstacle]:
        network, stack = self.part.module, [self._box.whole(task.position)]
        if len(weights) > 1:
            head = dense_layer(weights[:, None], np.zeros(1)).to(next(network.parameters()))
            network, constraints = nn.Sequential(network, head), _constraints(signs)
        else:
            constraints = _constraints(
                {k: sign * int(np.sign(weights[0])) for k, sign in signs.items()}
            )
        while stack:
            task.check_time()
            pieces = stack.pop()
            examination = self._examine(
                network, constraints, self._box.around(pieces), task.deadline
            )
            if examination.status != "refuted":
                if obstacles := self._shortfall(examination.findings, on_own_box=False):
                    return obstacles
            elif halves := self._split(pieces, examination, task):
                stack += halves
            else:
                text = "the network goes the wrong way at features that no row was found to give"
                return [Obstacle(Cause.HIDDEN_FALL, text, per_feature=True)]
        return []

    def _examine(
        self, network: nn.Module, constraints: AnyConstraints, box: Domain, deadline: float
    ) -> Examination:
        # However little time is left, the engine still looks for a proof by structure.
        budget = max(deadline - time.monotonic(), 1e-3)
        return examine_module(network, constraints, box, data=self._start_rows, budget=budget)

    def _split(
        self, pieces: ChosenPieces, examination: Examination, task: DirectionTask
    ) -> list[ChosenPieces]:
        """Tries the rows nearest to a counterexample. If they hold, two halves of `pieces`."""
        found = examination.counterexamples[0]
        divisible = [k for k in pieces if k != task.position and len(pieces[k]) > 1]
        if self._offer(found, pieces, task) or not divisible:
            return []
        _, misses = self._box.nearest(found.before, pieces)
        column = max(divisible, key=misses.__getitem__)
        return [{**pieces, column: half} for half in np.array_split(pieces[column], 2)]

    def _offer(self, found: Counterexample, pieces: ChosenPieces, task: DirectionTask) -> bool:
        """Whether the model goes the wrong way on the rows that are nearest to these features."""
        before, after = (self._box.nearest(each, pieces)[0] for each in (found.before, found.after))
        position = task.position
        codes = np.union1d([before[position], after[position]], self.domain.grid(position, 64))
        return task.refutes(before[None], codes)


def _constraints(signs: dict[int, int]) -> Constraints:
    return Constraints([k for k in signs if signs[k] > 0], [k for k in signs if signs[k] < 0])


class _FeatureBox:
    """The features at both ends of each piece of each column.

    Each code outside a column's order is a further piece. A feature that is not known piece by
    piece gets the range that it has in `seen`.
    """

    def __init__(self, piecewise: PiecewiseFeatures, seen: np.ndarray) -> None:
        self.domain, self.seen = piecewise.domain, seen
        encoding = piecewise.features.encoding
        self.names = None if encoding is None else encoding.domain.names
        self.indices: dict[int, list[int]] = defaultdict(list)
        for index in range(len(piecewise.features)):
            if (position := piecewise.source(index)) is not None:
                self.indices[position].append(index)
        self.codes = {
            k: np.r_[piecewise.ends(k), apart_codes(self.domain.columns[k]).repeat(2)].reshape(
                -1, 2
            )
            for k in self.indices
        }
        matrix = piecewise.along({k: codes.ravel() for k, codes in self.codes.items()})
        self.values = {
            k: matrix[: codes.size, self.indices[k]].reshape(len(codes), 2, -1)
            for k, codes in self.codes.items()
        }

    def whole(self, constrained: int | None = None) -> ChosenPieces:
        """All the pieces, but of a constrained column only those in its order."""
        return {
            k: np.flatnonzero(self.domain.columns[k].in_order(codes[:, 0]) | (k != constrained))
            for k, codes in self.codes.items()
        }

    def around(self, pieces: ChosenPieces) -> Domain:
        """The smallest box that holds the features of some pieces."""
        low, high = self.seen.min(0), self.seen.max(0)
        for position, chosen in pieces.items():
            values, which = self.values[position][chosen], self.indices[position]
            low[which], high[which] = values.min((0, 1)), values.max((0, 1))
        return Domain(low, high, names=self.names)

    def nearest(
        self, point: np.ndarray, pieces: ChosenPieces
    ) -> tuple[np.ndarray, dict[int, float]]:
        """The row whose features are nearest to a point, and how far off each column leaves it."""
        row, misses = self.domain.rows[0].copy(), {}
        for position, chosen in pieces.items():
            start, end = self.values[position][chosen].transpose(1, 0, 2)
            offset, step = point[self.indices[position]] - start, end - start
            share = ((offset * step).sum(1) / np.maximum((step**2).sum(1), 1e-300)).clip(0, 1)
            distances = ((offset - share[:, None] * step) ** 2).sum(1)
            best = int(distances.argmin())
            first, last = self.codes[position][chosen[best]]
            row[position], misses[position] = first, float(distances[best])
            if first < last:
                code = np.clip(first + share[[best]] * (last - first), first, last)
                row[position] = self.domain.columns[position].nearest(code)[0]
        return row, misses
