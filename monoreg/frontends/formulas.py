"""The columns of a design matrix that patsy or formulaic builds from a formula."""

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monoreg.ir.features import (
    ColumnFact,
    DescribedFeature,
    FeatureForm,
    Features,
    NotUnderstood,
    Rows,
    dense,
    opaque,
)

# A patsy `DesignInfo`, or a formulaic `ModelSpec`.
Design = Any

_RESCALINGS = ("I", "center", "scale", "standardize")
# Increasing functions, each with the least argument at which it is defined.
_INCREASING = {"exp": -np.inf, "log": 0.0, "log2": 0.0, "log10": 0.0, "log1p": -1.0, "sqrt": 0.0}


@dataclass(frozen=True)
class _Factor:
    """One factor of a term.

    Attributes:
        code: Python, in which a column is a name or `Q("its name")`.
        categories: its levels, if it is categorical.
        knots: those of a B-spline, with the first repeated once more than the degree.
    """

    code: str
    categories: Sequence[Any] | None
    knots: Sequence[float] | None


def columns_read(design: Design) -> list[str]:
    """The names that a formula looks up, apart from those of functions."""
    factors = (factor for _, factors in _terms(design) for factor in factors)
    return list(dict.fromkeys(name for each in factors for name in _names(ast.parse(each.code))))


def design_features(design: Design, given: Features, build: Callable[[Rows], Rows]) -> Features:
    """The columns of the matrix that `build` makes of a frame, by the formula of `design`."""
    positions = {str(name): k for k, name in enumerate(given.example.columns)}
    reader = _Reader(given, positions)
    described: dict[int, DescribedFeature] = {}
    for indices, factors in _terms(design):
        parts = [reader.factor(factor) for factor in factors]
        if not parts:  # The intercept.
            feature = DescribedFeature(frozenset([0]), FeatureForm.CONSTANT)
        elif len(parts) == 1:
            feature = parts[0]
        else:
            feature = opaque(parts, f"the term {':'.join(each.code for each in factors)}")
        described |= dict.fromkeys(indices, feature)
    return given.then(build, [described[k] for k in sorted(described)], reader.facts)


def _terms(design: Design) -> Iterator[tuple[Sequence[int], list[_Factor]]]:
    """Each term's columns in the matrix, and its factors."""
    if hasattr(design, "factor_infos"):
        for term, place in design.term_slices.items():
            factors = [_patsy_factor(design.factor_infos[each]) for each in term.factors]
            yield range(place.start, place.stop), factors
        return
    for term, indices in design.term_indices.items():
        variable = [each for each in term.factors if each.eval_method.value != "literal"]
        yield indices, [_formulaic_factor(each, design) for each in variable]


def _patsy_factor(info: Any) -> _Factor:
    transforms = info.state["transforms"].values()
    knots = next((each._all_knots for each in transforms if type(each).__name__ == "BS"), None)
    return _Factor(info.factor.code, info.categories, knots)


def _formulaic_factor(factor: Any, design: Design) -> _Factor:
    def letters(text: str) -> str:
        return "".join(filter(str.isalnum, text))

    state = design.encoder_state.get(factor.expr, (None, {}))[1]
    # formulaic keeps a transform's state under its code, in which it has respelled the names.
    states = [
        s for code, s in design.transform_state.items() if letters(code) == letters(factor.expr)
    ]
    knots = states[0].get("knots") if len(states) == 1 else None
    if factor.eval_method.value == "lookup":
        return _Factor(f"Q({factor.expr!r})", state.get("categories"), knots)
    pieces = factor.expr.split("`")
    code = "".join(f"Q({piece!r})" if k % 2 else piece for k, piece in enumerate(pieces))
    return _Factor(code, state.get("categories"), knots)


def _names(node: ast.AST) -> Iterator[str]:
    if (name := _column_name(node)) is not None:
        yield name
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func and _function_name(node)):
            yield from _names(child)


