"""Piecewise linear encodings of single features, each of a known shape."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.constrained.terms import Term

_OUTLIER = 4.0  # standard deviations
_LARGEST_TOTAL = 5.0
_STORED = ("low", "high", "centre", "scale", "share")


class Basis(nn.Module):
    """Maps (columns, rows) to (`width`, rows). Every output has the shape of its term.

    A term has one piece between each two of its keypoints: a ramp (Gorishniy et al., 2022), or a
    hinge if it is convex or concave. A term of several pieces also gives their standardised total,
    so that a smooth effect needs one weight and not many. Every piece is 0 until `place`.

    Args:
        counts: The number of pieces of each term.
    """

    term: Tensor
    columns: Tensor
    total: Tensor
    turning: Tensor
    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor
    share: Tensor
    turn_start: Tensor
    turn_scale: Tensor

    def __init__(self, terms: Sequence[Term], counts: Sequence[int]) -> None:
        super().__init__()
        self.terms, self.counts = tuple(terms), tuple(counts)
        self.totals = sum(count > 1 for count in counts)
        self.width = self.totals + sum(counts)
        for name in _STORED:
            self.register_buffer(name, torch.zeros(sum(counts), 1))
        for name, index in self._indices().items():
            self.register_buffer(name, index, persistent=False)
        self.turn = None
        if any(term.form == "turning" for term in terms):
            self.turn = nn.Parameter(torch.zeros(len(terms), 1))
            self.register_buffer("turn_start", torch.zeros(len(terms), 1))
            self.register_buffer("turn_scale", torch.zeros(len(terms), 1))

    @property
    def owners(self) -> Tensor:
        """For each output, the position of its term. The totals come first."""
        counts = torch.tensor(self.counts, dtype=torch.int64)
        return torch.cat([(counts > 1).nonzero()[:, 0], torch.repeat_interleave(counts)])

    def place(
        self, keypoints: Sequence[np.ndarray], data: np.ndarray, turns: np.ndarray | None = None
    ) -> None:
        """Put the pieces between each term's `keypoints`, centred on `data` (rows, columns).

        A repeated keypoint gives a piece that is 0. Each column's turning point starts at `turns`,
        or else at its median.
        """
        turns = np.median(data, axis=0) if turns is None else turns
        pieces = [
            _pieces(term, points, data[:, term.column], turns[term.column])
            for term, points in zip(self.terms, keypoints, strict=True)
        ]
        stored = dict(zip(_STORED, np.concatenate(pieces, axis=1), strict=True)) if pieces else {}
        if self.turn is not None:
            stored["turn_start"] = turns[[term.column for term in self.terms]]
            stored["turn_scale"] = np.array([2 * points.std() for points in keypoints])
        for name, values in stored.items():
            self.get_buffer(name).copy_(torch.from_numpy(values)[:, None])
        self.scale.nan_to_num_()  # The inverse of a tiny length can overflow.

    def forward(self, x: Tensor) -> Tensor:
        pieces = x.index_select(0, self.columns).clamp(self.low, self.high)
        if self.turn is not None:
            turn = self.turning_points().index_select(0, self.term)
            distance = (pieces - turn.clamp(self.low, self.high)).abs()
            pieces = torch.where(self.turning, distance, pieces)
        pieces = (pieces - self.centre) * self.scale
        if not self.totals:
            return pieces
        totals = pieces.new_zeros(self.totals, x.shape[1])
        return torch.cat([totals.index_add(0, self.total, pieces * self.share), pieces])

    def turning_points(self) -> Tensor:
        """Where each term turns, in its feature's units: (terms, 1). Only "turning" terms do."""
        assert self.turn is not None
        return self.turn_start + self.turn_scale * self.turn

    def keeps_shapes(self) -> bool:
        """Whether the buffers, which a state dict can replace, still give each term its shape."""
        indices = self._indices()
        if not all(torch.equal(self.get_buffer(name).cpu(), indices[name]) for name in indices):
            return False
        terms = [self.terms[position] for position in indices["term"].tolist()]
        low, high, centre, scale, share = (self.get_buffer(name).cpu()[:, 0] for name in _STORED)
        direction = torch.tensor([term.direction for term in terms])
        opening = torch.tensor([_opening(term) for term in terms])
        ends = torch.where(opening > 0, high == math.inf, (opening == 0) | (low == -math.inf))
        finite = torch.stack([centre, scale, share]).isfinite().all(0)
        valid = ends & finite & (low <= high) & (scale * direction >= 0) & (share >= 0)
        return bool(valid.all() and (self.turn is None or self.turning_points().isfinite().all()))

    def _indices(self) -> dict[str, Tensor]:
        counts = torch.tensor(self.counts, dtype=torch.int64)
        term = torch.repeat_interleave(counts)
        return {
            "term": term,
            "columns": torch.tensor([each.column for each in self.terms]).long()[term],
            "total": ((counts > 1).cumsum(0) - 1).clamp(min=0)[term],
            "turning": torch.tensor([t.form == "turning" for t in self.terms]).bool()[term, None],
        }


def keypoints_for(values: np.ndarray, pieces: int) -> np.ndarray:
    """At most `pieces + 1` rising values, at quantiles of both the rows and the distinct values."""
    distinct = np.unique(values)
    if len(distinct) <= pieces + 1:
        return distinct
    of_rows = np.quantile(values, np.linspace(0, 1, pieces * 3 // 4 + 1), method="nearest")
    chosen = np.unique(of_rows)
    shares = np.linspace(0, 1, pieces + 3 - len(chosen))[1:-1]
    return np.union1d(chosen, np.quantile(np.setdiff1d(distinct, chosen), shares, method="nearest"))


def _opening(term: Term) -> int:
    """+1 if the term's hinges go on rising or falling to the right, -1 to the left, else 0."""
    return term.direction * {"convex": 1, "concave": -1}.get(term.form, 0)


def _pieces(term: Term, points: np.ndarray, values: np.ndarray, turn: float) -> np.ndarray:
    """Rows of low, high, centre, scale and share in the total, with a column for each piece."""
    low, high, opening = points[:-1].copy(), points[1:].copy(), _opening(term)
    used = high > low
    length = points[-1] - low if opening > 0 else high - points[0] if opening else high - low
    if opening > 0:
        low[0], high[:] = -math.inf, math.inf
    elif opening:
        low[:], high[-1] = -math.inf, math.inf
    clipped = values[:, None].clip(low, high)
    if term.form == "turning":
        clipped = abs(clipped - np.clip(turn, low, high))
    centre = clipped.mean(0)
    size = (2 / max(2, used.sum())) ** 0.5
    scale = np.divide(size, length, out=np.zeros(len(low)), where=used)
    share = np.zeros(len(low))
    if len(low) > 1:
        # Halfway between the feature's rank and its size, outliers aside.
        reach = _OUTLIER * values.std()
        lengths = np.diff(points.clip(values.mean() - reach, values.mean() + reach))
        pieces = (clipped - centre) * scale
        for each in (used * 1.0, lengths):
            share += each / ((pieces @ each).std() or math.inf)
        total = pieces @ share
        share /= max(total.std(), abs(total).max() / _LARGEST_TOTAL) or 1
    return np.stack([low, high, centre, scale * term.direction, share])
