"""Decides how the constraints of an output will be kept, or refuses them by name."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch

from monoreg.constrained.encoding.terms import CURVED, Term, guarantee_of, terms_for
from monoreg.errors import InputError
from monoreg.spec.constraints import Constraints, constrained_columns, with_infinities
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee

_KEPT = (*CURVED, "slopes", "bounds", "anchors")
_EDGE = 1e-6  # A domain from float32 rows can miss an anchor by this share of its value.


class AnchoredColumn(NamedTuple):
    """The output has the anchored value where `column` equals `at`.

    Attributes:
        side: +1 or -1 if the domain lies above or below the anchor, and the column is held at the
            anchor on the other side. 0 if it is not held.
    """

    column: int
    at: float
    side: int = 0


@dataclass(frozen=True)
class OutputPlan:
    """The constraints that some outputs share.

    Attributes:
        terms: Those of the columns that have a shape.
        bounds: (low, high) as stated, with infinities for open sides.
        anchored_value: The output at each of `anchors`.
        anchored_side: +1 or -1 if the output stays above or below `anchored_value`, or else 0.
    """

    outputs: int
    terms: tuple[Term, ...]
    bounds: tuple[float, float] = (-math.inf, math.inf)
    anchors: tuple[AnchoredColumn, ...] = ()
    anchored_value: float = 0.0
    anchored_side: int = 0

    @property
    def columns(self) -> set[int]:
        """Those that the backbone must not see."""
        return {term.column for term in self.terms} | {anchor.column for anchor in self.anchors}

    @property
    def unanchored_terms(self) -> list[Term]:
        """The terms of the columns that have no anchor."""
        anchored = {anchor.column for anchor in self.anchors}
        return [term for term in self.terms if term.column not in anchored]

    @property
    def is_product(self) -> bool:
        """Whether the output is a product of heads, each anchored column having one of its own.

        An anchor is kept by subtracting the output at the anchor. That would undo the shapes and
        anchors of other columns, so these go into positive factors.
        """
        return bool(self.anchors) and len(self.columns) > 1

    @property
    def clamp(self) -> tuple[float, float]:
        """The `bounds` that need a smooth clamp, as no anchor and direction keep them already."""
        low, high = self.bounds
        if self.anchored_side > 0:
            return -math.inf, high
        return (low, math.inf) if self.anchored_side < 0 else (low, high)

    @property
    def is_plain(self) -> bool:
        """Whether it asks for directions and curvatures alone."""
        has_bounds = any(map(math.isfinite, self.bounds))
        return not (has_bounds or self.anchors or any(term.limits_slope for term in self.terms))

    def direction(self, column: int) -> int:
        """+1 or -1 if the output is monotone in `column`, or else 0."""
        own = [term for term in self.terms if term.column == column]
        return own[0].direction if len(own) == 1 and own[0].form != "turning" else 0


def plan_for(constraints: Constraints, domain: Domain, outputs: int) -> OutputPlan:
    """How `Constrained` keeps `constraints`."""
    terms = terms_for(constraints, domain, keeps=_KEPT, model="Constrained")
    plan = OutputPlan(outputs, tuple(terms), with_infinities(constraints.bounds))
    if plan.bounds[0] == plan.bounds[1]:
        raise _refusal(f"`bounds` of {constraints.bounds}", "they leave it nothing to learn")
    if constraints.anchors:
        plan = _with_anchors(plan, constraints, domain)
    _check_clamp(plan, domain)
    return plan


def guarantee_of_plans(plans: Sequence[OutputPlan], domain: Domain) -> Guarantee:
    """What holds of the outputs of all `plans`, in their order."""
    of_output = [plan for plan in plans for _ in range(plan.outputs)]
    guarantee = guarantee_of([plan.terms for plan in of_output], domain)
    if all(plan.is_plain for plan in plans):
        return guarantee
    with torch.device("cpu"):
        open_range = torch.tensor([-math.inf, math.inf], dtype=torch.float64)
        slopes = open_range[:, None, None].repeat(1, len(of_output), len(domain))
        box, anchors = open_range[:, None].repeat(1, len(domain)), set()
        for output, plan in enumerate(of_output):
            slopes[:, output, [term.column for term in plan.terms]] = 0
            for term in plan.terms:
                slopes[:, output, term.column] += slopes.new_tensor(_slope_range(term))
            for column, at, side in plan.anchors:
                anchors.add((output, column, at, plan.anchored_value))
                if side and _breaks_where_held(plan, column):
                    edge = box[0 if side > 0 else 1, column]
                    edge.fill_(max(at, edge.item()) if side > 0 else min(at, edge.item()))
        bounds = torch.tensor([plan.bounds for plan in of_output], dtype=torch.float64).T
    return replace(
        guarantee,
        slopes=slopes,
        bounds=bounds,
        anchors=frozenset(anchors),
        box=box if box.isfinite().any() else None,
    )


def _with_anchors(plan: OutputPlan, constraints: Constraints, domain: Domain) -> OutputPlan:
    places: dict[int, float] = {}
    for feature, (at, _) in constraints.anchors.items():
        for column in constrained_columns(domain, feature):
            if places.setdefault(column, at) != at:
                raise _refusal(f"two `anchors` on feature {domain.label(column)}", "it keeps one")
    _, value = next(iter(constraints.anchors.values()))  # Constraints has checked that they agree.
    anchors = tuple(AnchoredColumn(column, at) for column, at in places.items())
    plan = replace(plan, anchors=anchors, anchored_value=value)
    if not plan.is_product and value not in plan.bounds:
        return plan

    # From here on, the output must stay on one side of the anchored value.
    what = "`anchors` at the end of its `bounds`"
    if plan.is_product:
        what = "`anchors` together with constraints on other features"
    anchors = tuple(anchor._replace(side=_side(anchor, plan, domain, what)) for anchor in anchors)
    sides = {anchor.side * plan.direction(anchor.column) for anchor in anchors}
    if len(sides) > 1:
        raise _refusal(what, "the output would rise from one anchor and fall from another")
    plan = replace(plan, anchors=anchors, anchored_side=sides.pop())
    if value in plan.clamp:
        raise _refusal(what, "the feature's direction leads from the anchor out of the bounds")
    if plan.is_product:
        _check_product(plan, domain)
    return plan


def _side(anchor: AnchoredColumn, plan: OutputPlan, domain: Domain, what: str) -> int:
    """+1 if the domain lies above the anchor, and -1 if it lies below."""
    label = domain.label(anchor.column)
    if not plan.direction(anchor.column):
        raise _refusal(what, f"for that, feature {label} must be increasing or decreasing")
    tolerance = _EDGE * abs(anchor.at)
    if domain.low[anchor.column] >= anchor.at - tolerance:
        return 1
    if domain.high[anchor.column] <= anchor.at + tolerance:
        return -1
    raise _refusal(what, f"for that, the domain of feature {label} must end at its anchor")


def _check_product(plan: OutputPlan, domain: Domain) -> None:
    for term in plan.terms:
        if term.limits_slope:
            what = f"`slopes` of feature {domain.label(term.column)} together with `anchors`"
            raise _refusal(what, "it does so only if no second feature is constrained")
    for term in plan.unanchored_terms:
        if term.curvature == -plan.anchored_side:
            what = f"`{term.form}` in feature {domain.label(term.column)} together with `anchors`"
            raise _refusal(what, "far enough out, the output would cross the anchored value")


def _check_clamp(plan: OutputPlan, domain: Domain) -> None:
    """A smooth clamp is convex at its low end, concave at its high end, and flat beyond them."""
    has_low, has_high = map(math.isfinite, plan.clamp)
    for term in plan.terms:
        label = domain.label(term.column)
        reason = "far enough out, the output would cross the bound"
        if term.form == "concave" and has_low:
            raise _refusal(f"`concave` in feature {label} and a low end of `bounds`", reason)
        if term.form == "convex" and has_high:
            raise _refusal(f"`convex` in feature {label} and a high end of `bounds`", reason)
        if term.least_slope and (has_low or has_high):
            raise _refusal(f"`bounds`, and `slopes` of feature {label} that exclude 0", reason)


def _slope_range(term: Term) -> tuple[float, float]:
    if term.form == "turning":
        return -term.most_slope, term.most_slope
    if term.direction > 0:
        return term.least_slope, term.most_slope
    return -term.most_slope, -term.least_slope


def _breaks_where_held(plan: OutputPlan, column: int) -> bool:
    """Whether a shape fails beyond the anchor, where the output is flat along `column`."""
    (term,) = (term for term in plan.terms if term.column == column)
    return term.least_slope > 0 or term.curvature == -plan.anchored_side


def _refusal(what: str, reason: str) -> InputError:
    return InputError(
        f"Constrained cannot keep {what}: {reason}. Change the constraints, or train with a "
        "GradientPenalty, which takes any shape."
    )
