"""What `AutoLatticeNetwork` reads from the training rows to size itself."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monoreg.layers.keypoints import quantile_keypoints
from monoreg.models.fitting.backfitting import Block, RowLoss, backfit
from monoreg.models.fitting.learner import EncodedRows
from monoreg.models.fitting.objectives import Objective

# These sizes were chosen on the validation rows of the benchmark tables.
_RAMP_BUDGET = 400  # ramps over all columns that are not binary
_MOST_RAMPS = 16
_MOST_FINE_KEYPOINTS = 128
_MOST_JUMPS = 5
_ROUGH = 3.0  # standard deviations by which a column's residuals must exceed noise
_JUMP, _LONE_JUMP = 3.0, 4.5  # standard deviations, in a rough column and in any other
# The first additive fit need only be roughly right. Its penalty is in average rows' curvature.
_PENALTY, _SWEEPS, _TOLERANCE, _MOST_CELLS = 3.0, 12, 1e-4, 1024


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


class Residuals(NamedTuple):
    """Each row's weighted gradient and curvature of the loss, and the dispersion.

    The dispersion is what the loss must be divided by to be a negative log likelihood: twice the
    variance for the squared error, 1 for the log loss, and Pearson's estimate for a deviance.
    """

    gradient: np.ndarray
    curvature: np.ndarray
    dispersion: float


def additive_residuals(
    features: Tensor, sources: Tensor, rows: EncodedRows, objective: Objective
) -> Residuals:
    """What an additive fit leaves, on features that each come from the column in `sources`."""
    y, weight = rows.y.double(), rows.weight.double().numpy()

    def derivatives(output: np.ndarray) -> list[np.ndarray]:
        pair = objective.derivatives(torch.from_numpy(output)[:, None], y)
        return [each[:, 0].numpy() * weight for each in pair]

    blocks = [_block(rows.x[:, j], features[:, sources == j]) for j in sources.unique()]
    penalties = [_PENALTY * derivatives(np.zeros(len(y)))[1].mean()] * len(blocks)
    loss = RowLoss(objective, y.numpy(), weight)
    fit = backfit(blocks, penalties, loss, sweeps=_SWEEPS, tolerance=_TOLERANCE)
    gradient, curvature = derivatives(fit.output)
    variance = weight * curvature if objective.name == "logistic" else gradient**2
    return Residuals(gradient, curvature, float(variance.sum() / curvature.sum()))


def _block(column: Tensor, features: Tensor) -> Block:
    """One column's features, averaged over narrow runs of its values."""
    _, ranks = np.unique(column.numpy(), return_inverse=True)
    cells = ranks * min(_MOST_CELLS, ranks.max() + 1) // (ranks.max() + 1)
    counts = np.bincount(cells)
    basis = np.column_stack([np.bincount(cells, each) / counts for each in features.T.numpy()])
    return Block(cells, len(counts), basis, np.eye(basis.shape[1]))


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
    column: Tensor, edges: Tensor, sign: Tensor, fit: Residuals, rough: bool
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
