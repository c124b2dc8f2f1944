"""Runs as tables: one row a run for `results.csv`, and one row a method for people."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from monoreg.experiments.storing.record import Run, digest

RATES = ("rho_random", "rho_train", "rho_test")
_COLUMNS = [
    *("data", "method", "seed", "metric", "validation", "test", *RATES, "status"),
    *("parameters", "seconds", "model", "penalty", "overrides", "run", "error", "best_step"),
]
_METRICS = {"accuracy": "accuracy %", "rmse": "RMSE", "mae": "MAE", "pinball": "pinball loss"}
_ORDER = ("unconstrained", "random", "train", "mixup", "adversarial", "bound", "dln")


@dataclass(frozen=True)
class Group:
    """Finished runs that differ in their seed alone."""

    label: str
    runs: list[Run]

    def interval(self, metric: str) -> tuple[float, float]:
        """The mean over seeds, and half its 95% Student interval (NaN for one seed)."""
        return _interval([run.metrics.get(metric) for run in self.runs])

    def differences(self, other: "Group") -> list[float]:
        """This group's test score less the other's, for each seed that both have."""
        theirs = {run.labels["seed"]: run.metrics["test"] for run in other.runs}
        shared = (run for run in self.runs if run.labels["seed"] in theirs)
        return [run.metrics["test"] - theirs[run.labels["seed"]] for run in shared]

    @property
    def method(self) -> str:
        return self.runs[0].labels["method"]

    @property
    def status(self) -> str:
        counts = pd.Series([run.metrics["status"] for run in self.runs]).value_counts()
        if len(counts) == 1:
            return str(counts.index[0])
        return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))

    @property
    def worst(self) -> str | None:
        """The worst counterexample of any seed."""
        found = [
            (each["drop"], f"seed {run.labels['seed']}: {each['text']}")
            for run in self.runs
            for each in run.details["worst"]
        ]
        return max(found)[1] if found else None


@dataclass(frozen=True)
class Section:
    """The groups that ran on the same rows."""

    title: str
    groups: list[Group]

    @property
    def first(self) -> Run:
        return self.groups[0].runs[0]

    def table(self) -> list[list[str]]:
        """A header, then one row a method."""
        header = ["method", "seeds", score_name(self.first)]
        header += [f"{rate.replace('_', ' ')} %" for rate in RATES]
        return [[*header, "status", "parameters", "seconds", "best step"], *map(_row, self.groups)]

    def differences(self, baseline: str | None) -> list["Difference"]:
        """Each group against `baseline`, a group's label or method. By default the first."""
        chosen = [group for group in self.groups if baseline in (None, group.label)]
        chosen = chosen or [group for group in self.groups if group.method == baseline]
        return [
            Difference(group.label, base.label, len(paired), mean, mean - margin, mean + margin)
            for base in chosen[:1]
            for group in self.groups
            if group is not base and (paired := group.differences(base))
            for mean, margin in [_interval(paired)]
        ]

    def difference_table(self, baseline: str | None) -> list[list[str]]:
        """A header and one row a method, or nothing if no seeds pair up."""
        if not (found := self.differences(baseline)):
            return []
        scale, places = _scale_and_places(self.groups[0])
        rows = [["method", "paired seeds", f"{score_name(self.first)} less {found[0].baseline}'s"]]
        rows[0].append("95% interval")
        for each in found:
            figures = each.difference, each.low, each.high
            mean, low, high = (f"{scale * figure:+.{places}f}" for figure in figures)
            rows.append([each.method, str(each.seeds), mean, f"{low} to {high}" * (each.seeds > 1)])
        return rows


class Difference(NamedTuple):
    """The mean over seeds of a test score less the baseline's, and its 95% interval."""

    method: str
    baseline: str
    seeds: int
    difference: float
    low: float
    high: float


def score_name(run: Run) -> str:
    return f"test {_METRICS.get(run.metrics['metric'], run.metrics['metric'])}"


def results(runs: Iterable[Run]) -> pd.DataFrame:
    """One row for each run on a table, failed ones included."""
    rows = [
        {
            **run.metrics,
            **run.labels,
            "overrides": " ".join(run.overrides),
            "run": run.name,
            "error": run.error,
        }
        for run in sorted(runs, key=_position)
        if run.supervised
    ]
    return pd.DataFrame(rows, columns=_COLUMNS).astype(
        {"parameters": "Int64", "best_step": "Int64"}
    )


def sections(runs: Iterable[Run]) -> list[Section]:
    """The finished runs on tables, by data and then by setting."""
    done = sorted((run for run in runs if run.supervised and run.error is None), key=_position)
    by_data = _partition(done, lambda run: (run.source, digest(run.data_config)))
    titles = _distinct(by_data, "data", lambda line: line.startswith("data."))
    found = []
    for title, same_data in zip(titles, by_data, strict=True):
        repeats = _partition(same_data, lambda run: run.setting)
        labels = _distinct(repeats, "method", lambda line: not line.startswith("data."))
        found.append(Section(title, list(map(Group, labels, repeats))))
    return found


