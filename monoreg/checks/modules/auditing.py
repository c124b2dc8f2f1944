"""The audit of a module, or of a function of points, on a `Domain`."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import torch

from monoreg.checks.findings import (
    Cause,
    Examination,
    Finding,
    Obstacle,
    features_of,
    hardest_method,
)
from monoreg.checks.modules.decision import LARGE_ROUNDING, Decision
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.search.evidence import worst_first
from monoreg.checks.search.monotone import Search
from monoreg.checks.search.real_rows import refute_from_data
from monoreg.checks.wording import feature_name, listed
from monoreg.probing.host import AsWritten, HostProbe, probe_for
from monoreg.probing.probe import Transform
from monoreg.spec.claims import AnyConstraints, Claim, Claims
from monoreg.spec.domain import Domain
from monoreg.spec.layout import Feature
from monoreg.spec.shapes import Shape

# A column that lies this many of its ranges from 0 has lost two of float32's seven digits.
_FAR_FROM_ZERO = 100


def examine_module(
    model: Callable[..., Any],
    constraints: AnyConstraints,
    domain: Domain,
    *,
    data: Any = None,
    budget: float = 10.0,
    seed: int = 0,
    tolerance: float | None = None,
    transform: Transform | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    as_written: AsWritten | None = None,
) -> Examination:
    """A finding for each constraint, in the order of `Claims.stated` and then `Claims.shapes`.

    A module is given to the provers and to the search. Any other callable gets arrays, and is only
    searched. The arguments are those of `audit`, which has checked them. `as_written` gives an
    array of points as the caller's own columns hold them, and every point passes through it.
    """
    started, claims = time.monotonic(), Claims(constraints, domain)
    rows = None if data is None else domain.rows(data, "the data").detach().cpu()
    call = {"transform": transform, "args": args, "kwargs": kwargs, "as_written": as_written}
    probe = probe_for(model, claims, **call)
    with probe, torch.no_grad():
        search = Search(probe, rows, seed, tolerance, started + budget)
        decision = Decision(search, budget)
        decision.run()
        findings = _findings(decision)
    sides = zip(domain.low.tolist(), domain.high.tolist(), strict=True)
    dtype = str(probe.dtype).removeprefix("torch.")
    return Examination(
        findings=findings,
        box={domain.feature(column): side for column, side in enumerate(sides)},
        levels={domain.feature(c): tuple(each.tolist()) for c, each in domain.discrete.items()},
        subject="the output" if claims.outputs == (None,) else "the model",
        tried=(*decision.tried.values(), f"a search over {search.calls:,} points"),
        notes=_notes(decision, probe, dtype),
        tolerance=float(search.tolerance.overall.max()),
        dtype=dtype,
        arguments=_reach_over_arguments(decision, findings),
        has_data=rows is not None,
        outside=0 if rows is None else int((~domain.contains(rows)).sum()),
        seconds=time.monotonic() - started,
    )


def refute_from_rows(
    model: Callable[..., Any],
    constraints: AnyConstraints,
    domain: Domain,
    data: Any,
    *,
    budget: float = 10.0,
    seed: int = 0,
    tolerance: float | None = None,
    as_written: AsWritten | None = None,
    sweep_values: Mapping[int, Sequence[float]] | None = None,
) -> tuple[Counterexample, ...]:
    """For each constraint that some row of `data` violates, a counterexample that starts there.

    It serves a model that something other than `examine_module` has refuted. `sweep_values` gives
    further values to try in some flat columns. After `budget` seconds it returns what it has.
    """
    claims, rows = Claims(constraints, domain), domain.rows(data, "the data").detach().cpu()
    with probe_for(model, claims, as_written=as_written) as probe, torch.no_grad():
        search = Search(probe, rows, seed, tolerance, time.monotonic() + budget)
        refute_from_data(search, range(len(claims.every)), sweep_values or {})
    return worst_first([search.evidence.from_data.values()])


def _findings(decision: Decision) -> tuple[Finding, ...]:
    """The provers and the search number the inequalities. Here they return to what was stated."""
    claims = decision.search.claims
    numbers_of = inequality_numbers(claims)
    refutations, shares = decision.refutations(), decision.proved_shares()
    open_shares = {
        stated: min(shares[number] for number in numbers if decision.unproved[number])
        for stated, numbers in numbers_of.items()
        if decision.unproved[numbers].any()
    }
    obstacles = _obstacles(decision, {} if any(refutations) else open_shares)
    findings = []
    for stated, numbers in numbers_of.items():
        counterexamples = tuple(each for number in numbers for each in refutations[number])
        if counterexamples:
            finding = Finding(
                stated, "refuted", counterexamples=counterexamples, obstacles=obstacles
            )
        elif stated in open_shares or decision.search.saw_nan:
            finding = Finding(stated, "unknown", obstacles=obstacles, share=open_shares.get(stated))
        else:
            methods = (proof.method for proof in decision.proofs if proof.proved[numbers].any())
            everywhere = _holds_everywhere(decision, stated)
            finding = Finding(stated, "proved", hardest_method(methods), everywhere)
        findings.append(replace(finding, is_flat=_is_flat(decision.search, finding, numbers)))
    return tuple(findings)


def _is_flat(search: Search, finding: Finding, numbers: list[int]) -> bool:
    """Whether the feature was tried across the domain, and the output never moved."""
    if finding.status == "refuted" or search.saw_nan:
        return False
    tried = [search.inequalities[number] for number in numbers]
    if not tried or any(each.shape.where or each.n_points == 1 for each in tried):
        return False
    return all(search.evidence.moves.get(number) == 0 for number in numbers)


def inequality_numbers(claims: Claims) -> dict[Claim | Shape, list[int]]:
    """For each constraint as it was stated, the places of its inequalities in `claims.every`.

    A feature with several entries has several. A constant column has none.
    """
    directions = {
        (inequality.shape.output, inequality.columns[0]): number
        for number, inequality in enumerate(claims.every[: len(claims)])
    }
    numbers: dict[Claim | Shape, list[int]] = {}
    for claim in claims.stated:
        keys = [(claim.output, column) for column in claims.domain.columns(claim.feature)]
        numbers[claim] = [directions[key] for key in keys if key in directions]
    for shape in claims.shapes:
        numbers[shape] = []
    for number, inequality in enumerate(claims.inequalities, start=len(claims)):
        numbers[inequality.shape].append(number)
    return numbers


def _holds_everywhere(decision: Decision, stated: Claim | Shape) -> bool:
    claims = decision.search.claims
    if isinstance(stated, Shape):
        # A shape was not checked outside its `where`, nor along a column with too few values.
        checked = {c for each in claims.inequalities if each.shape == stated for c in each.columns}
        columns = {c for feature in stated.features for c in claims.domain.columns(feature)}
        if stated.where or not columns <= checked:
            return False
    if not (decision.proofs and decision.finiteness.everywhere):
        return False
    if decision.problem is None or decision.problem.graph.needs_levels:
        return False
    return all(proof.everywhere for proof in decision.proofs)


def _reach_over_arguments(
    decision: Decision, findings: Sequence[Finding]
) -> Literal["given", "any"] | None:
    probe, problem = decision.search.probe, decision.problem
    if not (probe.args or probe.kwargs):
        return None
    is_proved = bool(decision.proofs) and all(each.status == "proved" for each in findings)
    if not is_proved or problem is None or problem.graph.has_constants:
        return "given"
    parts = [decision.finiteness.any_arguments, *(each.any_arguments for each in decision.proofs)]
    return "any" if all(parts) else "given"


def _obstacles(decision: Decision, shares: dict[Claim | Shape, float]) -> tuple[Obstacle, ...]:
    """`shares` has the open constraints of a model that is not refuted."""
    obstacles = []
    for attempt in decision.attempts:
        # Of a refuted model it is still useful to know which layers can reverse a direction.
        is_relevant = bool(shares) or attempt.method == "structure"
        if attempt.obstacle and is_relevant and decision.unproved.any():
            obstacles.append(attempt.obstacle)
    if decision.refusal:
        obstacles.append(decision.refusal)
    elif shares:
        obstacles.append(_shortfall_of_bounds(shares))
    if decision.is_out_of_time:
        text = f"the budget of {decision.budget:g} seconds ran out"
        obstacles.append(Obstacle(Cause.OUT_OF_TIME, text))
    if decision.search.saw_nan and not any(each.cause is Cause.NOT_FINITE for each in obstacles):
        text = "the model gives NaN or infinity at some points of the box"
        obstacles.append(Obstacle(Cause.NOT_FINITE, text))
    return tuple(dict.fromkeys(obstacles))


def _shortfall_of_bounds(shares: dict[Claim | Shape, float]) -> Obstacle:
    by_feature: dict[Feature, float] = {}
    for stated, share in shares.items():
        for feature in features_of(stated):
            by_feature[feature] = min(share, by_feature.get(feature, 1.0))
    parts = [
        f"{min(math.floor(1000 * share) / 10, 99.9):g}% of the box for {feature_name(feature)}"
        for feature, share in by_feature.items()
    ]
    if max(shares.values()) >= 0.5:
        cause = Cause.NEARLY_PROVED
    elif any(isinstance(stated, Claim) for stated in shares):
        cause = Cause.LOOSE_BOUNDS
    else:
        cause = Cause.UNPROVED_SHAPE
    if not parts:
        return Obstacle(cause, "the bounds on the output's values were not tight enough")
    return Obstacle(cause, f"the bounds proved only {listed(parts)}")


def _notes(decision: Decision, probe: HostProbe, dtype: str) -> tuple[str, ...]:
    search, notes = decision.search, []
    advice = _precision_advice(search.claims.domain)
    if search.rounding and not search.counterexamples:
        if any(decision.refutations()):
            cause = f"The cause is rounding in {dtype}: these violations vanish in float64."
        else:
            size = search.rounding[0].drop
            cause = f"Rounding in {dtype} alone gives violations of up to {size:.2g}."
        notes.append(f"{cause} {advice}")
    elif decision.rounding > LARGE_ROUNDING:
        notes.append(
            f"Rounding in {dtype} moves the output by up to {decision.rounding:.1%} of its spread, "
            f"in either direction. {advice}"
        )
    elif decision.drowned:
        number, share = max(decision.drowned.items(), key=lambda item: item[1])
        names = [feature_name(each) for each in search.inequalities[number].shape.features]
        notes.append(
            f"Rounding in {dtype} moves the output by up to {share:.0%} of the whole effect of "
            f"{listed(names)}, in either direction. {advice}"
        )
    if decision.finiteness.trusts_a_branch and decision.proofs:
        notes.append(
            "A branch with no constrained feature is too deep to bound. The proof takes it to give "
            "no overflow or NaN, and a search for its extremes found none."
        )
    if probe.used_cuda:
        notes.append(
            "TF32 was off for the checks. With it on, as it is for convolutions by default, "
            "rounding can make the output fall."
        )
    if probe.needs_batch:
        notes.append("The model fails on a single row, so each was scored beside fixed other rows.")
    return tuple(notes)


def _precision_advice(domain: Domain) -> str:
    distance_from_zero = domain.low.abs().minimum(domain.high.abs())
    offsets = (distance_from_zero / domain.span).nan_to_num(0, 0)
    if offsets.max() < _FAR_FROM_ZERO:
        return "Run the model in a wider dtype."
    return (
        f"Feature {domain.label(int(offsets.argmax()))} lies far from 0 for its range: subtract "
        "its offset before the model sees it, or run the model in float64."
    )
