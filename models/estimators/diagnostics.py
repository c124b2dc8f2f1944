"""Warnings about data that decide a fit in a way that the user may not have meant."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from monoreg.models.estimators.preparing import TrainingTable
from monoreg.models.explain.contradictions import find_contradiction
from monoreg.models.explain.outcomes import outcomes_of
from monoreg.models.explain.outputs import read_quietly, sample_positions
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.inputs import as_frame, as_target
from monoreg.reporting.metrics import gini, mid_ranks
from monoreg.schema.cells import first_cell

_MOST_ROWS = 20_000  # A sample of this many shows whatever is strong enough to warn of.
_FEWEST_ROWS = 20
_MOST_NAMED = 5  # columns in a warning

# A wild value lies this many times as far out as any other. The largest of a lognormal sample
# almost never does, and that of a Pareto tail of index 2 in one sample of a hundred.
_WILD_GAP = 10.0
# Wild values are few: 3, or one in a hundred. A code such as 99999 may fill a tenth of the rows.
_FEW_VALUES, _SHARE_OF_VALUES, _SHARE_OF_ROWS = 3, 0.01, 0.1

# `fit` asks for more than the report does: evidence beyond doubt, of an effect that is not tiny.
_STANDARD_ERRORS = 5.0
_LEAST_CORRELATION = 0.05

_LEAK_GINI = 0.99  # an AUC of 0.995, which no honest column of our benchmark tables comes near
_FEWEST_FOR_LEAK = 10  # rows that differ from the commonest target. Fewer can line up by chance.
_LEAK_BINS = 50


def find_wild_targets(target: pd.Series, values: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Warn of a few targets that outweigh all the others, and return their mask."""
    rates = values / exposure
    # A large total over a large exposure is ordinary, and so is one claim in a few days.
    is_wild = _stand_out(values - np.median(values)) & _stand_out(rates - np.median(rates))
    if is_wild.any():
        others, count = values[~is_wild], int(is_wild.sum())
        more = f" and {count - 1} more like it" if count > 1 else ""
        warnings.warn(
            f"The target {target.name!r} has {first_cell(target, is_wild)}{more}, while all the "
            f"others lie between {others.min():g} and {others.max():g}. So far out, a few values "
            "can decide the fit. If one is a slip or a code for a missing value, correct it or "
            "drop its row.",
            stacklevel=5,
        )
    return is_wild


def warn_of_wild_weights(table: TrainingTable) -> None:
    """Warn of a few rows that hold most of the weight."""
    is_wild = _stand_out(table.weight)
    share = table.weight[is_wild].sum() / table.weight.sum()
    if share > 0.5:
        count = int(is_wild.sum())
        more = f" and {count - 1} more" if count > 1 else ""
        warnings.warn(
            f"sample_weight gives row {table.frame.index[is_wild.argmax()]}{more} {share:.0%} of "
            "all the weight, so the other rows hardly count. Check the weights.",
            stacklevel=4,
        )


def warn_of_contradictions(
    fitted: FittedModel, table: TrainingTable, y: np.ndarray, advice: str
) -> None:
    """Warn of constraints that the training rows go strongly against."""
    constrained = [
        position
        for position, encoder in enumerate(fitted.encoding.encoders)
        if encoder.direction or encoder.shape
    ]
    if not constrained:
        return
    rows = sample_positions(len(y), _MOST_ROWS)
    codes = fitted.encoding.schema.read(table.frame.iloc[rows])
    outcomes = outcomes_of(fitted, codes, y[rows], table.weight[rows])
    least = max(_STANDARD_ERRORS, _LEAST_CORRELATION * math.sqrt(len(rows)))
    sentences = {}
    for position in constrained:
        for output, outcome in enumerate(outcomes):
            if found := find_contradiction(fitted, position, codes, outcome, output, least):
                name = fitted.encoding.names[position]
                way = "lower" if found.direction > 0 else "higher"
                sentences[name] = (
                    f"With the other columns allowed for, {outcome.name} should be {way} where "
                    f"{name} is {found.after} than where it is {found.before}, by "
                    f"{found.standard_errors:.0f} standard errors."
                )
                break
    if sentences:
        warnings.warn(
            f"The data go strongly against the constraint on {_listed(list(sentences))}. "
            f"{next(iter(sentences.values()))} The model keeps the constraint, and so fits those "
            f"rows badly. {advice}",
            stacklevel=4,
        )


