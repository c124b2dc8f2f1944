"""From constraints to the encodings that keep them, and back."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import torch

from monoreg.errors import InputError
from monoreg.spec.constraints import DIRECTIONS, Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee

_CURVED = ("convex", "concave", "valley", "peak")
_CONFLICTS = (("convex", "concave"), ("valley", "peak"), ("convex", "peak"), ("concave", "valley"))


class Term(NamedTuple):
    """One encoding of one column.

    `direction` is +1 for rising and -1 for falling. With the form "turning", that is the
    direction after the turning point: +1 is a valley and -1 a peak.
    """

    column: int
    direction: int
    form: Literal["ramps", "convex", "concave", "turning"] = "ramps"


def terms_for(constraints: Constraints, domain: Domain, model: str) -> list[Term]:
    """The terms of the constrained columns. Shapes that no term keeps are refused."""
    directions = constraints.directions(domain, keeps=_CURVED, model=model)
    having = {shape: set(constraints.columns(domain, shape)) for shape in _CURVED}
    terms = []
    for column, direction in enumerate(directions):
        shapes = {shape for shape in _CURVED if column in having[shape]}
        if direction:  # A monotone function is both a valley and a peak.
            shapes -= {"valley", "peak"}
        for first, second in _CONFLICTS:
            if {first, second} <= shapes:
                raise InputError(
                    f"{model} cannot keep both `{first}` and `{second}` along feature "
                    f"{domain.label(column)}. Keep it in one of the two lists."
                )
        if shapes & {"convex", "concave"}:
            signs = [direction] if direction else [1, -1]
            terms += [Term(column, s, "convex" if "convex" in shapes else "concave") for s in signs]
        elif shapes:
            terms.append(Term(column, 1 if "valley" in shapes else -1, "turning"))
        elif direction:
            terms.append(Term(column, direction))
    return terms


def free_terms(columns: Iterable[int]) -> list[Term]:
    """Terms that leave these columns unconstrained: one rising and one falling for each."""
    return [Term(column, direction) for column in columns for direction in (1, -1)]


def guarantee_of(terms: Sequence[Sequence[Term]], domain: Domain) -> Guarantee:
    """What holds of outputs that each come from a `Head` over their own list of terms."""
    signs, shapes = torch.full((len(terms), len(domain)), torch.nan), set()
    for output, own in enumerate(terms):
        for column, kinds in _kinds(own).items():
            for kind in kinds:
                if kind in DIRECTIONS:
                    signs[output, column] = DIRECTIONS[kind]
                else:
                    shapes.add((kind, output, (column,)))
    return Guarantee(signs, frozenset(shapes), layout=domain.layout)


def _kinds(terms: Sequence[Term]) -> dict[int, set[str]]:
    """For each column, the shapes that all of its terms have."""
    kinds: dict[int, set[str]] = {}
    for column, direction, form in terms:
        if form == "turning":
            own = set() if column in kinds else {"valley" if direction > 0 else "peak"}
        else:
            own = {"increasing" if direction > 0 else "decreasing", form} - {"ramps"}
        kinds[column] = kinds.get(column, own) & own
    return kinds
