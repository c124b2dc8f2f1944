"""Columns that are computed from raw ones, such as a loan over an income.

Constraints are about the raw columns. A derived column gets the direction that they force on it,
and is computed so that this direction holds for any cells at all, not only for those of training.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.encoding.columns import ColumnEncoder, ExposureEncoder, NumberEncoder
from monoreg.encoding.fitting import fit_number_encoder
from monoreg.encoding.roles import ColumnRole
from monoreg.errors import InputError
from monoreg.schema.cells import LARGEST_NUMBER
from monoreg.schema.formulas import (
    Cell,
    Clipped,
    Constant,
    Expression,
    Interval,
    MissingIf,
    Operation,
    bounds,
    direction,
    parse,
    positions_in,
    sign_of,
    walk,
)
from monoreg.schema.inference import ColumnHints, learn_column

# A constrained divisor stays this far from 0, which sends the ratio to the end of its range.
_LEAST_DIVISOR = 1 / LARGEST_NUMBER
_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "+": torch.add,
    "-": torch.sub,
    "*": torch.mul,
    "/": torch.div,
}


@dataclass(frozen=True)
class DerivedColumn:
    """A column that is not in the table, but computed from it.

    Attributes:
        formula: What the user wrote.
        encoder: Encodes the computed number.
        expression: Computes it from the raw codes, with the guards that keep its direction.
        signs: For each raw column that it reads, by position: 1 if it never falls as that column
            rises, -1 if it never rises, and None if that is not known.
    """

    formula: str
    encoder: NumberEncoder
    expression: Expression
    signs: Mapping[int, int | None]


def fit_derived(
    formulas: Mapping[str, str], raw: Sequence[ColumnEncoder], codes: np.ndarray, weight: np.ndarray
) -> tuple[DerivedColumn, ...]:
    """The derived columns, with ranges from the training `codes` and directions from `raw`."""
    derived = []
    for name, written in _parse_all(formulas, raw).items():
        guarded, signs = _guarded(written, raw)
        forced = _forced_direction(name, signs, raw)
        # In `written`, a zero divisor is missing, so it does not stretch the range.
        values = compute(_without_special_codes(written, raw), torch.from_numpy(codes)).numpy()
        scored = compute(guarded, torch.from_numpy(codes)).numpy()
        if np.isnan(values).all():
            raise InputError(
                f"The derived column {name!r} is missing in every row. Check its formula."
            )
        values = np.where(
            np.isnan(values), scored.clip(np.nanmin(values), np.nanmax(values)), values
        )
        hints = ColumnHints(constrained=True)
        column, values = learn_column(pd.Series(values, name=name), hints)
        role = ColumnRole(forced, shape=None, curvature=0, is_exposure=False, hints=hints)
        encoder = fit_number_encoder(column, role, values, weight)
        derived.append(DerivedColumn(formulas[name], encoder, guarded, signs))
    return tuple(derived)


def rebuild_derived(
    formulas: Mapping[str, str], encoders: Sequence[NumberEncoder], raw: Sequence[ColumnEncoder]
) -> tuple[DerivedColumn, ...]:
    """The derived columns of a stored model, which holds their formulas and encoders."""
    written = _parse_all(formulas, raw)
    return tuple(
        DerivedColumn(formulas[encoder.name], encoder, *_guarded(written[encoder.name], raw))
        for encoder in encoders
    )


def compute(expression: Expression, codes: Tensor) -> Tensor:
    """The expression's value for each row of float64 codes. It can be traced and exported."""
    match expression:
        case Cell(position):
            return codes[:, position]
        case Constant(value):
            return torch.zeros_like(codes[:, 0]) + _exact(value, codes)
        case Clipped(operand, low, high):
            values = compute(operand, codes)
            # Comparisons keep NaN, which some runtimes' minimum and maximum do not.
            values = torch.where(values < _exact(low, codes), _exact(low, codes), values)
            return torch.where(values > _exact(high, codes), _exact(high, codes), values)
        case MissingIf(operand, test, special):
            values, tested = compute(operand, codes), compute(test, codes)
            for code in special:
                values = torch.where(tested == _exact(code, codes), math.nan, values)
            return values
    left, right = compute(expression.left, codes), compute(expression.right, codes)
    if expression.symbol == "/":
        right = torch.where(right == 0, math.nan, right)
    return _OPERATIONS[expression.symbol](left, right)


def _exact(value: float, like: Tensor) -> Tensor:
    """A float64 constant. The ONNX exporter would round a Python number to float32."""
    return like.new_tensor([value])


