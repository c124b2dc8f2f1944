"""The audit of an estimator or a booster: proofs where it can be read, and then the search."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from monoreg.checks.audit import audit
from monoreg.checks.external import proving
from monoreg.checks.external.deciding.base import Task
from monoreg.checks.external.points import Points, for_points, positions, resolve
from monoreg.checks.external.reading.inputs import Unreadable
from monoreg.checks.external.reading.outputs import Reading
from monoreg.checks.external.scorer import Scorer
from monoreg.checks.rounding import default_tolerance
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.verdict import Audit, Method
from monoreg.checks.wording import listed
from monoreg.spec.claims import AnyConstraints, Claim
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.shapes import Shape, feature_name

_PROVERS_SHARE = 0.85
_METHODS: list[Method] = ["structure", "bounds", "solver", "trees"]


def audit_external(
    model: Any,
    constraints: AnyConstraints,
    domain: Domain | None,
    data: Any,
    budget: float,
    seed: int,
    tolerance: float | None,
    **call: Any,
) -> Audit:
    """The verdict in the table's names and values. `call` has `transform`, `args` and `kwargs`."""
    started = time.monotonic()
    scorer = Scorer(model, domain, [] if data is None else [data], **call)
    auditor = _Auditor(scorer, constraints, seed, tolerance)
    auditor.prove(started + _PROVERS_SHARE * budget)
    auditor.search(started + budget)
    return replace(auditor.verdict(started + budget), seconds=time.monotonic() - started)