def flat(metrics: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested figures as text, under dotted names."""
    shown: dict[str, str] = {}
    for name, value in metrics.items():
        if isinstance(value, dict):
            shown |= flat(value, f"{prefix}{name}.")
        else:
            shown[f"{prefix}{name}"] = f"{value:.4g}" if isinstance(value, float) else str(value)
    return shown


def describe(runs: Sequence[Run], baseline: str | None = None) -> str:
    """What the terminal shows."""
    blocks = []
    for section in sections(runs):
        blocks.append(f"{section.title}\n{_aligned(section.table())}")
        if baseline is not None and (differences := section.difference_table(baseline)):
            blocks.append(_aligned(differences))
        if len(runs) == 1:
            blocks.append(section.first.details["verdict"])
        elif worst := [
            f"  {group.label}, {group.worst}" for group in section.groups if group.worst
        ]:
            blocks.append("\n".join(["Worst counterexamples", *worst]))
    if any(len(group.runs) > 1 for section in sections(runs) for group in section.groups):
        blocks.append(
            "± is a 95% interval over seeds; rho is the share of points that go the wrong way."
        )
    for run in runs:
        if run.error is not None:
            blocks.append(f"{run.name} failed: {run.error}")
        elif not run.supervised:
            blocks.append(
                f"{run.name}\n{_aligned([list(pair) for pair in flat(run.metrics).items()])}"
            )
    return "\n\n".join(blocks)


def _position(run: Run) -> tuple[Any, ...]:
    method = run.labels["method"]
    place = _ORDER.index(method) if method in _ORDER else len(_ORDER)
    overrides = list(map(_by_value, run.overrides))
    return run.labels["data"], place, method, overrides, run.labels["seed"]


def _by_value(override: str) -> tuple[str, float, int, str]:
    """Numbers rise, and shorter text comes first, so that [32] precedes [128]."""
    key, _, value = override.partition("=")
    try:
        return key, float(value), 0, ""
    except ValueError:
        return key, np.inf, len(value), value


def _partition(runs: Iterable[Run], key: Callable[[Run], Hashable]) -> list[list[Run]]:
    parts: dict[Hashable, list[Run]] = {}
    for run in runs:
        parts.setdefault(key(run), []).append(run)
    return list(parts.values())


def _distinct(parts: list[list[Run]], label: str, relevant: Callable[[str], bool]) -> list[str]:
    """Name each part by its label, and namesakes by their overrides or else their hash."""
    firsts = [part[0] for part in parts]
    names = []
    for run in firsts:
        namesakes = [other for other in firsts if other.labels[label] == run.labels[label]]
        common = set.intersection(*(set(other.overrides) for other in namesakes))
        own = [line for line in run.overrides if relevant(line) and line not in common]
        names.append(" ".join([run.labels[label], *own]))
    return [
        name if names.count(name) == 1 else f"{name} ({run.setting[:6]})"
        for name, run in zip(names, firsts, strict=True)
    ]


def _interval(figures: Sequence[float | None]) -> tuple[float, float]:
    values = np.array(figures, dtype=float)
    if len(values) == 1:
        return values[0], np.nan
    return values.mean(), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)


def _scale_and_places(group: Group) -> tuple[int, int]:
    """Accuracy is shown in percent, and any other score with four digits."""
    if group.runs[0].metrics["metric"] == "accuracy":
        return 100, 2
    score = group.interval("test")[0]
    return 1, max(0, 3 - int(np.floor(np.log10(score if 0 < score < np.inf else 1))))


def _row(group: Group) -> list[str]:
    (score, margin), (scale, places) = group.interval("test"), _scale_and_places(group)
    step = group.interval("best_step")[0]
    return [
        group.label,
        str(len(group.runs)),
        _plus_minus(scale * score, scale * margin, places),
        *(_rate(*group.interval(rate)) for rate in RATES),
        group.status,
        f"{group.interval('parameters')[0]:,.0f}",
        f"{group.interval('seconds')[0]:.1f}",
        "" if np.isnan(step) else f"{step:,.0f}",
    ]


def _rate(share: float, margin: float) -> str:
    """A share in percent. Only a true zero is shown as 0."""
    if not share > 0:
        return "0" if share == 0 else ""
    return _plus_minus(100 * share, 100 * margin, max(2, -int(np.floor(np.log10(100 * share)))))


def _plus_minus(mean: float, margin: float, places: int) -> str:
    return f"{mean:.{places}f}" + ("" if np.isnan(margin) else f" ± {margin:.{places}f}")


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    )
