"""The search for counterexamples among raw rows, and their form in a verdict."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from monoreg.checks.findings import Cause, Finding, Obstacle, features_of
from monoreg.checks.modules.auditing import examine_module, refute_from_rows
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.tables.domains.points import Points, shaped_columns
from monoreg.checks.tables.provers.base import FallingPair
from monoreg.checks.tables.subject import Subject
from monoreg.spec.claims import AnyConstraints, Claim
from monoreg.spec.constraints import Constraints
from monoreg.spec.shapes import Shape

Stated = Claim | Shape

_LATE = Obstacle(Cause.OUT_OF_TIME, "the budget ran out during the search")
_NOT_FINITE = Obstacle(Cause.NOT_FINITE, "the model gives NaN or infinity on some rows")


class RowSearch:
    """Runs the search of the engine for modules on points that stand for rows."""

    def __init__(self, subject: Subject, seed: int, tolerance: float | None) -> None:
        self.subject, self.seed, self.tolerance = subject, seed, tolerance
        self.tried: list[str] = []

    def search(self, wanted: Sequence[Stated], deadline: float) -> list[Finding]:
        """A finding for each wanted constraint. One round runs even if no time is left."""
        points, constraints = self._question(wanted)
        examination = examine_module(
            points,
            constraints,
            points.box,
            data=points.of(self.subject.domain.rows),
            budget=max(deadline - time.monotonic(), 1e-3),
            seed=self.seed,
            tolerance=self.tolerance,
            as_written=points.as_written,
        )
        self.tried.append(examination.tried[-1])
        findings = []
        for finding in (each for each in examination.findings if each.claim in wanted):
            found = tuple(self._in_raw_rows(each, points) for each in finding.counterexamples)
            # To the search every table model is a function, so most of its obstacles say nothing.
            causes = {obstacle.cause for obstacle in finding.obstacles}
            obstacles = [_LATE] if Cause.OUT_OF_TIME in causes else []
            if points.saw_nan:
                obstacles.append(_NOT_FINITE)
            findings.append(replace(finding, counterexamples=found, obstacles=tuple(obstacles)))
        return findings

    def counterexample(self, stated: Stated, pair: FallingPair) -> Counterexample:
        """Two rows on which a direction fails."""
        shape = _as_shape(stated)
        return Counterexample(
            feature=shape.features[0],
            outputs=pair.outputs,
            output=stated.output,
            shape=shape,
            excess=pair.drop,
            **self._shown(pair.rows, shape),
        )

    def from_real_rows(
        self, refuted: Sequence[Stated], sweep_values: Mapping[int, np.ndarray], deadline: float
    ) -> dict[Stated, Counterexample]:
        """For some refuted constraints, a counterexample that has one of the user's own rows."""
        domain = self.subject.domain
        if not refuted or not domain.is_inside.any():
            return {}
        points, constraints = self._question(refuted)
        found = refute_from_rows(
            points,
            constraints,
            points.box,
            points.of(domain.rows),
            budget=max(deadline - time.monotonic(), 1e-3),
            seed=self.seed,
            tolerance=self.tolerance,
            as_written=points.as_written,
            sweep_values={position: codes.tolist() for position, codes in sweep_values.items()},
        )
        stated_as = {_as_shape(each): each for each in refuted}
        in_raw_rows = (self._in_raw_rows(each, points) for each in reversed(found))
        return {
            stated_as[each.shape]: each
            for each in in_raw_rows
            if each.row is not None and each.shape in stated_as
        }

    def _question(self, wanted: Sequence[Stated]) -> tuple[Points, AnyConstraints]:
        """The model as a function of points, and constraints that include the wanted ones."""
        subject = self.subject
        has_shapes = any(isinstance(each, Shape) for each in wanted)
        constraints = subject.constraints if has_shapes else _as_constraints(wanted)
        outputs = subject.claims.outputs if has_shapes else [each.output for each in wanted]
        places = {output: subject.outputs.index(output) for output in outputs}
        points = Points(subject.domain, subject.scores, places, shaped_columns(subject.claims))
        return points, constraints

    def _in_raw_rows(self, found: Counterexample, points: Points) -> Counterexample:
        """The search numbers the domain's rows, some of which may have been moved into it."""
        rows, domain = points.rows(found.rows), self.subject.domain
        is_real = (
            found.row is not None
            and len(domain.is_inside) > 0
            and domain.is_inside[found.row]
            and any(np.array_equal(each, domain.rows[found.row], equal_nan=True) for each in rows)
        )
        return replace(found, row=found.row if is_real else None, **self._shown(rows, found))

    def _shown(self, rows: np.ndarray, about: Shape | Counterexample) -> dict[str, Any]:
        """The fields of a counterexample that give its rows."""
        domain = self.subject.domain
        separate = domain.separate(rows)
        positions = map(self.subject.claims.domain.index, features_of(about))
        values = [domain.columns[position].shown(rows[:, position]) for position in positions]
        return {
            "before": separate[0],
            "after": separate[-1],
            "rows": domain.write(rows),
            "values": values[0] if len(values) == 1 else tuple(zip(*values, strict=True)),
        }


def _as_shape(claim: Stated) -> Shape:
    if isinstance(claim, Shape):
        return claim
    kind = "increasing" if claim.direction > 0 else "decreasing"
    return Shape(kind, (claim.feature,), claim.output)


def _as_constraints(wanted: Sequence[Stated]) -> AnyConstraints:
    claims = [each for each in wanted if isinstance(each, Claim)]
    by_output = {}
    for output in dict.fromkeys(claim.output for claim in claims):
        own = [claim for claim in claims if claim.output == output]
        by_output[output] = Constraints(
            increasing=[claim.feature for claim in own if claim.direction > 0],
            decreasing=[claim.feature for claim in own if claim.direction < 0],
        )
    return by_output.get(None, by_output)
