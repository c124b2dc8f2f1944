"""Finding the keys that were swept among the stored runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from monoreg.experiments.reporting.summary import Group, Section
from monoreg.experiments.storing.record import Run


@dataclass(frozen=True)
class Sweep:
    """Lines of groups that differ in `key` alone. Each point is a value and its group."""

    title: str
    key: str
    lines: dict[str, list[tuple[Any, Group]]]

    @property
    def first(self) -> Run:
        return next(iter(self.lines.values()))[0][1].runs[0]


def sweeps(sections: Sequence[Section]) -> Iterator[Sweep]:
    """One for each key that takes several values in a section, or across a data set's sections."""
    for section in sections:
        yield from _sweeps(section.title, section.groups, of_data=False)
    families: dict[tuple[str, str], list[Group]] = {}
    for section in sections:
        name = section.first.labels["data"], section.first.metrics["metric"]
        families.setdefault(name, []).extend(section.groups)
    for (data, metric), groups in families.items():
        alone = sum(other == data for other, _ in families) == 1
        yield from _sweeps(data if alone else f"{data}, {metric}", groups, of_data=True)


def _sweeps(title: str, groups: list[Group], of_data: bool) -> Iterator[Sweep]:
    overrides = (line for group in groups for line in group.runs[0].overrides)
    keys = dict.fromkeys(line.lstrip("+~").partition("=")[0] for line in overrides)
    settings = [{key: _value(group.runs[0], key) for key in keys} for group in groups]
    for key in (key for key in keys if key.startswith("data.") == of_data):
        lines: dict[str, dict[str, tuple[Any, Group]]] = {}
        for group, own in zip(groups, settings, strict=True):
            peers = [s for g, s in zip(groups, settings, strict=True) if g.method == group.method]
            others = [k for k in keys if k != key and any(s[k] != own[k] for s in peers)]
            label = " ".join([group.method, *(f"{k}={own[k]}" for k in others)])
            lines.setdefault(label, {})[repr(own[key])] = own[key], group
        found = {label: _ordered(list(line.values())) for label, line in lines.items()}
        if found := {label: points for label, points in found.items() if len(points) > 1}:
            yield Sweep(title, key, found)


def _value(run: Run, key: str) -> Any:
    """The key's value in the run's config, or the choice if it names a config group."""
    if key in run.labels:
        return run.labels[key]
    value: Any = run.config
    for part in key.split("."):
        value = dict(enumerate(value)) if isinstance(value, list) else value
        index = int(part) if part.isdigit() else part
        value = value.get(index) if isinstance(value, dict) else None
    return value


def _ordered(points: list[tuple[Any, Group]]) -> list[tuple[Any, Group]]:
    """Numbers rising, and then other values, such as "auto", as they came."""
    numbers = [point for point in points if isinstance(point[0], int | float)]
    others = [point for point in points if not isinstance(point[0], int | float)]
    return sorted(numbers, key=lambda point: point[0]) + others
