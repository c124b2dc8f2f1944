"""Fitting whatever an estimator is given as its `model`."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from monoreg import Constraints, Domain, InputError, Regularized
from monoreg.models.fitting.objectives import Objective
from monoreg.training import Supervised, Trainer
from monoreg.training.seeding import seeded

_FLAT = 1e-4  # Outputs are logits or standardised, so a spread under this is none.


class Rows(NamedTuple):
    """Encoded rows (n, inputs), with their scaled targets (n,) and weights (n,)."""

    x: Tensor
    y: Tensor
    weight: Tensor


@dataclass(frozen=True)
class FitContext:
    """All that a model needs to fit itself. The options are the estimator's own."""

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


class Learner:
    """A model class that fits itself."""

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> Any:
        """A fitted predictor, which maps (rows, inputs) to (rows, `context.objective.width`)."""
        raise NotImplementedError


def learn(model: Any, context: FitContext) -> Any:
    """Fit a `Learner`, a partial of one, or the network that a factory builds."""
    kind, options = (model.func, model.keywords) if isinstance(model, partial) else (model, {})
    if isinstance(kind, type) and issubclass(kind, Learner):
        _refuse_penalty(kind, context)
        return kind.learn(context, **options)
    with seeded(context.seed):
        network = _build(model, context)
    if isinstance(network, nn.Module):
        return _train(network, context)
    _refuse_penalty(type(network), context)
    network.fit(context.train, context.validation, context.objective, context.seed)
    return network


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
    offered = {"data": context.train.x, "targets": context.train.y}
    given = {name: value for name, value in offered.items() if name in named}
    if any(each.kind is each.VAR_KEYWORD for each in named.values()):
        given["data"] = offered["data"]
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
