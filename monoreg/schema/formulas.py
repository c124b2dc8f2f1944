"""Arithmetic on the codes of raw columns, as a tree that can be computed, bounded and exported."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from monoreg.errors import InputError, suggest

Interval = tuple[float, float]

_SYMBOLS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_LONGEST_FORMULA = 1000  # characters, which keeps the tree within Python's depth of recursion
_MOST_NODES = 500  # Formulas that use one another twice over would otherwise double in size.


@dataclass(frozen=True)
class Cell:
    """The code of the raw column at `position`."""

    position: int


@dataclass(frozen=True)
class Constant:
    """A number."""

    value: float


@dataclass(frozen=True)
class Operation:
    """One of + - * /. It is missing if an operand is missing, or if it divides by 0."""

    symbol: str
    left: Expression
    right: Expression


@dataclass(frozen=True)
class Clipped:
    """The nearest number from `low` to `high`. A missing operand stays missing."""

    operand: Expression
    low: float
    high: float


@dataclass(frozen=True)
class MissingIf:
    """The operand, but missing where `test` has one of the `values`."""

    operand: Expression
    test: Expression
    values: tuple[float, ...]


Expression = Cell | Constant | Operation | Clipped | MissingIf


def parse(formula: str, known: Mapping[str, Expression]) -> Expression:
    """The tree of a formula whose names are `known`. A name with other signs goes in backticks.

    >>> parse("`net pay` / 12", {"net pay": Cell(0)})
    Operation(symbol='/', left=Cell(position=0), right=Constant(value=12.0))
    """
    if len(formula) > _LONGEST_FORMULA:
        raise InputError(f"it has over {_LONGEST_FORMULA} characters. Shorten it.")
    # Each name becomes a string, so that Python's keywords can be names of columns too.
    name = r"`([^`]*)`|(?<![\w.])([^\W\d]\w*(?:\.\w+)*)"
    quoted = re.sub(name, lambda found: f"({found[1] or found[2]!r})", formula)
    try:
        expression = _from_python(ast.parse(quoted.strip(), mode="eval").body, known)
    except (SyntaxError, RecursionError):
        raise _not_arithmetic() from None
    if any(count > _MOST_NODES for count, _ in enumerate(walk(expression))):
        raise InputError(f"it has over {_MOST_NODES} terms. Shorten it.")
    return expression


def walk(expression: Expression) -> Iterator[Expression]:
    """The expression, and all that it is made of."""
    yield expression
    if isinstance(expression, Operation):
        yield from walk(expression.left)
        yield from walk(expression.right)
    elif isinstance(expression, Clipped | MissingIf):
        yield from walk(expression.operand)
    if isinstance(expression, MissingIf):
        yield from walk(expression.test)


def positions_in(expression: Expression) -> set[int]:
    """The raw columns that the expression reads."""
    return {each.position for each in walk(expression) if isinstance(each, Cell)}


def bounds(expression: Expression, ranges: Sequence[Interval]) -> Interval:
    """An interval that holds the expression's values, where each column lies in its range."""
    match expression:
        case Cell(position):
            return ranges[position]
        case Constant(value):
            return value, value
        case Clipped(operand, low, high):
            first, last = bounds(operand, ranges)
            return min(max(first, low), high), min(max(last, low), high)
        case MissingIf(operand):
            return bounds(operand, ranges)
    left, right = bounds(expression.left, ranges), bounds(expression.right, ranges)
    if expression.symbol == "+":
        return left[0] + right[0], left[1] + right[1]
    if expression.symbol == "-":
        return left[0] - right[1], left[1] - right[0]
    if expression.symbol == "/":
        right = _reciprocal(right)
    products = [a * b if a and b else 0.0 for a in left for b in right]  # 0 times infinity is 0
    return min(products), max(products)


def direction(expression: Expression, position: int, ranges: Sequence[Interval]) -> int | None:
    """1 if the expression never falls as a column rises, and -1 if it never rises.

    It is 0 if the expression does not move, and None if the ranges settle none of these. Unless it
    is None, the expression is missing either all along the column or nowhere along it.
    """
    match expression:
        case Cell():
            return int(expression.position == position)
        case Constant():
            return 0
        case Clipped(operand):
            return direction(operand, position, ranges)
        case MissingIf(operand, test):
            if position in positions_in(test) and not isinstance(test, Cell):
                return None  # A cell's own special codes stand apart from its order.
            return direction(operand, position, ranges)
    left = direction(expression.left, position, ranges)
    right = direction(expression.right, position, ranges)
    if expression.symbol in "+-":
        return _together(left, _times(right, 1 if expression.symbol == "+" else -1))
    left_bounds, right_bounds = bounds(expression.left, ranges), bounds(expression.right, ranges)
    if expression.symbol == "/":
        if right != 0 and right_bounds[0] <= 0 <= right_bounds[1]:
            return None
        right = _times(right, -1)
    return _together(_times(left, sign_of(right_bounds)), _times(right, sign_of(left_bounds)))


def sign_of(interval: Interval) -> int | None:
    """1 if the interval has no negative number, -1 if it has no positive one, and else None."""
    if interval[0] >= 0:
        return 1
    return -1 if interval[1] <= 0 else None


def _from_python(node: ast.expr, known: Mapping[str, Expression]) -> Expression:
    match node:
        case ast.Constant(str(name)):
            if name not in known:
                raise InputError(f"there is no column {name!r}. {suggest(name, known)}")
            return known[name]
        case ast.Constant(int(number) | float(number)) if abs(number) < 1e30:
            return Constant(float(number))
        case ast.UnaryOp(ast.USub(), operand):
            return Operation("-", Constant(0.0), _from_python(operand, known))
        case ast.UnaryOp(ast.UAdd(), operand):
            return _from_python(operand, known)
        case ast.BinOp(left, operator, right) if type(operator) in _SYMBOLS:
            operands = _from_python(left, known), _from_python(right, known)
            return Operation(_SYMBOLS[type(operator)], *operands)
    raise _not_arithmetic()


def _not_arithmetic() -> InputError:
    return InputError(
        "only columns, numbers, + - * / and parentheses are allowed. Put a name that has spaces "
        "or signs in backticks."
    )


def _reciprocal(interval: Interval) -> Interval:
    low, high = interval
    if low < 0 < high:
        return -math.inf, math.inf
    return 1 / high if high else -math.inf, 1 / low if low else math.inf


def _times(movement: int | None, factor_sign: int | None) -> int | None:
    if movement == 0:
        return 0
    return None if movement is None or factor_sign is None else movement * factor_sign


def _together(first: int | None, second: int | None) -> int | None:
    """The direction of the sum of two terms."""
    if first is None or second is None or first * second < 0:
        return None
    return first or second
