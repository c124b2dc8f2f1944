"""A fitted term as a look-up table, and its share in the contribution of each of its inputs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from monoreg.ir.parts import LookupTable
from monoreg.models.additive.axes import Axis


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """Scores for the bands of one input or of two, which average 0.

    Attributes:
        cuts: For each input, the values at which a further band starts.
        shares: For each input, each band's share of the training weight.
    """

    inputs: tuple[int, ...]
    cuts: tuple[np.ndarray, ...]
    shares: tuple[np.ndarray, ...]
    scores: np.ndarray

    @classmethod
    def of(cls, axes: Sequence[Axis], values: np.ndarray) -> tuple[Self, float]:
        """The table of a term's cell values, and the mean that was taken out of them."""
        scores = values.reshape([len(axis) for axis in axes]).copy()
        for number, axis in enumerate(axes):
            bands = np.moveaxis(scores, number, 0)  # a view
            if axis.has_levels:  # A level that training did not see gets the average.
                bands[axis.shares == 0] = np.tensordot(axis.shares, bands, 1)
            elif axis.input.kind == "flag":
                bands[1] = bands[0] + axis.input.on_value * (bands[1] - bands[0])
        for number, axis in enumerate(axes):
            if sign := axis.input.direction:  # Rounding may have left a step of -1e-17.
                scores = sign * np.maximum.accumulate(sign * scores, axis=number)
        mean = scores
        for axis in axes:
            mean = np.tensordot(axis.shares, mean, 1)
        cuts, shares = [axis.cuts for axis in axes], [axis.shares for axis in axes]
        for number, axis in enumerate(axes):
            if not axis.has_levels:
                scores, cuts[number], shares[number] = _merged(scores, number, axis)
        inputs = tuple(axis.position for axis in axes)
        return cls(inputs, tuple(cuts), tuple(shares), scores - mean), float(mean)

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """The inverse of `to_json`."""
        cuts, shares = (tuple(map(np.array, entry[key])) for key in ("cuts", "shares"))
        return cls(tuple(entry["inputs"]), cuts, shares, np.array(entry["scores"], np.float64))

    def to_json(self) -> dict[str, Any]:
        """The table as JSON values."""
        return {
            "inputs": list(self.inputs),
            "cuts": [each.tolist() for each in self.cuts],
            "shares": [each.tolist() for each in self.shares],
            "scores": self.scores.tolist(),
        }

    def as_lookup(self) -> LookupTable:
        """The table as a part of a `TableModel` holds it."""
        return self._lookup(self.scores)

    def contributions(self) -> Iterator[tuple[int, LookupTable]]:
        """Each input of a pair, and its Shapley value with the other drawn from training.

        It is the mean of what the input adds when it comes first and when it comes last, so it
        keeps any direction that the table has along that input.
        """
        first_alone = (self.scores @ self.shares[1])[:, None]
        second_alone = (self.shares[0] @ self.scores)[None, :]
        yield self.inputs[0], self._lookup((first_alone + self.scores - second_alone) / 2)
        yield self.inputs[1], self._lookup((second_alone + self.scores - first_alone) / 2)

    def _lookup(self, scores: np.ndarray) -> LookupTable:
        # A `LookupTable` starts each axis with a place for NaN, which no encoded row has.
        return LookupTable(self.inputs, self.cuts, np.pad(scores, (1, 0), mode="edge")[..., None])


def _merged(
    scores: np.ndarray, number: int, axis: Axis
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The scores, cuts and shares along one axis, with equal neighbours made one band."""
    steps = np.moveaxis(np.diff(scores, axis=number), number, 0).reshape(len(axis) - 1, -1)
    # A sum of the same numbers may differ in its last bits with their places in a product.
    (kept,) = np.nonzero(np.abs(steps).max(axis=1) > 1e-12)
    starts = np.r_[0, kept + 1]
    return scores.take(starts, number), axis.cuts[kept], np.add.reduceat(axis.shares, starts)
