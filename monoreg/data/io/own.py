"""The user's own file as a `Table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd

from monoreg.data.io.files import FileOptions
from monoreg.data.io.reading import Reader
from monoreg.data.table import Table, split
from monoreg.encoding.cells import as_numbers, first_cell, label_of
from monoreg.errors import InputError
from monoreg.spec.domain import Feature


@dataclass(frozen=True)
class FileTable(Table):
    """A table, with the reading of the file that it came from."""

    reading: dict[str, Any] = field(default_factory=dict)

    def fingerprint(self) -> str:
        """Also covers the units and the order of dates, since a model keeps them."""
        columns = self.reading["columns"].items()
        spellings = [(k, v["unit"], v["dates"]) for k, v in columns if v["unit"] or v["dates"]]
        return super().fingerprint() + (repr(spellings) if spellings else "")

    def describe(self) -> str:
        """How the file was read: a line for the file, and one for each column."""
        reading, rows = self.reading, pd.concat([self.train, self.validation, self.test])
        facts = [f"{reading['rows']:,} rows"]
        facts += [f"{reading['left_out']:,} left out"] * bool(reading["left_out"])
        facts += filter(None, [reading["encoding"]])
        for key, words in (("separator", "separator"), ("decimal", "decimal mark")):
            facts += [f"{words} {reading[key]!r}"] * bool(reading[key])
        lines = [("column", "kind", "unit", "missing", "values")]
        for name, column in reading["columns"].items():
            kind = ", ".join(filter(None, [column["kind"], column["dates"]])).replace("_", " ")
            values = _extent(rows[name].dropna(), column["kind"]) if name in rows else ""
            lines.append((name, kind, column["unit"] or "", f"{column['missing']:,}", values))
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        aligned = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([f"Read {', '.join(facts)}.", *aligned])


def _extent(cells: pd.Series, kind: str) -> str:
    if cells.empty or kind not in ("number", "date"):
        return f"{cells.nunique():,} levels" if kind == "text" else ""
    ends = cells.min(), cells.max()
    return " to ".join(f"{end:.7g}" if isinstance(end, float) else str(end) for end in ends)


def read_table(
    path: str,
    target: str,
    increasing: Sequence[Feature] = (),
    decreasing: Sequence[Feature] = (),
    ordered: Mapping[str, Sequence[Any]] | None = None,
    positive_class: Any = None,
    task: str = "auto",
    drop: Sequence[str] = (),
    text: Sequence[str] = (),
    decimal: str | None = None,
    validation: float = 0.16,
    test: float = 0.2,
    seed: int = 0,
    *,
    dates: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    missing: Sequence[Any] = (),
    valley: Sequence[Feature] = (),
    peak: Sequence[Feature] = (),
    special: Mapping[str, Sequence[Any]] | None = None,
    classes: Sequence[Any] | None = None,
    loss: str | None = None,
    quantile: float | Sequence[float] | None = None,
    power: float | None = None,
    exposure: str | None = None,
    weight: str | None = None,
    groups: str | None = None,
    time: str | None = None,
) -> Table:
    """Read a file, and split it. The keys are in table.yaml."""
    target, drop, text = str(target), list(map(str, drop)), list(map(str, text))
    ordered, special = _lists_by_column("ordered", ordered), _lists_by_column("special", special)
    roles = _roles(drop, target=target, exposure=exposure, weight=weight, groups=groups, time=time)
    _check_loss(loss, quantile=quantile, tweedie=power)
    if classes is not None and (isinstance(classes, str) or not isinstance(classes, Sequence)):
        raise InputError(f"data.classes is {classes!r}. List them: 'data.classes=[low,mid,high]'.")
    shaped = {"increasing": increasing, "decreasing": decreasing, "valley": valley, "peak": peak}
    named = [*roles.values(), *chain(*shaped.values()), *ordered, *special, *drop, *text]
    levels = {name: list(map(label_of, order)) for name, order in ordered.items()}
    levels[target] = [label_of(each) for each in classes or [positive_class] if each is not None]
    labels = [*text, *filter(None, [roles.get("groups")])]
    reader = Reader(
        str(path),
        list(dict.fromkeys(each for each in named if isinstance(each, str))),
        FileOptions(decimal, dates, encoding, sheet, missing, prefix="data."),
        levels,
        verbatim=labels,
    )
    only_to_split = [name for name in drop if name == roles.get("time") != roles.get("groups")]
    left_out = set(drop) - set(roles.values())
    columns = [name for name in reader.file.columns if name and name not in left_out]
    frame, reading = reader.whole(columns, text=[*labels, *ordered])
    if isinstance(frame[target].dtype, pd.CategoricalDtype):
        frame[target] = frame[target].astype(frame[target].cat.categories.dtype)
    for key in ("exposure", "weight"):
        if key in roles:
            _check_amounts(key, frame[roles[key]])
    if task == "auto" and (classes or loss or exposure):
        task = "classification" if classes else "regression"
    task = _task(frame[target], task, positive_class, classes)
    stratify = target if task == "classification" else None
    parts = split(frame, validation, test, seed, stratify, roles.get("groups"), roles.get("time"))
    others = [target, roles.get("weight"), roles.get("groups"), *only_to_split]
    features = frame.columns.difference(list(filter(None, others)), sort=False)
    arguments: dict[str, Any] = {
        key: [_name(feature, features) for feature in given] for key, given in shaped.items()
    }
    for key, part in zip(("train", "validation", "test"), parts, strict=True):
        arguments[key] = part.drop(columns=only_to_split)
    return FileTable(
        **arguments,
        target=target,
        task=task,
        ordered=ordered,
        positive_class=positive_class,
        special=special,
        classes=classes,
        loss=loss,
        quantile=quantile,
        power=power,
        exposure=roles.get("exposure"),
        weight=roles.get("weight"),
        group=roles.get("groups"),
        reading=reading,
    )


def _lists_by_column(key: str, given: Any) -> dict[str, Any]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or any(np.ndim(each) != 1 for each in given.values()):
        raise InputError(f"data.{key} is {given!r}. Write 'data.{key}={{column:[a,b]}}'.")
    return {str(name): values for name, values in given.items()}


def _roles(drop: Sequence[str], **given: Any) -> dict[str, str]:
    """The column of each key that names one."""
    roles = {key: str(name) for key, name in given.items() if name is not None}
    for key, name in roles.items():
        if not np.isscalar(given[key]):
            raise InputError(f"data.{key} is {name}. Give the name of one column.")
        if name in drop and key in ("target", "exposure"):
            raise InputError(f"The {key} {name!r} is also in data.drop. Take it out of that list.")
    for first, second in combinations(roles, 2):
        if roles[first] == roles[second] and first != "groups":
            raise InputError(f"data.{first} and data.{second} are both {roles[first]!r}. Keep one.")
    return roles


def _check_loss(loss: str | None, **settings: Any) -> None:
    for needed, value in settings.items():
        if value is not None and loss != needed:
            key = "power" if needed == "tweedie" else needed
            raise InputError(
                f"Only data.loss={needed} reads data.{key}. Set it, or leave both out."
            )


def _check_amounts(key: str, cells: pd.Series) -> None:
    values = as_numbers(cells)
    wrong, needed = (
        (~(values > 0), "above 0") if key == "exposure" else (~(values >= 0), "0 or more")
    )
    if wrong.any():
        raise InputError(
            f"The {key} {cells.name!r} has {first_cell(cells, wrong)}, but each must be {needed}. "
            "Correct or delete such rows."
        )


def _task(target: pd.Series, task: str, positive_class: Any, classes: Any) -> str:
    if target.isna().any():
        raise InputError(
            f"The target {target.name!r} is missing in row {target.index[target.isna()][0]}. "
            "Fill it in or delete the row."
        )
    values = target.unique()
    labels = [label_of(value) for value in values[:3]]
    if len(labels) == 1:
        raise InputError(
            f"The target {target.name!r} has one class only, {labels[0]!r}. Add rows of another."
        )
    is_number = pd.api.types.is_numeric_dtype(target)
    if task == "auto":
        if is_number:
            _refuse_stray_value(target)
        task = "regression" if is_number and len(labels) > 2 else "classification"
    if task == "regression" and not is_number:
        cell = first_cell(target, target.notna())
        raise InputError(f"Regression needs numbers, but the target {target.name!r} has {cell}.")
    if task == "regression" and positive_class is not None:
        raise InputError(
            f"data.positive_class is set, but the target {target.name!r} is a regression."
        )
    if task != "classification" or classes is not None:
        return task
    if len(labels) > 2:
        raise InputError(
            f"The target {target.name!r} has {len(values):,} classes. If they have an order, list "
            f"them from lowest to highest: 'data.classes=[{','.join(labels)}]'."
        )
    if not is_number and positive_class is None:
        usual, rarer = target.value_counts().index
        raise InputError(
            f"The target {target.name!r} holds {usual!r} and {rarer!r}. Say whose "
            f"""probability the constraints are about: "data.positive_class='{rarer}'"."""
        )
    return task


def _refuse_stray_value(target: pd.Series) -> None:
    """One or two rows that are no data must not turn a 0/1 target into a regression."""
    stray = ~target.isin([0, 1])
    if 0 < stray.sum() <= 2 and len(target) >= 20 and not target[stray].isin([2, 3, 4]).all():
        raise InputError(
            f"The target {target.name!r} is 0 or 1, but for {first_cell(target, stray)}. Delete "
            "that row if it is a total or a mistake. Otherwise set data.task=regression."
        )


def _name(feature: Feature, features: pd.Index) -> str:
    if isinstance(feature, str):
        return feature
    if not (isinstance(feature, int) and 0 <= feature < len(features)):
        raise InputError(
            f"Unknown feature {feature}: positions run from 0 to {len(features) - 1}. "
            "Put a name that looks like a number in quotes."
        )
    return features[feature]
