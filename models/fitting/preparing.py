"""From what `fit` is given to encoded rows, and the last steps once the predictor is trained."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from monoreg.encoding.columns import exposures
from monoreg.encoding.encoding import Encoding, find_column, named
from monoreg.errors import InputError
from monoreg.models.fitting.fitted import FittedModel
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
from monoreg.models.fitting.reference import reference_rows
from monoreg.models.fitting.turning import with_turning_points

_REFERENCE_SAMPLE = 100_000
_SCORED_AT_ONCE = 200_000


@dataclass(frozen=True)
class Sample:
    """The checked rows that have a weight."""

    frame: pd.DataFrame
    target: pd.Series
    weight: np.ndarray
    groups: np.ndarray | None

    @classmethod
    def of(cls, x: Any, y: Any, sample_weight: Any, groups: Any) -> "Sample":
        frame = named(as_frame(x))
        target, numbers = as_target(y, frame), as_groups(groups, frame)
        rows, weight = rows_to_fit(frame, target, as_weights(sample_weight, frame))
        numbers = None if numbers is None else numbers[rows]
        return cls(frame.iloc[rows], target.iloc[rows], weight / weight.max(), numbers)


def prepare(
    sample: Sample,
    y: np.ndarray,
    objective_for: Callable[[np.ndarray, np.ndarray], Objective],
    **declared: Any,
) -> tuple[FittedModel, EncodedRows]:
    """The model without its predictor, and the rows to fit that on.

    A total over an exposure is learned as a rate that weighs as much as its exposure. For the
    Poisson loss that equals an offset of log(exposure).
    """
    frame, weight = sample.frame, sample.weight
    if declared.get("exposure") is not None:
        if not np.isscalar(declared["exposure"]):
            raise InputError("exposure names one column of X. Put the exposures in X, and name it.")
        exposure = exposures(frame[find_column(declared["exposure"], list(frame.columns))])
        y, weight = y / exposure, weight * exposure
    objective = objective_for(y, weight)
    encoding = Encoding.fit(frame, y, weight, **declared)
    codes = encoding.read(frame)
    encoding = with_turning_points(encoding, codes, y, weight, objective)
    some = np.random.default_rng(0).permutation(len(y))[:_REFERENCE_SAMPLE]
    reference = reference_rows(codes[some], sample.weight[some])
    inputs = encoding.expand_training(codes, y, weight, sample.groups)
    fitted = FittedModel(encoding, objective, None, True, reference=reference)
    return fitted, EncodedRows(inputs, objective.scaled(y), _relative(weight))


def with_held_out_rows(context: FitContext, y: np.ndarray, share: float) -> FitContext:
    """The context with validation rows split off its training rows, if it can spare them."""
    rows, groups = context.train, context.groups
    mask = split(y, share, context.seed, None if groups is None else groups.numpy())
    if mask is None:
        return replace(context, validation_groups=groups)
    train, held = (
        EncodedRows(rows.x[part], rows.y[part], _relative(rows.weight[part].double().numpy()))
        for part in (~mask, mask)
    )
    if groups is not None:
        context = replace(context, groups=groups[~mask], validation_groups=groups[mask])
    return replace(context, train=train, validation=held)


def validation_rows(fitted: FittedModel, validation: Any) -> tuple[EncodedRows, np.ndarray]:
    """The rows of `validation=(X, y)` or `(X, y, sample_weight)`, and their exposures."""
    if not (isinstance(validation, tuple | list) and len(validation) in (2, 3)):
        raise InputError("validation must be (X, y) or (X, y, sample_weight).")
    x, y, sample_weight = (*validation, None)[:3]
    frame = as_frame(x)
    values, weight = fitted.read_target(as_target(y, frame)), as_weights(sample_weight, frame)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Column")  # a split is bound to leave rare levels unseen
        codes = fitted.read(x)
    exposure = fitted.exposures(codes)
    targets = fitted.objective.scaled(values / exposure)
    return EncodedRows(
        fitted.encoding.expand_rows(codes), targets, _relative(weight * exposure)
    ), exposure


def balanced(fitted: FittedModel, sample: Sample, y: np.ndarray) -> Objective:
    """The objective, rescaled under a log link so that predicted and actual totals agree."""
    if fitted.objective.link_name != "log":
        return fitted.objective
    predicted = 0.0
    for start in range(0, len(y), _SCORED_AT_ONCE):
        rows = slice(start, start + _SCORED_AT_ONCE)
        codes = fitted.encoding.read(sample.frame.iloc[rows])
        predicted += sample.weight[rows] @ fitted.response(codes)
    factor = float(sample.weight @ y / predicted)
    return replace(fitted.objective, scale=fitted.objective.scale * factor)


def _relative(weight: np.ndarray) -> Tensor:
    mean = weight.mean()
    return torch.tensor(weight / mean if mean else np.ones_like(weight), dtype=torch.float32)
