"""The report's pictures of methods side by side."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter

from monoreg.experiments.reporting.summary import RATES, Group, Section
from monoreg.experiments.reporting.swept import SweptKey
from monoreg.experiments.reporting.tables import score_name, score_scale
from monoreg.experiments.storing.record import Run
from monoreg.reporting.figures import BLUE, RED, new_figure
from monoreg.reporting.metrics import describe_metric

_MOST_PANELS_IN_A_ROW = 6
_MARKERS = "osD^vP*X"
_PLACES = {"rho_random": "random points", "rho_train": "training rows", "rho_test": "test rows"}
# A step counts as wrong if it exceeds this share of the largest response: float32 rounding.
_TOLERANCE = 1e-6


def has_violations(groups: Sequence[Group]) -> bool:
    """Whether any rate is above 0. If none is, a plot against the rates shows nothing."""
    return any(run.metrics[rate] > 0 for group in groups for run in group.runs for rate in RATES)


def trade_off(section: Section) -> Figure:
    """Test score against each violation rate: small marks for seeds, a large one their mean."""
    figure, panels, scale = _score_against_rates(section.first)
    for panel, rate in zip(panels, RATES, strict=True):
        for place, group in enumerate(section.groups):
            rates = [100 * run.metrics[rate] for run in group.runs]
            scores = [scale * run.metrics["test"] for run in group.runs]
            panel.plot(rates, scores, ls="", ms=3, alpha=0.45, **_style(place))
            mean = np.mean(rates), np.mean(scores)
            panel.plot(*mean, ls="", ms=9, mec="white", label=group.label, **_style(place))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def along_key(sweep: SweptKey) -> Figure:
    """Test score against each violation rate, with a line through the values of a swept key."""
    figure, panels, scale = _score_against_rates(sweep.first)
    for panel, rate in zip(panels, RATES, strict=True):
        for place, (label, points) in enumerate(sweep.lines.items()):
            rates = [100 * group.interval(rate)[0] for _, group in points]
            scores, margins = scale * np.array([group.interval("test") for _, group in points]).T
            panel.errorbar(rates, scores, margins, ms=5, lw=1.2, label=label, **_style(place))
            for (value, _), x, y in zip(points, rates, scores, strict=True):
                text = f"{value:g}" if isinstance(value, float) else str(value)
                panel.annotate(text, (x, y), (5, 4), textcoords="offset points", fontsize=8)
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside right center", frameon=False, title=f"by {sweep.key}")
    return figure


def _score_against_rates(run: Run) -> tuple[Figure, Any, int]:
    figure = new_figure(10.5, 3.2)
    panels = figure.subplots(1, len(RATES), sharey=True)
    for panel, rate in zip(panels, RATES, strict=True):
        _rate_axis(panel, "x")
        panel.set_xlabel(f"% of {_PLACES[rate]} that violate")
        panel.grid(alpha=0.25)
    name, scale = _score_axis(run)
    panels[0].set_ylabel(name)
    return figure, panels, scale


def responses(groups: Sequence[Group], feature: str) -> Figure:
    """One constrained feature's curves under each method, with wrong-way stretches in red."""
    rows = math.ceil(len(groups) / _MOST_PANELS_IN_A_ROW)
    columns = math.ceil(len(groups) / rows)
    figure = new_figure(0.7 + 2.1 * max(columns, 2), 2.3 * rows)
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, group in zip(panels, groups, strict=False):
        for curve in group.runs[0].details["curves"]:
            if curve["feature"] == feature:
                _draw_curves(panel, curve)
        panel.set_title(group.label, fontsize=10)
    for panel in panels[len(groups) :]:
        panel.set_axis_off()
    panels[0].set_ylabel(groups[0].runs[0].details["subject"].removeprefix("the "), fontsize=9)
    return figure


def trend(sections: Sequence[Section], key: str) -> Figure:
    """Test score and violation rates as the data's setting `key` grows."""
    axes = [("test", *_score_axis(sections[0].first))]
    if has_violations([group for section in sections for group in section.groups]):
        axes += [(rate, f"% of {_PLACES[rate]} that violate", 100) for rate in RATES]
    figure = new_figure(2 + 2.25 * max(len(axes), 2), 3.2)
    panels = figure.subplots(1, len(axes), squeeze=False)[0]
    lines: dict[str, list[tuple[float, Group]]] = {}
    for section in sorted(sections, key=lambda each: each.first.config["data"][key]):
        for group in section.groups:
            lines.setdefault(group.label, []).append((section.first.config["data"][key], group))
    for panel, (metric, title, factor) in zip(panels, axes, strict=True):
        for place, (label, points) in enumerate(lines.items()):
            means, margins = factor * np.array([group.interval(metric) for _, group in points]).T
            panel.errorbar(
                [x for x, _ in points], means, margins, ms=4, label=label, **_style(place)
            )
        if metric in RATES:
            _rate_axis(panel, "y")
        panel.set_xlabel(key)
        panel.set_title(title, fontsize=10)
        panel.grid(alpha=0.25)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def wrong_steps(curve: dict[str, Any]) -> np.ndarray:
    """For each row and each step along the curve, whether the response goes the wrong way."""
    y, direction = np.array(curve["y"]), curve["direction"]
    if curve.get("shape") in ("valley", "peak"):
        last = 1 if curve["shape"] == "valley" else -1
        turns = (last * y).argmin(axis=1, keepdims=True)
        direction = np.where(np.arange(y.shape[1] - 1) < turns, -last, last)
    return direction * np.diff(y) < -_TOLERANCE * np.abs(y).max()


def _draw_curves(panel: Axes, curve: dict[str, Any]) -> None:
    levels = any(isinstance(value, str) for value in curve["x"])
    x = np.arange(len(curve["x"])) if levels else np.array(curve["x"])
    for y, wrong in zip(np.array(curve["y"]), wrong_steps(curve), strict=True):
        panel.plot(x, y, color=BLUE, lw=1.1, marker="." if len(x) == 1 else None)
        for step in np.flatnonzero(wrong):
            panel.plot(x[step : step + 2], y[step : step + 2], color=RED, lw=2.6)
    if levels:
        panel.set_xticks(x, map(str, curve["x"]), rotation=60, ha="right")
    elif np.abs(x).max() >= 1e4:
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.set_xlabel(curve["feature"], fontsize=9)
    panel.tick_params(labelsize=8)
    panel.grid(alpha=0.25)


def _score_axis(run: Run) -> tuple[str, int]:
    """The label of the headline's axis, and the factor on its values."""
    metric = run.metrics["metric"]
    hint = " (lower is better)" if describe_metric(metric).higher_is_better is False else ""
    return f"test {score_name(metric)}{hint}", score_scale(metric)


def _rate_axis(panel: Axes, along: str) -> None:
    """Percentages on a logarithmic scale that still has a place for 0."""
    getattr(panel, f"set_{along}scale")("symlog", linthresh=0.01, linscale=0.6)
    getattr(panel, f"{along}axis").set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.set(**{f"{along}lim": (-0.004, 150)})


def _style(place: int) -> dict[str, Any]:
    return {"color": f"C{place}", "marker": _MARKERS[place % len(_MARKERS)]}
