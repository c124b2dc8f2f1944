"""Cutting each input into the bands that a table lists."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from monoreg.encoding.expansion import Input

_FINE_CELLS = 256  # on which a column's density is estimated
_FLAG_CUT = 2.0**-60  # A flag that few rows set is shrunk towards 0 at scoring, but stays above it.
_SLACK = 0.25  # of a band. A cut may move this far to land on a rounder number.


@dataclass(frozen=True, eq=False)
class Axis:
    """One input, in bands. Band k starts at `cuts[k - 1]`.

    Attributes:
        position: Of the input.
        bands: (rows,): the band of each training row.
        shares: Each band's share of the training weight.
    """

    position: int
    input: Input
    cuts: np.ndarray
    bands: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(
        cls, position: int, described: Input, values: np.ndarray, weight: np.ndarray, most: int
    ) -> "Axis":
        """A band for each level and for unseen ones, two for a flag, or up to `most` of numbers."""
        if described.kind == "code":
            cuts = np.arange(described.high) + 0.5
        elif described.kind == "flag":
            cuts = np.array([_FLAG_CUT])
        else:
            cuts = _cuts(values, weight, most)
        bands = np.searchsorted(cuts, values, side="right")
        shares = np.bincount(bands, weight, len(cuts) + 1) / weight.sum()
        return cls(position, described, cuts, bands, shares)

    def __len__(self) -> int:
        return len(self.shares)

    @property
    def has_levels(self) -> bool:
        """Whether the bands are levels, which have no order."""
        return self.input.kind == "code"

    def coarsened(self, most: int) -> "Axis":
        """At most this many bands, each a run of the present ones. Rare levels share the last."""
        if len(self) <= most:
            return self
        if self.has_levels:
            kept = np.arange(most - 1)
        else:
            kept = np.unique(np.linspace(0, len(self), most + 1)[1:-1].round().astype(int)) - 1
        merged = np.searchsorted(kept, np.arange(len(self)))
        shares = np.bincount(merged, self.shares)
        return replace(self, cuts=self.cuts[kept], bands=merged[self.bands], shares=shares)

    @cached_property
    def steps(self) -> np.ndarray:
        """(bands, bands - 1): whether each band lies above each cut."""
        return np.tri(len(self), len(self) - 1, k=-1)

    @cached_property
    def gaps(self) -> np.ndarray:
        """The distances between neighbouring bands, which add up to 1: half by rank, half even."""
        by_rank = self.shares[1:] + self.shares[:-1]
        return (by_rank / by_rank.sum() + 1 / len(by_rank)) / 2


def _cuts(values: np.ndarray, weight: np.ndarray, most: int) -> np.ndarray:
    """Round numbers that cut the values into bands, narrow where rows are many or far apart."""
    distinct, ties = np.unique(values, return_inverse=True)
    if len(distinct) <= most:
        return np.array(list(map(_roundest, distinct[:-1], distinct[1:])), dtype=np.float64)
    progress = _progress(distinct.astype(np.float64), np.bincount(ties, weight))
    cuts = set()
    for band in range(1, most):
        ends = (band - _SLACK) / most, (band + _SLACK) / most
        first, last = np.searchsorted(progress, ends).clip(max=len(distinct) - 2)
        cut = _roundest(distinct[first], distinct[last + 1])
        cuts.add(int(np.searchsorted(distinct, cut)))
    # Two cuts with no row between them would make an empty band, so each gap gets one.
    return np.array([_roundest(distinct[k - 1], distinct[k]) for k in sorted(cuts)], np.float64)


def _progress(distinct: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """How far along the bands the gap after each distinct value should lie, from 0 to 1.

    Half follows the rows. The other half follows the cube root of their density, which gives a
    straight line its least error, and so puts bands in long tails.
    """
    by_rank = mass.cumsum() / mass.sum()
    marks = np.unique(np.r_[0, np.searchsorted(by_rank, np.linspace(0, 1, _FINE_CELLS)[:-1])])
    marks = np.unique(np.r_[marks, len(distinct) - 1])
    widths = np.diff(distinct[marks]) / np.ptp(distinct)
    lengths = np.r_[0, np.cbrt(np.diff(by_rank[marks]) * widths**2).cumsum()]
    gaps = np.r_[(distinct[:-1] + distinct[1:]) / 2, distinct[-1]]
    return (by_rank + np.interp(gaps, distinct[marks], lengths / lengths[-1])) / 2


def _roundest(below: np.float32, up_to: np.float32) -> float:
    """The float32 number with the fewest digits that is above `below`, and at most `up_to`."""
    middle = float(below) / 2 + float(up_to) / 2
    for candidate in (0.0, *(float(f"{middle:.{digits}g}") for digits in range(1, 10))):
        if below < np.float32(candidate) <= up_to:
            return float(np.float32(candidate))
    return float(up_to)
