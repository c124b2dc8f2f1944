"""A weighted mean of monotone models, which is monotone too."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.frontends.own import describe_predictor
from monoreg.ir.features import Features
from monoreg.ir.terms import Sum, Term
from monoreg.models.additive.model import AdditiveModel
from monoreg.models.fitting.dispatch import ModelFactory, learn
from monoreg.models.fitting.learner import EncodedRows, FitContext, FitResult, Learner, Predictor
from monoreg.models.fitting.objectives import Objective
from monoreg.models.fitting.per_output import Combination
from monoreg.models.lattice.auto_dln import AutoLatticeNetwork
from monoreg.models.steered.ensemble import SteeredEnsemble
from monoreg.models.trees.boosted import BoostedTrees

_CANDIDATES = 256  # random weights, each also tried in every rotation of the members
_PAIRS = 10  # of the additive member, as in its comparison with other additive models
_MOST_ROWS = 50_000  # More validation rows would only add time.
_TREES_KEEP = ("squared", "poisson", "gamma", "tweedie", "logistic", "ordinal")


class Blend(Combination, Learner):
    """An estimator's `model` that fits several `members`, and averages them on the link's scale.

    By default they are `SteeredEnsemble`, monotone LightGBM, repaired LightGBM and `AdditiveModel`.
    Where LightGBM is not installed or cannot keep the constraints under the loss,
    `AutoLatticeNetwork` takes the trees' place. The audit proves the blend by proving each member.

    Args:
        members: To an estimator, give anything that it takes as `model`. Once fitted, the models.
        weights: One for each member, none negative. By default validation rows choose them.

    >>> from monoreg.models import MonotoneRegressor
    >>> x = np.random.default_rng(0).random((200, 2))
    >>> model = MonotoneRegressor(increasing=[0], model=Blend).fit(x, x[:, 0] * x[:, 1])
    >>> len(model.network_.members), round(sum(model.network_.weights), 6)
    (4, 1.0)
    """

    multi_output = True
    level_codes = True
    trainer = SteeredEnsemble.trainer  # where `trainer__<setting>` starts from

    def __init__(self, members: Sequence[Predictor], weights: Sequence[float]) -> None:
        self.weights = _checked(weights, len(members))
        super().__init__(members, weights=self.weights)

    @classmethod
    def learn(  # type: ignore[override]
        cls,
        context: FitContext,
        members: Sequence[ModelFactory] | None = None,
        weights: Sequence[float] | None = None,
    ) -> FitResult:
        members = _default_members(context) if members is None else members
        if not isinstance(members, Sequence) or not members:
            raise InputError(f"members is {members!r}. Give a list of one or more models.")
        if weights is not None:
            weights = _checked(weights, len(members))
            weights = [weight / sum(weights) for weight in weights]
        results, path = [], context.checkpoint
        for position, member in enumerate(members):
            checkpoint = path and path.with_stem(f"{path.stem}-member-{position}")
            results.append(learn(member, replace(context, checkpoint=checkpoint)))
        outputs = torch.stack([each.validation_outputs(context.validation) for each in results])
        if weights is None:
            weights = blend_weights(outputs, context.validation, context.objective)
        blend = cls([each.predictor for each in results], weights)
        return FitResult(blend, torch.tensordot(outputs.new_tensor(weights), outputs, 1))

    def combine(self, outputs: Sequence[Tensor]) -> Tensor:
        # As tensors, since the ONNX exporter rounds Python numbers to float32.
        parts = [y * y.new_tensor(weight) for y, weight in zip(outputs, self.weights, strict=True)]
        return sum(parts[1:], parts[0])

    def as_term(self, features: Features, width: int) -> Term:
        """The weighted sum of the members, for the audit and the export."""
        terms = [describe_predictor(member, features, width) for member in self.members]
        return Sum(terms, self.weights)


def blend_weights(outputs: Tensor, validation: EncodedRows, objective: Objective) -> list[float]:
    """The posterior mean of the weights, from outputs (members, rows, width) on validation rows.

    The best weights on a few rows would follow their noise. So each candidate counts by how likely
    it is to be the best, given the standard error of the loss along the weights.
    """
    every = math.ceil(len(validation.y) / _MOST_ROWS)
    outputs, y, weight = outputs[:, ::every], validation.y[::every], validation.weight[::every]
    count = len(outputs)
    draws = torch.tensor(np.random.default_rng(0).dirichlet([1.0] * count, _CANDIDATES))
    candidates = torch.cat([draws.roll(shift, 1) for shift in range(count)])
    blended = (torch.tensordot(each, outputs, 1) for each in candidates)
    losses = torch.stack([objective(each, y.double()) @ weight.double() for each in blended])
    mean = outputs.mean(0)
    dispersion = objective.dispersion(mean, y.double(), weight, (outputs - mean).square().mean(0))
    if not dispersion > 0:
        return [1 / count] * count
    return ((-losses / dispersion).softmax(0) @ candidates).tolist()


def _default_members(context: FitContext) -> list[ModelFactory]:
    members: list[ModelFactory] = [SteeredEnsemble]
    if not any(each.curvature for each in context.inputs):  # Trees and lattices cannot keep one.
        has_trees = context.objective.name in _TREES_KEEP and find_spec("lightgbm")
        trees = [partial(BoostedTrees, trials=6), partial(BoostedTrees, trials=3, repaired=True)]
        members += trees if has_trees else [AutoLatticeNetwork]
    return [*members, partial(AdditiveModel, pairs=_PAIRS)]


def _checked(weights: Sequence[float], members: int) -> list[float]:
    checked = [check_number("A weight of the blend", each, zero=True) for each in weights]
    if len(checked) != members or not any(checked):
        raise InputError(f"weights is {checked}. Give {members} numbers, not all 0.")
    return checked
