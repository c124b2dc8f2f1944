"""What an estimator minimises, and how a network's outputs become a prediction."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monoreg.arguments import check_number
from monoreg.errors import InputError


@dataclass(frozen=True)
class Objective:
    """A loss and its link, for a network with `width` outputs. The fields go in model files.

    Networks learn `scaled(y)`, so that one learning rate and one penalty weight suit any unit,
    and an output of 0 is the best constant. Every link is increasing, so it keeps the constraints.
    """

    name: ClassVar[str]
    link_name: ClassVar[str] = "identity"
    width: ClassVar[int] = 1
    centre: float = 0.0
    scale: float = 1.0
    quantile: float = 0.5

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf):
            raise InputError(f"The target's centre is {self.centre} and its scale {self.scale}.")

    def scaled(self, y: np.ndarray) -> Tensor:
        """The targets as the network learns them."""
        return torch.tensor((y - self.centre) / self.scale, dtype=torch.float32)

    def linear(self, output: Tensor) -> Tensor:
        """Map outputs (rows, width) to predictions on the link's scale."""
        # As tensors, since the ONNX exporter rounds Python numbers to float32.
        return output.new_tensor(self.centre) + output.new_tensor(self.scale) * output[..., 0]

    def link(self, output: Tensor) -> Tensor:
        """Map outputs (rows, width) to predictions."""
        return self.linear(output)

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        """Each row's loss (..., rows), from outputs (..., rows, width) and scaled targets."""
        return self._loss(output.squeeze(-1), y)

    def mean(self, output: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        """The mean loss of rows whose weights average about 1."""
        return (self(output, y) * weight).mean()

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError


class Squared(Objective):
    """The squared error of the standardised target."""

    name = "squared"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, **_: Any) -> Self:
        mean = np.average(y, weights=weight)
        return cls(float(mean), float(np.average((y - mean) ** 2, weights=weight) ** 0.5) or 1.0)

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        return (output - y).square()


class Quantile(Objective):
    """The pinball loss, doubled so that at the median it is the absolute error."""

    name = "quantile"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: float = 0.5, **_: Any) -> Self:
        level = 0.5 if cls is Absolute else check_number("quantile", quantile, below=1)
        centre = np.quantile(y, level, weights=weight, method="inverted_cdf")
        return cls(float(centre), float(np.average(abs(y - centre), weights=weight)) or 1.0, level)

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        error = y - output
        return error.abs() + (2 * self.quantile - 1) * error


class Absolute(Quantile):
    """The absolute error, which predicts the median."""

    name = "absolute"


class Poisson(Objective):
    """Half the Poisson deviance; the output is the log of the prediction over the mean."""

    name, link_name = "poisson", "log"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, **_: Any) -> Self:
        if y.min() < 0 or not y.any():
            raise InputError(
                f"The Poisson loss needs targets of 0 or more, not all 0; the least is {y.min():g}."
            )
        return cls(scale=float(np.average(y, weights=weight)))

    def linear(self, output: Tensor) -> Tensor:
        return output[..., 0] + math.log(self.scale)

    def link(self, output: Tensor) -> Tensor:
        return super().linear(output.exp())

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        return output.exp() - y * (output + 1) + torch.xlogy(y, y)


class Logistic(Objective):
    """The log loss; the output plus `centre` is the log odds of the positive class."""

    name, link_name = "logistic", "logit"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, **_: Any) -> Self:
        return cls(float(np.log(weight @ y) - np.log(weight @ (1 - y))))

    def scaled(self, y: np.ndarray) -> Tensor:
        return torch.tensor(y, dtype=torch.float32)

    def link(self, output: Tensor) -> Tensor:
        return self.linear(output).sigmoid()

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        logits, y = torch.broadcast_tensors(output + self.centre, y)
        return functional.binary_cross_entropy_with_logits(logits, y, reduction="none")


REGRESSION: dict[str, Any] = {kind.name: kind for kind in (Squared, Absolute, Quantile, Poisson)}
OBJECTIVES = REGRESSION | {Logistic.name: Logistic}
