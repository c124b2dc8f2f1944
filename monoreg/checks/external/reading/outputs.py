"""A prediction as a function that never falls as any of some scores rises."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, softmax

from monoreg.checks.external.deciding.base import Final
from monoreg.checks.external.reading.inputs import Unreadable

Function = Callable[[np.ndarray], np.ndarray]

LINKS: dict[str, Function] = {
    "identity": lambda scores: scores,
    "sigmoid": expit,
    "exp": np.exp,
    "softplus": lambda scores: np.logaddexp(0, scores),
    "signed square": lambda scores: scores * np.abs(scores),
    "step": lambda scores: (scores > 0).astype(float),
    "modified_huber": lambda scores: (scores.clip(-1, 1) + 1) / 2,
}


class Wanted(NamedTuple):
    """One column of what a model's `method` returns."""

    method: str
    column: int


class Reading(NamedTuple):
    """If `final.scores @ weights` never falls for any of the `parts`, nor does the prediction.

    Attributes:
        value: the prediction for rows of codes, from the reading alone.
    """

    parts: list[tuple[Final, np.ndarray]]
    value: Function

    def then(self, function: Function, direction: float = 1) -> "Reading":
        """The reading after a function that never falls, or never rises if `direction` is -1."""
        parts = [(final, np.sign(direction) * weights) for final, weights in self.parts]
        return Reading(parts, lambda rows: function(self.value(rows)))

    def complement(self) -> "Reading":
        """One minus the prediction."""
        return self.then(lambda probability: 1 - probability, -1)


def compare(read: np.ndarray, predicted: np.ndarray) -> None:
    """Refuses a reading that is further from the model's predictions than their rounding."""
    if not np.isfinite(predicted).all():
        raise Unreadable("the model gives NaN or infinity on some rows")
    errors, sizes = np.abs(read - predicted), np.abs(predicted.astype(float))
    if not (
        errors <= (1e-4 if predicted.dtype == np.float32 else 1e-6) * (sizes + sizes.mean())
    ).all():
        raise Unreadable(
            f"the model as it was read differs from its own predictions, by {errors.max():.3g}"
        )


def signed_parts(readings: Sequence[Reading], weights: Any) -> list[tuple[Final, np.ndarray]]:
    """The parts of a weighted sum of some readings."""
    return [
        (final, np.sign(weight) * each)
        for reading, weight in zip(readings, weights, strict=True)
        for final, each in reading.parts
    ]


def weighted(readings: Sequence[Reading], weights: Any = None) -> Reading:
    """The weighted mean of some readings."""
    shares = np.ones(len(readings)) if weights is None else np.asarray(weights, float)
    shares = shares / shares.sum()
    parts = signed_parts(readings, shares)
    return Reading(parts, lambda rows: shares @ [reading.value(rows) for reading in readings])


def linked(final: Final, width: int, link: str, wanted: Wanted, scale: float = 1) -> Reading:
    """The wanted column of `link(scale * scores)`, for a final model with `width` scores.

    One score gives the probabilities of two classes. The softmax of a class never falls if its
    score never loses on any other.
    """
    one_hot, index = np.eye(width), wanted.column
    if wanted.method == "decision_function":
        link, scale = "identity", 1
    if width == 1 and wanted.method == "predict_proba":
        positive = linked(final, 1, link, Wanted("predict", 0), scale)
        return positive if index else positive.complement()
    if index >= width or scale <= 0 or link not in (*LINKS, "softmax"):
        raise Unreadable(f"the function that follows its scores ({link}) is not understood")
    if link == "softmax":
        parts = [(final, one_hot[index] - one_hot[k]) for k in range(width) if k != index]
        return Reading(parts, lambda rows: softmax(final.scores(rows), 1)[:, index])
    score = Reading([(final, one_hot[index])], lambda rows: final.scores(rows)[:, index])
    return score.then(lambda scores: LINKS[link](scale * scores))
