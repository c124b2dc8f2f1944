"""From constraints to the encodings that keep them, and back."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, NamedTuple

import torch

from monoreg.errors import InputError
from monoreg.spec.constraints import DIRECTIONS, Constraints, constrained_columns, with_infinities
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee

TermForm = Literal["ramps", "convex", "concave", "turning"]

CURVED = ("convex", "concave", "valley", "peak")
_CONFLICTS = (("convex", "concave"), ("valley", "peak"), ("convex", "peak"), ("concave", "valley"))


class Term(NamedTuple):
    """One encoding of one column, which the output never falls with.

    A column that may go either way has two terms, one rising and one falling.

    Attributes:
        direction: +1 for rising and -1 for falling. With the form "turning", that is the
            direction after the turning point: +1 is a valley and -1 a peak.
        least_slope, most_slope: Limits on the size of the output's slope through this term.
    """

    column: int
    direction: int
    form: TermForm = "ramps"
    least_slope: float = 0.0
    most_slope: float = math.inf

    @property
    def curvature(self) -> int:
        """+1 if it is convex, -1 if it is concave, and otherwise 0."""
        return {"convex": 1, "concave": -1}.get(self.form, 0)

    @property
    def open_side(self) -> int:
        """+1 if its pieces are hinges that go on to the right, -1 to the left, 0 if ramps."""
        return self.direction * self.curvature

    @property
    def limits_slope(self) -> bool:
        """Whether it says more about the slope than its sign."""
        return self.least_slope > 0 or self.most_slope < math.inf


def terms_for(
    constraints: Constraints, domain: Domain, *, keeps: Collection[str], model: str
) -> list[Term]:
    """The terms of the columns that have a shape. One that `model` does not keep is refused."""
    directions = constraints.directions(domain, keeps=keeps, model=model)
    columns_with = {shape: set(constraints.columns(domain, shape)) for shape in CURVED}
    slopes = _slope_limits(constraints, domain, directions)
    terms = []
    for column, (lowest, highest) in enumerate(slopes):
        shapes = {shape for shape in CURVED if column in columns_with[shape]}
        if lowest >= 0 or highest <= 0:  # A monotone function is both a valley and a peak.
            shapes -= {"valley", "peak"}
        for first, second in _CONFLICTS:
            if {first, second} <= shapes:
                raise InputError(
                    f"{model} cannot keep both `{first}` and `{second}` along feature "
                    f"{domain.label(column)}. Keep it in one of the two lists."
                )
        if shapes or (lowest, highest) != (-math.inf, math.inf):
            terms += _terms_of_column(column, shapes, lowest, highest)
    return terms


def free_terms(columns: Iterable[int]) -> list[Term]:
    """Terms that leave these columns unconstrained: one rising and one falling for each."""
    return [Term(column, direction) for column in columns for direction in (1, -1)]


def guarantee_of(terms: Sequence[Sequence[Term]], domain: Domain) -> Guarantee:
    """The directions and curvatures of outputs that each come from their own list of terms."""
    signs, shapes = torch.full((len(terms), len(domain)), torch.nan, device="cpu"), set()
    for output, own_terms in enumerate(terms):
        for column, kinds in _shapes_by_column(own_terms).items():
            for kind in kinds:
                if kind in DIRECTIONS:
                    signs[output, column] = DIRECTIONS[kind]
                else:
                    shapes.add((kind, output, (column,)))
    return Guarantee(signs, frozenset(shapes), layout=domain.layout)


def _slope_limits(
    constraints: Constraints, domain: Domain, directions: Sequence[int]
) -> list[tuple[float, float]]:
    """Each column's lowest and highest slope, by its direction and by `slopes`."""
    of_direction = {1: (0.0, math.inf), -1: (-math.inf, 0.0), 0: (-math.inf, math.inf)}
    limits = [of_direction[direction] for direction in directions]
    for feature, given in constraints.slopes.items():
        low, high = with_infinities(given)
        for column in constrained_columns(domain, feature):
            lowest, highest = max(limits[column][0], low), min(limits[column][1], high)
            if lowest > highest:
                raise InputError(
                    f"No slope along feature {domain.label(column)} meets both its direction and "
                    "all of its `slopes`. Widen one of them."
                )
            limits[column] = lowest, highest
    return limits


def _terms_of_column(column: int, shapes: set[str], lowest: float, highest: float) -> list[Term]:
    form: TermForm = "ramps"
    if "convex" in shapes:
        form = "convex"
    elif "concave" in shapes:
        form = "concave"
    elif shapes:
        direction = 1 if "valley" in shapes else -1
        return [Term(column, direction, "turning", most_slope=min(-lowest, highest))]
    rising = Term(column, 1, form, max(lowest, 0.0), highest)
    falling = Term(column, -1, form, max(-highest, 0.0), -lowest)
    if lowest >= 0:
        return [rising]
    return [falling] if highest <= 0 else [rising, falling]


def _shapes_by_column(terms: Sequence[Term]) -> dict[int, set[str]]:
    """For each column, the shapes that all of its terms have."""
    shapes: dict[int, set[str]] = {}
    for term in terms:
        if term.form != "turning":
            own = {"increasing" if term.direction > 0 else "decreasing", term.form} - {"ramps"}
        elif term.column in shapes:  # A sum of valleys need not be one.
            own = set()
        else:
            own = {"valley" if term.direction > 0 else "peak"}
        shapes[term.column] = shapes.get(term.column, own) & own
    return shapes
