"""What an estimator minimises, and how a network's outputs become a prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monoreg.arguments import check_number
from monoreg.errors import InputError

# A constant target has no spread to scale by. With so small a scale, no output moves it.
_SCALE_OF_A_CONSTANT = 2.0**-60
_LARGEST_SCALED = 1e12  # The square of a validation target must stay finite in float32.


@dataclass(frozen=True)
class Objective:
    """A loss and its link, for a network with `width` outputs. The fields go in model files.

    Networks learn `scaled(y)`, so that one learning rate and one penalty weight suit any unit,
    and an output of 0 is the best constant. No prediction falls as any output rises, so every
    link keeps the constraints.
    """

    name: ClassVar[str]
    link_name: ClassVar[str] = "identity"
    needs: ClassVar[str] = "numbers"
    # The curvatures of an output that the prediction has too.
    keeps: ClassVar[tuple[str, ...]] = ("convex", "concave")
    centre: float = 0.0
    scale: float = 1.0
    quantile: float = 0.5

    def __post_init__(self) -> None:
        if not (math.isfinite(self.centre) and 0 < self.scale < math.inf):
            raise InputError(f"The target's centre is {self.centre} and its scale {self.scale}.")

    @classmethod
    def refuses(cls, y: np.ndarray) -> np.ndarray:
        """Which raw targets are not what the loss `needs`."""
        return np.zeros(len(y), dtype=bool)

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, **settings: Any) -> Self:
        """The objective that suits these raw targets, given the estimator's settings."""
        raise NotImplementedError

    @property
    def width(self) -> int:
        """The number of outputs."""
        return 1

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The quantile that each prediction stands for; none for a mean or a probability."""
        return ()

    @property
    def slope(self) -> float:
        """How far the prediction moves, on the link's scale, as one output rises by 1."""
        return self.scale if self.link_name == "identity" else 1.0

    @property
    def scaled_centres(self) -> np.ndarray:
        """For each output, the scaled target that 0 stands for under an identity link."""
        return np.zeros(1)

    def shifted(self, shifts: Sequence[float]) -> Self:
        """The objective of an identity link that adds these numbers to the outputs."""
        return replace(self, centre=self.centre + self.scale * shifts[0])

    def scaled(self, y: np.ndarray) -> Tensor:
        """The targets as the network learns them."""
        scaled = ((y - self.centre) / self.scale).clip(-_LARGEST_SCALED, _LARGEST_SCALED)
        return torch.tensor(scaled, dtype=torch.float32, device="cpu")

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

    def derivatives(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The loss's gradient and expected curvature in each output, as (..., rows, width)."""
        gradient, curvature = self._derivatives(output.squeeze(-1), y)
        return gradient.unsqueeze(-1), curvature.expand_as(gradient).unsqueeze(-1)

    def dispersion(self, output: Tensor, y: Tensor, weight: Tensor, spread: Tensor) -> Tensor:
        """What a weighted loss is divided by to read as a negative log likelihood.

        Args:
            spread: How far the models to choose from differ, as (rows, width) squares. A row
                counts in proportion to it.
        """
        gradient, curvature = self.derivatives(output, y)
        spread = spread * weight[:, None]
        return (gradient.square() * spread * weight[:, None]).sum() / (curvature * spread).sum()

    def part(self, output: int, y: Tensor) -> tuple["Objective", Tensor, Tensor]:
        """One output's own objective, its scaled targets, and which rows bear on it."""
        return self, y, torch.ones_like(y, dtype=torch.bool)

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def _derivatives(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError


class Squared(Objective):
    """The squared error of the standardised target."""

    name = "squared"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, **_: Any) -> Self:
        mean = float(np.average(y, weights=weight) if np.ptp(y) else y[0])
        unit = float(np.abs(y - mean).max()) or 1.0  # so that no square underflows
        variance = np.average(((y - mean) / unit) ** 2, weights=weight)
        return cls(mean, _usable_scale(unit * float(variance) ** 0.5, mean))

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        return (output - y).square()

    def _derivatives(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        return 2 * (output - y), output.new_tensor(2.0)


class Quantile(Objective):
    """The pinball loss, doubled so that at the median it is the absolute error."""

    name = "quantile"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: float = 0.5, **_: Any) -> Self:
        level = 0.5 if cls is Absolute else check_number("quantile", quantile, below=1)
        centre = float(np.quantile(y, level, weights=weight, method="inverted_cdf"))
        deviation = float(np.average(abs(y - centre), weights=weight))
        return cls(centre, _usable_scale(deviation, centre), level)

    @property
    def quantiles(self) -> tuple[float, ...]:
        return (self.quantile,)

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        error = y - output
        return error.abs() + (2 * self.quantile - 1) * error

    def _derivatives(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """The curvature is twice the errors' density at the quantile, taking them for normal."""
        error, normal = y - output, NormalDist()
        spread = (error - error.median()).abs().mean().clamp(min=1e-3) * math.sqrt(math.pi / 2)
        density = normal.pdf(normal.inv_cdf(self.quantile)) / spread
        return -error.sign() - (2 * self.quantile - 1), 2 * density


class Absolute(Quantile):
    """The absolute error, which predicts the median."""

    name = "absolute"


@dataclass(frozen=True)
class Tweedie(Objective):
    """Half the deviance of a target whose variance goes as its mean to the `power`.

    The output is the log of the prediction over `scale`.
    """

    name, link_name, needs = "tweedie", "log", "targets of 0 or more"
    keeps = ("convex",)
    power: float = 1.5

    @classmethod
    def refuses(cls, y: np.ndarray) -> np.ndarray:
        return y < 0

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, power: float = 1.5, **_: Any) -> Self:
        if not y.any():
            raise InputError(f"The {cls.name} loss needs some target above 0, and all are 0.")
        mean = float(np.average(y, weights=weight))
        if cls is not Tweedie:
            return cls(scale=mean)
        if not 1 < check_number("power", power) < 2:
            raise InputError(
                f"power is {power!r}. Give a number between 1 and 2. For those two, use "
                "loss='poisson' and loss='gamma'."
            )
        return cls(scale=mean, power=float(power))

    def linear(self, output: Tensor) -> Tensor:
        return output[..., 0] + math.log(self.scale)

    def link(self, output: Tensor) -> Tensor:
        return output.new_tensor(self.scale) * output[..., 0].exp()

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        low, high = 1 - self.power, 2 - self.power
        return (
            y**high / (low * high) - y * (low * output).exp() / low + (high * output).exp() / high
        )

    def _derivatives(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        curvature = ((2 - self.power) * output).exp()
        return curvature - y * ((1 - self.power) * output).exp(), curvature


@dataclass(frozen=True)
class Poisson(Tweedie):
    """Half the Poisson deviance, for counts."""

    name = "poisson"
    power: float = 1.0

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        return output.exp() - y * (output + 1) + torch.xlogy(y, y)


@dataclass(frozen=True)
class Gamma(Tweedie):
    """Half the gamma deviance, for amounts whose errors are in proportion to them."""

    name, needs = "gamma", "targets above 0 (the tweedie loss takes 0 too)"
    power: float = 2.0

    @classmethod
    def refuses(cls, y: np.ndarray) -> np.ndarray:
        return y <= 0

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        return y * (-output).exp() + output - y.clamp(min=torch.finfo(y.dtype).tiny).log() - 1


class Logistic(Objective):
    """The log loss; the output plus `centre` is the log odds of the positive class."""

    name, link_name = "logistic", "logit"
    keeps = ()

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, **_: Any) -> Self:
        return cls(float(np.log(weight @ y) - np.log(weight @ (1 - y))))

    def scaled(self, y: np.ndarray) -> Tensor:
        return torch.tensor(y, dtype=torch.float32, device="cpu")

    def link(self, output: Tensor) -> Tensor:
        return self.linear(output).sigmoid()

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        logits, y = torch.broadcast_tensors(output + self.centre, y)
        return functional.binary_cross_entropy_with_logits(logits, y, reduction="none")

    def _derivatives(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        chance = (output + self.centre).sigmoid()
        return chance - y, chance * (1 - chance)


def _usable_scale(spread: float, centre: float) -> float:
    if spread > 0:
        return spread
    return max(abs(centre) * _SCALE_OF_A_CONSTANT, float(np.finfo(np.float32).tiny))


REGRESSION: dict[str, type[Objective]] = {
    kind.name: kind for kind in (Squared, Absolute, Quantile, Poisson, Gamma, Tweedie)
}
