"""How the features that a final model reads are computed from the raw columns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from scipy import sparse

from monoreg.checks.external.schema import Schema


class Unreadable(Exception):
    """The model cannot be read for a proof. The message is a clause that says why."""


class Form(IntEnum):
    """What a feature does as its column rises. Each form includes those before it."""

    CONSTANT = 0
    SAME = 1
    AFFINE = 2
    MONOTONE = 3
    DISCRETE = 4  # Known only because the column has a finite list of levels.
    UNKNOWN = 5


@dataclass(frozen=True)
class Feature:
    """A function of the raw `columns`. Missing values aside, it has `form` between `breaks`.

    Attributes:
        step: for a form that is unknown, the step that is not understood.
    """

    columns: frozenset[int]
    form: Form = Form.SAME
    breaks: tuple[float, ...] = ()
    step: str = ""

    def then(self, form: Form) -> "Feature":
        """The feature after a step that acts on it alone."""
        return self if self.form == Form.CONSTANT else replace(self, form=max(self.form, form))


def unknown(features: Sequence[Feature], step: str) -> Feature:
    """What a step that is not understood may make of some features."""
    columns = frozenset().union(*(feature.columns for feature in features))
    return Feature(columns, Form.UNKNOWN, step=next((f.step for f in features if f.step), step))


def dense(matrix: Any) -> np.ndarray:
    """What a step returned, as float64 with NaN for a missing value."""
    if sparse.issparse(matrix):
        return matrix.toarray().astype(float)
    if hasattr(matrix, "iloc"):
        return matrix.to_numpy(float, na_value=np.nan)
    return np.asarray(matrix, float)


@dataclass(frozen=True, eq=False)
class Inputs:
    """Some features. `compute` gives their values for rows of codes, by the user's own steps."""

    schema: Schema
    features: Sequence[Feature]
    compute: Callable[[np.ndarray], Any]

    @classmethod
    def raw(cls, schema: Schema) -> "Inputs":
        """The columns themselves."""
        features = [Feature(frozenset([position])) for position in range(len(schema.columns))]
        return cls(schema, features, schema.write)

    def then(self, step: Callable[[Any], Any], features: Sequence[Feature]) -> "Inputs":
        """The `features` that one more step gives."""
        return Inputs(self.schema, features, lambda rows: step(self.compute(rows)))

    def matrix(self, rows: np.ndarray) -> np.ndarray:
        """(rows, features) values."""
        return dense(self.compute(rows))

    def along(self, codes: Mapping[int, np.ndarray]) -> np.ndarray:
        """A matrix in which row k has the k-th of the codes that are given for each column."""
        rows = np.tile(self.schema.rows[0], (max(map(len, codes.values()), default=1), 1))
        for position, each in codes.items():
            rows[: len(each), position] = each
        parts = np.array_split(rows, 1 + len(rows) * len(self.features) // (1 << 22))
        return np.concatenate([self.matrix(part) for part in parts])

    def source(self, feature: int) -> int | None:
        """The column that a feature is a known function of."""
        described = self.features[feature]
        return None if described.form == Form.UNKNOWN else min(described.columns)

    def of(self, position: int) -> list[int]:
        """The features that may depend on a column."""
        return [k for k, feature in enumerate(self.features) if position in feature.columns]

    def pieces(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the parts of a column on which each of its features has its form."""
        breaks = {value for k in self.of(position) for value in self.features[k].breaks}
        return self.schema.columns[position].pieces(breaks)

    def ends(self, position: int) -> np.ndarray:
        """The first and the last code of each piece, in turn."""
        return np.column_stack(self.pieces(position)).ravel()

    def directions(self, position: int) -> dict[int, int] | None:
        """Each feature that moves with a column, and which way, if that is so for any number."""
        column, which = self.schema.columns[position], self.of(position)
        if column.labels is not None or any(
            self.features[k].form > Form.AFFINE or self.features[k].breaks for k in which
        ):
            return None
        low, high = self.along({position: np.array([column.low, column.high])})
        signs = {
            k: 1 if self.features[k].form == Form.SAME else int(np.sign(high[k] - low[k]))
            for k in which
            if self.features[k].form != Form.CONSTANT
        }
        return signs if all(signs.values()) else None

    def check(self, random: np.random.Generator) -> None:
        """Tests on random points that each feature has the column and the form that were read."""
        width, known = len(self.schema.columns), range(len(self.features))
        one, other = (self.schema.scattered(24, random) for _ in range(2))
        sides = [np.arange(width) >> bit & 1 == 1 for bit in range(width.bit_length())]
        blocks = [one, other, *(np.where(side, other, one) for side in sides)]
        matrix = self.matrix(np.concatenate(blocks))
        if matrix.shape[1:] != (len(self.features),):
            raise Unreadable("its steps give another number of features than was read")
        first, second, *mixed = np.split(matrix, len(blocks))
        for side, values in zip(sides, mixed, strict=True):
            for chosen, expected in ((~side, first), (side, second)):
                which = [k for k in known if chosen[list(self.features[k].columns)].all()]
                if not np.allclose(values[:, which], expected[:, which], 1e-6, 1e-9, True):
                    raise Unreadable("a feature depends on another column than was read")
        self._check_forms(random)

    def _check_forms(self, random: np.random.Generator) -> None:
        schema = self.schema
        codes = {
            p: np.unique(np.r_[self.ends(p), schema.grid(p, 48), schema.uniform(p, 16, random)])
            for p, column in enumerate(schema.columns)
            if column.levels is None
        }
        matrix = self.along(codes)
        piece = {p: np.searchsorted(self.pieces(p)[0], each, "right") for p, each in codes.items()}
        for k, feature in enumerate(self.features):
            if (position := self.source(k)) is None or position not in codes:
                continue
            values = matrix[: len(codes[position]), k]
            if not np.isfinite(values).all():
                raise Unreadable("a step turns some numbers of the domain into NaN or infinity")
            for number in np.unique(piece[position]):
                steps = np.diff(values[piece[position] == number])
                moves = steps[np.abs(steps) > 1e-6 * np.ptp(values)]
                if len(set(np.sign(moves))) > (feature.form != Form.CONSTANT):
                    raise Unreadable("a step does not keep the order of the numbers that it gets")
