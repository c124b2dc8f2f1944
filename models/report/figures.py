"""The report's figures, each as an SVG data URL."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from monoreg.models.explain import drawing
from monoreg.models.explain.curves import Curve
from monoreg.models.explain.outcomes import ActualVsExpected
from monoreg.reporting.figures import BLUE, GREY, RED, data_url, new_figure, svg_text, tidy

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def lift_and_calibration(outcomes: Mapping[str, ActualVsExpected]) -> str:
    """What was observed in each tenth of the model's predictions and of the GLM's."""
    figure, lift, calibration = _pair(3.4, widths=(1, 1))
    for name, colour in (("GLM", GREY), ("Model", BLUE)):
        groups = outcomes[name].by_prediction()
        shares = np.array([group.weight.sum() for group in groups]) / outcomes[name].weight.sum()
        observed = [group.observed()[1] for group in groups]
        lift.plot(100 * (shares.cumsum() - shares / 2), observed, "o-", color=colour, label=name)
    lift.axhline(outcomes["Model"].observed()[1], color=GREY, linestyle=":", label="all rows")
    lift.set(xlabel="percentile of the prediction", ylabel="observed", xlim=(0, 100))
    lift.legend(frameon=False, fontsize=8)
    lift.set_title("Lift", fontsize=10)
    drawing.draw_calibration(calibration, outcomes["Model"])
    calibration.set_title("Calibration", fontsize=10)
    return data_url(svg_text(figure))


def feature(
    labels: Sequence[str], groups: Sequence[ActualVsExpected], curve: Curve, unit: str
) -> str:
    """Actual against expected over bars of the weight in each band, and the model's curve."""
    figure, bars, right = _pair(3.3, widths=(3, 2))
    places, weights = range(len(groups)), [group.weight.sum() for group in groups]
    bars.bar(places, np.divide(weights, sum(weights)), color="#dde3e9")
    drawing.label_ticks(bars, places, labels, room=60)
    lines = tidy(bars.twinx())
    bars.set(yticks=[], ylim=(0, 2.5 * max(weights) / sum(weights)))
    lines.yaxis.tick_left()
    low, actual, high = np.transpose([group.observed() for group in groups])
    lines.vlines(places, low, high, color=RED, alpha=0.4)
    lines.plot(places, actual, "o", color=RED, markersize=4, label="actual")
    expected = [group.mean(group.expected) for group in groups]
    lines.plot(places, expected, "_", color=BLUE, markersize=16, mew=2, label="expected")
    lines.margins(y=0.2)
    lines.legend(frameon=False, fontsize=8, ncols=2, loc="upper center", borderaxespad=0)
    lines.set_title(f"Actual against expected, over bars of {unit}", fontsize=10)
    drawing.draw_curve(right, curve)
    right.set_title("The model's curve", fontsize=10)
    return data_url(svg_text(figure))


def _pair(height: float, widths: Sequence[int]) -> tuple[Figure, Axes, Axes]:
    figure = new_figure(10.5, height)
    left, right = figure.subplots(1, 2, width_ratios=widths)
    return figure, tidy(left), tidy(right)