def _column_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Call(ast.Name(id="Q"), [ast.Constant(value=str(name))]):
            return name
    return None


def _function_name(call: ast.Call) -> str | None:
    match call.func:
        case ast.Name(id=name) | ast.Attribute(ast.Name(id="np" | "numpy"), name):
            return name
    return None


class _Reader:
    """Follows a factor's code from its column outwards. Each value is a set of one feature."""

    def __init__(self, given: Features, positions: Mapping[str, int]) -> None:
        self.given, self.positions = given, positions
        self.facts: list[ColumnFact] = []

    def factor(self, factor: _Factor) -> DescribedFeature:
        node, step = ast.parse(factor.code, mode="eval").body, f"the term {factor.code}"
        function = _function_name(node) if isinstance(node, ast.Call) else None
        is_wrapped = function in ("C", "bs", "poly")
        inner = self._value(node.args[0] if is_wrapped else node, step)  # type: ignore[attr-defined]
        if inner is None:
            read = [self.given[self.positions[n]] for n in _names(node) if n in self.positions]
            return opaque(read or self.given.described, step)
        if factor.categories is not None:
            self.facts += inner.as_categories(0, factor.categories, step)[1]
            return inner[0].after(FeatureForm.ARBITRARY, step)
        if function == "bs" and factor.knots is not None:
            degree = list(factor.knots).count(factor.knots[0]) - 1
            return inner.as_polynomial(0, degree, step, inner.cut_at(0, factor.knots))
        match node:
            case ast.Call(ast.Name(id="poly"), [_, ast.Constant(value=int(degree))]):
                return inner.as_polynomial(0, degree, step)
        return opaque([inner[0]], step) if is_wrapped else inner[0]

    def _value(self, node: ast.expr, step: str) -> Features | None:
        """The expression as one feature, or None if it is not understood."""
        if (name := _column_name(node)) is not None:
            if name not in self.positions:
                return None
            k = self.positions[name]
            return self.given.then(lambda frame: frame.iloc[:, [k]], [self.given[k]])
        match node:
            case ast.Call(args=[argument], keywords=[]) if inner := self._value(argument, step):
                return self._called(_function_name(node), inner, step)
            case ast.BinOp(left, operator, ast.Constant(value=int(number) | float(number))):
                return self._with_number(self._value(left, step), operator, number, step)
            case ast.BinOp(ast.Constant(value=int(n) | float(n)), ast.Add() | ast.Mult(), right):
                return self._with_number(self._value(right, step), node.op, n, step)
        return None

    def _called(self, function: str | None, inner: Features, step: str) -> Features | None:
        if function == "I":
            return inner
        if function in _RESCALINGS:
            # The mean and the scale are not repeated here, so no later step may cut at its values.
            rescaled = inner[0].after(FeatureForm.AFFINE, step)
            return replace(inner, described=[rescaled], compute=_not_repeated, example=None)
        if function not in _INCREASING:
            return None
        least = _INCREASING[function]
        feature = inner[0].after(FeatureForm.MONOTONE, step, inner.cut_at(0, [least]))
        return inner.then(lambda rows: getattr(np, function)(dense(rows)), [feature])

    def _with_number(
        self, inner: Features | None, operator: ast.operator, number: float, step: str
    ) -> Features | None:
        functions = {ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply}
        functions |= {ast.Div: np.divide, ast.Pow: np.power}
        if inner is None or type(operator) not in functions:
            return None
        if not isinstance(operator, ast.Pow):
            feature = inner[0].after(FeatureForm.AFFINE, step)
        elif isinstance(number, int):
            feature = inner.as_polynomial(0, number, step)
        else:
            feature = inner[0].after(FeatureForm.MONOTONE, step, inner.cut_at(0, [0.0]))
        return inner.then(lambda rows: functions[type(operator)](dense(rows), number), [feature])


def _not_repeated(rows: Rows) -> Rows:
    raise NotUnderstood("a function of a centred or scaled column in a formula is not understood")
