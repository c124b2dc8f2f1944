"""The audit of an estimator or a booster: proofs where it can be read, and then the search."""

import copy
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from monoreg.checks.audit import audit
from monoreg.checks.external import proving
from monoreg.checks.external.deciding.base import Task
from monoreg.checks.external.deciding.networks import OUT_OF_REACH
from monoreg.checks.external.points import Points, for_points, positions, resolve
from monoreg.checks.external.reading.inputs import Unreadable
from monoreg.checks.external.reading.outputs import Reading
from monoreg.checks.external.scorer import Scorer
from monoreg.checks.rounding import default_tolerance
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.verdict import Audit, Method
from monoreg.checks.wording import listed
from monoreg.errors import InputError
from monoreg.spec.claims import AnyConstraints, Claim
from monoreg.spec.constraints import DIRECTIONS, Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.shapes import Shape, feature_name

_PROVERS_SHARE = 0.85
_METHODS: list[Method] = ["structure", "bounds", "solver", "trees"]
_ADVICE = {
    proving.OUT_OF_TIME: "A larger budget may decide it.",
    OUT_OF_REACH: "A larger budget may decide the network.",
    "not understood": "For a proof, replace that part, or audit what follows it on its outputs.",
    "did not show": "The tolerance, rounding, a flat link or another member can hide such a fall.",
    "only be searched": "For a proof, pass the fitted estimator itself.",
}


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
        self.scorer, self.schema, self.constraints = scorer, scorer.schema, for_points(constraints)
        self.seed, self.tolerance = seed, tolerance
        self.obstacles: list[str] = []
        self.tried: list[str] = []
        self.proved: list[Claim | Shape] = []
        self.found: list[Counterexample] = []
        self.readings: dict[Any, Reading] = {}
        outputs = list(constraints) if isinstance(constraints, Mapping) else [None]
        try:  # Reading comes first, since it finds the columns that are categories.
            self.readings = proving.read(scorer, outputs, seed)
        except Unreadable as error:
            self.obstacles.append(f"no proof was possible, since {error}")
        self.claims, random = resolve(scorer, constraints), np.random.default_rng(seed)
        count = 128 if self.readings else 8  # The search sets its own tolerance.
        sample = np.r_[self.schema.sample(count, random), self.schema.scattered(count, random)]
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
                fields |= {"output": claim.output, "shape": _as_shape(claim)}
                self.found.append(Counterexample(feature=claim.feature, **fields))
            elif obstacle := results[task]:
                if obstacle == proving.OUT_OF_TIME and task.progress:
                    obstacle += f" when {task.progress}"
                blocked.setdefault(obstacle, []).append(feature_name(claim.feature))
            else:
                self.proved.append(claim)
        self.obstacles += [f"along {listed(names)}, {why}" for why, names in blocked.items()]
        for shape in self.claims.shapes:
            if shape.kind in DIRECTIONS:
                self._prove_within(shape, deadline)
            else:
                self.obstacles.append(f"no prover for this model follows `{shape.kind}`")

    def search(self, deadline: float) -> None:
        """Searches for the other shapes, and along each feature that is still open."""
        if any(map(self._is_open, self.claims.shapes)):
            self._search(self.constraints, deadline)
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
        undecided = any(map(self._is_open, claims.stated)) or any(map(self._is_open, claims.shapes))
        proof = bool(self.readings) and not undecided and not self.found
        methods = [final.method for final in proving.finals(self.readings.values())]
        columns = dict(zip(schema.features, schema.columns, strict=True))
        everywhere = proof and not claims.shapes
        everywhere = everywhere and proving.holds_everywhere(self._with_readings(), deadline)
        scope = [*_scope(scorer, claims.outputs, bool(self.found)), *self._unread() * proof]
        if proof and not everywhere:
            scope.append("The proof does not cover other numbers, levels or missing values.")
        return Audit(
            status="refuted" if self.found else "proved" if proof else "unknown",
            method=max(methods, key=_METHODS.index) if proof else "search",
            claims=claims.stated,
            shapes=claims.shapes,
            box={f: c.shown([c.low, c.high]) for f, c in columns.items() if c.labels is None},
            everywhere=everywhere,
            outside=schema.outside,
            counterexamples=tuple(sorted(self.found, key=lambda each: -each.drop)),
            tried=tuple(self.tried),
            obstacles=tuple(dict.fromkeys(self.obstacles))
            if undecided or not self.readings
            else (),
            tolerance=max((task.tolerance for task in self.tasks.values()), default=0.0),
            subject=scorer.subject(None) if claims.outputs == (None,) else "the model",
            proved=tuple(claim for claim in self.proved if not self._is_refuted(claim)),
            levels={f: c.shown(c.levels) for f, c in columns.items() if c.levels is not None},
            arguments="given" if scorer.args or scorer.kwargs else None,
            scope=tuple(scope),
            advice=_advice(self.obstacles),
        )

    def _prove_within(self, shape: Shape, deadline: float) -> None:
        """Decides a direction that has a `where`, on that part of the domain."""
        scorer, index = copy.copy(self.scorer), self.claims.domain.index
        if (schema := self.schema.within({index(f): sides for f, sides in shape.where})) is None:
            raise InputError(f"No row of the domain has where={dict(shape.where)}. Widen it.")
        scorer.schema, rule = schema, Constraints(**{shape.kind: shape.features})  # type: ignore[arg-type]
        part = _Auditor(scorer, {shape.output: rule}, self.seed, self.tolerance)
        part.prove(deadline)
        self.found += [replace(each, shape=shape) for each in part.found]
        self.proved += [shape] * len(part.proved)
        self.obstacles += part.obstacles

    def _unread(self) -> list[str]:
        """A sentence on each step that a proof did not need to understand."""
        features = (
            f for final in proving.finals(self.readings.values()) for f in final.inputs.features
        )
        steps = dict.fromkeys(feature.step for feature in features if feature.step)
        return [f"The proof does not depend on {step}, which is not understood." for step in steps]

    def _task(self, claim: Claim, limit: float, random: np.random.Generator) -> Task:
        index, position = self.scorer.index(claim.output), self.claims.domain.index(claim.feature)
        alone = claim.output in self.readings and len(self.readings[claim.output].parts) == 1
        limits = limit, 0.0 if alone else limit
        if self.tolerance is not None:
            limits = self.tolerance, self.tolerance
        return Task(position, claim.direction, lambda x: self.scorer(x)[:, index], *limits, random)

    def _with_readings(self) -> dict[Task, Reading]:
        return {task: self.readings[claim.output] for claim, task in self.tasks.items()}

    def _is_refuted(self, claim: Claim | Shape) -> bool:
        shape = claim if isinstance(claim, Shape) else _as_shape(claim)
        return any(each.shape == shape for each in self.found)

    def _is_open(self, claim: Claim | Shape) -> bool:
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


def _as_shape(claim: Claim) -> Shape:
    kind = "increasing" if claim.direction > 0 else "decreasing"
    return Shape(kind, (claim.feature,), claim.output)


def _scope(scorer: Scorer, outputs: Sequence[Any], refuted: bool) -> tuple[str, ...]:
    """Sentences on which class each output is, and on what the domain holds besides its box."""
    named = [output for output in outputs if output is not None and scorer.classes]
    sentences = [f"Output {output!r} is {scorer.subject(output)}." for output in named]
    columns = dict(
        zip(map(feature_name, scorer.schema.features), scorer.schema.columns, strict=True)
    )
    missing = [name for name, each in columns.items() if each.missing]
    whole = [name for name, c in columns.items() if c.levels is None and c.precision.kind == "i"]
    if missing and not refuted:
        sentences.append(f"The domain has missing values of {listed(missing)}.")
    if whole and not refuted:
        sentences.append(f"The box has only whole numbers for {listed(whole)}.")
    return tuple(sentences)


def _advice(obstacles: Sequence[str]) -> tuple[str, ...]:
    return tuple(advice for cause, advice in _ADVICE.items() if cause in " ".join(obstacles))
