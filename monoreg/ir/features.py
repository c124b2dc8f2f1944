"""The inputs of a part of a model, each described as a function of the raw columns.

A feature's values always come from the model's own preprocessing steps, so they have the model's
own rounding. The description says only what a prover cannot learn by calling those steps: which
columns a feature depends on, and what it does between the points at which it was called.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from scipy import sparse

from monoreg.encoding.encoding import Encoding

# Rows in the form in which some model or step takes them: a DataFrame, an array or a sparse matrix.
Rows = Any


class NotUnderstood(Exception):
    """A model cannot be described for a proof. The message is a clause that says why."""


class FeatureForm(IntEnum):
    """What a feature does between two of its cuts, as its column rises."""

    CONSTANT = 0
    AFFINE = 1
    MONOTONE = 2  # It never falls, or it never rises.
    POLYNOMIAL = 3
    ARBITRARY = 4  # Any function of one column. It is known if the column's values can be listed.
    SUM = 5  # A weighted sum of features of the forms above, from any columns.
    OPAQUE = 6  # Any function of its columns.


@dataclass(frozen=True, eq=False)
class Cut:
    """The places at which an earlier feature crosses some `values`, and a form may be broken.

    They are stated in the units in which the step compares them. The audit traces them back to
    the raw column, in that column's own precision. A needless cut does no harm.
    """

    features: Features
    index: int
    values: tuple[float, ...]


@dataclass(frozen=True, eq=False)
class DescribedFeature:
    """One input, as a function of the raw `columns`. Missing cells and special codes stand apart.

    Attributes:
        cuts: where `form` may be broken, in the order of the steps that make them.
        is_raw: whether it is the cell itself, but for a mark that an imputer has replaced.
        degree, argument: a polynomial is one in the monotone feature `argument`, which is given
            with its index, or in the raw column if that is None.
        summands: the features that a sum is made of.
        signs: for some columns of an opaque feature, +1 if it never falls as that column rises,
            -1 if it never rises, and 0 if it never moves, whatever the other columns hold.
        step: the step that gave it a form beyond monotone, as a verdict names it.
    """

    columns: frozenset[int]
    form: FeatureForm
    cuts: tuple[Cut, ...] = ()
    is_raw: bool = False
    degree: int = 1
    argument: tuple[Features, int] | None = None
    summands: tuple[DescribedFeature, ...] = ()
    signs: Mapping[int, int] = field(default_factory=dict)
    step: str = ""

    @property
    def column(self) -> int | None:
        """The one column that it is a known function of."""
        return None if self.form >= FeatureForm.SUM else min(self.columns)

    def after(self, form: FeatureForm, step: str, cut: Cut | None = None) -> DescribedFeature:
        """What a step makes of it, if the step has `form` between the values of `cut`."""
        changed = replace(self, is_raw=False, signs={})
        if self.form in (FeatureForm.CONSTANT, FeatureForm.ARBITRARY, FeatureForm.OPAQUE):
            return changed
        if form == FeatureForm.AFFINE and cut is None:
            return changed
        if self.form == FeatureForm.SUM:
            return opaque([self], step)
        if self.form == FeatureForm.POLYNOMIAL or form == FeatureForm.ARBITRARY:
            return DescribedFeature(self.columns, FeatureForm.ARBITRARY, step=step)
        cuts = self.cuts if cut is None else (*self.cuts, cut)
        return DescribedFeature(
            self.columns, form if form == FeatureForm.CONSTANT else max(self.form, form), cuts
        )


def opaque(features: Iterable[DescribedFeature], step: str) -> DescribedFeature:
    """What a step that is not understood may make of some features."""
    features = list(features)
    columns = frozenset().union(*(feature.columns for feature in features))
    first_cause = next((each.step for each in features if each.form == FeatureForm.OPAQUE), step)
    return DescribedFeature(columns, FeatureForm.OPAQUE, step=first_cause)


@dataclass(frozen=True)
class ColumnFact:
    """What a model states about the raw column at `position`, which the rows alone do not show.

    Attributes:
        categories: it takes the cells as categories, and knows these.
        order: the order in which it was told to rank the levels.
        special: cells that it was told stand outside the order.
    """

    position: int
    categories: tuple[Any, ...] | None = None
    order: tuple[Any, ...] | None = None
    special: tuple[Any, ...] = ()


@dataclass(frozen=True, eq=False)
class Features:
    """The features after some of a model's steps.

    Attributes:
        compute: runs those steps on raw rows, and returns what the last of them returns.
        example: what they return for a few rows. A form holds for its dtype and its sparsity.
        facts: what the steps state about the raw columns.
        encoding: for monoreg's own models, the encoding whose inputs these are. A backend can
            write it out, and it scores any number as the nearest one in its column's range.
        code_of: for monoreg's own models, the column whose code is the one feature.
    """

    described: Sequence[DescribedFeature]
    compute: Callable[[Rows], Rows]
    example: Rows = field(default=None, repr=False)
    facts: tuple[ColumnFact, ...] = ()
    encoding: Encoding | None = field(default=None, repr=False)
    code_of: int | None = None

    def __len__(self) -> int:
        return len(self.described)

    def __getitem__(self, index: int) -> DescribedFeature:
        return self.described[index]

    @property
    def is_sparse(self) -> bool:
        """Whether the steps return a sparse matrix, whose zeros the next step may skip."""
        return sparse.issparse(self.example)

    def then(
        self,
        step: Callable[[Rows], Rows],
        described: Sequence[DescribedFeature] | None = None,
        facts: Iterable[ColumnFact] = (),
    ) -> Features:
        """The features after one more step. By default it leaves their forms as they are."""
        return Features(
            self.described if described is None else described,
            lambda rows: step(self.compute(rows)),
            None if self.example is None else step(self.example),
            (*self.facts, *facts),
        )

    def matrix(self, rows: Rows, indices: Sequence[int] | None = None) -> np.ndarray:
        """The float64 values (rows, features) of all the features, or of some."""
        return dense(self.compute(rows), indices)

    def of_column(self, position: int) -> list[int]:
        """The features that may depend on a raw column."""
        return [k for k, feature in enumerate(self.described) if position in feature.columns]

    def cut_at(self, index: int, thresholds: Iterable[float]) -> Cut:
        """The cut for a step that compares a feature with some numbers, in float32 or float64."""
        exact = np.array([each for each in thresholds if np.isfinite(each)], float)
        with np.errstate(over="ignore"):
            single = exact.astype(np.float32)
        above_single = np.nextafter(single, np.float32(np.inf))
        values = np.concatenate(
            [
                exact,
                np.nextafter(exact, np.inf),
                least_rounding_to(single.astype(float)),
                least_rounding_to(above_single.astype(float)),
            ]
        )
        return Cut(self, index, tuple(np.unique(values[np.isfinite(values)]).tolist()))

    def as_categories(
        self, index: int, known: Iterable[Any], step: str
    ) -> tuple[DescribedFeature, list[ColumnFact]]:
        """A feature after a step that looks its value up among `known`, and what that states.

        A raw column that is looked up is a column of categories. A number that earlier steps have
        computed, such as a bin, says nothing about the values that its column can hold.
        """
        feature, known = self[index], tuple(known)
        numbers = [each for each in known if isinstance(each, int | float | np.number)]
        if feature.form <= FeatureForm.MONOTONE and (numbers or not known):
            looked_up = feature.after(
                FeatureForm.CONSTANT, step, self.cut_at(index, map(float, numbers))
            )
        else:
            looked_up = feature.after(FeatureForm.ARBITRARY, step)
        facts = [ColumnFact(min(feature.columns), categories=known)] if feature.is_raw else []
        return looked_up, facts

    def as_polynomial(
        self, index: int, degree: int, step: str, cut: Cut | None = None
    ) -> DescribedFeature:
        """A feature after a step that is a polynomial of it between the values of `cut`."""
        feature = self[index]
        if feature.form == FeatureForm.CONSTANT:
            return feature.after(FeatureForm.CONSTANT, step)
        if feature.form > FeatureForm.MONOTONE:
            return feature.after(FeatureForm.ARBITRARY, step)
        cuts = feature.cuts if cut is None else (*feature.cuts, cut)
        argument = None if feature.form == FeatureForm.AFFINE else (self, index)
        return DescribedFeature(
            feature.columns,
            FeatureForm.POLYNOMIAL,
            cuts,
            degree=degree,
            argument=argument,
            step=step,
        )

    def as_sum(self, step: str) -> DescribedFeature:
        """A weighted sum of all the features."""
        summands: list[DescribedFeature] = []
        for index, feature in enumerate(self.described):
            if feature.form == FeatureForm.OPAQUE:
                summands.append(replace(feature, signs={}))
            elif feature.form == FeatureForm.SUM:
                summands += feature.summands
            elif feature.form == FeatureForm.MONOTONE:
                # All the sums hold the same curve, so its multiples may offset one another.
                summands.append(self.as_polynomial(index, 1, step))
            else:
                summands.append(feature)
        columns = frozenset().union(*(feature.columns for feature in summands))
        return DescribedFeature(
            columns, FeatureForm.SUM, summands=tuple(dict.fromkeys(summands)), step=step
        )


def dense(rows: Rows, indices: Sequence[int] | None = None) -> np.ndarray:
    """What a step returned, or some columns of it, as float64 with NaN for a missing value."""
    chosen = slice(None) if indices is None else list(indices)
    if sparse.issparse(rows):
        return rows.tocsc()[:, chosen].toarray().astype(float)
    if hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    if hasattr(rows, "iloc") and rows.ndim == 2:
        return rows.iloc[:, chosen].to_numpy(float, na_value=np.nan)
    array = np.asarray(rows)
    return array.reshape(len(array), -1)[:, chosen].astype(float)


def least_rounding_to(limits: np.ndarray) -> np.ndarray:
    """The least float64 numbers that are not below `limits` once they are rounded to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        near = limits.astype(np.float32)
        above = np.where(near < limits, np.nextafter(near, np.float32(np.inf)), near)
        middle = (above.astype(float) + np.nextafter(above, np.float32(-np.inf))) / 2
        least = np.where(middle.astype(np.float32) == above, middle, np.nextafter(middle, np.inf))
    return np.where(np.isfinite(limits), least, limits)
