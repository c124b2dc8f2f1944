"""Constraints resolved against a domain: what must hold for each output and flat column."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch

from monoreg.errors import InputError
from monoreg.spec.constraints import (
    ALONG_ONE,
    ALONG_TWO,
    DIRECTIONS,
    Constraints,
    as_list,
    constrained_columns,
    paired_columns,
    with_infinities,
)
from monoreg.spec.domain import Domain, Range
from monoreg.spec.inequalities import (
    Anchor,
    Complements,
    Convex,
    Dominance,
    Inequality,
    OutputBound,
    Slope,
    Valley,
)
from monoreg.spec.layout import Feature
from monoreg.spec.shapes import Output, Shape

AllOf = Constraints | Sequence[Constraints]
AnyConstraints = AllOf | Mapping[Any, AllOf]

_INEQUALITIES: dict[str, tuple[type[Inequality], int]] = {
    "increasing": (Slope, 1),
    "decreasing": (Slope, -1),
    "convex": (Convex, 1),
    "concave": (Convex, -1),
    "valley": (Valley, 1),
    "peak": (Valley, -1),
    "complements": (Complements, 1),
}


class Claim(NamedTuple):
    """`output` moves with `feature` (direction +1) or against it (-1). None is the only output."""

    feature: Feature
    direction: int
    output: Output = None


class Claims:
    """Everything that some constraints ask of a model.

    Directions on the whole domain are parallel tensors, so that all are checked at once: claim k
    is about column `column[k]` of the input and column `score[k]` of a probe's scores. `len`
    counts those.

    Attributes:
        stated: the directions on the whole domain, as the user wrote them.
        declared, listed: the same for each flat column, with and without the constant columns.
        shapes: every other constraint, as the user wrote it.
        inequalities: what `shapes` ask of each flat column, or pair, that could violate them.
    """

    def __init__(self, constraints: AnyConstraints, domain: Domain) -> None:
        if not isinstance(domain, Domain):
            raise InputError(f"Expected a Domain, not {domain!r}. Use Domain.from_data(x).")
        given = constraints if isinstance(constraints, Mapping) else {None: constraints}
        if not given:
            raise InputError("Expected Constraints or {output: Constraints}, not an empty dict.")
        self.domain = domain
        self.outputs: tuple[Output, ...] = tuple(given)
        self._stated: dict[tuple[Output, int], Claim] = {}
        shapes: dict[Shape, list[Inequality]] = {}
        for output, each in given.items():
            shapes |= self._resolve(output, as_list(each))
        self.shapes = tuple(shapes)
        self.inequalities = tuple(i for each in shapes.values() for i in each if i.can_fail())

        self.stated = tuple(dict.fromkeys(self._stated.values()))
        each_column = {
            (output, column): claim._replace(feature=domain.feature(column))
            for (output, column), claim in self._stated.items()
        }
        varying = {key: claim for key, claim in each_column.items() if domain.varies(key[1])}
        self.declared, self.listed = tuple(each_column.values()), tuple(varying.values())
        columns = [column for _, column in varying]
        on_cpu = partial(torch.tensor, device="cpu")  # as the domain is, whatever the default
        self.column = on_cpu(columns).long()
        self.score = on_cpu([self.outputs.index(claim.output) for claim in self.listed]).long()
        self.direction = on_cpu([claim.direction for claim in self.listed]).double()
        self.discrete = on_cpu([column in domain.discrete for column in columns]).bool()
        self.factor = self.direction * domain.span[self.column]

    def __len__(self) -> int:
        return len(self.listed)

    @cached_property
    def every(self) -> tuple[Inequality, ...]:
        """The directions as inequalities, in their order, followed by `inequalities`."""
        return (*map(self._direction, range(len(self))), *self.inequalities)

    def _direction(self, claim: int) -> Inequality:
        column, score = int(self.column[claim]), int(self.score[claim])
        feature, direction, output = self._stated[self.outputs[score], column]
        shape = Shape("increasing" if direction > 0 else "decreasing", (feature,), output)
        return Slope(shape, (column,), score, self.domain, self.domain, (direction,))

    def _resolve(self, output: Output, parts: list[Constraints]) -> dict[Shape, list[Inequality]]:
        """Notes one output's directions, and gives its other shapes."""
        domain = self.domain
        for part in parts:
            part.directions(domain, keeps=part.shapes)
        everywhere = [part for part in parts if not part.where]
        lists = ([f for part in everywhere for f in getattr(part, kind)] for kind in DIRECTIONS)
        plain = Constraints(*lists)
        stated = {c: f for f in (*plain.increasing, *plain.decreasing) for c in domain.columns(f)}
        for column, sign in enumerate(plain.directions(domain)):
            if sign:
                self._stated[output, column] = Claim(self._named(stated[column]), sign, output)
        shapes = {}
        for part in parts:
            if (region := domain.within(part.where) if part.where else domain) is None:
                raise InputError(
                    f"No point of the domain has where={part.where}. Widen one of the two."
                )
            alike = [other for other in parts if other.where in ({}, part.where)]
            for shape in self._shapes(part, output):
                shapes[shape] = list(self._inequalities(shape, region, alike))
        return shapes

    def _shapes(self, part: Constraints, output: Output) -> Iterator[Shape]:
        where = tuple((self._named(feature), sides) for feature, sides in part.where.items())
        for kind in ALONG_ONE:
            if where or kind not in DIRECTIONS:
                for feature in getattr(part, kind):
                    yield Shape(kind, (self._named(feature),), output, where=where)
        for feature, bounds in part.slopes.items():
            yield Shape("slopes", (self._named(feature),), output, bounds, where)
        for kind in ALONG_TWO:
            for pair in getattr(part, kind):
                yield Shape(kind, tuple(map(self._named, pair)), output, where=where)
        if part.bounds:
            yield Shape("bounds", (), output, part.bounds, where)
        for feature, (at, value) in part.anchors.items():
            yield Shape("anchors", (self._named(feature),), output, (value, value), where, at)

    def _inequalities(
        self, shape: Shape, region: Domain, alike: list[Constraints]
    ) -> Iterator[Inequality]:
        """`alike` are the constraints that hold wherever `shape` does."""
        domain, score = self.domain, self.outputs.index(shape.output)
        groups: Sequence[tuple[int, ...]]
        if not shape.features:
            no_columns: tuple[int, ...] = ()
            groups = [no_columns]
        elif len(shape.features) == 2:
            groups = paired_columns(domain, *shape.features)
        else:
            groups = [(column,) for column in constrained_columns(domain, shape.features[0])]
        signs = {c: s for k, s in DIRECTIONS.items() for p in alike for c in p.columns(domain, k)}
        for columns in groups:
            common = shape, columns, score, region, domain
            if shape.kind == "slopes":
                yield from (Slope(*common, *side) for side in _sides(shape.bounds))
            elif shape.kind == "bounds":
                yield from (OutputBound(*common, *side) for side in _sides(shape.bounds))
            elif shape.kind == "anchors":
                face = self._anchored_face(shape, columns[0], region)
                for side in _sides(shape.bounds):
                    yield Anchor(shape, columns, score, face, domain, *side)
            elif shape.kind == "dominates":
                if free := [column for column in columns if column not in signs]:
                    raise InputError(
                        f"`dominates` compares monotone features, and {domain.label(free[0])} has "
                        "no direction. List it under increasing or decreasing."
                    )
                yield Dominance(*common, tuple(signs[column] for column in columns))
            else:
                kind, sign = _INEQUALITIES[shape.kind]
                yield kind(*common, (sign,))

    def _anchored_face(self, shape: Shape, column: int, region: Domain) -> Domain:
        """The points of `region` with `column` moved to its anchor."""
        assert shape.at is not None
        for feature, sides in shape.where:
            low, high = with_infinities(sides)
            if column in self.domain.columns(feature) and not low <= shape.at <= high:
                raise InputError(
                    f"The anchor of feature {self.domain.label(column)} is at {shape.at:g}, which "
                    "`where` excludes. Give the anchor in Constraints of its own."
                )
        return region.with_column_at(column, shape.at)

    def _named(self, feature: Feature) -> Feature:
        """A table's column by its name, if it has one."""
        return feature if self.domain.layout else self.domain.feature(self.domain.index(feature))


def _sides(limits: Range) -> list[tuple[tuple[int], float]]:
    """The `signs` and `bound` of an inequality for each side that is not open."""
    sides = zip((1, -1), limits, strict=True)
    return [((sign,), sign * limit) for sign, limit in sides if limit is not None]
