"""A table split three ways, with its target and its constraints."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from monoreg.arguments import check_choice, check_number
from monoreg.data.splitting import held_out
from monoreg.errors import InputError
from monoreg.spec.constraints import Constraints

_TASKS = ("classification", "regression")


@dataclass(frozen=True)
class Table:
    """What a `data` config builds. Each frame holds the features and the `target` column.

    Attributes:
        task: "classification" or "regression".
        ordered: For a text column, levels along which the score rises.
        positive_class: The class whose probability the constraints are about.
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

    def __post_init__(self) -> None:
        check_choice("task", self.task, _TASKS)
        features = self.train.columns.drop(self.target)
        Constraints([*self.increasing, *self.ordered], self.decreasing)
        for name in self.constrained:
            check_choice("feature", name, features)

    @property
    def constrained(self) -> dict[str, int]:
        """Each constrained column's direction, +1 or -1."""
        rising = dict.fromkeys([*self.increasing, *self.ordered], 1)
        return rising | dict.fromkeys(self.decreasing, -1)

    def xy(self, split: str) -> tuple[pd.DataFrame, pd.Series]:
        """The features and the target of "train", "validation" or "test"."""
        frame = getattr(self, split)
        return frame.drop(columns=self.target), frame[self.target]

    def fingerprint(self) -> str:
        """A digest of the column names and of every cell of every split."""
        digest = hashlib.sha256()
        for frame in (self.train, self.validation, self.test):
            digest.update(repr((list(frame.columns), len(frame))).encode())
            digest.update(pd.util.hash_pandas_object(frame, index=False).to_numpy().tobytes())
        return digest.hexdigest()


def split(
    frame: pd.DataFrame, validation: float, test: float, seed: int, stratify: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Random training, validation and test rows. The two shares are of the whole frame."""
    rest, test_rows = hold_out(frame, test, seed, stratify)
    if validation + test >= 1:
        raise InputError(
            f"Shares of {validation} and {test} leave no rows to train on. Lower them."
        )
    return *hold_out(rest, validation / (1 - test), seed, stratify), test_rows


def hold_out(
    frame: pd.DataFrame, share: float, seed: int, stratify: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Split off a random `share` of the rows, evenly over the values of the column `stratify`."""
    check_number("The share to hold out", share, below=1)
    strata = np.zeros(len(frame)) if stratify is None else pd.factorize(frame[stratify])[0]
    held = held_out(strata, share, seed, rounding=1e-9)
    if not held.any():
        raise InputError(f"{len(frame)} rows are too few to hold out {share:.0%}. Add rows.")
    return frame[~held], frame[held]
