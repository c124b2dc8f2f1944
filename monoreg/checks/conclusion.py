"""Turns the state of an audit into its verdict, with what stood in the way and what to do next."""

import math
from collections import defaultdict
from typing import Any

import torch

from monoreg.checks.decision import LARGE_ROUNDING, Decision
from monoreg.checks.provers.base import Attempt
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.verdict import Audit, Method, features_of
from monoreg.checks.wording import feature_name, listed
from monoreg.spec.claims import Claim, Claims
from monoreg.spec.domain import Feature
from monoreg.spec.shapes import Shape

_METHODS: tuple[Method, ...] = ("structure", "bounds", "solver")


def verdict_of(decision: Decision, outside: int, seconds: float) -> Audit:
    search, probe = decision.search, decision.search.probe
    claims, domain = search.claims, search.claims.domain
    dtype, left = str(probe.dtype).removeprefix("torch."), _unproved(decision)
    rounding = _large_rounding(decision)
    found = search.counterexamples or rounding
    is_proved = not (found or left or search.saw_nan)
    failed = {feature for each in found for feature in features_of(each.shape or each)}
    stated: list[Claim | Shape] = [*claims.stated, *claims.shapes]
    proved = [s for s in stated if s not in left and failed.isdisjoint(features_of(s))]
    proofs = [attempt for attempt in decision.attempts if attempt.proved.any()]
    arguments = _arguments(decision, proofs if is_proved else [])
    method = _METHODS[max((_METHODS.index(proof.method) for proof in proofs), default=0)]
    share: dict[Feature, float] = {}
    for each, done in () if found else left.items():
        share |= {feature: min(done, share.get(feature, 1)) for feature in features_of(each)}
    sides = zip(domain.low.tolist(), domain.high.tolist(), strict=True)
    return Audit(
        status="refuted" if found else "proved" if is_proved else "unknown",
        method=method if is_proved else "search",
        claims=claims.stated,
        shapes=claims.shapes,
        proved=() if search.saw_nan else tuple(proved),
        share=share,
        box={domain.feature(column): side for column, side in enumerate(sides)},
        levels={domain.feature(c): tuple(each.tolist()) for c, each in domain.discrete.items()},
        everywhere=is_proved and arguments != "given" and _holds_everywhere(claims, proofs),
        arguments=arguments,
        outside=outside,
        counterexamples=found,
        tried=(*decision.tried.values(), f"a search over {search.calls:,} points"),
        obstacles=() if is_proved else tuple(_obstacles(decision, share, bool(found))),
        scope=tuple(_scope(decision, dtype, bool(rounding))),
        advice=() if found or is_proved else tuple(_advice(decision, share)),
        tolerance=float(search.tolerance.max()),
        seconds=seconds,
        subject="the output" if claims.outputs == (None,) else "the model",
        dtype=dtype,
    )


def _unproved(decision: Decision) -> dict[Claim | Shape, float]:
    """Each open constraint as it was stated, and the share of the box on which it is proved."""
    claims, owners = decision.search.claims, defaultdict(list)
    for claim in claims.stated:
        for column in claims.domain.columns(claim.feature):
            owners[claim.output, column].append(claim)
    found = [attempt.shares for attempt in decision.attempts if attempt.shares is not None]
    shares = torch.stack([torch.zeros(len(decision.open)).double(), *found]).amax(0).tolist()
    left: dict[Claim | Shape, float] = {}
    for number in decision.open.nonzero()[:, 0].tolist():
        each = claims.every[number]
        is_direction = number < len(claims)
        for owner in owners[each.shape.output, each.columns[0]] if is_direction else [each.shape]:
            left[owner] = min(left.get(owner, 1), shares[number])
    return left


def _large_rounding(decision: Decision) -> tuple[Counterexample, ...]:
    search = decision.search
    if search.counterexamples or not search.rounding:
        return ()
    least = (LARGE_ROUNDING * decision.spread).tolist()
    return tuple(
        c for c in search.rounding if c.drop > least[search.claims.outputs.index(c.output)]
    )


