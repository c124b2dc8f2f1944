"""A table split three ways, with its target and its constraints."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from monoreg.arguments import check_choice, check_number
from monoreg.data.splitting import held_out, latest
from monoreg.data.stored import StoredRows
from monoreg.errors import InputError
from monoreg.schema.cells import as_days, as_numbers, first_cell
from monoreg.spec.constraints import Constraints

_ARGUMENTS = {
    "classification": ("positive_class", "classes"),
    "regression": ("loss", "quantile", "power", "exposure"),
}


@dataclass(frozen=True)
class Table:
    """What a `data` config builds. Each frame holds the features and the `target` column.

    Attributes:
        task: "classification" or "regression".
        ordered: For a text column, levels along which the score rises.
        positive_class: The class whose probability the constraints are about.
        valley, peak, convex, concave, special, derived, classes, loss, quantile, power, exposure:
            As the estimators take them. None leaves the estimator's default.
        weight, group: Columns that are no features: each row's weight, and the group that it is
            held out with.

    >>> frame = pd.DataFrame({"debt": range(10), "late": [0, 1] * 5})
    >>> table = Table(*split(frame, 0.2, 0.2, seed=0), "late", "classification", ["debt"])
    >>> table.xy("train")[0].shape, table.constrained
    ((6, 1), {'debt': 1})
    """

    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    target: str
    task: str
    increasing: Sequence[str] = ()
    decreasing: Sequence[str] = ()
    ordered: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    positive_class: Any = None
    valley: Sequence[str] = ()
    peak: Sequence[str] = ()
    special: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    classes: Sequence[Any] | None = None
    loss: str | None = None
    quantile: float | Sequence[float] | None = None
    power: float | None = None
    exposure: str | None = None
    weight: str | None = None
    group: str | None = None
    convex: Sequence[str] = ()
    concave: Sequence[str] = ()
    derived: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("task", self.task, _ARGUMENTS)
        for name in self._set_aside:
            check_choice("column", name, self.train.columns)
        features = self.train.columns.drop(self._set_aside)
        Constraints(self.increasing, self.decreasing)
        exposure = [] if self.exposure is None else [self.exposure]
        shaped = (*self.valley, *self.peak, *self.convex, *self.concave)
        for name in (*self.constrained, *shaped, *self.special, *exposure):
            check_choice("feature", name, features)
        for task, names in _ARGUMENTS.items():
            given = [name for name in names if getattr(self, name) is not None]
            if given and task != self.task:
                raise InputError(
                    f"data.{given[0]} is for {task}, but the target {self.target!r} is read as a "
                    f"{self.task}. Leave it out, or set data.task={task}."
                )

    @property
    def constrained(self) -> dict[str, int]:
        """Each constrained column's direction, +1 or -1."""
        ordered = [name for name in self.ordered if name not in (*self.valley, *self.peak)]
        rising = dict.fromkeys([*self.increasing, *ordered], 1)
        return rising | dict.fromkeys(self.decreasing, -1)

    def xy(self, split: str) -> tuple[pd.DataFrame, pd.Series]:
        """The features and the target of "train", "validation" or "test"."""
        frame = getattr(self, split)
        return frame.drop(columns=self._set_aside), frame[self.target]

    def weights(self, split: str) -> pd.Series | None:
        """The weights of a split's rows, if the table has any."""
        return None if self.weight is None else getattr(self, split)[self.weight]

    def more_rows(self, split: str, columns: Sequence[str] = ()) -> list[StoredRows[pd.DataFrame]]:
        """A split's rows beyond its frame, if that is only a sample. No `columns` means all."""
        return []

    def count(self, split: str) -> int:
        """The number of a split's rows, with `more_rows`."""
        return len(getattr(self, split)) + sum(piece.count for piece in self.more_rows(split))

    def estimator_arguments(self) -> dict[str, Any]:
        """What the table says to the constructor of the estimator for its task."""
        lists = ("increasing", "decreasing", "valley", "peak", "convex", "concave")
        arguments: dict[str, Any] = {name: list(getattr(self, name)) for name in lists}
        arguments |= {"ordered": dict(self.ordered), "special": dict(self.special)}
        arguments["derived"] = dict(self.derived) or None
        given = {name: getattr(self, name) for name in _ARGUMENTS[self.task]}
        return arguments | {name: value for name, value in given.items() if value is not None}

    def fit_arguments(self) -> dict[str, Any]:
        """The keywords for `estimator.fit(*table.xy("train"), ...)`."""
        return {
            "sample_weight": self.weights("train"),
            "groups": None if self.group is None else self.train[self.group],
            "validation": (*self.xy("validation"), self.weights("validation")),
            "more_rows": [piece.map(self._x_y_weights) for piece in self.more_rows("train")],
        }

    def fingerprint(self) -> str:
        """A digest of the column names and of every cell of every split."""
        digest = hashlib.sha256()
        for frame in (self.train, self.validation, self.test):
            digest.update(repr((list(frame.columns), len(frame))).encode())
            digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
        return digest.hexdigest()

    def _x_y_weights(self, rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series, pd.Series | None]:
        weights = None if self.weight is None else rows[self.weight]
        return rows.drop(columns=self._set_aside), rows[self.target], weights

    @property
    def _set_aside(self) -> list[str]:
        return [name for name in (self.target, self.weight, self.group) if name is not None]


