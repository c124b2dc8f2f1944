"""Piecewise linear encodings of single features, each of a known shape."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monoreg.constrained.encoding.terms import Term

PIECE_BUFFERS = ("low", "high", "centre", "scale", "share")


class Basis(nn.Module):
    """Encodes columns as pieces that each have the shape of their `Term`.

    Maps (columns, rows) to (`width`, rows). A term has one piece between each two of its
    keypoints: a ramp (Gorishniy et al., 2022), or a hinge if it is convex or concave. A piece is

        (clamp(x, low, high) - centre) * scale

    and in a valley or a peak it measures the distance from the turning point. A term of several
    pieces also gives their total, weighted by `share`, so that a smooth effect needs one weight
    and not many. The totals come first. Every piece is 0 until `place_pieces` sets the buffers.

    Args:
        counts: The number of pieces of each term.
    """

    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor
    share: Tensor
    turn_start: Tensor
    turn_scale: Tensor
    piece_term: Tensor
    piece_column: Tensor
    is_turning: Tensor
    summed_pieces: Tensor
    is_summed: Tensor

    def __init__(self, terms: Sequence[Term], counts: Sequence[int]) -> None:
        super().__init__()
        self.terms, self.counts = tuple(terms), tuple(counts)
        self.totals = sum(count > 1 for count in counts)
        self.width = self.totals + sum(counts)
        self.has_equal_counts = len(set(counts)) == 1
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        for name in PIECE_BUFFERS:
            self.register_buffer(name, torch.zeros(sum(counts), 1, dtype=dtype))
        for name, index in self._indices().items():
            self.register_buffer(name, index, persistent=False)
        self.turn = None
        if any(term.form == "turning" for term in terms):
            self.turn = nn.Parameter(torch.zeros(len(terms), 1, dtype=dtype))
            self.register_buffer("turn_start", torch.zeros(len(terms), 1, dtype=dtype))
            self.register_buffer("turn_scale", torch.zeros(len(terms), 1, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        pieces = self._clamp(x.index_select(0, self.piece_column))
        if self.turn is not None:
            turns = self._clamp(self.turning_points().index_select(0, self.piece_term))
            pieces = torch.where(self.is_turning, self._distance(pieces - turns), pieces)
        pieces = (pieces - self.centre) * self.scale
        return torch.cat([self._totals(pieces), pieces]) if self.totals else pieces

    def turning_points(self) -> Tensor:
        """Where each term turns, in its feature's units: (terms, 1). Only "turning" terms do."""
        assert self.turn is not None
        return self.turn_start + self.turn_scale * self.turn

    def source_term(self) -> Tensor:
        """For each output, the position of its term."""
        return torch.cat([self.piece_term[self.summed_pieces[:, 0]], self.piece_term])

    def source_column(self) -> Tensor:
        """For each output, the column that it encodes."""
        return torch.cat([self.piece_column[self.summed_pieces[:, 0]], self.piece_column])

    def is_piece(self) -> Tensor:
        """For each output, whether it is one of several pieces, and so no total or lone piece."""
        has_siblings = self.piece_term.bincount()[self.piece_term] > 1
        return torch.cat([has_siblings.new_zeros(self.totals), has_siblings])

    def keeps_shapes(self) -> bool:
        """Whether the buffers, which a state dict can replace, still give each term its shape."""
        indices = self._indices()
        if not all(torch.equal(self.get_buffer(name).cpu(), indices[name]) for name in indices):
            return False
        terms = [self.terms[position] for position in indices["piece_term"].tolist()]
        low, high, centre, scale, share = (self.get_buffer(n).cpu()[:, 0] for n in PIECE_BUFFERS)
        direction = torch.tensor([term.direction for term in terms], device="cpu")
        side = torch.tensor([term.open_side for term in terms], device="cpu")
        hinges_are_open = ((side <= 0) | (high == math.inf)) & ((side >= 0) | (low == -math.inf))
        is_finite = torch.stack([centre, scale, share]).isfinite().all(0)
        keeps_direction = (low <= high) & (scale * direction >= 0) & (share >= 0)
        if self.turn is not None and not self.turning_points().isfinite().all():
            return False
        return bool((hinges_are_open & is_finite & keeps_direction).all())

    def _clamp(self, values: Tensor) -> Tensor:
        return values.clamp(self.low, self.high)

    def _distance(self, difference: Tensor) -> Tensor:
        return difference.abs()

    def _totals(self, pieces: Tensor) -> Tensor:
        """The product with the block-diagonal matrix of shares, one block at a time.

        Unlike `index_add`, a product sums in the same order at each call on a GPU.
        """
        shares, rows = self.share, pieces.shape[1]
        if not self.has_equal_counts:  # Pad the blocks to one size.
            index = self.summed_pieces.flatten()
            shares, pieces = shares[index] * self.is_summed, pieces.index_select(0, index)
        totals, size = self.summed_pieces.shape
        blocks = shares.to(pieces.dtype).view(totals, 1, size)
        return torch.bmm(blocks, pieces.reshape(totals, size, rows))[:, 0]

    def _indices(self) -> dict[str, Tensor]:
        """The buffers that follow from the terms and counts alone."""
        with torch.device("cpu"):
            counts = torch.tensor(self.counts, dtype=torch.int64)
            columns = torch.tensor([term.column for term in self.terms], dtype=torch.int64)
            turning = torch.tensor([t.form == "turning" for t in self.terms], dtype=torch.bool)
            piece_term = torch.repeat_interleave(counts)
            starts = (counts.cumsum(0) - counts)[counts > 1, None]
            places = torch.arange(max(self.counts, default=1))
            is_summed = places < counts[counts > 1, None]
            return {
                "piece_term": piece_term,
                "piece_column": columns[piece_term],
                "is_turning": turning[piece_term, None],
                "summed_pieces": starts + places * is_summed,
                "is_summed": is_summed.reshape(-1, 1),
            }
