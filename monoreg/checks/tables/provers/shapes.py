"""Proves constraints that are not directions: valleys, peaks, curvature and bounds."""

from collections.abc import Sequence

import numpy as np
import torch

from monoreg.checks.findings import Method, hardest_method
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.checks.tables.provers.proving import Proving
from monoreg.checks.tables.subject import Direction, Subject
from monoreg.ir.parts import Part
from monoreg.ir.terms import Affine, Link, Member, Stack, Sum, Term
from monoreg.spec.shapes import Shape

# The links that keep a convex function convex. Our objectives name a link by its inverse, "log".
_CONVEX_LINKS = ("exp", "Exp", "log", "softplus")


def halves(subject: Subject, shape: Shape) -> list[Direction]:
    """The two directions that make a valley or a peak, if the model says where it turns."""
    if shape.kind not in ("valley", "peak") or subject.description is None:
        return []
    position = subject.claims.domain.index(shape.features[0])
    if (turn := subject.description.turns.get(position)) is None:
        return []
    region, output = subject.region(shape), subject.outputs.index(shape.output)
    last_sign = 1 if shape.kind == "valley" else -1
    # If no code lies at the turn, the step across it is in neither half, and may go either way.
    parts = [(-last_sign, (None, turn)), (last_sign, (turn, None))]
    domains = [(sign, region.within({position: sides})) for sign, sides in parts]
    return [Direction(shape, output, position, sign, each) for sign, each in domains if each]


def prove_shape(proving: Proving, shape: Shape, deadline: float) -> Method | None:
    """How a bound or a curvature was proved, or None if it was not."""
    subject, term = proving.subject, proving.description.output
    region, output = subject.region(shape), subject.outputs.index(shape.output)
    if shape.kind == "bounds":
        low, high = (each[output] for each in proving.value_range(term, region))
        least, most = shape.bounds
        if not ((least is None or low >= least) and (most is None or high <= most)):
            return None
        parts = [part for part, _ in proving.description.requirements(output)]
        return hardest_method(proving.prover(part, region).method for part in parts)
    if shape.kind not in ("convex", "concave"):
        return None
    position = subject.claims.domain.index(shape.features[0])
    weights = np.eye(term.width)[output] * (1 if shape.kind == "convex" else -1)
    methods = _Convexity(proving, region, position, deadline).methods(term, weights)
    return None if methods is None else hardest_method(methods)


class _Convexity:
    """Shows that `term @ weights` is convex in one column."""

    def __init__(
        self, proving: Proving, domain: TableDomain, position: int, deadline: float
    ) -> None:
        self.proving, self.domain, self.position, self.deadline = (
            proving,
            domain,
            position,
            deadline,
        )

    def methods(self, term: Term, weights: np.ndarray) -> list[Method] | None:
        """How each part was proved, or None if there is no proof."""
        if not weights.any() or not self._reads_column(term):
            return []
        match term:
            case Part():
                prover = self.proving.prover(term, self.domain)
                is_convex = prover.is_convex(weights, self.position, self.deadline)
                return [prover.method] if is_convex else None
            case Member():
                return self.methods(term.term, weights)
            case Affine():
                return self.methods(term.term, term.matrix @ weights)
            case Sum():
                return self._all(term.terms, [each * weights for each in term.weights])
            case Stack():
                ends = np.cumsum([each.width for each in term.terms])
                return self._all(term.terms, np.split(weights, ends[:-1]))
        assert isinstance(term, Link)
        return self._through(term, weights)

    def _through(self, link: Link, weights: np.ndarray) -> list[Method] | None:
        if link.name == "product":
            # A factor that is not negative, and does not move, only scales the other.
            moving = [self._reads_column(each) for each in link.term.children]
            is_positive = (self.proving.value_range(link.term, self.domain)[0] >= 0).all()
            if sum(moving) > 1 or not is_positive:
                return None
            return self.methods(link.term, weights[0] * np.array(moving, float))
        if link.term.width > 1:
            return None
        if link.name == "identity" or (link.name in _CONVEX_LINKS and weights[0] > 0):
            return self.methods(link.term, weights) if _bends_as_named(link) else None
        return None

    def _all(self, terms: Sequence[Term], weights: Sequence[np.ndarray]) -> list[Method] | None:
        methods: list[Method] = []
        for term, each in zip(terms, weights, strict=True):
            if (found := self.methods(term, each)) is None:
                return None
            methods += found
        return methods

    def _reads_column(self, term: Term) -> bool:
        parts = (each for each in term.walk() if isinstance(each, Part))
        return any(part.features.of_column(self.position) for part in parts)


def _bends_as_named(link: Link) -> bool:
    """Checks a link's name against its function, as every description is checked."""
    values = link.function(torch.linspace(-4, 4, 33, dtype=torch.float64, device="cpu")[:, None])
    bends, rounding = values.flatten().diff(n=2), 1e-9 * values.abs().max()
    return bool((bends.abs() if link.name == "identity" else -bends).max() <= rounding)
