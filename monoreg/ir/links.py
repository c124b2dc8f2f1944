"""The usual ways from scores to predictions."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from monoreg.ir.features import NotUnderstood
from monoreg.ir.terms import Affine, Link, Stack, Sum, Term

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": torch.sigmoid,
    "exp": torch.exp,
    "softplus": lambda scores: torch.logaddexp(scores, torch.zeros_like(scores)),
    "signed square": lambda scores: scores * scores.abs(),
    "step": lambda scores: (scores > 0).to(scores.dtype),
    "modified huber": lambda scores: (scores.clamp(-1, 1) + 1) / 2,
    "probit": torch.special.ndtr,
    "cloglog": lambda scores: -torch.expm1(-scores.exp()),
    "loglog": lambda scores: torch.exp(-torch.exp(-scores)),
    "cauchy": lambda scores: 0.5 + scores.atan() / torch.pi,
}


def linked(term: Term, name: str) -> Term:
    """A term after "identity", "softmax", or a named function of each score."""
    if name == "identity":
        return term
    if name == "softmax":
        return Link(term, name, lambda scores: scores.softmax(1), "softmax")
    if name not in _FUNCTIONS:
        raise NotUnderstood(f"the function that follows its scores ({name}) is not understood")
    return Link(term, name, _FUNCTIONS[name])


def powered(term: Term, exponent: float) -> Term:
    """A power of a term, such as its inverse. It keeps or reverses the order of positive scores."""
    if exponent == 1:
        return term
    sign = 1.0 if exponent > 0 else -1.0
    tiny = float(np.finfo(float).tiny)
    link = Link(term, "power", lambda scores: sign * scores**exponent, least_input=tiny)
    return scaled(link, sign)


def product(first: Term, second: Term) -> Term:
    """The product of two terms of width 1, which keeps their order while neither is negative."""
    factors = Stack([first, second])
    return Link(factors, "product", lambda both: both[:, 0] * both[:, 1], "joint", 1, 0.0)


def on_arrays(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Tensor], Tensor]:
    """Another library's function of arrays, as the function of a `Link`."""
    return lambda scores: torch.tensor(np.asarray(function(scores.numpy()), float), device="cpu")


def scaled(term: Term, factor: float) -> Term:
    """A multiple of a term."""
    return term if factor == 1 else Affine(term, factor * np.eye(term.width))


def selected(term: Term, outputs: Sequence[int]) -> Term:
    """Some of a term's outputs."""
    return Affine(term, np.eye(term.width)[:, list(outputs)])


def class_probabilities(term: Term) -> Term:
    """A probability for each class. A term of width 1 is that of the second of two."""
    if term.width > 1:
        return term
    return Affine(term, np.array([[-1.0, 1.0]]), np.array([1.0, 0.0]))


def mean(terms: Sequence[Term], weights: Sequence[float] | np.ndarray | None = None) -> Term:
    """The weighted mean of some terms."""
    shares = np.ones(len(terms)) if weights is None else np.asarray(weights, float)
    return Sum(terms, (shares / shares.sum()).tolist())
