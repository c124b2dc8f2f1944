"""The parts of a model that read features and give scores."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import nn

from monoreg.ir.features import Features, NotUnderstood, Rows
from monoreg.ir.terms import Term
from monoreg.ir.trees import Ensemble, Tree
from monoreg.spec.domain import Domain


@dataclass(frozen=True, eq=False)
class Part(Term):
    """A term that reads features, and has no terms inside it."""

    features: Features

    @abstractmethod
    def scores(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, width) for the values (rows, features) of the features."""

    def evaluate(self, rows: Rows) -> np.ndarray:
        return self.scores(self.features.matrix(rows))

    def requirements(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        if weights.any():
            yield self, weights

    def with_features(self, change: Callable[[Features], Features]) -> Self:
        return replace(self, features=change(self.features))


@dataclass(frozen=True, eq=False)
class LinearPart(Part):
    """`features @ coefficients + intercept`, with coefficients of shape (features, width)."""

    coefficients: np.ndarray
    intercept: np.ndarray

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        return matrix @ self.coefficients + self.intercept


@dataclass(frozen=True, eq=False)
class TreePart(Part):
    """A sum of trees. `source` is the object that they were read from, if there is one."""

    ensemble: Ensemble
    source: object = field(default=None, repr=False)

    @property
    def width(self) -> int:
        return len(self.ensemble.base)

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        return self.ensemble.scores(matrix)


@dataclass(frozen=True, eq=False)
class LookupTable:
    """Scores for the bins of one feature, or for the combinations of the bins of several.

    Attributes:
        cuts: for each feature, the ascending values at which a further bin starts.
        values: an axis for each feature, and then one for the scores. Place 0 of an axis is for a
            missing value, and place 1 for the values below the first cut.
    """

    features: tuple[int, ...]
    cuts: tuple[np.ndarray, ...]
    values: np.ndarray

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, width)."""
        places = []
        for feature, cuts in zip(self.features, self.cuts, strict=True):
            cells = matrix[:, feature]
            places.append(np.where(np.isnan(cells), 0, 1 + np.searchsorted(cuts, cells, "right")))
        return self.values[tuple(places)]

    def as_tree(self) -> Tree:
        """The balanced tree that gives the same scores."""
        splits: list[list[float]] = []  # For each node: left, right, feature and cut.
        values: list[np.ndarray] = []

        def add(block: np.ndarray, axis: int, start: int, stop: int) -> int:
            """Adds the tree over some places of a block's first axis, and returns its root."""
            if stop - start == 1 and axis + 1 < len(self.features):
                return add(block[start], axis + 1, 0, block.shape[1])
            node = len(splits)
            splits.append([-1, -1, -1, 0.0])
            values.append(block[start] if stop - start == 1 else np.zeros(block.shape[-1]))
            if stop - start > 1:
                # Nothing is below minus infinity, so that cut sends only missing values left.
                middle = 1 if start == 0 else (start + stop) // 2
                cut = -np.inf if start == 0 else self.cuts[axis][middle - 2]
                children = add(block, axis, start, middle), add(block, axis, middle, stop)
                splits[node] = [*children, self.features[axis], cut]
            return node

        add(self.values, 0, 0, len(self.values))
        *numbers, cut = np.array(splits).T
        left, right, feature = np.array(numbers, int)
        return Tree(left, right, feature, cut, np.ones(len(cut), bool), np.array(values))


@dataclass(frozen=True, eq=False)
class AdditivePart(Part):
    """The sum of some look-up tables, as in a scorecard or an explainable boosting machine."""

    tables: tuple[LookupTable, ...]
    intercept: np.ndarray

    @property
    def width(self) -> int:
        return len(self.intercept)

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        return self.intercept + np.sum([table.scores(matrix) for table in self.tables], axis=0)

    @cached_property
    def ensemble(self) -> Ensemble:
        """The tables as trees, so that whatever takes trees takes them too."""
        trees = [table.as_tree() for table in self.tables]
        return Ensemble.from_trees(trees, self.intercept, len(self.features))


@dataclass(frozen=True, eq=False)
class ModulePart(Part):
    """A torch module from (rows, features) to (rows, `outputs`).

    Attributes:
        box: if it is given, it holds the features of any row whatever.
    """

    module: nn.Module
    outputs: int
    box: Domain | None = None

    @property
    def width(self) -> int:
        return self.outputs

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        inputs = torch.tensor(matrix, device="cpu")
        inputs = inputs.to(next(self.module.parameters(), inputs))
        with torch.no_grad():
            outputs = torch.as_tensor(self.module(inputs))
        return outputs.reshape(len(matrix), -1).to("cpu", torch.float64).numpy()


@dataclass(frozen=True, eq=False)
class OpaquePart(Part):
    """A part that is not understood.

    Attributes:
        reason: a clause that says why.
        is_patched: whether its class is understood, but some of its code has been replaced.
    """

    reason: str
    outputs: int
    is_patched: bool = False

    @property
    def width(self) -> int:
        return self.outputs

    def scores(self, matrix: np.ndarray) -> np.ndarray:
        raise NotUnderstood(self.reason)

    def evaluate(self, rows: Rows) -> np.ndarray:
        raise NotUnderstood(self.reason)


def dense_layer(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    """The float64 layer `x @ weight + bias`, built without drawing random numbers."""
    layer = nn.Linear(len(weight), len(bias), device="meta")
    layer.weight = nn.Parameter(torch.tensor(np.array(weight.T, float), device="cpu"))
    layer.bias = nn.Parameter(torch.tensor(np.array(bias, float), device="cpu"))
    return layer