def _arguments(decision: Decision, proofs: list[Attempt]) -> Any:
    probe, problem = decision.search.probe, decision.problem
    if not (probe.args or probe.kwargs):
        return None
    general = problem and not problem.graph.has_constants and all(p.any_arguments for p in proofs)
    return "any" if proofs and general else "given"


def _holds_everywhere(claims: Claims, proofs: list[Attempt]) -> bool:
    """A shape along a column with too few values was not checked, nor one outside its `where`."""
    checked = {(each.shape, column) for each in claims.inequalities for column in each.columns}
    for shape in claims.shapes:
        columns = (c for feature in shape.features for c in claims.domain.columns(feature))
        if shape.where or any((shape, column) not in checked for column in columns):
            return False
    return bool(proofs) and all(proof.everywhere for proof in proofs)


def _obstacles(decision: Decision, share: dict[Feature, float], is_refuted: bool) -> list[str]:
    search = decision.search
    attempts = [a for a in decision.attempts if a.method == "structure" or not is_refuted]
    obstacles = [a.obstacle for a in attempts if a.obstacle and decision.open.any()]
    if decision.refusal:
        obstacles.append(f"no proof was possible, since {decision.refusal}")
    elif share:
        parts = [
            f"{min(math.floor(1000 * each) / 10, 99.9):g}% of the box for {feature_name(feature)}"
            for feature, each in share.items()
        ]
        obstacles.append(f"the bounds proved only {listed(parts)}")
    if decision.is_out_of_time:
        obstacles.append(f"the budget of {decision.budget:g} seconds ran out")
    if search.saw_nan:
        obstacles.append("the model gives NaN or infinity at some points of the box")
    return list(dict.fromkeys(obstacles))


def _scope(decision: Decision, dtype: str, is_refuted_by_rounding: bool) -> list[str]:
    search, sentences = decision.search, []
    if search.rounding and not search.counterexamples:
        size = f"{search.rounding[0].drop:.2g}"
        cause = (
            f"The cause is rounding in {dtype}: these violations vanish in float64."
            if is_refuted_by_rounding
            else f"Rounding in {dtype} alone gives violations of up to {size}."
        )
        sentences.append(f"{cause} {_precision_advice(decision)}")
    elif decision.rounding > LARGE_ROUNDING:
        sentences.append(
            f"Rounding in {dtype} moves the output by up to {decision.rounding:.1%} of its spread, "
            f"in either direction. {_precision_advice(decision)}"
        )
    if search.probe.needs_batch:
        sentences.append(
            "The model fails on a single row, so each was scored beside fixed other rows."
        )
    return sentences


def _precision_advice(decision: Decision) -> str:
    domain = decision.search.claims.domain
    offsets = (domain.low.abs().minimum(domain.high.abs()) / domain.span).nan_to_num(0, 0)
    if offsets.max() < 100:
        return "Run the model in a wider dtype."
    return (
        f"Feature {domain.label(int(offsets.argmax()))} lies far from 0 for its range: subtract "
        "its offset before the model sees it, or run the model in float64."
    )


def _advice(decision: Decision, share: dict[Feature, float]) -> list[str]:
    search, advice = decision.search, []
    if search.saw_nan:
        advice.append("Narrow the domain to where the outputs are finite.")
    if not search.probe.modules:
        advice.append("For a proof, pass the module or fitted estimator itself, not a function.")
    elif decision.refusal:
        advice.append(
            "For a proof, keep the constrained features out of that part, or make the model the "
            "backbone of `Constrained`."
        )
    elif decision.is_out_of_time or any(each >= 0.5 for each in share.values()):
        advice.append("A larger budget or a smaller domain may decide it.")
    elif decision.open[: len(search.claims)].any():
        advice.append(
            "For a proof, train with `BoundPenalty`, use `Constrained`, or narrow the domain."
        )
    elif decision.open.any():
        advice.append("For a proof, use a model that keeps the shape by construction.")
    if search.starts.data is None:
        advice.append("Pass data= to search near your rows too.")
    return advice
