"""The report's pictures of methods side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter

from monoreg.experiments.reporting.summary import RATES, Group, Section

_WRONG, _CURVE = "#d62728", "#46647f"
_MARKERS = "osD^vP*X"
_PLACES = {"rho_random": "random points", "rho_train": "training rows", "rho_test": "test rows"}
# A step counts as wrong if it exceeds this share of the largest response: float32 rounding.
_TOLERANCE = 1e-6


def trade_off(section: Section) -> Figure:
    """Test score against each violation rate: small marks for seeds, a large one their mean."""
    figure = Figure(figsize=(10.5, 3.2), layout="constrained")
    panels = figure.subplots(1, len(RATES), sharey=True)
    name, scale = _score_axis(section)
    for panel, rate in zip(panels, RATES, strict=True):
        for place, group in enumerate(section.groups):
            rates = [100 * run.metrics[rate] for run in group.runs]
            scores = [scale * run.metrics["test"] for run in group.runs]
            panel.plot(rates, scores, ls="", ms=3, alpha=0.45, **_style(place))
            mean = np.mean(rates), np.mean(scores)
            panel.plot(*mean, ls="", ms=9, mec="white", label=group.label, **_style(place))
        _rate_axis(panel, "x")
        panel.set_xlabel(f"% of {_PLACES[rate]} that violate")
        panel.grid(alpha=0.25)
    panels[0].set_ylabel(name)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def responses(groups: Sequence[Group], feature: int) -> Figure:
    """One constrained feature's curves under each method, with wrong-way stretches in red."""
    rows = -(-len(groups) // 6)
    columns = -(-len(groups) // rows)
    figure = Figure(figsize=(0.7 + 2.1 * max(columns, 2), 2.3 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for panel, group in zip(panels, groups, strict=False):
        _draw_curves(panel, group.runs[0].details["curves"][feature])
        panel.set_title(group.label, fontsize=10)
    for panel in panels[len(groups) :]:
        panel.set_axis_off()
    panels[0].set_ylabel(groups[0].runs[0].details["subject"].removeprefix("the "), fontsize=9)
    return figure


def trend(sections: Sequence[Section], key: str) -> Figure:
    """Test score and violation rates as the data's setting `key` grows."""
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    panels = figure.subplots(1, 1 + len(RATES))
    name, scale = _score_axis(sections[0])
    axes = [
        ("test", name, scale),
        *((rate, f"% of {_PLACES[rate]} that violate", 100) for rate in RATES),
    ]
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
    y = np.array(curve["y"])
    return curve["direction"] * np.diff(y) < -_TOLERANCE * np.abs(y).max()


def _draw_curves(panel: Axes, curve: dict[str, Any]) -> None:
    levels = any(isinstance(value, str) for value in curve["x"])
    x = np.arange(len(curve["x"])) if levels else np.array(curve["x"])
    for y, wrong in zip(np.array(curve["y"]), wrong_steps(curve), strict=True):
        panel.plot(x, y, color=_CURVE, lw=1.1, marker="." if len(x) == 1 else None)
        for step in np.flatnonzero(wrong):
            panel.plot(x[step : step + 2], y[step : step + 2], color=_WRONG, lw=2.6)
    if levels:
        panel.set_xticks(x, map(str, curve["x"]), rotation=60, ha="right")
    elif np.abs(x).max() >= 1e4:
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    panel.set_xlabel(curve["feature"], fontsize=9)
    panel.tick_params(labelsize=8)
    panel.grid(alpha=0.25)


def _score_axis(section: Section) -> tuple[str, int]:
    accuracy = section.first.metrics["metric"] == "accuracy"
    return ("test accuracy, %", 100) if accuracy else ("test RMSE (lower is better)", 1)


def _rate_axis(panel: Axes, along: str) -> None:
    """Percentages on a logarithmic scale that still has a place for 0."""
    getattr(panel, f"set_{along}scale")("symlog", linthresh=0.01, linscale=0.6)
    getattr(panel, f"{along}axis").set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.set(**{f"{along}lim": (-0.004, 150)})


def _style(place: int) -> dict[str, Any]:
    return {"color": f"C{place}", "marker": _MARKERS[place % len(_MARKERS)]}
