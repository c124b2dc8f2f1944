"""Places the pieces of a `Basis` on the data, and scales them so that they are easy to learn."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from monoreg.constrained.encoding.basis import PIECE_BUFFERS, Basis
from monoreg.constrained.encoding.terms import Term
from monoreg.layers.keypoints import quantile_keypoints

# A head shares its weights among the pieces, so most of them can follow the bulk of the rows.
_SHARE_AT_ROW_QUANTILES = 0.75
# In standard deviations. Values further out do not stretch a total, nor reach it as huge inputs.
_OUTLIER, _LARGEST_TOTAL = 4.0, 5.0
_TURN_REACH = 2.0  # Standard deviations of the keypoints that a turning weight of 1 moves by.


def padded_keypoints(values: np.ndarray, count: int) -> np.ndarray:
    """`count` quantiles of `values`. If there are fewer distinct values, the last one repeats."""
    found = quantile_keypoints(torch.from_numpy(values), count, row_share=_SHARE_AT_ROW_QUANTILES)
    return np.pad(found.numpy(), (0, count - len(found)), mode="edge")


def place_pieces(
    basis: Basis,
    keypoints: Sequence[np.ndarray],
    data: np.ndarray,
    *,
    open_ends: bool = False,
    straight_totals: bool = False,
) -> None:
    """Put each term's pieces between its `keypoints`, centred on `data` (rows, columns).

    A repeated keypoint gives a piece that is 0. A turning point starts at its column's median.

    Args:
        open_ends: Whether the first and last ramp go on beyond the keypoints.
        straight_totals: Whether a total is the standardised column itself. Otherwise it lies
            halfway between that and the column's rank, which suits skewed columns.
    """
    if not basis.terms:
        return
    medians = np.median(data, axis=0)
    of_terms = [
        _pieces(
            term, points, data[:, term.column], medians[term.column], open_ends, straight_totals
        )
        for term, points in zip(basis.terms, keypoints, strict=True)
    ]
    buffers = dict(zip(PIECE_BUFFERS, np.concatenate(of_terms, axis=1), strict=True))
    if basis.turn is not None:
        buffers["turn_start"] = medians[[term.column for term in basis.terms]]
        buffers["turn_scale"] = np.array([_TURN_REACH * points.std() for points in keypoints])
    for name, values in buffers.items():
        basis.get_buffer(name).copy_(torch.from_numpy(values)[:, None])
    basis.scale.nan_to_num_()  # The inverse of a tiny length can overflow.


def _pieces(
    term: Term,
    points: np.ndarray,
    values: np.ndarray,
    turn: float,
    open_ends: bool,
    straight_total: bool,
) -> np.ndarray:
    """A row for each of `PIECE_BUFFERS`, with a column for each piece."""
    low, high = points[:-1].copy(), points[1:].copy()
    is_used = high > low
    last_used = max(int(is_used.sum()) - 1, 0)
    if term.open_side > 0:
        length = points[-1] - low
        high[:] = math.inf
    elif term.open_side < 0:
        length = high - points[0]
        low[:] = -math.inf
    else:
        length = high - low
    if open_ends or term.open_side:  # This makes the longest hinge a straight line.
        low[0], high[last_used] = -math.inf, math.inf

    clamped = values[:, None].clip(low, high)
    if term.form == "turning":
        clamped = abs(clamped - np.clip(turn, low, high))
    centre = clamped.mean(0)
    # Together the pieces have about the same variance, however many there are.
    height = math.sqrt(2 / max(2, is_used.sum()))
    scale = np.divide(height, length, out=np.zeros(len(low)), where=is_used)

    pieces = (clamped - centre) * scale
    if len(low) == 1:
        share = np.zeros(1)
    elif straight_total:
        share = length * is_used
        if term.open_side:
            share = np.eye(len(low))[0 if term.open_side > 0 else last_used]
        share /= (pieces @ share).std() or 1
    else:
        share = _shares_between_rank_and_size(pieces, points, values)
    return np.stack([low, high, centre, scale * term.direction, share])


def _shares_between_rank_and_size(
    pieces: np.ndarray, points: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Equal shares add up to about the rank, and shares by length to the value itself."""
    reach = _OUTLIER * values.std()
    equal = (np.diff(points) > 0).astype(float)
    by_length = np.diff(points.clip(values.mean() - reach, values.mean() + reach))
    share = np.zeros(len(equal))
    for each in (equal, by_length):
        share += each / ((pieces @ each).std() or math.inf)
    total = pieces @ share
    return share / (max(total.std(), abs(total).max() / _LARGEST_TOTAL) or 1)
