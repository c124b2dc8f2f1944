"""Objectives with several outputs: a list of quantiles, and ordered classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.models.fitting.objectives import REGRESSION, Absolute, Logistic, Objective, Quantile


@dataclass(frozen=True)
class SeveralOutputs(Objective):
    """Several outputs, whose loss is the sum of their `part`s. Predictions are (rows, width)."""

    keeps = ()  # Neither sorting nor a product of chances keeps a curvature.
    centres: Sequence[float] = ()

    @property
    def width(self) -> int:
        return len(self.centres)

    def derivatives(self, output: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        found = []
        for k, column in enumerate(output.split(1, -1)):
            objective, targets, used = self.part(k, y)
            found.append(
                [each * used[..., None] for each in objective.derivatives(column, targets)]
            )
        gradient, curvature = (torch.cat(each, -1) for each in zip(*found, strict=True))
        return gradient, curvature


@dataclass(frozen=True)
class Quantiles(SeveralOutputs):
    """The summed pinball losses of several quantiles.

    The predictions are the outputs in sorted order, so they never cross. That keeps the
    constraints and cannot raise the loss (Chernozhukov, Fernandez-Val and Galichon, 2010).
    """

    name = "quantiles"
    levels: Sequence[float] = ()

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, quantile: Any = (), **_: Any) -> Self:
        levels = [check_number("quantile", level, below=1) for level in quantile]
        if not levels or levels != sorted(set(levels)):
            raise InputError(f"quantile is {levels}. List one or more, from lowest to highest.")
        median = Absolute.fit(y, weight)
        centres = np.quantile(y, levels, weights=weight, method="inverted_cdf").tolist()
        return cls(median.centre, median.scale, centres=centres, levels=levels)

    @property
    def quantiles(self) -> tuple[float, ...]:
        return tuple(self.levels)

    @property
    def scaled_centres(self) -> np.ndarray:
        return (np.array(self.centres) - self.centre) / self.scale

    def shifted(self, shifts: Sequence[float]) -> Self:
        return replace(self, centres=(self.centres + self.scale * np.array(shifts)).tolist())

    def linear(self, output: Tensor) -> Tensor:
        values = output.new_tensor(self.centres) + output.new_tensor(self.scale) * output
        return values.sort(-1).values

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        error = y[..., None] - output.new_tensor(self.scaled_centres.tolist()) - output
        return (error.abs() + (2 * output.new_tensor(self.levels) - 1) * error).sum(-1)

    def part(self, output: int, y: Tensor) -> tuple[Objective, Tensor, Tensor]:
        one = Quantile(self.centres[output], self.scale, self.levels[output])
        return one.part(0, y - (one.centre - self.centre) / self.scale)


@dataclass(frozen=True)
class Ordinal(SeveralOutputs):
    """The log loss of ordered classes 0, 1, ..., `width`, as a continuation-ratio model.

    Output k gives the log odds of passing class k, for a row that reaches it. Prediction k is
    P(class > k), the product of those chances up to k, so no class has a negative probability.
    """

    name, link_name = "ordinal", "logit"

    @classmethod
    def fit(cls, y: np.ndarray, weight: np.ndarray, **_: Any) -> Self:
        totals = np.bincount(y.astype(int), weight)
        above = totals[::-1].cumsum()[::-1][1:]
        return cls(centres=(np.log(above) - np.log(totals[:-1])).tolist())

    def linear(self, output: Tensor) -> Tensor:
        logs = functional.logsigmoid(output + output.new_tensor(self.centres)).cumsum(-1)
        return logs - (-logs.expm1()).log()

    def link(self, output: Tensor) -> Tensor:
        first, *others = (output + output.new_tensor(self.centres)).sigmoid().unbind(-1)
        products = [first]
        for chance in others:  # ONNX has no cumulative product
            products.append(products[-1] * chance)
        return torch.stack(products, -1)

    def __call__(self, output: Tensor, y: Tensor) -> Tensor:
        logits = output + output.new_tensor(self.centres)
        ahead = y[..., None] - output.new_tensor(range(self.width))
        return (functional.softplus(torch.where(ahead > 0, -logits, logits)) * (ahead >= 0)).sum(-1)

    def part(self, output: int, y: Tensor) -> tuple[Objective, Tensor, Tensor]:
        return Logistic(self.centres[output]), (y > output).to(y.dtype), y >= output


OBJECTIVES = REGRESSION | {kind.name: kind for kind in (Logistic, Quantiles, Ordinal)}
