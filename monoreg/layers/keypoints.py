"""Where the keypoints of a calibrator, or of the ramps of a monotone head, go."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError

NEGLIGIBLE_SHARE = 1e-3  # The lightest rows, up to this share of all weight, place no keypoint.


def quantile_keypoints(
    column: Tensor, most: int, weights: Tensor | None = None, *, row_share: float = 0.5
) -> Tensor:
    """At most `most` distinct values of `column`, its finite extremes among them.

    About `row_share` of them are quantiles of the rows, which follow the bulk. The rest are
    quantiles of the distinct values, which still cover the tail when most rows are tied.
    """
    rows, mass = _sorted_rows(column, weights)
    distinct = np.unique(rows)
    if len(distinct) <= most:
        return torch.from_numpy(distinct) if len(distinct) else column.new_zeros(1)
    intervals = min(int(most * row_share), most - 1)
    ranks = np.linspace(0, len(rows) - 1, intervals + 1)
    if mass is not None:
        centres = mass.cumsum() - mass / 2
        levels = np.linspace(centres[0], centres[-1], len(ranks))
        ranks = np.interp(levels, centres, np.arange(len(rows)))
    by_row = np.unique(rows[ranks.round().astype(int)])
    others = np.setdiff1d(distinct, by_row, assume_unique=True)
    spare = most - len(by_row)
    by_value = others[(np.arange(1, spare + 1) * len(others)) // (spare + 1)]
    return torch.from_numpy(np.union1d(by_row, by_value))


def _sorted_rows(column: Tensor, weights: Tensor | None) -> tuple[np.ndarray, np.ndarray | None]:
    """The finite values that carry weight, in order, and their weights unless all are equal."""
    finite = column.isfinite()
    rows = column[finite].numpy(force=True)
    if weights is None or not len(rows):
        return np.sort(rows), None
    mass = weights[finite].numpy(force=True).astype(np.float64)
    lightest = np.sort(mass)
    least = lightest[np.searchsorted(lightest.cumsum(), NEGLIGIBLE_SHARE * mass.sum())]
    rows, mass = rows[mass >= least], mass[mass >= least]
    order = rows.argsort()
    return rows[order], mass[order] if least < lightest[-1] else None


def row_weights(weights: Any, rows: int) -> Tensor | None:
    """A user's sample weights on the CPU, scaled to a mean of 1."""
    if weights is None:
        return None
    if not isinstance(weights, Tensor):
        weights = torch.tensor(np.asarray(weights, float), device="cpu")
    flat = weights.detach().cpu().double().flatten()
    if len(flat) != rows or not (flat.isfinite().all() and flat.min() >= 0 and flat.any()):
        raise InputError(
            f"weights must be {rows} finite numbers of 0 or more, one for each row of data, "
            "and not all 0."
        )
    return (flat / flat.mean()).to(torch.get_default_dtype())


def warn_if_unresolved(low: Tensor, high: Tensor) -> None:
    """Warn of a column that varies, but not once it is rounded to the default dtype."""
    dtype = torch.get_default_dtype()
    span = high.to(dtype) - low.to(dtype)
    if (lost := (high > low) & ((span == 0) | span.isinf())).any():
        column = int(lost.nonzero()[0])
        warnings.warn(
            f"Column {column} runs from {float(low[column])!r} to {float(high[column])!r}, which "
            f"{dtype} cannot resolve, so nothing can be learned from it. Centre and rescale it, "
            "or call torch.set_default_dtype(torch.float64) first.",
            stacklevel=3,
        )


def padded(keypoints: Iterable[Any], width: int | None) -> Tensor:
    """A (columns, width) table in which each row's last keypoint repeats to the end."""
    listed = list(keypoints) if isinstance(keypoints, Iterable) else []
    rows = [torch.as_tensor(row, dtype=torch.get_default_dtype(), device="cpu") for row in listed]
    if not rows or any(row.ndim != 1 or not len(row) for row in rows):
        raise InputError(
            "keypoints needs a list of numbers for each column, such as [[0, 1, 5]]. "
            "To place them by count, use Calibrator.from_data."
        )
    for column, row in enumerate(rows):
        if not (row.isfinite().all() and (row.diff() > 0).all()):
            raise InputError(
                f"keypoints[{column}] must be finite and strictly increasing in {row.dtype}. "
                "Sort them and drop the duplicates."
            )
    longest = max(map(len, rows))
    width = longest if width is None else width
    if width < max(longest, 2):
        raise InputError(f"keypoints needs room for {max(longest, 2)} a column, but has {width}.")
    return torch.stack(
        [torch.cat([row, row[-1].expand(width - len(row))]) for row in rows]
    ).detach()


def distinct_counts(table: Tensor) -> Tensor:
    """The number of keypoints in each row of a padded table."""
    return (table < table[:, -1:]).sum(1) + 1


def well_formed(table: Tensor) -> Tensor:
    """Whether each row of a padded table is finite, and rises strictly until it repeats."""
    rises_or_ended = (table.diff() > 0) | (table[:, :-1] == table[:, -1:]) & (table.diff() == 0)
    return rises_or_ended.all(1) & table.isfinite().all(1)
