"""What an estimator minimises, and how a network's output becomes a prediction."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monoreg.errors import InputError


class Rows(NamedTuple):
    """Encoded rows (n, inputs), with their scaled targets (n,) and weights (n,)."""

    x: Tensor
    y: Tensor
    weight: Tensor


@dataclass(frozen=True)
class Loss:
    """Squared error on the standardised target, and the base of the other losses.

    Networks learn ``(y - centre) / scale``, so that one learning rate and one penalty weight suit
    any unit. ``link`` undoes that. Every link is increasing, so it keeps the constraints.
    The fields are written to model files.
    """

    name: ClassVar[str] = "squared"
    centre: float = 0.0
    scale: float = 1.0
    quantile: float = 0.5

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf):
            raise InputError(f"The target's centre is {self.centre} and its scale {self.scale}.")

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: float = 0.5) -> Loss:
        """Choose centre and scale so that an output of 0 is the best constant."""
        mean = np.average(y, weights=weight)
        return cls(float(mean), float(np.average((y - mean) ** 2, weights=weight) ** 0.5) or 1.0)

    def scaled(self, y: np.ndarray) -> Tensor:
        """The targets as the network learns them."""
        return torch.tensor((y - self.centre) / self.scale, dtype=torch.float32)

    def link(self, output: Tensor) -> Tensor:
        """Map outputs to predictions."""
        # As tensors, since the ONNX exporter rounds Python numbers to float32.
        return output.new_tensor(self.centre) + output.new_tensor(self.scale) * output

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        """Each row's loss, from outputs (n, 1) and scaled targets (n,)."""
        return (output.reshape(-1) - y).square()

    def mean(self, output: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """The mean loss of rows whose weights average about 1."""
        return (self(output, y) * weight).mean()

    def lightgbm(self) -> dict[str, Any]:
        """The LightGBM parameters for the same loss."""
        return {"objective": "l2"}


class QuantileLoss(Loss):
    """The pinball loss, doubled so that at the median it is the absolute error."""

    name = "quantile"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: float = 0.5) -> Loss:
        if not (isinstance(quantile, float) and 0 < quantile < 1):
            raise InputError(f"quantile is {quantile!r}. Give a number between 0 and 1, as 0.9.")
        centre = np.quantile(y, quantile, weights=weight, method="inverted_cdf")
        return cls(
            float(centre), float(np.average(abs(y - centre), weights=weight)) or 1.0, quantile
        )

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        error = y - output.reshape(-1)
        return error.abs() + (2 * self.quantile - 1) * error

    def lightgbm(self) -> dict[str, Any]:
        raise InputError(
            f"LightGBM cannot keep constraints under the {self.name} loss. Use the default model."
        )


class AbsoluteLoss(QuantileLoss):
    """The absolute error, which predicts the median."""

    name = "absolute"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: float = 0.5) -> Loss:
        return super().fit(y, weight, 0.5)


class PoissonLoss(Loss):
    """The Poisson deviance; the output is the log of the prediction over the mean."""

    name = "poisson"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: float = 0.5) -> Loss:
        if y.min() < 0 or not y.any():
            raise InputError(
                f"The Poisson loss needs targets of 0 or more, not all 0; the least is {y.min():g}."
            )
        return cls(scale=float(np.average(y, weights=weight)))

    def link(self, output: Tensor) -> Tensor:
        return super().link(output.exp())

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        output = output.reshape(-1)
        return output.exp() - y * (output + 1) + torch.xlogy(y, y)

    def lightgbm(self) -> dict[str, Any]:
        return {"objective": "poisson"}


class LogisticLoss(Loss):
    """The log loss; the output plus ``centre`` is the log odds of the positive class."""

    name = "logistic"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: float = 0.5) -> Loss:
        return cls(float(np.log(weight @ y) - np.log(weight @ (1 - y))))

    def scaled(self, y: np.ndarray) -> Tensor:
        return torch.tensor(y, dtype=torch.float32)

    def link(self, output: Tensor) -> Tensor:
        return super().link(output).sigmoid()

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        logits = output.reshape(-1) + self.centre
        return functional.binary_cross_entropy_with_logits(logits, y, reduction="none")

    def lightgbm(self) -> dict[str, Any]:
        return {"objective": "binary"}


REGRESSION_LOSSES = {loss.name: loss for loss in (Loss, AbsoluteLoss, QuantileLoss, PoissonLoss)}
LOSSES = REGRESSION_LOSSES | {LogisticLoss.name: LogisticLoss}
