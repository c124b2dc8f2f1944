"""A section's tables as rows of text, header first. The page, LaTeX and the terminal share them."""

import math
from typing import Any

from monoreg.experiments.reporting.summary import RATES, Group, MeanOverSeeds, Section
from monoreg.reporting.metrics import describe_metric

TextTable = list[list[str]]

CONSTANT = "constant"
_SIGNIFICANT_DIGITS = 4


def score_name(metric: str) -> str:
    return "accuracy %" if metric == "accuracy" else describe_metric(metric).label


def score_scale(metric: str) -> int:
    """Accuracy is shown in percent."""
    return 100 if metric == "accuracy" else 1


def main_table(section: Section) -> TextTable:
    """One row for each method, and one for the best constant prediction."""
    metrics = [section.metric, *section.further_metrics]
    header = ["method", "seeds", *(f"test {score_name(metric)}" for metric in metrics)]
    header += [f"{rate.replace('_', ' ')} %" for rate in RATES]
    header += ["status", "parameters", "seconds", "best step"]
    rows = [_method_row(section, group) for group in section.groups]
    if constant := section.constant:
        scores = [MeanOverSeeds(constant.get(metric, math.nan), math.nan) for metric in metrics]
        row = [CONSTANT, "", *map(_score, [section] * len(metrics), metrics, scores)]
        rows.append(row + [""] * (len(header) - len(row)))
    return [header, *rows]


def difference_table(section: Section, baseline: str | None) -> TextTable:
    """One row for each method but the baseline, or nothing if no seeds pair up."""
    differences = section.differences(baseline)
    if not differences:
        return []
    scale, places = score_scale(section.metric), _places(section, section.metric)
    what = f"test {score_name(section.metric)} less {differences[0].baseline}'s"
    rows = [["method", "paired seeds", what, "95% interval"]]
    for each in differences:
        figures = each.difference, each.low, each.high
        mean, low, high = (f"{scale * figure:+.{places}f}" for figure in figures)
        interval = f"{low} to {high}" if each.seeds > 1 else ""
        rows.append([each.method, str(each.seeds), mean, interval])
    return rows


def flat(metrics: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested figures as text, under dotted names."""
    shown: dict[str, str] = {}
    for name, value in metrics.items():
        if isinstance(value, dict):
            shown |= flat(value, f"{prefix}{name}.")
        else:
            shown[f"{prefix}{name}"] = f"{value:.4g}" if isinstance(value, float) else str(value)
    return shown


def _method_row(section: Section, group: Group) -> list[str]:
    # Only the headline shows its interval, which leaves room for the other scores.
    further = [
        _score(section, metric, MeanOverSeeds(group.test_score(metric).mean, math.nan))
        for metric in section.further_metrics
    ]
    step = group.interval("best_step").mean
    return [
        group.label,
        str(len(group.runs)),
        _score(section, section.metric, group.interval("test")),
        *further,
        *(_rate(group.interval(rate)) for rate in RATES),
        group.status,
        f"{group.interval('parameters').mean:,.0f}",
        f"{group.interval('seconds').mean:.1f}",
        "" if math.isnan(step) else f"{step:,.0f}",
    ]


def _places(section: Section, metric: str) -> int:
    """The decimals of a whole column, so that its points line up."""
    if metric == "accuracy":
        return 2
    group = section.groups[0]
    score = group.interval("test") if metric == section.metric else group.test_score(metric)
    size = abs(score.mean)
    magnitude = math.floor(math.log10(size)) if 0 < size < math.inf else 0
    return max(0, _SIGNIFICANT_DIGITS - 1 - magnitude)


def _score(section: Section, metric: str, score: MeanOverSeeds) -> str:
    return _plus_minus(score, score_scale(metric), _places(section, metric))


def _rate(share: MeanOverSeeds) -> str:
    """A share in percent. Only a true zero is shown as 0."""
    if share.mean == 0:
        return "0"
    if math.isnan(share.mean):  # no row lay inside the domain
        return ""
    return _plus_minus(share, 100, max(2, -math.floor(math.log10(100 * share.mean))))


def _plus_minus(interval: MeanOverSeeds, scale: int, places: int) -> str:
    mean, margin = (f"{scale * figure:.{places}f}" for figure in interval)
    if math.isnan(interval.mean):
        return ""
    return mean if math.isnan(interval.margin) else f"{mean} ± {margin}"
