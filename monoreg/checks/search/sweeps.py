"""Moves one feature across its range while the others stand still."""

from collections.abc import Callable

import torch
from torch import Tensor

from monoreg.spec.claims import Claims

CELLS = 1 << 20  # The most numbers that one call of a model is given.


def grid(claims: Claims, claim: int, size: int, like: Tensor) -> Tensor:
    """At most `size` ascending values of the claim's feature, both ends of its range included."""
    column, domain = int(claims.column[claim]), claims.domain
    if (levels := domain.discrete.get(column)) is not None:
        picks = torch.linspace(0, len(levels) - 1, min(size, len(levels)), dtype=torch.float64)
        return levels[picks.round().long()].to(like)
    return torch.linspace(domain.low[column], domain.high[column], size, dtype=torch.float64).to(
        like
    )


def sweep(
    score: Callable[[Tensor], Tensor], claims: Claims, claim: int, rows: Tensor, values: Tensor
) -> Tensor:
    """The outputs along (rows, values), signed so that the claim says they never fall."""
    size = values.shape[1]
    flat = values.reshape(-1)
    outputs = []
    for part in torch.arange(len(flat), device=rows.device).split(chunk_size(rows)):
        points = rows[part // size]
        points[:, claims.column[claim]] = flat[part]
        outputs.append(score(points)[:, claims.score[claim]])
    return torch.cat(outputs).view(-1, size) * int(claims.direction[claim])


def worst_falls(outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each row, its largest fall, and the places where that starts and ends. NaN is no fall."""
    peaks, places = outputs.masked_fill(outputs.isnan(), -torch.inf).cummax(1)
    falls, ends = (peaks - outputs).nan_to_num(0).max(1)
    return falls, places.gather(1, ends[:, None])[:, 0], ends


def chunk_size(rows: Tensor) -> int:
    """How many such rows to give a model at once."""
    return max(1, min(8192, CELLS // rows.shape[1]))