def _parse_all(formulas: Mapping[str, str], raw: Sequence[ColumnEncoder]) -> dict[str, Expression]:
    """Each formula's tree over raw columns. A formula may use the ones before it."""
    if not isinstance(formulas, Mapping) or not all(
        isinstance(each, str) for pair in formulas.items() for each in pair
    ):
        raise InputError(f"derived is {formulas!r}. Write derived={{'burden': 'loan / income'}}.")
    known: dict[str, Expression] = {each.name: Cell(place) for place, each in enumerate(raw)}
    for name, formula in formulas.items():
        if name in known:
            raise InputError(
                f"The derived column {name!r} is in the table too. Leave it out of the table: the "
                "model computes it."
            )
        try:
            known[name] = parse(formula, known)
            _check_operands([raw[position] for position in sorted(positions_in(known[name]))])
        except InputError as error:
            raise InputError(f"Cannot derive {name!r} as {formula[:100]!r}: {error}") from None
    return {name: known[name] for name in formulas}


def _check_operands(operands: Sequence[ColumnEncoder]) -> None:
    if not operands:
        raise InputError("it reads no column.")
    for each in operands:
        if each.column.has_levels:
            raise InputError(f"{each.name!r} holds levels, and not numbers.")
        if isinstance(each, ExposureEncoder):
            raise InputError(
                f"the prediction must stay proportional to the exposure {each.name!r}."
            )
        if each.shape or each.curvature:
            shape = each.shape or ("convex" if each.curvature > 0 else "concave")
            raise InputError(
                f"the model could then not keep {each.name!r} {shape}. Drop one of them."
            )


def _guarded(
    written: Expression, raw: Sequence[ColumnEncoder]
) -> tuple[Expression, dict[int, int | None]]:
    """The expression as it is scored, and its direction along each column that it reads.

    The direction of a product or a ratio depends on the signs of its operands. So if it reads a
    constrained column, each operand is clipped to its training range, where the signs are known.
    """
    operands = sorted(positions_in(written))
    constrained = {position for position in operands if raw[position].direction}
    if not constrained:
        return _without_special_codes(written, raw), dict.fromkeys(operands)
    ranges = [(each.column.low, each.column.high) for each in raw]

    def guard(expression: Expression) -> Expression:
        if isinstance(expression, Cell):
            return Clipped(_without_special_codes(expression, raw), *ranges[expression.position])
        if not isinstance(expression, Operation):
            return expression
        left, right = guard(expression.left), guard(expression.right)
        if expression.symbol == "/" and constrained & positions_in(right):
            right = _away_from_zero(right, bounds(right, ranges))
        return Operation(expression.symbol, left, right)

    guarded = guard(written)
    for each in walk(written):  # Clipping must not hide that a free divisor is 0.
        if not isinstance(each, Operation) or each.symbol != "/":
            continue
        in_divisor = positions_in(each.right)
        if in_divisor and not constrained & in_divisor:
            guarded = MissingIf(guarded, each.right, (0.0,))
    signs = {p: direction(guarded, p, ranges) if p in constrained else None for p in operands}
    return guarded, signs


def _away_from_zero(divisor: Expression, interval: Interval) -> Expression:
    """A divisor that cannot be 0, where a missing ratio would break a column's order."""
    if 0 not in interval:
        return divisor
    if sign_of(interval) == 1:
        return Clipped(divisor, _LEAST_DIVISOR, math.inf)
    return Clipped(divisor, -math.inf, -_LEAST_DIVISOR)


def _without_special_codes(expression: Expression, raw: Sequence[ColumnEncoder]) -> Expression:
    """The expression, missing where a cell has a special code, which is no quantity."""
    for position in sorted(positions_in(expression)):
        if special := raw[position].column.special:
            expression = MissingIf(expression, Cell(position), special)
    return expression


def _forced_direction(
    name: str, signs: Mapping[int, int | None], raw: Sequence[ColumnEncoder]
) -> int:
    """The direction along the derived column that keeps those of all its raw columns."""
    forced_by: dict[int, str] = {}
    for position, sign in signs.items():
        operand = raw[position]
        if operand.direction and sign is None:
            raise InputError(
                f"The derived column {name!r} may both rise and fall with {operand.name!r} within "
                "the columns' ranges, so that constraint could not be kept. Rewrite it so that "
                f"{operand.name!r} stands once, and no factor or divisor changes its sign."
            )
        if operand.direction and sign:
            forced_by.setdefault(operand.direction * sign, operand.name)
    if len(forced_by) > 1:
        raise InputError(
            f"The derived column {name!r} would have to be increasing for {forced_by[1]!r}, and "
            f"decreasing for {forced_by[-1]!r}. Leave it out, or drop one of the two constraints."
        )
    return next(iter(forced_by), 0)
