"""Fitting whatever an estimator is given as its `model`."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from monoreg import Constraints, Domain, InputError, Regularized
from monoreg.encoding.expansion import Input
from monoreg.models.fitting.objectives import Objective
from monoreg.models.fitting.per_output import PerOutput
from monoreg.training import Supervised, Trainer
from monoreg.training.seeding import seeded

_FLAT = 1e-4  # Outputs are logits or standardised, so a spread under this is none.


class Rows(NamedTuple):
    """Encoded rows (n, inputs), with their scaled targets (n,) and weights (n,)."""

    x: Tensor
    y: Tensor
    weight: Tensor

    def resampled(self) -> "Rows":
        """As many rows of equal weight, each drawn in proportion to its weight."""
        if self.weight.min() == self.weight.max():
            return self
        total, count = self.weight.double().cumsum(0), len(self.weight)
        drawn = torch.searchsorted(total, (torch.arange(count).double() + 0.5) * total[-1] / count)
        return Rows(self.x[drawn], self.y[drawn], torch.ones_like(self.weight))


@dataclass(frozen=True)
class FitContext:
    """All that a model needs to fit itself. The options are the estimator's own.

    Attributes:
        validation: `train` itself for a table that is too small to spare rows.
        inputs: What each input is, and which raw column it comes from.
        groups, validation_groups: A number for each row. Rows that share one belong in one fold.
        validation_given: Whether the user chose the validation rows. If not, they are a random
            part of the table, and a learner may pool them with the rest.
    """

    constraints: Constraints
    domain: Domain
    objective: Objective
    train: Rows
    validation: Rows
    seed: int = 0
    trainer: Trainer | None = None
    penalty: Callable[..., nn.Module] | None = None
    penalty_weight: Any = "auto"
    log: Callable[[dict[str, float]], None] | None = None
    checkpoint: Path | None = None
    inputs: Sequence[Input] = ()
    groups: Tensor | None = None
    validation_groups: Tensor | None = None
    validation_given: bool = False

    def sample(self) -> Tensor:
        """The training inputs, resampled so that their quantiles and means follow the weights."""
        return self.train.resampled().x


class Learner:
    """A model class that fits itself.

    A predictor that goes on to train on the validation rows keeps what it gave for them before
    that as `validation_outputs`.

    Attributes:
        multi_output: Whether it fits several outputs. Otherwise one is fitted for each.
        level_codes: Whether it wants each text column's code as an input, and no indicators.
    """

    multi_output: ClassVar[bool] = False
    level_codes: ClassVar[bool] = False

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> Any:
        """A fitted predictor, which maps (rows, inputs) to (rows, `context.objective.width`)."""
        raise NotImplementedError


def unwrapped(model: Any) -> tuple[Any, dict[str, Any]]:
    """The class or function behind a `model`, and the keywords that a partial gives it."""
    return (model.func, model.keywords) if isinstance(model, partial) else (model, {})


def learn(model: Any, context: FitContext) -> Any:
    """Fit a `Learner`, a partial of one, or the network that a factory builds."""
    kind, options = unwrapped(model)
    is_learner = isinstance(kind, type) and issubclass(kind, Learner)
    if context.objective.width > 1 and not (is_learner and kind.multi_output):
        return _learn_each_output(model, context)
    if is_learner:
        _refuse_penalty(kind, context)
        return kind.learn(context, **options)
    with seeded(context.seed):
        network = _build(model, context)
    if isinstance(network, nn.Module):
        return _train(network, context)
    _refuse_penalty(type(network), context)
    network.fit(context.train, context.validation, context.objective, context.seed)
    return network


def _learn_each_output(model: Any, context: FitContext) -> PerOutput:
    members, held_out, path = [], [], context.checkpoint
    for output in range(context.objective.width):
        objective, train, used = _part(context.objective, output, context.train)
        _, held, kept = _part(context.objective, output, context.validation)
        groups, others = context.groups, context.validation_groups
        part = replace(
            context,
            objective=objective,
            train=train,
            validation=held if len(held.y) and context.validation is not context.train else train,
            groups=None if groups is None else groups[used],
            validation_groups=None if others is None else others[kept],
            checkpoint=path and path.with_stem(f"{path.stem}-{output}"),
        )
        members.append(learn(model, part))
        if hasattr(members[-1], "validation_outputs") and part.validation is held:
            with torch.no_grad():
                column = torch.as_tensor(members[-1](context.validation.x)).double()
            column[kept] = torch.as_tensor(vars(members[-1]).pop("validation_outputs")).double()
            held_out.append(column)
    whole = PerOutput(members)
    if len(held_out) == len(members):
        whole.validation_outputs = torch.cat(held_out, 1)
    return whole


def _part(whole: Objective, output: int, rows: Rows) -> tuple[Objective, Rows, Tensor]:
    objective, y, used = whole.part(output, rows.y)
    x, y, weight = (each if used.all() else each[used] for each in (rows.x, y, rows.weight))
    return objective, Rows(x, y, weight / weight.mean()), used


def _refuse_penalty(kind: type, context: FitContext) -> None:
    if context.penalty is not None:
        raise InputError(f"A penalty cannot train {kind.__name__}. Leave the penalty out.")


def _build(factory: Any, context: FitContext) -> Any:
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(
            f"model is a {type(factory).__name__}. Give a class or function that builds one "
            "from (constraints, domain), as functools.partial(MLP, hidden=[64, 64])."
        )
    named = inspect.signature(factory).parameters
    rows = context.train.resampled()
    offered = {"data": rows.x, "targets": rows.y}
    given: dict[str, Any] = {name: value for name, value in offered.items() if name in named}
    if any(each.kind is each.VAR_KEYWORD for each in named.values()):
        given["data"] = offered["data"]
    if "FitContext" in str(named.get("context")):  # by its annotation, as the name is a common one
        given["context"] = context
    return factory(context.constraints, context.domain, **given)


def _train(network: Any, context: FitContext) -> nn.Module:
    model, weight = network, context.penalty_weight
    if context.penalty is not None:
        with seeded(context.seed + 1):
            penalty = context.penalty(context.constraints, context.domain)
        weight = getattr(penalty, "estimator_weight", weight) if weight == "auto" else weight
        model = Regularized(network, penalty, weight=weight)
    trainer = context.trainer or getattr(network, "trainer", Trainer())
    task = Supervised(model, context.objective.mean, context.validation)
    rows = TensorDataset(*context.train)
    kept = trainer.fit(
        task, rows, seed=context.seed, log=context.log, checkpoint=context.checkpoint
    )
    network.best_step = int(kept["step"])
    if context.penalty is not None:
        _warn_if_flat(network, context.train)
    return network


@torch.no_grad()
def _warn_if_flat(network: nn.Module, train: Rows) -> None:
    """A constant meets every constraint, so it passes the audit and must be named here."""
    like = next(network.parameters())
    outputs = torch.cat([network(chunk.to(like)) for chunk in train.x.split(8192)])
    if outputs.max() - outputs.min() < _FLAT < train.y.max() - train.y.min():
        warnings.warn(
            "The trained model gives every row the same prediction. Lower the penalty's weight "
            "(try 0.001 for BoundPenalty on a deep net), and check the constraints' directions.",
            stacklevel=5,
        )
