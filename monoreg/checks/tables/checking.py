"""Tests a description against the model itself, before anything is proved from it.

A proof rests on what the frontend knows, and not on these samples. They catch a frontend that is
wrong about a library, such as one newer than it.
"""

from collections.abc import Callable

import numpy as np

from monoreg.checks.tables.domains.pieces import PiecewiseFeatures, whole_numbers
from monoreg.checks.tables.domains.table_domain import TableDomain, uniform
from monoreg.ir.features import FeatureForm, NotUnderstood
from monoreg.ir.model import TableModel
from monoreg.ir.terms import check_agreement

_COMPARED_ROWS = 256  # Of the user's, and as many scattered points.
_MIXED_ROWS = 24
_ROUNDING = 1e-6  # Of a feature's range. A smaller move says nothing of its form.


def check_predictions(
    description: TableModel,
    domain: TableDomain,
    score: Callable[[np.ndarray], np.ndarray],
    random: np.random.Generator,
) -> None:
    """Raises `NotUnderstood` unless the description gives the model's own predictions."""
    rows = np.r_[domain.sample(_COMPARED_ROWS, random), domain.scattered(_COMPARED_ROWS, random)]
    check_agreement(description.evaluate(domain.write(rows)), score(rows))


def check_features(features: PiecewiseFeatures, random: np.random.Generator) -> None:
    """Raises `NotUnderstood` unless each feature has the columns and the form that it states."""
    _check_columns(features, random)
    _check_forms(features, random)
    _check_signs(features, random)


def _check_columns(piecewise: PiecewiseFeatures, random: np.random.Generator) -> None:
    """Mixes two sets of rows, so that any two columns are once taken from different sets."""
    domain, described = piecewise.domain, piecewise.features.described
    one, other = (domain.scattered(_MIXED_ROWS, random) for _ in range(2))
    positions = np.arange(len(domain.columns))
    sides = [positions >> bit & 1 == 1 for bit in range(len(positions).bit_length())]
    blocks = [one, other, *(np.where(side, other, one) for side in sides)]
    matrix = piecewise.matrix(np.concatenate(blocks))
    if matrix.shape[1:] != (len(described),):
        raise NotUnderstood("its steps give another number of features than was read")
    first, second, *mixed = np.split(matrix, len(blocks))
    allowed = 10 * _ROUNDING * np.abs(np.nan_to_num(matrix, posinf=0, neginf=0)).max(0)

    def agree(found: np.ndarray, expected: np.ndarray) -> np.ndarray:
        return np.isclose(found, expected, 0, allowed, equal_nan=True).all(0)

    if not agree(piecewise.matrix(one[::-2]), first[::-2]).all():
        raise NotUnderstood("a step gives a row features that depend on the other rows")
    for side, values in zip(sides, mixed, strict=True):
        for chosen, expected in ((~side, first), (side, second)):
            is_unchanged = [chosen[list(feature.columns)].all() for feature in described]
            if not agree(values, expected)[is_unchanged].all():
                raise NotUnderstood("a feature depends on another column than was read")


def _check_forms(piecewise: PiecewiseFeatures, random: np.random.Generator) -> None:
    domain, features, codes = piecewise.domain, piecewise.features, {}
    for position, column in enumerate(domain.columns):
        if piecewise.of_column(position) and not piecewise.is_listed(position):
            listed = whole_numbers(column) if column.high - column.low < 256 else None
            drawn = np.r_[domain.grid(position, 48), uniform(column, 16, random)]
            codes[position] = np.union1d(
                piecewise.ends(position), drawn if listed is None else listed
            )
    matrix = piecewise.along(codes)
    for position, each in codes.items():
        which = [
            k for k in piecewise.of_column(position) if features[k].form <= FeatureForm.MONOTONE
        ]
        values = matrix[: len(each), which]
        if np.isinf(values).any():
            raise NotUnderstood("a step turns some numbers of the domain into infinity")
        may_move = np.array([features[k].form != FeatureForm.CONSTANT for k in which], bool)
        least_move = _ROUNDING * np.ptp(np.nan_to_num(values), axis=0)
        for piece in np.split(values, np.searchsorted(each, piecewise.pieces(position)[0][1:])):
            steps = np.diff(piece, axis=0)
            rises, falls = (steps > least_move).any(0), (steps < -least_move).any(0)
            if (np.isnan(piece).any(0) != np.isnan(piece).all(0)).any():
                raise NotUnderstood("a step turns some numbers of the domain into NaN")
            if (rises & falls).any() or ((rises | falls) & ~may_move).any():
                raise NotUnderstood("a step does not keep the order of the numbers that it gets")


def _check_signs(piecewise: PiecewiseFeatures, random: np.random.Generator) -> None:
    domain = piecewise.domain
    for position, column in enumerate(domain.columns):
        if signs := piecewise.stated_signs(position):
            rows = domain.scattered(_MIXED_ROWS, random).repeat(2, axis=0)
            pairs = np.sort(uniform(column, len(rows), random).reshape(-1, 2))
            rows[:, position] = pairs.ravel()
            values = piecewise.matrix(rows)[:, list(signs)]
            moves = np.sign(values[1::2] - values[::2])
            if ((moves != 0) & (moves != list(signs.values()))).any():
                raise NotUnderstood("a feature does not move in the direction that it states")
