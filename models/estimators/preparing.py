"""From what `fit` is given to the encoded rows that a learner takes."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.encoding.columns import exposures
from monoreg.encoding.encoding import Encoding
from monoreg.errors import InputError
from monoreg.models.estimators.reference import reference_rows
from monoreg.models.estimators.turning import with_turning_points
from monoreg.models.fitting.fitted import checked_target, read_codes
from monoreg.models.fitting.inputs import (
    as_frame,
    as_groups,
    as_target,
    as_weights,
    rows_to_fit,
    split,
)
from monoreg.models.fitting.learner import EncodedRows, FitContext
from monoreg.models.fitting.objectives import Objective
from monoreg.schema.schema import find_column, named

_REFERENCE_SAMPLE = 100_000  # rows, which place 16 quantiles well enough


@dataclass(frozen=True)
class TrainingTable:
    """The checked rows that have a weight.

    Attributes:
        weight: As a share of `largest_weight`.
        named: Whether the columns came with names.
    """

    frame: pd.DataFrame
    target: pd.Series
    weight: np.ndarray
    groups: np.ndarray | None
    named: bool
    largest_weight: float

    @classmethod
    def of(cls, x: Any, y: Any, sample_weight: Any, groups: Any) -> Self:
        """Check the arguments of `fit`."""
        frame = named(as_frame(x))
        target, group_numbers = as_target(y, frame), as_groups(groups, frame)
        rows, weight = rows_to_fit(frame, target, as_weights(sample_weight, frame))
        return cls(
            frame.iloc[rows],
            target.iloc[rows],
            weight / weight.max(),
            None if group_numbers is None else group_numbers[rows],
            named=hasattr(x, "columns"),
            largest_weight=float(weight.max()),
        )

    def exposures(self, column: Hashable) -> np.ndarray:
        """Each row's exposure from that column, or 1 if there is none."""
        if column is None:
            return np.ones(len(self.frame))
        if not np.isscalar(column):
            raise InputError("exposure names one column of X. Put the exposures in X, and name it.")
        return exposures(self.frame[find_column(column, list(self.frame.columns))])


def encode_table(
    table: TrainingTable,
    rates: np.ndarray,
    exposure: np.ndarray,
    objective: Objective,
    /,
    **column_arguments: Any,
) -> tuple[Encoding, np.ndarray, EncodedRows]:
    """The fitted encoding, the reference rows of `explain`, and the rows to train on.

    A total over an exposure is learned as a rate that weighs as much as its exposure. For the
    Poisson loss that equals an offset of log(exposure).
    """
    weight = table.weight * exposure
    encoding = Encoding.fit(table.frame, rates, weight, **column_arguments)
    codes = encoding.schema.read(table.frame)
    encoding = with_turning_points(encoding, codes, rates, weight, objective)
    sampled = np.random.default_rng(0).permutation(len(rates))[:_REFERENCE_SAMPLE]
    reference = reference_rows(codes[sampled], table.weight[sampled])
    inputs = encoding.expand_training(codes, rates, weight, table.groups)
    return encoding, reference, EncodedRows(inputs, objective.scaled(rates), _relative(weight))


def with_held_out_rows(context: FitContext, y: np.ndarray, share: float) -> FitContext:
    """The context with validation rows split off its training rows, if it can spare them."""
    groups = None if context.groups is None else context.groups.numpy()
    is_held = split(y, share, context.seed, groups)
    if is_held is None:
        return replace(context, validation_groups=context.groups)
    return context.holding_out(torch.from_numpy(is_held))


@dataclass(frozen=True)
class FurtherRows:
    """Rows that the encoding was not fitted to, with their raw targets and exposures."""

    rows: EncodedRows
    target: pd.Series
    values: np.ndarray
    exposure: np.ndarray

    @classmethod
    def of(
        cls,
        given: Any,
        encoding: Encoding,
        objective: Objective,
        classes: list[Hashable] | None,
        by_name: bool,
        mean_weight: float | None = None,
    ) -> Self:
        """Check and encode `(X, y)` or `(X, y, sample_weight)`.

        Args:
            mean_weight: The weight times the exposure that counts as 1. By default their own mean.
        """
        if not (isinstance(given, tuple | list) and len(given) in (2, 3)):
            raise InputError("validation must be (X, y) or (X, y, sample_weight).")
        x, y, sample_weight = (*given, None)[:3]
        frame = as_frame(x)
        target, weight = as_target(y, frame), as_weights(sample_weight, frame)
        values = checked_target(target, classes, type(objective))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Column")  # A split always leaves rare levels unseen.
            codes = read_codes(encoding, by_name, classes is not None, x)
        exposure = np.ones(len(codes)) if encoding.exposure is None else codes[:, encoding.exposure]
        scaled, weight = objective.scaled(values / exposure), weight * exposure
        rows = EncodedRows(encoding.expand_rows(codes), scaled, _relative(weight, mean_weight))
        return cls(rows, target, values, exposure)


def _relative(weight: np.ndarray, mean: float | None = None) -> Tensor:
    return torch.tensor(weight / (mean or weight.mean()), dtype=torch.float32)
