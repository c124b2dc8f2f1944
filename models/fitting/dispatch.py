"""Fits whatever an estimator is given as its `model`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from monoreg.errors import InputError
from monoreg.models.fitting.learner import (
    EncodedRows,
    FitContext,
    FitResult,
    Learner,
    outputs_of,
)
from monoreg.models.fitting.networks import NetworkLearner
from monoreg.models.fitting.objectives import Objective
from monoreg.models.fitting.per_output import PerOutput

# A `Learner` class, a class or function that builds a network, or a partial of either.
ModelFactory = Callable[..., Any]


def unwrapped(model: Any) -> tuple[Any, dict[str, Any]]:
    """The class or function behind a `model`, and the keywords that a partial gives it."""
    if isinstance(model, partial):
        return model.func, model.keywords
    return model, {}


def learner_of(model: ModelFactory) -> tuple[type[Learner], dict[str, Any]]:
    """The `Learner` that fits an estimator's `model`, and the options to give it."""
    kind, options = unwrapped(model)
    if isinstance(kind, type) and issubclass(kind, Learner):
        return kind, options
    return NetworkLearner, {"factory": model}


def learn(model: ModelFactory, context: FitContext) -> FitResult:
    """Fit an estimator's `model`, once for each output if it can only have one."""
    learner, options = learner_of(model)
    if context.penalty is not None and not learner.takes_penalty:
        raise InputError(f"A penalty cannot train {learner.__name__}. Leave the penalty out.")
    if context.more_rows:
        check_streams(learner)
    if context.objective.width > 1 and not learner.multi_output:
        return _learn_each_output(model, context)
    return learner.learn(context, **options)


def check_streams(learner: type[Learner]) -> None:
    """Refuse a learner that would see only the sample of a streamed table."""
    if not learner.streams:
        raise InputError(
            f"{learner.__name__} needs all its rows in memory, and this table is streamed. Choose "
            "the default model or another network, or raise data.sample_rows above the number of "
            "rows."
        )


def _learn_each_output(model: ModelFactory, context: FitContext) -> FitResult:
    predictors, held_out_columns, out_of_fold_columns = [], [], []
    for output in range(context.objective.width):
        objective, train, in_train = _rows_for(context.objective, output, context.train)
        _, validation, in_validation = _rows_for(context.objective, output, context.validation)
        has_validation = len(validation.y) > 0 and context.validation is not context.train
        checkpoint = context.checkpoint
        mean_weight = float(context.train.weight[in_train].mean())
        for_output = partial(_weighted_for, context.objective, output, mean_weight)
        one_output = replace(
            context,
            objective=objective,
            train=train,
            validation=validation if has_validation else train,
            groups=_select(context.groups, in_train),
            validation_groups=_select(context.validation_groups, in_validation),
            checkpoint=checkpoint and checkpoint.with_stem(f"{checkpoint.stem}-{output}"),
            more_rows=[piece.map(for_output) for piece in context.more_rows],
        )
        result = learn(model, one_output)
        predictors.append(result.predictor)
        if has_validation and result.held_out_outputs is not None:
            # The other validation rows do not bear on this output, so it never trained on them.
            column = outputs_of(result.predictor, context.validation.x)
            column[in_validation] = result.validation_outputs(validation)
            held_out_columns.append(column)
        if result.out_of_fold_outputs is not None and in_train.all():
            out_of_fold_columns.append(result.out_of_fold_outputs)

    def of_all(columns: list[Tensor]) -> Tensor | None:
        return torch.cat(columns, 1) if len(columns) == len(predictors) else None

    return FitResult(
        PerOutput(predictors),
        held_out_outputs=of_all(held_out_columns),
        out_of_fold_outputs=of_all(out_of_fold_columns),
    )


def _rows_for(
    whole: Objective, output: int, rows: EncodedRows
) -> tuple[Objective, EncodedRows, Tensor]:
    """One output's objective, the rows that bear on it, and their mask."""
    objective, y, used = whole.part(output, rows.y)
    x, weight = rows.x, rows.weight
    if not used.all():  # Indexing would copy the inputs.
        x, y, weight = x[used], y[used], weight[used]
    return objective, EncodedRows(x, y, weight / weight.mean()), used


def _weighted_for(
    whole: Objective, output: int, mean_weight: float, rows: EncodedRows
) -> EncodedRows:
    """As `_rows_for`, but a row that does not bear on the output stays, with a weight of 0."""
    _, y, used = whole.part(output, rows.y)
    return EncodedRows(rows.x, y, rows.weight * used / mean_weight)


def _select(groups: Tensor | None, mask: Tensor) -> Tensor | None:
    return None if groups is None else groups[mask]
