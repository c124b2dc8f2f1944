"""A model made ready for a check: how it is called, its domain, and its description."""

import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.tables.checking import check_features, check_predictions
from monoreg.checks.tables.domains.given_rows import domain_for, own_domain, without_refused_values
from monoreg.checks.tables.domains.pieces import PiecewiseFeatures
from monoreg.checks.tables.domains.points import box_of
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.checks.tables.scorer import Outputs, Scorer
from monoreg.errors import InputError
from monoreg.frontends.describing import describe
from monoreg.frontends.own import HasTerm, handed_over
from monoreg.frontends.registry import Model
from monoreg.ir.features import Features, NotUnderstood
from monoreg.ir.model import HasTableModel, TableModel
from monoreg.schema.column import Column
from monoreg.spec.claims import AnyConstraints, Claim, Claims
from monoreg.spec.constraints import DIRECTIONS, as_list
from monoreg.spec.domain import Domain
from monoreg.spec.shapes import Shape, feature_name

_EXAMPLE_ROWS = 8
_NEED_NUMBERS = ("convex", "concave", "slopes", "anchors")


class Direction(NamedTuple):
    """On `domain`, the output at `output` must move by `sign` as the column at `position` rises."""

    stated: Claim | Shape
    output: int
    position: int
    sign: int
    domain: TableDomain

    @property
    def column(self) -> Column:
        """What the column can hold there."""
        return self.domain.columns[self.position]


@dataclass(frozen=True, eq=False)
class Subject:
    """The model that is checked.

    Attributes:
        description: the model as data, unless `obstacle` says why it cannot be had.
        is_own: whether the constraints and the domain are those that the model states.
    """

    scorer: Scorer
    outputs: Outputs
    domain: TableDomain
    constraints: AnyConstraints
    description: TableModel | None = None
    obstacle: Obstacle | None = None
    is_own: bool = False
    _piecewise: dict[tuple[Features, TableDomain], PiecewiseFeatures] = field(default_factory=dict)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """The model's own outputs (rows, outputs) for rows of codes, in its own precision."""
        return self.scorer(self.domain.write(rows))

    def piecewise(self, features: Features, domain: TableDomain | None = None) -> PiecewiseFeatures:
        """A part's features on the domain, or on a part of it."""
        key = features, domain or self.domain
        if key not in self._piecewise:
            self._piecewise[key] = PiecewiseFeatures(*key)
        return self._piecewise[key]

    @cached_property
    def claims(self) -> Claims:
        """The constraints on the model's columns. Refuses one on a column that has no order."""
        claims = Claims(self.constraints, box_of(self.domain))
        for output in claims.outputs:
            self.outputs.index(output)
        measured = [f for shape in claims.shapes for f, _ in shape.where]
        measured += [f for s in claims.shapes if s.kind in _NEED_NUMBERS for f in s.features]
        ordered = [claim.feature for claim in claims.stated]
        ordered += [feature for shape in claims.shapes for feature in shape.features]
        for feature in (*ordered, *measured):
            column = self.domain.columns[claims.domain.index(feature)]
            if not column.is_ordered:
                raise InputError(
                    f"Column {feature!r} holds {list(column.shown(column.pieces()[0][:3]))}, which "
                    "have no order. Constrain a column of numbers, or an ordered Categorical."
                )
            if column.has_levels and feature in measured and not self.is_own:
                raise InputError(
                    f"Column {feature!r} holds no numbers. It can only have a direction."
                )
        return claims

    def directions(self) -> list[Direction]:
        """Each constraint that is a direction, on the whole domain or under a `where`."""
        index, place = self.claims.domain.index, self.outputs.index
        directions = [
            Direction(
                claim, place(claim.output), index(claim.feature), claim.direction, self.domain
            )
            for claim in self.claims.stated
        ]
        for shape in self.claims.shapes:
            if shape.kind in DIRECTIONS:
                position, sign = index(shape.features[0]), DIRECTIONS[shape.kind]
                directions.append(
                    Direction(shape, place(shape.output), position, sign, self.region(shape))
                )
        return directions

    def region(self, shape: Shape) -> TableDomain:
        """The part of the domain on which a shape must hold."""
        ranges = {self.claims.domain.index(feature): sides for feature, sides in shape.where}
        if (region := self.domain.within(ranges)) is None:
            raise InputError(f"No row of the domain has where={dict(shape.where)}. Widen it.")
        return region

    def checked(self, seed: int) -> "Subject":
        """The subject, with no description unless that repeats what the model does."""
        if self.description is None:
            return self
        random = np.random.default_rng(seed)
        try:
            with warnings.catch_warnings(action="ignore"):
                for features in dict.fromkeys(part.features for part in self.description.parts()):
                    check_features(self.piecewise(features), random)
                check_predictions(self.description, self.domain, self.scores, random)
        except Exception as error:  # A library that is new to a frontend may fail in any way.
            return replace(self, description=None, obstacle=_unread(error))
        return self


