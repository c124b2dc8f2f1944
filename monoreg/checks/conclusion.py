"""Turns an engine's findings into the verdict, with what stood in the way and what to do next."""

from collections.abc import Sequence

from monoreg.checks.findings import (
    Cause,
    Examination,
    Finding,
    Obstacle,
    features_of,
    hardest_method,
)
from monoreg.checks.verdict import Audit
from monoreg.checks.wording import feature_name, listed
from monoreg.spec.claims import Claim
from monoreg.spec.layout import Feature
from monoreg.spec.shapes import Shape

_ADVICE = {
    Cause.NOT_FINITE: "Narrow the domain to where the outputs are finite, or clamp that value.",
    Cause.FUNCTION: "For a proof, pass the module or fitted estimator itself, not a function.",
    Cause.UNSUPPORTED_OPERATION: (
        "For a proof, keep the constrained features out of that part, or make the model the "
        "backbone of `Constrained`."
    ),
    Cause.UNKNOWN_STEP: (
        "For a proof, replace that part, or audit what follows it on its outputs."
    ),
    Cause.PATCHED: "For a proof, audit the model without that change.",
    Cause.MIXES_ROWS: (
        "Make each row's output depend on that row alone. The usual cause is a recurrent or "
        "attention layer without batch_first=True."
    ),
    Cause.OUT_OF_TIME: "A larger budget may decide it.",
    Cause.NEARLY_PROVED: "A larger budget or a smaller domain may decide it.",
    Cause.LOOSE_BOUNDS: (
        "For a proof, call `repair`, train with `BoundPenalty`, use `Constrained`, or narrow the "
        "domain."
    ),
    Cause.UNPROVED_SHAPE: "For a proof, use a model that keeps the shape by construction.",
    Cause.HIDDEN_FALL: (
        "The tolerance, rounding, a flat link or another member can hide such a fall."
    ),
}
_PASS_DATA = "Pass data= to search near your rows too."
_REPAIR = "Call `repair`, which turns a module or a model of trees into a copy that is proved."


def conclude(examination: Examination) -> Audit:
    """The verdict that the findings add up to."""
    findings, status = examination.findings, examination.status
    is_proved = status == "proved"
    holds_everywhere = (
        is_proved
        and bool(findings)
        and all(finding.everywhere for finding in findings)
        and examination.arguments != "given"
    )
    return Audit(
        status=status,
        method=hardest_method(finding.method for finding in findings) if is_proved else "search",
        claims=tuple(each.claim for each in findings if isinstance(each.claim, Claim)),
        shapes=tuple(each.claim for each in findings if isinstance(each.claim, Shape)),
        proved=tuple(each.claim for each in findings if each.status == "proved"),
        everywhere=holds_everywhere,
        counterexamples=examination.counterexamples,
        obstacles=_obstacle_clauses(findings),
        advice=_advice(examination),
        share=_proved_shares(findings) if status == "unknown" else {},
        flat=_flat_features(findings),
        box=examination.box,
        levels=examination.levels,
        subject=examination.subject,
        tried=examination.tried,
        scope=examination.notes,
        tolerance=examination.tolerance,
        dtype=examination.dtype,
        arguments=examination.arguments,
        outside=examination.outside,
        seconds=examination.seconds,
    )


def _obstacle_clauses(findings: Sequence[Finding]) -> tuple[str, ...]:
    """Each obstacle once, in the order in which they were met."""
    stopped: dict[Obstacle, list[Feature]] = {}
    for finding in findings:
        for obstacle in finding.obstacles:
            stopped.setdefault(obstacle, []).extend(features_of(finding.claim))
    clauses = []
    for obstacle, features in stopped.items():
        if obstacle.per_feature:
            names = [feature_name(feature) for feature in dict.fromkeys(features)]
            clauses.append(f"along {listed(names)}, {obstacle.text}")
        else:
            clauses.append(obstacle.text)
    return tuple(dict.fromkeys(clauses))


def _advice(examination: Examination) -> tuple[str, ...]:
    if examination.status == "proved":
        return ()
    if examination.status == "refuted":
        return (_REPAIR,)
    causes = {each.cause for finding in examination.findings for each in finding.obstacles}
    if Cause.OUT_OF_TIME in causes:  # Bounds that were cut short say little about the model.
        causes -= {Cause.NEARLY_PROVED, Cause.LOOSE_BOUNDS}
    advice = [sentence for cause, sentence in _ADVICE.items() if cause in causes]
    if not examination.has_data:
        advice.append(_PASS_DATA)
    return tuple(advice)


def _proved_shares(findings: Sequence[Finding]) -> dict[Feature, float]:
    """For each feature, the least share of the box on which one of its constraints is proved."""
    shares: dict[Feature, float] = {}
    for finding in findings:
        if finding.share is not None:
            for feature in features_of(finding.claim):
                shares[feature] = min(finding.share, shares.get(feature, 1.0))
    return shares


def _flat_features(findings: Sequence[Finding]) -> tuple[Feature, ...]:
    features = (f for finding in findings if finding.is_flat for f in features_of(finding.claim))
    return tuple(dict.fromkeys(features))
