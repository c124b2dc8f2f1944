"""The user's own file as a `Table`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from monoreg.data.io.files import FileOptions
from monoreg.data.io.reading import Reader
from monoreg.data.table import Table, split
from monoreg.encoding.cells import first_cell, label_of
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
) -> Table:
    """Read a file, and split it at random. The keys are in table.yaml."""
    target, ordered = str(target), {str(name): order for name, order in (ordered or {}).items()}
    drop, text = list(map(str, drop)), list(map(str, text))
    if target in drop:
        raise InputError(f"The target {target!r} is also in data.drop. Take it out of that list.")
    named = [target, *increasing, *decreasing, *ordered, *drop, *text]
    levels = {name: list(map(label_of, order)) for name, order in ordered.items()}
    levels[target] = [] if positive_class is None else [label_of(positive_class)]
    reader = Reader(
        str(path),
        list(dict.fromkeys(each for each in named if isinstance(each, str))),
        FileOptions(decimal, dates, encoding, sheet, missing, prefix="data."),
        levels,
        verbatim=text,
    )
    columns = [name for name in reader.file.columns if name and name not in drop]
    frame, reading = reader.whole(columns, text=[*text, *ordered])
    if isinstance(frame[target].dtype, pd.CategoricalDtype):
        frame[target] = frame[target].astype(frame[target].cat.categories.dtype)
    task = _task(frame[target], task, positive_class)
    features = frame.columns.drop(target)
    return FileTable(
        *split(frame, validation, test, seed, target if task == "classification" else None),
        target,
        task,
        [_name(feature, features) for feature in increasing],
        [_name(feature, features) for feature in decreasing],
        ordered,
        positive_class,
        reading=reading,
    )


def _task(target: pd.Series, task: str, positive_class: Any) -> str:
    if target.isna().any():
        raise InputError(
            f"The target {target.name!r} is missing in row {target.index[target.isna()][0]}. "
            "Fill it in or delete the row."
        )
    counts = target.value_counts()
    labels = [label_of(value) for value in counts.index]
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
    if task == "classification" and len(labels) == 2 and not is_number and positive_class is None:
        raise InputError(
            f"The target {target.name!r} holds {labels[0]!r} and {labels[1]!r}. Say whose "
            f"""probability the constraints are about: "data.positive_class='{labels[1]}'"."""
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
