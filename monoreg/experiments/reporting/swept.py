"""Finding the keys that were swept among the stored runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from monoreg.experiments.reporting.summary import Group, Section
from monoreg.experiments.running.overrides import key_of
from monoreg.experiments.storing.record import Run


@dataclass(frozen=True)
class SweptKey:
    """Lines of groups that differ in `key` alone. Each point is a value and its group."""

    title: str
    key: str
    lines: dict[str, list[tuple[Any, Group]]]

    @property
    def first(self) -> Run:
        return next(iter(self.lines.values()))[0][1].runs[0]


def sweeps(sections: Sequence[Section]) -> Iterator[SweptKey]:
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


def _sweeps(title: str, groups: list[Group], of_data: bool) -> Iterator[SweptKey]:
    """The sweeps among `groups`, over either the keys of `data` or all the others."""
    keys = list(dict.fromkeys(key_of(line) for group in groups for line in group.runs[0].overrides))
    for key in keys:
        if key.startswith("data.") != of_data:
            continue
        points_by_label: dict[str, dict[str, tuple[Any, Group]]] = {}
        for group in groups:
            label = _line_label(group, groups, [other for other in keys if other != key])
            value = _value(group.runs[0], key)
            points_by_label.setdefault(label, {})[repr(value)] = value, group
        lines = {
            label: _ordered(list(points.values()))
            for label, points in points_by_label.items()
            if len(points) > 1
        }
        if lines:
            yield SweptKey(title, key, lines)


def _line_label(group: Group, groups: list[Group], keys: list[str]) -> str:
    """The group's method, with its value of each of `keys` that varies within that method."""
    peers = [other.runs[0] for other in groups if other.method == group.method]
    own = {key: _value(group.runs[0], key) for key in keys}
    varied = [key for key in keys if any(_value(peer, key) != own[key] for peer in peers)]
    return " ".join([group.method, *(f"{key}={own[key]}" for key in varied)])


def _value(run: Run, key: str) -> Any:
    """The key's value in the run's config, or the choice if it names a config group."""
    if key in run.labels:
        return run.labels[key]
    if key == "backbone":
        chosen = (line.partition("=")[2] for line in run.overrides if key_of(line) == key)
        return next(chosen, None)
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