class _Auditor:
    def __init__(
        self, scorer: Scorer, constraints: AnyConstraints, seed: int, tolerance: float | None
    ) -> None:
        self.scorer, self.schema, self.constraints = scorer, scorer.schema, constraints
        self.seed, self.tolerance = seed, tolerance
        self.obstacles: list[str] = []
        self.tried: list[str] = []
        self.proved: list[Claim] = []
        self.found: list[Counterexample] = []
        self.readings: dict[Any, Reading] = {}
        outputs = list(constraints) if isinstance(constraints, dict) else [None]
        try:  # Reading comes first, since it finds the columns that are categories.
            self.readings = proving.read(scorer, outputs, seed)
        except Unreadable as error:
            self.obstacles.append(f"no proof was possible, since {error}")
        self.claims, random = resolve(scorer, constraints), np.random.default_rng(seed)
        sample = np.r_[self.schema.sample(128, random), self.schema.scattered(128, random)]
        limits = default_tolerance(torch.tensor(scorer(sample))).tolist()
        self.tasks = {
            claim: self._task(claim, limits[scorer.index(claim.output)], random)
            for claim in self.claims.stated
        }

    def prove(self, deadline: float) -> None:
        """Decides the claims that the reading allows."""
        if not self.readings:
            return
        results = proving.decide(self._with_readings(), deadline)
        self.tried += dict.fromkeys(final.tried for final in proving.finals(self.readings.values()))
        blocked: dict[str, list[str]] = {}
        for claim, task in self.tasks.items():
            if task.pair:
                fields = self._shown(task.pair.rows, [claim.feature])
                fields |= {"outputs": task.pair.outputs, "excess": task.pair.drop}
                kind = "increasing" if claim.direction > 0 else "decreasing"
                fields["shape"] = Shape(kind, (claim.feature,), claim.output)
                self.found.append(
                    Counterexample(feature=claim.feature, output=claim.output, **fields)
                )
            elif obstacle := results[task]:
                blocked.setdefault(obstacle, []).append(feature_name(claim.feature))
            else:
                self.proved.append(claim)
        self.obstacles += [f"along {listed(names)}, {why}" for why, names in blocked.items()]

    def search(self, deadline: float) -> None:
        """Searches for the other shapes, and along each feature that is still open."""
        if self.claims.shapes:
            self._search(for_points(self.constraints), deadline)
            self.obstacles.append("only increasing and decreasing can be proved for this model")
        while left := [claim for claim in self.tasks if self._is_open(claim)]:
            by_output = {
                output: Constraints(
                    *(
                        [c.feature for c in left if (c.output, c.direction) == (output, sign)]
                        for sign in (1, -1)
                    )
                )
                for output in dict.fromkeys(claim.output for claim in left)
            }
            if not self._search(by_output.get(None, by_output), deadline):
                break

    def verdict(self, deadline: float) -> Audit:
        schema, scorer, claims = self.schema, self.scorer, self.claims
        proof = bool(self.readings) and not claims.shapes and len(self.proved) == len(self.tasks)
        proof = proof and not self.found
        methods = [final.method for final in proving.finals(self.readings.values())]
        columns = dict(zip(schema.features, schema.columns, strict=True))
        undecided = claims.shapes or any(map(self._is_open, self.tasks))
        return Audit(
            status="refuted" if self.found else "proved" if proof else "unknown",
            method=max(methods, key=_METHODS.index) if proof else "search",
            claims=claims.stated,
            box={f: c.shown([c.low, c.high]) for f, c in columns.items() if c.labels is None},
            everywhere=proof and proving.holds_everywhere(self._with_readings(), deadline),
            outside=schema.outside,
            counterexamples=tuple(sorted(self.found, key=lambda each: -each.drop)),
            tried=tuple(self.tried),
            obstacles=tuple(dict.fromkeys(self.obstacles)) if undecided or not self.tasks else (),
            tolerance=max((task.tolerance for task in self.tasks.values()), default=0.0),
            subject=scorer.subject(None) if claims.outputs == (None,) else "the model",
            proved=tuple(claim for claim in self.proved if not self._is_refuted(claim)),
            levels={f: c.shown(c.levels) for f, c in columns.items() if c.levels is not None},
            arguments="given" if scorer.args or scorer.kwargs else None,
            scope=tuple(self._scope()),
            advice=tuple(self._advice()),
        )

    def _task(self, claim: Claim, limit: float, random: np.random.Generator) -> Task:
        index, position = self.scorer.index(claim.output), self.claims.domain.index(claim.feature)
        alone = claim.output in self.readings and len(self.readings[claim.output].parts) == 1
        limits = (
            (limit, 0.0 if alone else limit) if self.tolerance is None else [self.tolerance] * 2
        )
        return Task(position, claim.direction, lambda x: self.scorer(x)[:, index], *limits, random)

    def _with_readings(self) -> dict[Task, Reading]:
        return {task: self.readings[claim.output] for claim, task in self.tasks.items()}

    def _is_refuted(self, claim: Claim) -> bool:
        plain = (each for each in self.found if each.shape not in self.claims.shapes)
        return any((each.feature, each.output) == (claim.feature, claim.output) for each in plain)

    def _is_open(self, claim: Claim) -> bool:
        return claim not in self.proved and not self._is_refuted(claim)

    def _search(self, constraints: AnyConstraints, deadline: float) -> bool:
        """Whether one search over the points that stand for rows finds a counterexample."""
        if (budget := deadline - time.monotonic()) <= 0:
            self.obstacles.append(proving.OUT_OF_TIME)
            return False
        points = Points(self.scorer, self.claims.outputs, present=positions(self.claims))
        options: dict[str, Any] = {"seed": self.seed, "tolerance": self.tolerance, "budget": budget}
        verdict = audit(
            points, constraints, points.domain, data=points.of(self.schema.rows), **options
        )
        self.tried.append(verdict.tried[-1])
        if points.saw_nan:
            self.obstacles.append("the model gives NaN or infinity on some rows")
        for each in verdict.counterexamples:
            features = each.shape.features if each.shape else (each.feature,)
            self.found.append(replace(each, **self._shown(points.rows(each.rows), features)))
        return bool(verdict.counterexamples)

    def _shown(self, rows: np.ndarray, features: Sequence[Any]) -> dict[str, Any]:
        """The fields of a counterexample that give its rows."""
        before, *_, after = self.schema.separate(rows)
        places = map(self.claims.domain.index, features)
        values = [self.schema.columns[place].shown(rows[:, place]) for place in places]
        shown = values[0] if len(values) == 1 else tuple(zip(*values, strict=True))
        return {"before": before, "after": after, "rows": self.schema.write(rows), "values": shown}

    def _scope(self) -> list[str]:
        columns, scorer = (
            dict(zip(self.schema.features, self.schema.columns, strict=True)),
            self.scorer,
        )
        missing = [feature_name(f) for f, c in columns.items() if c.missing]
        whole = [
            feature_name(f)
            for f, c in columns.items()
            if c.levels is None and c.precision.kind == "i"
        ]
        sentences = []
        if scorer.classes and self.claims.outputs != (None,):
            sentences += [f"Output {o!r} is {scorer.subject(o)}." for o in self.claims.outputs]
        if not self.found and missing:
            sentences.append(f"The domain has missing values of {listed(missing)}.")
        if not self.found and whole:
            sentences.append(f"It has only whole numbers for {listed(whole)}.")
        return sentences

    def _advice(self) -> list[str]:
        if any(proving.OUT_OF_TIME in obstacle for obstacle in self.obstacles):
            return ["A larger budget may decide it."]
        if any("not understood" in obstacle for obstacle in self.obstacles):
            return [
                "To get a proof, audit what follows that step on the features that it gives, or "
                "build the model from the parts that docs/auditing-models.md lists."
            ]
        return []