def warn_of_leaks(fitted: FittedModel, X: Any, y: Any) -> list[str]:
    """Warn of columns that by themselves give the target away, and return their names.

    Such a column is usually recorded after the outcome, so the model scores well on every split
    and fails in use.
    """
    frame = as_frame(X)
    rows = sample_positions(len(frame), _MOST_ROWS)
    target = fitted.read_target(as_target(y, frame))[rows]
    if len(target) - np.unique(target, return_counts=True)[1].max() < _FEWEST_FOR_LEAK:
        return []
    codes, ranks = read_quietly(fitted, X)[rows], mid_ranks(target, np.ones(len(target)))
    leaks = [
        column.name
        for position, column in enumerate(fitted.encoding.schema)
        if position != fitted.exposure
        and any(
            abs(gini(ranks, guess)) >= _LEAK_GINI
            for guess in _guesses(codes[:, position], column.is_ordered, ranks)
        )
    ]
    if leaks:
        measure = "an AUC" if fitted.objective.name == "logistic" else "a rank correlation"
        warnings.warn(
            f"The column {_listed(leaks)} gives the target away: by itself it has {measure} of "
            f"{_LEAK_GINI} or more. If it is known only after the outcome, leave it out.",
            stacklevel=2,
        )
    return leaks


def _guesses(codes: np.ndarray, is_ordered: bool, target: np.ndarray) -> Iterator[np.ndarray]:
    """Ways to order rows, which come in random order, by what one column says of their target."""
    if is_ordered:
        yield np.nan_to_num(codes, nan=-np.inf)
        yield np.nan_to_num(codes, nan=np.inf)
    distinct, bins = np.unique(codes, return_inverse=True)
    if is_ordered and len(distinct) > _LEAK_BINS:
        shares = mid_ranks(codes, np.ones(len(codes)))
        bins = np.where(np.isnan(codes), _LEAK_BINS, shares * _LEAK_BINS).astype(int)
    # Each half of the rows takes the bins' mean targets from the other half.
    means, in_first_half = np.empty(len(codes)), np.arange(len(codes)) % 2 == 0
    for known in (in_first_half, ~in_first_half):
        counts = np.bincount(bins, known)
        totals = np.bincount(bins, known * (target - target.mean()))
        means[~known] = (totals / counts.clip(1))[bins[~known]]
    yield means


def _stand_out(deviations: np.ndarray) -> np.ndarray:
    """The mask of a few deviations that lie far beyond the rest, and outweigh them when squared."""
    sizes = np.abs(deviations)
    if len(sizes) < _FEWEST_ROWS:
        return np.zeros(len(sizes), dtype=bool)
    most_values = max(_FEW_VALUES, int(_SHARE_OF_VALUES * len(sizes)))
    # Only 0 is passed over: any event is infinitely far beyond none.
    largest = np.unique(sizes[sizes > 0])[::-1][: most_values + 1]
    (gaps,) = np.nonzero(largest[:-1] > _WILD_GAP * largest[1:])
    for gap in gaps[::-1]:
        stands_out = sizes >= largest[gap]
        squares = (sizes / largest[0]) ** 2
        outweighs = squares[stands_out].sum() > squares[~stands_out].sum()
        if outweighs and stands_out.mean() <= _SHARE_OF_ROWS:
            return stands_out
    return np.zeros(len(sizes), dtype=bool)


def _listed(names: list[str]) -> str:
    shown = ", ".join(map(repr, names[:_MOST_NAMED]))
    return shown if len(names) <= _MOST_NAMED else f"{shown} and {len(names) - _MOST_NAMED} more"