def open_table(
    model: Model,
    constraints: AnyConstraints | None,
    box: Domain | None,
    tables: Sequence[Any],
    **call: Any,
) -> Subject:
    """A model on the caller's box, or around some tables of rows. Prove only what is `checked`.

    A model that describes itself needs neither those nor constraints. `call` may hold `transform`,
    `args` and `kwargs`.
    """
    if constraints is None:
        return _own_subject(model, tables[0] if tables else None)
    scorer = Scorer.of(model, **call)
    try:
        if box is None and not tables and isinstance(scorer.model, HasTableModel):
            domain = own_domain(scorer.model, scorer.model.table_model().schema, None)
        else:
            domain = domain_for(scorer.model, box, tables)
        width = scorer(domain.write(domain.rows[:64])).shape[1]
    except InputError:
        raise
    except NotFittedError as error:
        raise InputError(f"The {type(scorer.model).__name__} is not fitted. Call fit.") from error
    except Exception as error:
        raise InputError(
            f"The model fails on the given rows: {str(error).strip()}\n"
            "Give rows with the columns and types that it was trained on."
        ) from error
    description, obstacle = _described(scorer, domain)
    if description is not None:
        domain = domain.as_stated_by_model(description.facts)
    stated = domain
    domain, narrowed = without_refused_values(stated, lambda rows: scorer(stated.write(rows)))
    if narrowed and obstacle is None:
        name = feature_name(domain.features[narrowed[0]])
        text = f"the model refuses some values of {name}, so only those in the rows were searched"
        obstacle = Obstacle(Cause.NOT_FINITE, text)
    if description is not None:
        description = None if obstacle else replace(description, schema=domain.schema)
    return Subject(
        scorer, scorer.outputs(width), domain, _for_codes(constraints), description, obstacle
    )


def _own_subject(model: Model, data: Any) -> Subject:
    own = handed_over(model) if isinstance(model, HasTableModel) else None
    if own is None or own.constraints is None:
        raise InputError("Say what to check: audit(model, constraints, data=rows).")
    constraints: AnyConstraints = own.constraints
    names = list(own.output_names or range(own.output.width))
    if len(names) > 1:
        constraints = dict.fromkeys(names, own.constraints)
    obstacle = _opaque(own)
    return Subject(
        Scorer(own.predict or model.predict, "__call__"),
        Outputs(names, own.subject),
        own_domain(model, own.schema, data),
        constraints,
        None if obstacle else own,
        obstacle,
        is_own=True,
    )


def _described(scorer: Scorer, domain: TableDomain) -> tuple[TableModel | None, Obstacle | None]:
    """Even a description with an opaque part may state something about the columns."""
    if scorer.method == "__call__" and not isinstance(scorer.model, HasTerm):
        return None, Obstacle(
            Cause.FUNCTION, "no proof was possible, since a function can only be searched"
        )
    try:
        with warnings.catch_warnings(action="ignore"):
            example = domain.write(domain.rows[:_EXAMPLE_ROWS])
            description = describe(scorer.model, scorer.method, domain.schema, example)
    except Exception as error:  # A library that is new to a frontend may fail in any way.
        return None, _unread(error)
    if scorer.transform is not None or scorer.has_arguments:
        text = "no proof was possible, since a transform or further arguments were given"
        return description, Obstacle(Cause.FUNCTION, text)
    return description, _opaque(description)


def _opaque(description: TableModel) -> Obstacle | None:
    if (part := description.opaque_part) is None:
        return None
    cause = Cause.PATCHED if part.is_patched else Cause.UNKNOWN_STEP
    return Obstacle(cause, f"no proof was possible, since {part.reason}")


def _unread(error: Exception) -> Obstacle:
    reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    if not isinstance(error, NotUnderstood):
        reason = f"reading the model failed: {reason}"
    return Obstacle(Cause.UNKNOWN_STEP, f"no proof was possible, since {reason}")


def _for_codes(constraints: AnyConstraints) -> AnyConstraints:
    """The constraints without the number of columns that `from_directions` notes.

    The search adds a column for each one that can be missing.
    """
    if isinstance(constraints, Mapping):
        return {output: _for_codes(each) for output, each in constraints.items()}  # type: ignore[misc]
    parts = [copy.copy(part) for part in as_list(constraints)]
    for part in parts:
        part.n_features = None
    return parts
