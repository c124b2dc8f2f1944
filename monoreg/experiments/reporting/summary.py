"""Runs gathered for comparison: by their data into sections, and by their setting into groups."""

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
_CLASS_SCORES = ("log_loss", "auc", "accuracy")
# From no constraint, through the soft methods, to the hard ones. Other methods follow by name.
_METHOD_ORDER = (
    *("unconstrained", "random", "train", "mixup", "adversarial", "bound", "repaired", "dln"),
)


class View(NamedTuple):
    """What the user asked a report to show. Neither changes a stored run."""

    baseline: str | None = None
    metric: str | None = None


class MeanOverSeeds(NamedTuple):
    """A mean over seeds, and half its 95% Student interval, which is NaN for one seed."""

    mean: float
    margin: float

    @classmethod
    def of(cls, figures: Sequence[float | None]) -> "MeanOverSeeds":
        values = np.array(figures, dtype=float)
        if len(values) == 1:
            return cls(values[0], np.nan)
        return cls(values.mean(), stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))


class Difference(NamedTuple):
    """The mean over seeds of a test score less the baseline's, and its 95% interval."""

    method: str
    baseline: str
    seeds: int
    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class Group:
    """Finished runs that differ in their seed alone."""

    label: str
    runs: list[Run]

    def interval(self, figure: str) -> MeanOverSeeds:
        """Of one of the runs' `metrics`, such as "test" or "seconds"."""
        return MeanOverSeeds.of([run.metrics.get(figure) for run in self.runs])

    def test_score(self, metric: str) -> MeanOverSeeds:
        return MeanOverSeeds.of([_test_scores(run).get(metric) for run in self.runs])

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
    """The groups that ran on the same rows. They share one headline score."""

    title: str
    groups: list[Group]

    @property
    def first(self) -> Run:
        return self.groups[0].runs[0]

    @property
    def runs(self) -> list[Run]:
        return [run for group in self.groups for run in group.runs]

    @property
    def metric(self) -> str:
        return self.first.metrics["metric"]

    @property
    def further_metrics(self) -> list[str]:
        """The scores that stand beside the headline."""
        names = dict.fromkeys(name for run in self.runs for name in _listed_scores(run))
        return [name for name in names if name != self.metric]

    @property
    def constant(self) -> dict[str, float]:
        """The test scores of the best constant prediction, if a run has recorded them."""
        recorded = (
            run.details["constant"]["test"] for run in self.runs if "constant" in run.details
        )
        return next(recorded, {})

    def differences(self, baseline: str | None) -> list[Difference]:
        """Each group against `baseline`, a group's label or method. By default the first."""
        candidates = [group for group in self.groups if baseline in (None, group.label)]
        candidates = candidates or [group for group in self.groups if group.method == baseline]
        if not candidates:
            return []
        base, found = candidates[0], []
        for group in self.groups:
            if group is not base and (paired := group.differences(base)):
                mean, margin = MeanOverSeeds.of(paired)
                limits = mean - margin, mean + margin
                found.append(Difference(group.label, base.label, len(paired), mean, *limits))
        return found


def with_headlines(runs: Iterable[Run], metric: str | None) -> list[Run]:
    """The runs, with one headline for all on the same rows: `metric`, or else the latest run's."""
    unified = []
    for same_data in _partition(runs, _data_key):
        scored = [run for run in same_data if _test_scores(run)]
        latest_first = sorted(scored, key=lambda run: run.finished_at, reverse=True)
        wanted = [metric, *(run.metrics["metric"] for run in latest_first)]
        shared = (name for name in wanted if all(name in _test_scores(run) for run in scored))
        headline = next(shared, None)
        unified += [run.with_headline(headline) for run in same_data]
    return unified


def results(runs: Iterable[Run]) -> pd.DataFrame:
    """The rows of `results.csv`: one for each supervised run, failed ones included."""
    rows = []
    further_columns: dict[str, Any] = {}
    for run in sorted(runs, key=_position):
        if run.supervised:
            further = {f"test_{name}": _test_scores(run)[name] for name in _listed_scores(run)}
            further_columns |= further
            about = {"overrides": " ".join(run.overrides), "run": run.name, "error": run.error}
            rows.append(run.metrics | run.labels | about | further)
    frame = pd.DataFrame(rows, columns=[*_COLUMNS, *further_columns])
    return frame.astype({"parameters": "Int64", "best_step": "Int64"})


def sections(runs: Iterable[Run]) -> list[Section]:
    """The finished supervised runs, by data and then by setting."""
    done = sorted((run for run in runs if run.supervised and run.error is None), key=_position)
    by_data = _partition(done, _data_key)
    titles = _distinct(by_data, "data", lambda line: line.startswith("data."))
    found = []
    for title, same_data in zip(titles, by_data, strict=True):
        repeats = _partition(same_data, lambda run: run.setting)
        labels = _distinct(repeats, "method", lambda line: not line.startswith("data."))
        found.append(Section(title, list(map(Group, labels, repeats))))
    return found


def _test_scores(run: Run) -> dict[str, float]:
    return run.details.get("scores", {}).get("test", {}) if run.supervised else {}


def _listed_scores(run: Run) -> list[str]:
    """The scores that get a column of their own: those of classes, and the user's."""
    names = [*_CLASS_SCORES, *run.details.get("own_metrics", ())]
    return [name for name in names if name in _test_scores(run)]


def _data_key(run: Run) -> tuple[str, str]:
    return run.source, digest(run.data_config)


def _position(run: Run) -> tuple[Any, ...]:
    method = run.labels["method"]
    place = _METHOD_ORDER.index(method) if method in _METHOD_ORDER else len(_METHOD_ORDER)
    overrides = list(map(_by_value, run.overrides))
    return run.labels["data"], place, method, overrides, run.labels["seed"], run.finished_at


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
    """Name each part by its label, and namesakes by their overrides.

    Parts that still share a name differ in a file: the user's code, config or data. Each gets its
    hash, and all but the latest are marked as earlier.
    """
    firsts = [part[0] for part in parts]
    names = []
    for run in firsts:
        namesakes = [other for other in firsts if other.labels[label] == run.labels[label]]
        common = set.intersection(*(set(other.overrides) for other in namesakes))
        own = [line for line in run.overrides if relevant(line) and line not in common]
        names.append(" ".join([run.labels[label], *own]))
    times = [max(run.finished_at for run in part) for part in parts]
    distinct = []
    for name, run, time in zip(names, firsts, times, strict=True):
        rivals = [when for other, when in zip(names, times, strict=True) if other == name]
        if len(rivals) > 1:
            name += f" ({run.setting[:6]}{', earlier' if time < max(rivals) else ''})"
        distinct.append(name)
    return distinct
