"""Trains an ordinary network with the one training loop, with or without a penalty."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from torch import nn

from monoreg.errors import InputError
from monoreg.models.fitting.learner import EncodedRows, FitContext, FitResult, Learner, outputs_of
from monoreg.penalties.regularized import Regularized
from monoreg.training import Supervised, Trainer
from monoreg.training.seeding import seeded

_FLAT = 1e-4  # Outputs are logits or standardised, so a spread under this is none.


class NetworkLearner(Learner):
    """Fits the network that a plain class or function builds from `(constraints, domain)`."""

    takes_penalty = True
    streams = True

    @classmethod
    def learn(cls, context: FitContext, **options: Any) -> FitResult:
        with seeded(context.seed):
            network = _build(options["factory"], context)
        return train_network(network, context)


def train_network(network: nn.Module, context: FitContext) -> FitResult:
    """Train with the context's trainer and penalty, and keep the best validation checkpoint."""
    model = network
    if context.penalty is not None:
        with seeded(context.seed + 1):
            penalty = context.penalty(context.constraints, context.domain)
        weight: Any = context.penalty_weight
        if weight == "auto":
            weight = getattr(penalty, "estimator_weight", weight)
        model = Regularized(network, penalty, weight=weight)
    trainer = context.trainer or getattr(network, "trainer", Trainer())
    kept = trainer.fit(
        Supervised(model, context.objective.mean, context.validation),
        context.training_data(),
        seed=context.seed,
        log=context.log,
        checkpoint=context.checkpoint,
    )
    if context.penalty is not None:
        _warn_if_flat(network, context.train)
    return FitResult(network, best_step=int(kept["step"]))


def _build(factory: Callable[..., nn.Module], context: FitContext) -> nn.Module:
    advice = (
        "Give a class or function that builds a torch module from (constraints, domain), as "
        "functools.partial(MLP, hidden=[64, 64]), or a model class that fits itself, as "
        "functools.partial(BoostedTrees, trials=6)."
    )
    if isinstance(factory, nn.Module) or not callable(factory):
        raise InputError(f"model is a {type(factory).__name__}. {advice}")
    parameters = inspect.signature(factory).parameters.values()
    takes_data = any(each.name == "data" or each.kind is each.VAR_KEYWORD for each in parameters)
    options = {"data": context.sample()} if takes_data else {}
    try:
        network = factory(context.constraints, context.domain, **options)
    except TypeError as error:
        raise InputError(
            f"model cannot be built from (constraints, domain): {error}. {advice}"
        ) from error
    if not isinstance(network, nn.Module):
        raise InputError(f"model returned a {type(network).__name__}. {advice}")
    return network


def _warn_if_flat(network: nn.Module, train: EncodedRows) -> None:
    """A constant meets every constraint, so it passes the audit and must be named here."""
    outputs = outputs_of(network, train.x)
    is_flat = outputs.max() - outputs.min() < _FLAT
    targets_vary = train.y.max() - train.y.min() > _FLAT
    if is_flat and targets_vary:
        warnings.warn(
            "The trained model gives every row the same prediction. Lower the penalty's weight "
            "(try 0.001 for BoundPenalty on a deep net), and check the constraints' directions.",
            stacklevel=2,
        )
