"""The loss of a task: how many outputs it needs, what is minimised, and how it is scored.

A network learns a standardised target, so that one learning rate and one penalty weight suit any
unit. The model's output is then `centre + scale * network(x)`.
"""

import math
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monoreg.data.splits import Splits
from monoreg.errors import InputError
from monoreg.experiments.studies.tasks.user_functions import UserFunction
from monoreg.models.fitting.objectives import REGRESSION, Logistic
from monoreg.reporting.metrics import class_scores, value_scores

IN_OUTPUT_UNITS = frozenset({"slopes", "bounds", "anchors"})
_CONSTANT_ITERATIONS = 50  # L-BFGS on a few numbers converges well within these.
_LONGEST_CLASS_LIST = 100_000  # A larger label is an id, and would need a layer of gigabytes.


class TaskLoss:
    """Called as `loss(network(x), y)`, it gives the mean to minimise.

    Attributes:
        subject: The output, as an axis names it.
    """

    outputs: int
    centre: float = 0.0
    scale: float = 1.0
    subject: str = "the output"

    def __call__(self, standardised: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def scores(self, output: Tensor, y: Tensor) -> dict[str, float]:
        """The scores of the model's `output` (rows, outputs) on a whole split."""
        raise NotImplementedError

    def best_constant(self, y: Tensor) -> Tensor:
        """The output (outputs,) of least loss for a model that ignores its input."""
        raise NotImplementedError


class ObjectiveLoss(TaskLoss):
    """A loss of the estimators, averaged over the values of `y`.

    Args:
        shapes: The names of the constraints in use. The network keeps those that are in the
            output's units divided by `scale`. That is exact if `scale` is a power of two, and
            for bounds and anchors if `centre` is 0.
    """

    def __init__(self, splits: Splits, targets: Mapping[str, Tensor], shapes: Set[str]) -> None:
        self.name = str(splits.loss)
        self.kind: Any = Logistic if self.name == "logistic" else REGRESSION[self.name]
        if np.ndim(splits.quantile):
            raise InputError("quantile is a list. Give one, or a loss function and outputs=.")
        self.settings = {"quantile": splits.quantile, "power": splits.power}
        for split, y in targets.items():
            self._check_target(split, _flat(y))
        self.outputs = targets["train"][0].numel()
        values = _flat(targets["train"])
        self.objective = self._fitted(values)
        link = self.objective.link_name
        keeps_zero = bool(shapes & {"bounds", "anchors"})
        if link == "identity" and keeps_zero:
            size = math.hypot(self.objective.centre, self.objective.scale)
            self.objective = replace(self.objective, centre=0.0, scale=size)
        if link == "identity" and shapes & IN_OUTPUT_UNITS:
            power_of_two = 2.0 ** round(math.log2(self.objective.scale))
            self.objective = replace(self.objective, scale=power_of_two)
        # Under a log or a logit, the objective only shifts the output, by the best constant.
        self.scale = self.objective.scale if link == "identity" else 1.0
        self.shift = _linear_at_zero(self.objective)
        self.centre = 0.0 if keeps_zero else self.shift
        self.subject = {"log": "the log of the prediction", "logit": "the log odds"}.get(
            link, "the prediction"
        )

    def __call__(self, standardised: Tensor, y: Tensor) -> Tensor:
        objective, y = self.objective, y.flatten().to(standardised.dtype)
        if self.kind is not Logistic:
            y = (y - objective.centre) / objective.scale
        return objective(standardised.reshape(-1, 1) + (self.centre - self.shift), y).mean()

    def scores(self, output: Tensor, y: Tensor) -> dict[str, float]:
        if self.kind is Logistic:
            chance = _flat(output.double().sigmoid())
            return class_scores(_flat(y), np.stack([1 - chance, chance], axis=1))
        is_log = self.objective.link_name == "log"
        prediction = _flat(output.double().exp() if is_log else output)
        quantiles, power = (self.settings["quantile"],), self.settings["power"]
        return value_scores(_flat(y), prediction, loss=self.name, quantiles=quantiles, power=power)

    def best_constant(self, y: Tensor) -> Tensor:
        columns = _flat(y).reshape(len(y), -1).T
        # A column that is always 0 has no finite constant under a log or a logit.
        return torch.tensor(
            [_linear_at_zero(self._fitted(c)) if np.ptp(c) else self.shift for c in columns]
        )

    def _fitted(self, values: np.ndarray) -> Any:
        return self.kind.fit(values, np.ones(len(values)), **self.settings)

    def _check_target(self, split: str, values: np.ndarray) -> None:
        refused, needs = self.kind.refuses(values), self.kind.needs
        if self.kind is Logistic:
            refused, needs = ~np.isin(values, (0, 1)), "0 or 1 (cross_entropy takes more classes)"
            if split == "train" and not np.ptp(values):
                raise InputError("The training targets have one class only. Add rows of the other.")
        if refused.any():
            raise InputError(
                f"In the {split} split, y holds {values[refused][0]:g}, but the {self.name} loss "
                f"needs {needs}."
            )


class CrossEntropy(TaskLoss):
    """Unordered classes, numbered from 0, with one logit each."""

    subject = "the logit"

    def __init__(self, splits: Splits, targets: Mapping[str, Tensor]) -> None:
        limit = splits.outputs or _LONGEST_CLASS_LIST
        for split, y in targets.items():
            if y[0].numel() != 1 or not _are_classes(y, limit):
                raise InputError(
                    f"In the {split} split, y must hold one class a row for cross_entropy: a "
                    f"whole number from 0 to {limit - 1:,}."
                )
        largest = max(int(y.max()) for y in targets.values())
        self.outputs = splits.outputs or max(largest + 1, 2)

    def __call__(self, standardised: Tensor, y: Tensor) -> Tensor:
        return functional.cross_entropy(standardised, y.flatten().long())

    def scores(self, output: Tensor, y: Tensor) -> dict[str, float]:
        return class_scores(_flat(y), output.double().softmax(1).numpy())

    def best_constant(self, y: Tensor) -> Tensor:
        counts = torch.bincount(y.flatten().long(), minlength=self.outputs)
        return counts.clamp(min=0.5).log()  # a class that training lacks is rare, not impossible


class FunctionLoss(TaskLoss):
    """The user's own function of `(output, y)`. Its target is left in its own units."""

    def __init__(self, splits: Splits, targets: Mapping[str, Tensor]) -> None:
        function: Callable[[Tensor, Tensor], Tensor] = splits.loss  # type: ignore[assignment]
        y = targets["train"]
        self.outputs = splits.outputs or y[0].numel()
        self.function = UserFunction("The loss", function, self.outputs, y)
        holds_labels = y[0].numel() == 1 and _are_classes(y, _LONGEST_CLASS_LIST)
        if holds_labels and splits.outputs is None and not self.function.takes_trial:
            # A loss of classes fails unless it has an output for the last class too.
            classes = int(y.max()) + 1
            if not UserFunction("The loss", function, max(classes - 1, 1), y).takes_trial:
                self.outputs = max(int(each.max()) for each in targets.values()) + 1
                self.function = UserFunction("The loss", function, self.outputs, y)

    def __call__(self, standardised: Tensor, y: Tensor) -> Tensor:
        return self.function(standardised, y)

    def scores(self, output: Tensor, y: Tensor) -> dict[str, float]:
        return {"loss": float(self.function(output, y))}

    @torch.enable_grad()
    def best_constant(self, y: Tensor) -> Tensor:
        constant = torch.zeros(self.outputs, requires_grad=True)
        optimizer = torch.optim.LBFGS(
            [constant], max_iter=_CONSTANT_ITERATIONS, line_search_fn="strong_wolfe"
        )

        def loss_and_gradient() -> Tensor:
            loss = self(constant.repeat(len(y), 1), y)
            if not loss.requires_grad:
                raise InputError("The loss has no gradient. Compute it with torch functions alone.")
            (constant.grad,) = torch.autograd.grad(loss, constant)
            return loss.detach()

        optimizer.step(loss_and_gradient)
        return constant.detach()


def task_loss(splits: Splits, targets: Mapping[str, Tensor], shapes: Set[str]) -> TaskLoss:
    """The loss that `splits` names, fitted to the training targets."""
    if callable(splits.loss):
        return FunctionLoss(splits, targets)
    if splits.loss == "cross_entropy":
        return CrossEntropy(splits, targets)
    loss = ObjectiveLoss(splits, targets, shapes)
    if splits.outputs not in (None, loss.outputs):
        raise InputError(
            f"outputs is {splits.outputs}, but a row of y has {loss.outputs} values. Leave it out."
        )
    return loss


def _flat(values: Tensor) -> np.ndarray:
    return values.double().flatten().numpy()


def _linear_at_zero(objective: Any) -> float:
    """An objective's best constant on its link's scale, for which a network gives 0."""
    return float(objective.linear(torch.zeros(1, dtype=torch.float64)))


def _are_classes(y: Tensor, limit: int) -> bool:
    values = y.double()
    return bool(((values == values.round()) & (values >= 0) & (values < limit)).all())
