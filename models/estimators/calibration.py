"""The last step of a fit, which moves all predictions alike so that they are right on average.

Training stops early and drops units, so a quantile may cover far more or fewer rows than it
should, and a predicted total may miss the actual one. Adding a constant, or multiplying by a
positive one, mends that and keeps every constraint.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from monoreg.encoding.effects import effective
from monoreg.models.estimators.preparing import TrainingTable
from monoreg.models.fitting.dispatch import ModelFactory, learn
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.fitting.learner import EncodedRows, FitContext, FitResult, outputs_of
from monoreg.models.fitting.objectives import Objective
from monoreg.training import ranks

_READ_AT_ONCE = 200_000  # rows, which bounds the memory of their codes
# On this many held-out rows, the median's coverage has a standard error of 1.6 points.
_ENOUGH_HELD_OUT = 1000
# A smaller table cannot place a quantile well anyway, so it is spared the further fits.
_FEWEST_TO_REFIT = 400
_FOLDS = 4
_SORTED_PASSES = 3  # Few predictions cross, so the shifts settle at once.


def rescale_to_observed_total(
    fitted: FittedModel, table: TrainingTable, y: np.ndarray
) -> Objective:
    """The objective of a log link, scaled so that the predicted and the actual totals agree."""
    predicted = 0.0
    for start in range(0, len(y), _READ_AT_ONCE):
        rows = slice(start, start + _READ_AT_ONCE)
        codes = fitted.encoding.schema.read(table.frame.iloc[rows])
        predicted += table.weight[rows] @ fitted.response(codes)
    factor = float(table.weight @ y / predicted)
    return replace(fitted.objective, scale=fitted.objective.scale * factor)


def rescale_to_streamed_total(fitted: FittedModel, context: FitContext) -> Objective:
    """The same for a streamed table. Its sample may hold too few events to set the level."""
    actual = predicted = 0.0
    for piece in context.shuffle_buffer().own_pieces:
        x, y, weight = piece.whole()
        rates = fitted.objective.link(fitted.outputs_of(x)) / fitted.objective.scale
        actual += float(weight.double() @ y.double())
        predicted += float(weight.double() @ rates)
    actual, predicted = np.sum(ranks.from_all((actual, predicted)), axis=0).tolist()
    return replace(fitted.objective, scale=fitted.objective.scale * actual / predicted)


def shift_to_coverage(model: ModelFactory, context: FitContext, result: FitResult) -> Objective:
    """The objective, with each quantile moved to cover its share of rows that are held out.

    Training rows would not do, since a model lies closer to them than to new rows.
    """
    outputs, parts = zip(*_held_out_outputs(model, context, result), strict=True)
    y, weight = torch.cat([rows.y for rows in parts]), torch.cat([rows.weight for rows in parts])
    shifts = _shifts(context.objective, torch.cat(outputs), y, weight)
    return context.objective.shifted(shifts.tolist())


def _held_out_outputs(
    model: ModelFactory, context: FitContext, result: FitResult
) -> Iterator[tuple[Tensor, EncodedRows]]:
    """Rows, with the outputs that the fitted model would give them had it not seen them."""
    outputs = result.out_of_fold_outputs
    if outputs is not None and (is_known := ~outputs.isnan().any(dim=1)).any():
        yield outputs[is_known].double(), EncodedRows(*(part[is_known] for part in context.train))
        if context.validation is not context.train:
            yield result.validation_outputs(context.validation), context.validation
        return
    yield result.validation_outputs(context.validation), context.validation
    held_out_rows = effective(context.validation.weight.double().numpy()).sum()
    is_enough = held_out_rows >= _ENOUGH_HELD_OUT or bool(context.more_rows)
    if is_enough or len(context.train.y) < _FEWEST_TO_REFIT:
        return
    # Each fit has an error of level of its own, which shows on its training rows too. What is
    # left on its held-out rows is the error that the fits share.
    own_error = _shifts_in_training(context, result)
    for fold in _folds(context):
        refitted = learn(model, fold)
        outputs = refitted.validation_outputs(fold.validation)
        yield outputs + _shifts_in_training(fold, refitted) - own_error, fold.validation


def _folds(context: FitContext) -> Iterator[FitContext]:
    """Contexts that hold out each part of the training rows in turn, and keep groups whole."""
    count = len(context.train.y)
    groups = np.arange(count) if context.groups is None else context.groups.numpy()
    numbers = np.unique(groups, return_inverse=True)[1]
    order = np.random.default_rng(context.seed).permutation(numbers.max() + 1)
    fold_of_row = torch.from_numpy(order[numbers] % _FOLDS)
    quiet = replace(context, log=None, checkpoint=None, validation_given=False)
    for fold in fold_of_row.unique():
        if (fold_of_row != fold).any():
            yield quiet.holding_out(fold_of_row == fold)


def _shifts_in_training(context: FitContext, result: FitResult) -> Tensor:
    outputs = outputs_of(result.predictor, context.train.x)
    return _shifts(context.objective, outputs, context.train.y, context.train.weight)


def _shifts(objective: Objective, outputs: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """What to add to each of the outputs (rows, quantiles), for scaled targets and weights."""
    targets, weights = y.double().numpy(), weight.double().numpy()
    predictions = outputs.numpy() + objective.scaled_centres

    def shortfall(current: np.ndarray) -> np.ndarray:
        return np.array(
            [
                np.quantile(targets - column, level, weights=weights, method="inverted_cdf")
                for column, level in zip(current.T, objective.quantiles, strict=True)
            ]
        )

    shifts = shortfall(predictions)
    # The predictions are the outputs in sorted order, so outputs that cross change the coverage.
    for _ in range(_SORTED_PASSES):
        shifts += shortfall(np.sort(predictions + shifts, axis=1))
    return torch.from_numpy(shifts)
