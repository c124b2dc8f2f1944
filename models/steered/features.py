"""The fixed first layer of the default model: ramps for numbers and indicators for levels."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.constrained.basis import Basis, keypoints_for
from monoreg.constrained.terms import Term

# Pieces grow with the root of the rows in a small table, and in proportion beyond that.
_PIECES_PER_ROOT_ROW, _SMALL_TABLE, _ROWS_PER_PIECE = 0.35, 2500, 60
_PIECES_PER_ROOT_ROW_IF_RARE = 0.9  # Rare events gather in thin tails, which few pieces miss.
_FEWEST_PIECES, _MOST_PIECES = 8, 128
_MOST_CONSTRAINED_PIECES, _MOST_EFFECT_PIECES = 24, 4
_MOST_LEVELS, _FEWEST_LEVEL_ROWS = 64, 5
# A table with more features than this gets fewer pieces and levels for each column.
_MOST_FEATURES, _FEWEST_IN_WIDE_TABLE = 700, 4


class Features(nn.Module):
    """Maps (inputs, rows) to (`width`, rows): `free_width` free features, then constrained ones.

    Args:
        layout: `[input, pieces]` under "numbers", and `[input, levels, unseen code]` under "texts".
            The commonest levels have the lowest codes, and get the indicators.
    """

    texts: Tensor
    levels: Tensor
    unseen: Tensor
    shares: Tensor

    def __init__(self, directions: Sequence[int], layout: Mapping[str, Any]) -> None:
        super().__init__()
        self.free, self.constrained = (
            Basis(
                [Term(j, directions[j] or 1) for j, _ in numbers], [count for _, count in numbers]
            )
            for numbers in (
                [each for each in layout["numbers"] if bool(directions[each[0]]) == constrained]
                for constrained in (False, True)
            )
        )
        indicators = [(j, k, unseen) for j, count, unseen in layout["texts"] for k in range(count)]
        if any(directions[j] for j, _, _ in indicators):
            raise ValueError("a constrained input cannot have indicators")
        texts, levels, unseen = torch.tensor(indicators, dtype=torch.int64).reshape(-1, 3).T
        self.register_buffer("texts", texts.clone(), persistent=False)
        self.register_buffer("levels", levels[:, None].float(), persistent=False)
        self.register_buffer("unseen", unseen[:, None].float(), persistent=False)
        self.register_buffer("shares", torch.zeros(len(indicators), 1))
        self.free_width = self.free.width + len(indicators)
        self.width = self.free_width + self.constrained.width

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.free(x)] if self.free.width else []
        if len(self.texts):
            codes = x.index_select(0, self.texts)
            # Centred, so that an unseen level, which sets none, counts as the average one.
            parts.append((codes == self.levels).to(x.dtype) - self.shares * (codes < self.unseen))
        return torch.cat([*parts, self.constrained(x)])

    def place(self, sample: Tensor) -> None:
        """Put the ramps at the quantiles of training rows (n, inputs), and centre on those rows."""
        rows = sample.double().numpy()
        for basis in (self.free, self.constrained):
            points = []
            for term, count in zip(basis.terms, basis.counts, strict=True):
                found = keypoints_for(rows[:, term.column], count)
                points.append(np.pad(found, (0, count + 1 - len(found)), mode="edge"))
            basis.place(points, rows)
        self.shares.copy_((sample.T[self.texts] == self.levels).float().mean(1, keepdim=True))

    def groups(self) -> Tensor:
        """For each feature, twice its input, plus 1 if it is one of many ramps or indicators."""

        def of(basis: Basis) -> Tensor:
            inputs = torch.tensor([term.column for term in basis.terms], dtype=torch.int64)
            is_piece = torch.arange(basis.width) >= basis.totals
            several = torch.tensor(basis.counts)[basis.owners] > 1
            return 2 * inputs[basis.owners] + (is_piece & several)

        indicators = 2 * self.texts + (self.texts.bincount()[self.texts] > 1)
        return torch.cat([of(self.free), indicators, of(self.constrained)])

    def is_ramp(self) -> Tensor:
        """Which features are one of a number's many ramps."""
        is_ramp = self.groups() % 2 == 1
        is_ramp[self.free.width : self.free_width] = False
        return is_ramp


def layout_for(
    sample: Tensor,
    rows: int,
    directions: Sequence[int],
    unseen: Mapping[int, int],
    effects: Collection[int],
    rare: bool = False,
) -> dict[str, Any]:
    """How many ramps or indicators each input gets, from a `sample` of that many training `rows`.

    `unseen` gives, for each input that holds level codes, the code of an unseen level. `rare` says
    that the target counts rare events.
    """
    per_root_row = _PIECES_PER_ROOT_ROW_IF_RARE if rare else _PIECES_PER_ROOT_ROW
    supported = max(per_root_row * rows**0.5, (rows - _SMALL_TABLE) / _ROWS_PER_PIECE)
    pieces = int(np.clip(supported, _FEWEST_PIECES, _MOST_PIECES))
    wanted = []
    for j, values in enumerate(sample.T.numpy()):
        if j in unseen:
            counts = np.bincount(values.astype(int), minlength=unseen[j])[: unseen[j]]
            common = (counts * rows / len(values) >= min(_FEWEST_LEVEL_ROWS, rows / 40)).sum()
            wanted.append(1 if unseen[j] == 2 else min(int(common), _MOST_LEVELS))
        else:
            most = _MOST_CONSTRAINED_PIECES if directions[j] else pieces
            most = _MOST_EFFECT_PIECES if j in effects else min(most, pieces)
            # A constrained input keeps a piece even if it is constant, so that it is proved.
            wanted.append(max(min(most, len(np.unique(values)) - 1), abs(directions[j])))
    limit = max(wanted)
    while limit > _FEWEST_IN_WIDE_TABLE and np.minimum(wanted, limit).sum() > _MOST_FEATURES:
        limit -= 1
    sizes = [(j, min(count, limit)) for j, count in enumerate(wanted) if count]
    return {
        "rows": rows,
        "numbers": [[j, count] for j, count in sizes if j not in unseen],
        "texts": [[j, count, unseen[j]] for j, count in sizes if j in unseen],
    }
