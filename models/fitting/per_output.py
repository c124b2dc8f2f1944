"""Predictors that are made of other predictors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.frontends.own import describe_predictor
from monoreg.ir.features import Features
from monoreg.ir.terms import Stack, Term
from monoreg.models.assembled import Assembled
from monoreg.models.fitting.learner import Predictor, count_parameters
from monoreg.models.fitting.paths import StepScorer, step_scorer


class Combination(Assembled):
    """A function of the outputs of some fitted `members`, which may be networks or trees."""

    def __init__(self, members: Sequence[Predictor], **architecture: Any) -> None:
        self.members = list(members)
        super().__init__(members=self.members, **architecture)
        self.networks = nn.ModuleList(each for each in members if isinstance(each, nn.Module))

    def combine(self, outputs: Sequence[Tensor]) -> Tensor:
        """The outputs (rows, width), from those of each member."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        outputs = [torch.as_tensor(member(x), device=x.device) for member in self.members]
        return self.combine([each.reshape(x.shape[0], -1) for each in outputs])

    def step_scorer(self, probe: Tensor) -> StepScorer:
        """Lets each member score the paths of `explain` in its own quickest way."""
        scorers = [step_scorer(member, probe) for member in self.members]
        return lambda walks: self.combine([score(walks) for score in scorers])

    def count_parameters(self) -> int:
        """The number of learned values."""
        return sum(map(count_parameters, self.members))


class PerOutput(Combination):
    """One fitted model for each output: (rows, inputs) -> (rows, members)."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        super().__init__(members)

    def combine(self, outputs: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(outputs), 1)

    def as_term(self, features: Features, width: int) -> Term:
        """The members side by side, for the audit and the export."""
        return Stack([describe_predictor(member, features, 1) for member in self.members])
