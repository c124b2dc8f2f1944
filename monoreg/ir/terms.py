"""How the scores of a model's parts are combined into its predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from monoreg.ir.features import Features, NotUnderstood, Rows

# How far a description may be from the model's own predictions, as a share of their size. These
# allow for sums of thousands of rounded numbers, in each precision.
_FLOAT32_ERROR, _FLOAT64_ERROR = 1e-4, 1e-6


class Term(ABC):
    """A function from raw rows to `width` numbers for each."""

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of outputs."""

    @property
    def children(self) -> Sequence[Term]:
        """The terms that it is computed from."""
        return ()

    @abstractmethod
    def evaluate(self, rows: Rows) -> np.ndarray:
        """The float64 outputs (rows, width), from the description alone."""

    @abstractmethod
    def requirements(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        """Parts with weights. If no such `scores @ weights` falls, nor does `outputs @ weights`."""

    @abstractmethod
    def with_features(self, change: Callable[[Features], Features]) -> Self:
        """A copy in which each part reads `change` of its features."""

    def walk(self) -> Iterator[Term]:
        """It and all the terms inside it."""
        yield self
        for child in self.children:
            yield from child.walk()


@dataclass(frozen=True, eq=False)
class _OfOne(Term):
    term: Term

    @property
    def children(self) -> Sequence[Term]:
        return (self.term,)

    def with_features(self, change: Callable[[Features], Features]) -> Self:
        return replace(self, term=self.term.with_features(change))


@dataclass(frozen=True, eq=False)
class _OfSeveral(Term):
    terms: Sequence[Term]

    @property
    def children(self) -> Sequence[Term]:
        return self.terms

    def with_features(self, change: Callable[[Features], Features]) -> Self:
        return replace(self, terms=[term.with_features(change) for term in self.terms])


@dataclass(frozen=True, eq=False)
class Sum(_OfSeveral):
    """The weighted sum of some terms of the same width."""

    weights: Sequence[float]

    @property
    def width(self) -> int:
        return self.terms[0].width

    def evaluate(self, rows: Rows) -> np.ndarray:
        return np.tensordot(self.weights, [term.evaluate(rows) for term in self.terms], 1)

    def requirements(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        for term, weight in zip(self.terms, self.weights, strict=True):
            yield from term.requirements(np.sign(weight) * weights)


@dataclass(frozen=True, eq=False)
class Stack(_OfSeveral):
    """The outputs of some terms, side by side."""

    @property
    def width(self) -> int:
        return sum(term.width for term in self.terms)

    def evaluate(self, rows: Rows) -> np.ndarray:
        return np.hstack([term.evaluate(rows) for term in self.terms])

    def requirements(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        ends = np.cumsum([term.width for term in self.terms])
        for term, own in zip(self.terms, np.split(weights, ends[:-1]), strict=True):
            yield from term.requirements(own)


@dataclass(frozen=True, eq=False)
class Affine(_OfOne):
    """`term @ matrix + offset`."""

    matrix: np.ndarray
    offset: np.ndarray | float = 0.0

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def evaluate(self, rows: Rows) -> np.ndarray:
        return self.term.evaluate(rows) @ self.matrix + self.offset

    def requirements(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        inner = self.matrix @ weights
        if inner.any():
            # Only their signs and ratios matter, and a weight of exactly 1 adds no rounding.
            yield from self.term.requirements(inner / np.abs(inner).max())


@dataclass(frozen=True, eq=False)
class Link(_OfOne):
    """A function of a term that keeps its order, from float64 tensors to tensors.

    Attributes:
        kind: "each" if each output never falls as the input in its place rises, and depends on no
            other. "joint" if no output falls as any input rises. "softmax" if an output never
            falls while the input in its place loses on no other.
        outputs: the width, if it is not that of the term.
        least_input: it keeps the order only of inputs that are at least this.
    """

    name: str
    function: Callable[[Tensor], Tensor] = field(repr=False)
    kind: Literal["each", "joint", "softmax"] = "each"
    outputs: int | None = None
    least_input: float = -np.inf

    @property
    def width(self) -> int:
        return self.outputs or self.term.width

    def evaluate(self, rows: Rows) -> np.ndarray:
        inputs = torch.tensor(self.term.evaluate(rows), device="cpu")
        return self.function(inputs).reshape(len(inputs), -1).double().numpy()

    def requirements(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        units = np.eye(self.term.width)
        for output in np.flatnonzero(weights):
            if self.kind == "each":
                needed = units[[output]]
            elif self.kind == "joint":
                needed = units
            else:
                needed = units[output] - np.delete(units, output, axis=0)
            for each in needed:
                yield from self.term.requirements(np.sign(weights[output]) * each)


@dataclass(frozen=True, eq=False)
class Member(_OfOne):
    """A model inside another, with its own `predict` for raw rows.

    What follows a member can magnify its rounding, as the steps of an isotonic curve do. So it is
    compared with its own predictions, and those are passed on.
    """

    features: Features
    predict: Callable[[Rows], np.ndarray] = field(repr=False)

    @property
    def width(self) -> int:
        return self.term.width

    def evaluate(self, rows: Rows) -> np.ndarray:
        described = self.term.evaluate(rows)
        own = np.asarray(self.predict(self.features.compute(rows))).reshape(len(described), -1)
        check_agreement(described, own)
        return own.astype(float)

    def requirements(self, weights: np.ndarray) -> Iterator[tuple[Term, np.ndarray]]:
        return self.term.requirements(weights)

    def with_features(self, change: Callable[[Features], Features]) -> Self:
        return replace(self, term=self.term.with_features(change), features=change(self.features))


def check_agreement(described: np.ndarray, predicted: np.ndarray) -> None:
    """Refuses a description that is further from the model's predictions than their rounding."""
    if described.shape != predicted.shape:
        raise NotUnderstood("the model has another number of outputs than was read")
    if not np.isfinite(predicted).all():
        raise NotUnderstood("the model gives NaN or infinity on some rows")
    sizes, errors = np.abs(predicted.astype(float)), np.abs(described - predicted)
    allowed = _FLOAT32_ERROR if predicted.dtype == np.float32 else _FLOAT64_ERROR
    if not (errors <= allowed * (sizes + sizes.mean(0))).all():
        raise NotUnderstood(
            f"the model as it was read differs from its own predictions, by {errors.max():.3g}"
        )