def split(
    frame: pd.DataFrame,
    validation: float,
    test: float,
    seed: int,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Training, validation and test rows, as `hold_out` picks them. Shares are of all rows.

    >>> frame = pd.DataFrame({"year": range(2020, 2025)})
    >>> [part.year.tolist() for part in split(frame, 0.2, 0.2, seed=0, time="year")]
    [[2020, 2021, 2022], [2023], [2024]]
    """
    rest, test_rows = hold_out(frame, test, seed, stratify, group, time)
    if validation + test >= 1:
        raise InputError(
            f"Shares of {validation} and {test} leave no rows to train on. Lower them."
        )
    return *hold_out(rest, validation / (1 - test), seed, stratify, group, time), test_rows


def hold_out(
    frame: pd.DataFrame,
    share: float,
    seed: int,
    stratify: str | None = None,
    group: str | None = None,
    time: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split off a random `share` of the rows, evenly over the values of the column `stratify`.

    Rows that agree in the column `group` stay together. With the column `time` the latest rows
    are split off; with both, the groups that start latest.
    """
    check_number("The share to hold out", share, below=1)
    groups = None if group is None else pd.factorize(filled(frame, group, "group"))[0]
    strata = np.zeros(len(frame)) if stratify is None else pd.factorize(frame[stratify])[0]
    times = None if time is None else times_of(filled(frame, time, "time"))
    try:
        if times is None:
            held = held_out(strata, share, seed, rounding=1e-9, groups=groups)
        elif groups is None:
            held = latest(times, share)
        else:
            held = latest(pd.Series(times).groupby(groups).transform("min").to_numpy(), share)
    except InputError:
        raise InputError(
            f"Column {time or group!r} has too few different values to give training, validation "
            "and test rows their own. Split by another column."
        ) from None
    if not held.any():
        raise InputError(f"{len(frame)} rows are too few to hold out {share:.0%}. Add rows.")
    return frame[~held], frame[held]


def filled(frame: pd.DataFrame, name: str, role: str) -> pd.Series:
    """The column of groups or times, which no row may lack."""
    cells = frame[check_choice("column", name, frame.columns)]
    if cells.isna().any():
        raise InputError(
            f"The {role} {name!r} is missing in row {cells.isna().idxmax()}. Fill it in or delete "
            "the row."
        )
    return cells


def check_amounts(key: str, cells: pd.Series) -> None:
    """Refuse a cell that cannot be an "exposure" or a "weight"."""
    values = as_numbers(cells)
    is_valid, needed = (values > 0, "above 0") if key == "exposure" else (values >= 0, "0 or more")
    if not is_valid.all():
        raise InputError(
            f"The {key} {cells.name!r} has {first_cell(cells, ~is_valid)}, but each must be "
            f"{needed}. Correct or delete such rows."
        )


def times_of(cells: pd.Series) -> np.ndarray:
    """A column of numbers or dates, as numbers."""
    return as_numbers(cells) if pd.api.types.is_numeric_dtype(cells) else as_days(cells)
