"""What `AutoLatticeNetwork` reads from the training rows to size itself."""

import numpy as np
import torch
from torch import Tensor

from monoreg.layers.keypoints import quantile_keypoints
from monoreg.models.fitting.additive import AdditiveFit

# These sizes were chosen on the validation rows of the benchmark tables.
_RAMP_BUDGET = 400  # ramps over all columns that are not binary
_MOST_RAMPS = 16
_MOST_FINE_KEYPOINTS = 128
_MOST_JUMPS = 5
_ROUGH = 3.0  # standard deviations by which a column's residuals must exceed noise
_JUMP, _LONE_JUMP = 3.0, 4.5  # standard deviations, in a rough column and in any other


def ramp_edges(data: Tensor) -> list[Tensor]:
    """For each column, the points between which its ramps rise.

    More rows buy more ramps, and more columns share them. A binary column is one ramp.
    """
    distinct = [len(column.unique()) for column in data.T]
    curved = max(1, sum(count > 2 for count in distinct))
    ramps = int(np.clip(min(_RAMP_BUDGET / curved, len(data) ** 0.5 / 5), 1, _MOST_RAMPS))
    edges = []
    for column, count in zip(data.T, distinct, strict=True):
        even = column.quantile(torch.linspace(0, 1, ramps + 1).to(data), interpolation="nearest")
        tied = len(even.unique()) <= 0.7 * ramps or count <= ramps + 1
        points = quantile_keypoints(column, ramps + 1) if tied else even.unique()
        # Over a long tail one ramp is flat for most rows; the column's curve does better alone.
        edges.append(points[:1] if ramps == 1 and count > 2 else points)
    return edges


def standard_curve(column: Tensor, keypoints: Tensor) -> Tensor:
    """Rising values at the keypoints, halfway between rank and clipped size, then standardised."""
    rows, keys = np.sort(column.double().numpy()), keypoints.double().numpy()
    rank = np.searchsorted(rows, keys) + np.searchsorted(rows, keys, side="right")
    size = np.clip((keys - rows.mean()) / (rows.std() or 1), -4, 4)
    values = sum((each - each[0]) / (np.ptp(each) or 1) for each in (rank, size)) / 2
    outputs = np.interp(rows, keys, values)
    return torch.tensor((values - outputs.mean()) / max(outputs.std(), 0.2))


def fine_keypoints(rows: int) -> int:
    """The most keypoints of a rough column's fine curve."""
    return int(np.clip(rows / 40, 4, _MOST_FINE_KEYPOINTS))


def is_rough(column: Tensor, errors: np.ndarray) -> bool:
    """Whether the residual `errors` differ between narrow bins of the column by more than chance.

    A chi-squared test. It finds spikes and jumps, such as amounts that a tax rule singles out.
    Giving a fine curve to every column instead would mostly fit noise.
    """
    keypoints = quantile_keypoints(column, fine_keypoints(len(column)))
    bins = np.searchsorted(keypoints.numpy(), column.numpy())
    counts = np.bincount(bins)
    variances = np.maximum(np.bincount(bins, errors**2), counts * errors.var() + 1e-12)
    statistic, freedom = (np.bincount(bins, errors) ** 2 / variances).sum(), (counts > 0).sum()
    return bool(statistic - freedom > _ROUGH * (2 * freedom) ** 0.5)


def jumps(
    column: Tensor, edges: Tensor, sign: Tensor, fit: AdditiveFit, rough: bool
) -> list[tuple[float, float]]:
    """The ends of a few steep ramps that score tests ask for, beside the ramps between `edges`.

    A fine curve alone is slow to learn a jump that few rows lie beyond: Adam scales the step of
    each value by itself, so values with no events count as much as those with many.
    """
    keys = quantile_keypoints(column, fine_keypoints(len(column))).double().numpy()
    bins = np.searchsorted(keys, column.numpy())
    gradient = np.bincount(bins, fit.gradient, len(keys))
    curvature = np.bincount(bins, fit.curvature, len(keys))
    root, ends = np.sqrt(curvature + 1e-12)[:, None], edges.double().numpy()
    basis = (
        root * np.c_[np.ones(len(keys)), ((keys[:, None] - ends[:-1]) / np.diff(ends)).clip(0, 1)]
    )
    steps = root * (keys[:, None] > keys[:-1])
    found = []
    for _ in range(_MOST_JUMPS):
        new = steps - basis @ np.linalg.lstsq(basis, steps)[0]
        variance = fit.dispersion * (new**2).sum(0) + 1e-6
        scores = -(gradient / root[:, 0]) @ new / np.sqrt(variance)
        scores = int(sign) * scores if sign else np.abs(scores)
        if scores.max(initial=0) < (_JUMP if rough else _LONE_JUMP):
            break
        best = int(scores.argmax())
        found.append((float(keys[best]), float(keys[best + 1])))
        basis = np.c_[basis, steps[:, best]]
    return found
