"""Models that describe themselves, as monoreg's estimators do, and the pieces that they use."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Protocol, runtime_checkable

import numpy as np
from torch import nn

from monoreg.encoding.encoding import Encoding
from monoreg.frontends.registry import (
    SCORING_METHODS,
    SELF_DESCRIBING,
    Call,
    Model,
    frontend,
    library_of,
    model_name,
)
from monoreg.ir.features import (
    ColumnFact,
    Cut,
    DescribedFeature,
    FeatureForm,
    Features,
    NotUnderstood,
    Rows,
    dense,
)
from monoreg.ir.links import class_probabilities, product, selected
from monoreg.ir.model import TableModel
from monoreg.ir.parts import LinearPart, ModulePart, OpaquePart
from monoreg.ir.terms import Term
from monoreg.probing.patches import find_patch
from monoreg.schema.column import Column

ReadCodes = Callable[[Rows], np.ndarray]


@runtime_checkable
class HasTerm(Protocol):
    """A predictor that is not one plain module, and says what it is made of."""

    def as_term(self, features: Features, width: int) -> Term:
        """Its `width` outputs for these inputs."""


def encoded_features(encoding: Encoding, read: ReadCodes) -> Features:
    """The inputs that an encoding gives, where `read` turns raw rows into its codes."""
    described, raw_names = [], set(encoding.schema.names)
    for each in encoding.inputs:
        if each.column not in raw_names:
            sources = encoding.sources(each)
            signs = {position: sign for position, sign in sources.items() if sign is not None}
            step = f"the derived column {each.column!r}"
            described.append(
                DescribedFeature(frozenset(sources), FeatureForm.OPAQUE, signs=signs, step=step)
            )
            continue
        position = encoding.schema.position(each.column)
        if not encoding.schema[position].is_ordered:
            form = FeatureForm.ARBITRARY
        else:  # A flag is set only by a missing cell or a special code, which stand apart.
            form = FeatureForm.MONOTONE if each.kind == "value" else FeatureForm.CONSTANT
        described.append(DescribedFeature(frozenset([position]), form))

    def compute(rows: Rows) -> np.ndarray:
        return encoding.expand_rows(read(rows)).numpy()

    return Features(described, compute, encoding=encoding)


def describe_predictor(predictor: object, features: Features, width: int) -> Term:
    """What a predictor with `width` outputs makes of the inputs of an encoding."""
    if isinstance(predictor, HasTerm):
        if patch := find_change(predictor, "as_term", ("forward", "__call__")):
            return OpaquePart(features, patch, width, is_patched=True)
        return predictor.as_term(features, width)
    if isinstance(predictor, nn.Module):
        box = None if features.encoding is None else features.encoding.domain
        return ModulePart(features, predictor, width, box)
    return OpaquePart(features, f"{model_name(predictor)} is not understood", width)


def with_exposure(rate: Term, position: int, read: ReadCodes) -> Term:
    """A rate above 0, times the column at `position`, whose numbers are above 0 too."""
    features = Features(
        [DescribedFeature(frozenset([position]), FeatureForm.AFFINE)],
        lambda rows: read(rows)[:, [position]],
        code_of=position,
    )
    return product(rate, LinearPart(features, np.ones((1, 1)), np.zeros(1)))


def find_change(model: object, description: str, methods: tuple[str, ...]) -> str | None:
    """A clause that names a method which comes from elsewhere than the model's description does.

    A subclass that scores in its own way, but inherits the description, is not what it describes.
    """
    author = next((each for each in type(model).__mro__ if description in vars(each)), type(model))
    libraries = (author.__module__.partition(".")[0], "sklearn", "torch")
    return find_patch(model, libraries, (description, *methods))


def handed_over(model: Model) -> TableModel:
    """The description that a model gives of itself, opaque if the model has been changed."""
    described = model.table_model()
    if patch := find_change(model, "table_model", (*SCORING_METHODS, "response")):
        width = described.output.width
        output = OpaquePart(described.parts()[0].features, patch, width, is_patched=True)
        return replace(described, output=output)
    return described


@frontend("monoreg", SELF_DESCRIBING)
def _self_describing(model: Model, call: Call) -> Term:
    """The model on rows that are not described by its own schema, or after other steps."""
    own = handed_over(model)
    if len(call.features) != len(own.schema):
        raise NotUnderstood(f"{model_name(model, call.label)} gets columns that it does not read")
    output = own.output.with_features(_Substitution(own, call.features, model_name(model)).features)
    classes = library_of(model).classes(model)
    if classes is None:
        return output
    if call.method != "predict_proba" or len(classes) != 2:
        raise NotUnderstood(f"the {call.method} of {model_name(model)} is not understood")
    is_second = getattr(model, "positive_class_", classes[1]) == classes[1]
    return selected(class_probabilities(output), [0, 1] if is_second else [1, 0])


@frontend("monoreg", "BoostedTrees")
def _bare_predictor(model: Model, call: Call) -> Term:
    """A predictor by itself, which rounds its inputs to float32 as an encoding would."""
    rounded = call.features.then(lambda rows: dense(rows).astype(np.float32))
    return describe_predictor(model, rounded, 1)


class _Substitution:
    """Puts the features that a model is given in the place of its own raw columns."""

    def __init__(self, own: TableModel, given: Features, name: str) -> None:
        self.given, self.name = given, name
        self.facts = list(given.facts)
        self.columns = [self._code(index, column) for index, column in enumerate(own.schema)]
        self.features = cache(self._features)

    def _code(self, index: int, column: Column) -> DescribedFeature:
        """The code of one of the model's columns, as a function of the raw ones."""
        feature = self.given[index]
        if column.has_levels:
            if feature.is_raw:
                self.facts.append(_levels_of(column, min(feature.columns)))
            return feature.after(FeatureForm.ARBITRARY, self.name)
        if not column.special:
            return feature
        if feature.is_raw:
            self.facts.append(ColumnFact(min(feature.columns), special=column.special))
            return feature
        return feature.after(
            FeatureForm.AFFINE, self.name, self.given.cut_at(index, column.special)
        )

    def _features(self, inner: Features) -> Features:
        return Features(
            [self._feature(each) for each in inner.described],
            lambda rows: inner.compute(self.given.compute(rows)),
            facts=tuple(self.facts),
        )

    def _is_passed_on(self, index: int) -> bool:
        """Whether the model gets a raw column as it is, in its own place and nowhere else."""
        feature = self.columns[index]
        return feature.is_raw and not feature.cuts and self.given.of_column(index) == [index]

    def _feature(self, inner: DescribedFeature) -> DescribedFeature:
        if inner.form > FeatureForm.ARBITRARY:
            columns = frozenset().union(*(self.columns[k].columns for k in inner.columns))
            signs = {k: sign for k, sign in inner.signs.items() if self._is_passed_on(k)}
            return DescribedFeature(
                columns, FeatureForm.OPAQUE, signs=signs, step=inner.step or self.name
            )
        outer = self.columns[min(inner.columns)]
        if inner.form > FeatureForm.MONOTONE:
            return outer.after(FeatureForm.ARBITRARY, inner.step or self.name)
        for cut in inner.cuts:
            moved = Cut(self.features(cut.features), cut.index, cut.values)
            outer = outer.after(FeatureForm.AFFINE, self.name, moved)
        return outer.after(inner.form, self.name)


def _levels_of(column: Column, position: int) -> ColumnFact:
    if not column.is_ordered:
        return ColumnFact(position, categories=column.levels)
    in_order = int(column.high) + 1
    return ColumnFact(position, column.levels, column.levels, column.levels[in_order:])
