"""The contributions of a model that is a sum of terms, which need no sampling."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch

from monoreg.frontends.own import describe_predictor, encoded_features
from monoreg.ir.features import Features
from monoreg.ir.parts import OpaquePart, Part
from monoreg.models.fitting.fitted import FittedModel


@runtime_checkable
class SumsItsColumns(Protocol):
    """A predictor whose one output is its `intercept` plus a contribution of each raw column."""

    intercept: float

    def parts_by_column(
        self, features: Features, sources: Sequence[Set[int]]
    ) -> dict[int, list[Part]]:
        """The parts that add up to each contribution, given the raw columns of each input."""


class ExactContributions(NamedTuple):
    """On the link's scale, a column contributes `slope` times the sum of the scores of its parts.

    Attributes:
        parts: By the column's position. A column that has none contributes 0, and an exposure
            its log.
    """

    parts: Mapping[int, Sequence[Part]]
    slope: float
    base: float

    def values(self, inputs: np.ndarray, columns: int) -> np.ndarray:
        """The contributions (rows, columns) for encoded rows, without that of an exposure."""
        values = np.zeros((len(inputs), columns))
        for column, parts in self.parts.items():
            for part in parts:
                values[:, column] += part.scores(inputs)[:, 0]
        return self.slope * values


def exact_contributions(fitted: FittedModel) -> ExactContributions | None:
    """None unless the model is a sum over its raw columns, and scores as its class does."""
    predictor, encoding = fitted.predictor, fitted.encoding
    if not isinstance(predictor, SumsItsColumns):
        return None
    features = encoded_features(encoding, fitted.read)
    if isinstance(describe_predictor(predictor, features, 1), OpaquePart):
        return None
    sources = [set(encoding.sources(each)) for each in encoding.inputs]
    intercept = torch.tensor([[predictor.intercept]], dtype=torch.float64, device="cpu")
    base = float(fitted.objective.linear(intercept))
    parts = predictor.parts_by_column(features, sources)
    return ExactContributions(parts, fitted.objective.slope, base)
