"""What a verdict on a table model covers, in the table's own names and values."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from monoreg.checks.findings import Finding, features_of, hardest_method
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.checks.tables.subject import Subject
from monoreg.checks.wording import feature_name, listed
from monoreg.ir.features import FeatureForm
from monoreg.schema.column import WHOLE
from monoreg.spec.claims import Claim
from monoreg.spec.layout import Feature
from monoreg.spec.shapes import Shape

LevelsByFeature = dict[Feature, tuple[Any, ...]]


def box_and_levels(domain: TableDomain) -> tuple[dict[Feature, tuple[Any, Any]], LevelsByFeature]:
    """The ends of each column that has an order, and the values of each that has a list."""
    box, levels = {}, {}
    for feature, column in zip(domain.features, domain.columns, strict=True):
        if column.is_ordered:
            low, high = column.shown([column.low, column.high])
            box[feature] = low, high
        if column.discrete_codes is not None:
            levels[feature] = column.shown(column.discrete_codes)
    return box, levels


def merged_over_outputs(findings: Sequence[Finding]) -> tuple[Finding, ...]:
    """One finding for each constraint that a model states for all of its outputs."""
    groups: dict[Claim | Shape, list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.claim._replace(output=None)].append(finding)
    return tuple(_merged(stated, group) for stated, group in groups.items())


def _merged(stated: Claim | Shape, findings: Sequence[Finding]) -> Finding:
    obstacles = tuple(dict.fromkeys(each for finding in findings for each in finding.obstacles))
    counterexamples = tuple(
        replace(each, shape=each.shape and each.shape._replace(output=None))
        for finding in findings
        for each in finding.counterexamples
    )
    if counterexamples:
        return Finding(stated, "refuted", counterexamples=counterexamples, obstacles=obstacles)
    is_flat = all(finding.is_flat for finding in findings)
    if any(finding.status == "unknown" for finding in findings):
        return Finding(stated, "unknown", obstacles=obstacles, is_flat=is_flat)
    method = hardest_method(finding.method for finding in findings)
    everywhere = all(finding.everywhere for finding in findings)
    return Finding(stated, "proved", method, everywhere, is_flat=is_flat)


def scope_notes(subject: Subject, findings: Sequence[Finding]) -> Iterator[str]:
    """Sentences on which class each output is, on the domain, and on the reach of a proof."""
    if subject.outputs.are_classes:
        for output in subject.claims.outputs:
            if output is not None:
                yield f"Output {output!r} is {subject.outputs.subject(output)}."
    statuses = {finding.status for finding in findings}
    yield from _special_codes(subject.domain, findings)
    if "refuted" not in statuses and not subject.is_own:
        yield from _domain_notes(subject.domain)
    if statuses == {"proved"}:
        yield from _proof_notes(subject)
        if not all(finding.everywhere for finding in findings):
            yield "The proof does not cover other numbers, levels or missing values."


def _special_codes(domain: TableDomain, findings: Sequence[Finding]) -> Iterator[str]:
    constrained = {feature for finding in findings for feature in features_of(finding.claim)}
    for feature, column in zip(domain.features, domain.columns, strict=True):
        if column.special and feature in constrained:
            codes = listed([column.label(code) for code in column.special], "or")
            yield f"Where {feature_name(feature)} is {codes}, it stands outside its order."


def _domain_notes(domain: TableDomain) -> Iterator[str]:
    columns = dict(zip(map(feature_name, domain.features), domain.columns, strict=True))
    if missing := [name for name, column in columns.items() if column.missing]:
        yield f"The domain has missing values of {listed(missing)}."
    whole = [
        name
        for name, column in columns.items()
        if column.kind == "number" and column.values is None and column.precision == WHOLE
    ]
    if whole:
        yield f"The box has only whole numbers for {listed(whole)}."


def _proof_notes(subject: Subject) -> Iterator[str]:
    description, domain = subject.description, subject.domain
    assert description is not None
    for shape in subject.claims.shapes:
        if shape.kind in ("valley", "peak") and shape.output == subject.claims.outputs[0]:
            position = subject.claims.domain.index(shape.features[0])
            turn = domain.columns[position].label(description.turns[position])
            yield f"The {shape.kind} along {feature_name(shape.features[0])} turns at {turn}."
    features = (each for part in description.parts() for each in part.features.described)
    unread = (each for each in features if each.form == FeatureForm.OPAQUE and not each.signs)
    for step in dict.fromkeys(each.step for each in unread if not subject.is_own):
        yield f"The proof does not depend on {step}, which is not understood."
