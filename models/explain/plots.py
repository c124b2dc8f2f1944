"""Figures that show a fitted estimator to a reviewer, in the table's own names and units."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from sklearn.utils.validation import check_is_fitted

from monoreg.models.explain import drawing
from monoreg.models.explain.curves import column_grid, response_curves
from monoreg.models.explain.outcomes import read_outcomes
from monoreg.models.explain.outputs import (
    ScoringModel,
    choose_output,
    per_unit,
    read_quietly,
    sample_positions,
    subject,
)
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.inputs import as_frame, as_target
from monoreg.reporting.figures import BLUE, GREY, new_figure, tidy
from monoreg.schema.schema import find_column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 60
_MOST_BARS = 25


class FittedEstimator(Protocol):
    """A `MonotoneClassifier` or a `MonotoneRegressor`, after `fit`."""

    fitted_: FittedModel


def plot_curves(
    estimator: FittedEstimator,
    X: Any,
    features: Sequence[Hashable] | None = None,
    *,
    output: Hashable = None,
) -> Figure:
    """One panel a column: the response as that column moves and the others stay as in `X`.

    The line is the mean over a sample of the rows (the partial dependence), and the band holds
    the middle 80% of them. Without `features`, the constrained columns come first and then the
    others by influence, up to 60; columns that were constant in training are left out.
    `output` is as in `explain`.

    >>> from monoreg.models import MonotoneRegressor
    >>> X = np.random.default_rng(0).random((40, 2))
    >>> model = MonotoneRegressor(increasing=[0]).fit(X, X[:, 0])
    >>> plot_curves(model, X).savefig("curves.png")
    """
    check_is_fitted(estimator)
    fitted = estimator.fitted_
    codes, names = read_quietly(fitted, X), fitted.encoding.names
    codes, place = codes[sample_positions(len(codes), 1000)], choose_output(fitted, output)
    if features is None:
        positions = by_influence(fitted, codes[:200])
    else:
        positions = [names.index(find_column(feature, names)) for feature in features]
    shown = positions if features is not None else positions[:_MOST_PANELS]
    across = max(1, min(4, len(shown)))
    down = max(1, math.ceil(len(shown) / across))
    figure = new_figure(max(3.0 * across, 5.5), 2.4 * down + 0.4)
    for number, curve in enumerate(response_curves(fitted, codes[:100], shown, codes, place), 1):
        axes = figure.add_subplot(down, across, number)
        axes.set_title(drawing.column_title(curve.encoder), parse_math=False, fontsize=10)
        drawing.draw_curve(axes, curve)
    rest = f" ({len(shown)} of {len(positions)} columns)" if len(shown) < len(positions) else ""
    figure.suptitle(f"How each column moves {subject(fitted, place)}{rest}", parse_math=False)
    return figure


def plot_calibration(
    estimator: FittedEstimator,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    output: Hashable = None,
) -> Figure:
    """Observed against predicted, in up to ten groups of equal weight, with 95% intervals.

    Under an absolute or quantile loss, what is observed is that quantile of the target.

    >>> from monoreg.models import MonotoneRegressor
    >>> X = np.random.default_rng(0).random((40, 2))
    >>> model = MonotoneRegressor(increasing=[0]).fit(X, X[:, 0])
    >>> plot_calibration(model, X, X[:, 0]).savefig("calibration.png")
    """
    check_is_fitted(estimator)
    _, outcomes = read_outcomes(estimator.fitted_, X, y, sample_weight)
    outcome = outcomes[choose_output(estimator.fitted_, output)]
    figure = new_figure(4.8, 4.4)
    axes = figure.add_subplot()
    axes.set_title(f"Calibration of {outcome.name}", parse_math=False, fontsize=11)
    drawing.draw_calibration(axes, outcome)
    return figure


def plot_importance(estimator: FittedEstimator, X: Any, y: Any) -> Figure:
    """How much the loss rises when each column is shuffled, for the 25 that matter most.

    >>> from monoreg.models import MonotoneRegressor
    >>> X = np.random.default_rng(0).random((40, 2))
    >>> model = MonotoneRegressor(increasing=[0]).fit(X, X[:, 0])
    >>> plot_importance(model, X, X[:, 0]).savefig("importance.png")
    """
    check_is_fitted(estimator)
    fitted = estimator.fitted_
    codes, target = read_quietly(fitted, X), fitted.read_target(as_target(y, as_frame(X)))
    rows = sample_positions(len(codes), 2000)
    codes, target = codes[rows], target[rows]
    base = max(fitted.losses(codes, target).mean(), 1e-12)
    rises = {
        position: 100 * (fitted.losses(_shuffled(codes, position), target).mean() / base - 1)
        for position in range(codes.shape[1])
        if position != fitted.exposure
    }
    top = sorted(rises, key=lambda position: -rises[position])[:_MOST_BARS][::-1]
    encoders = [fitted.encoders[position] for position in top]
    figure = new_figure(6.4, 1.2 + 0.24 * len(top))
    axes = tidy(figure.add_subplot())
    colours = [BLUE if drawing.is_constrained(each) else GREY for each in encoders]
    axes.barh(range(len(top)), [rises[position] for position in top], color=colours)
    axes.set_yticks(range(len(top)), list(map(drawing.column_title, encoders)), parse_math=False)
    axes.set_xlabel(f"rise in {fitted.objective.name} loss when the column is shuffled, %")
    axes.set_title("Importance", fontsize=11)
    return figure


def by_influence(fitted: ScoringModel, codes: np.ndarray) -> list[int]:
    """The constrained columns and then those that vary, each by how far it moves the response."""
    codes = per_unit(fitted, codes)
    responses, ranking = fitted.response(codes), {}
    for position, encoder in enumerate(fitted.encoders):
        is_constrained = drawing.is_constrained(encoder)
        varies = len(column_grid(encoder.column, codes[:, position])) > 1
        if position != fitted.exposure and (is_constrained or varies):
            influence = np.abs(fitted.response(_shuffled(codes, position)) - responses).mean()
            ranking[position] = not is_constrained, -float(influence)
    return sorted(ranking, key=ranking.__getitem__)


def _shuffled(codes: np.ndarray, position: int) -> np.ndarray:
    changed = codes.copy()
    changed[:, position] = np.roll(codes[:, position], 1)  # the rows come in random order
    return changed
