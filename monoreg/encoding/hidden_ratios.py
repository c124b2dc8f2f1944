"""Finding a free column that is only a ratio or a product of a constrained one and another.

The guarantee holds with the other columns fixed. But when a real income rises, a column of loan
over income falls with it, and a model that is free along that column can go the wrong way.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from monoreg.encoding.columns import ColumnEncoder, NumberEncoder
from monoreg.schema.column import WHOLE

_SAMPLED_ROWS, _FEWEST_ROWS = 300, 20  # An identity shows in few rows, and chance gives none in 20.
# What may be left of the least varied column's variance in logs. Rounding to cents leaves less.
_UNEXPLAINED_SHARE = 0.02
_MOST_TRIPLES = 1_000_000  # about a tenth of a second; a wider table is not searched


def warn_of_hidden_ratios(encoders: Sequence[ColumnEncoder], codes: Sequence[np.ndarray]) -> None:
    """Warn of each such column, given each column's training codes."""
    numbers = [
        place
        for place, each in enumerate(encoders)
        if isinstance(each, NumberEncoder) and each.column.kind == "number"
    ]
    used = [encoders[place] for place in numbers]
    constrained = [
        k for k, each in enumerate(used) if each.direction or each.shape or each.curvature
    ]
    free = [k for k in range(len(used)) if k not in constrained]
    if not 0 < len(free) * len(constrained) * (len(used) - 2) <= _MOST_TRIPLES:
        return
    logs = np.column_stack([_logs(encoders[place], codes[place]) for place in numbers])
    # The three columns of an identity each follow from the other two. A computed column seldom
    # holds whole numbers, and tends to come later, so such a one is named.
    free.sort(key=lambda k: (used[k].column.precision == WHOLE, -k))
    named: set[frozenset[int]] = set()
    for result in free:
        for operand, other, formula in _identities(logs, result, constrained):
            if (triple := frozenset([result, operand, other])) not in named:
                named.add(triple)
                _warn(used[result].name, used[operand].name, used[other].name, formula)


def _logs(encoder: ColumnEncoder, codes: np.ndarray) -> np.ndarray:
    """The centred logs of the sizes of some rows' numbers, NaN where there is none."""
    codes = codes[np.linspace(0, len(codes) - 1, min(len(codes), _SAMPLED_ROWS)).astype(int)]
    is_usable = encoder.column.in_order(codes) & (codes != 0)
    logs = np.log(np.abs(np.where(is_usable, codes, np.nan)))
    return logs - logs[is_usable].mean() if is_usable.any() else logs


def _identities(
    logs: np.ndarray, result: int, constrained: list[int]
) -> list[tuple[int, int, str]]:
    """Each constrained and other column whose ratio or product is `result`, times a constant."""
    is_known, known = (~np.isnan(logs)).astype(float), np.nan_to_num(logs)
    # Rows in which both `result` and a constrained column are known: (constrained, rows).
    shared = (is_known[:, constrained] * is_known[:, [result]]).T
    count = np.maximum(shared @ is_known, 1)

    def mean(of_pair: np.ndarray | float, of_other: np.ndarray) -> np.ndarray:
        """For each constrained and other column, the mean product where all three are known."""
        return (shared * of_pair) @ of_other / count

    def variance(of_pair: np.ndarray) -> np.ndarray:
        return mean(of_pair**2, is_known) - mean(of_pair, is_known) ** 2

    operands, results = known[:, constrained].T, known[:, result]
    other_variance = mean(1.0, known**2) - mean(1.0, known) ** 2
    least = np.minimum(np.minimum(variance(operands), variance(results)), other_variance)
    is_testable = (count >= _FEWEST_ROWS) & (least > 1e-9)
    formulas = {(1, 1): "{0} * {1}", (1, -1): "{0} / {1}", (-1, 1): "{1} / {0}"}
    found = []
    for (power, other_power), formula in formulas.items():
        rest = results - power * operands
        covariance = mean(rest, known) - mean(rest, is_known) * mean(1.0, known)
        unexplained = variance(rest) + other_variance - 2 * other_power * covariance
        for k, other in np.argwhere(
            is_testable & (unexplained < _UNEXPLAINED_SHARE * least)
        ).tolist():
            if other not in (result, constrained[k]):
                found.append((constrained[k], other, formula))
    return found


def _warn(result: str, operand: str, other: str, formula: str) -> None:
    written = formula.format(
        *(name if name.isidentifier() else f"`{name}`" for name in (operand, other))
    )
    warnings.warn(
        f"Column {result!r} is {written}, or a multiple of it, and has no constraint. When a real "
        f"{operand!r} changes, so does {result!r}, and the prediction can then go the wrong way. "
        f"Leave {result!r} out of the table, and give derived={{{result!r}: {written!r}}}.",
        stacklevel=3,
    )
