"""Moves one feature across its range while the others stay fixed."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.probing.probe import Probe
from monoreg.spec.inequalities import Inequality

Score = Callable[[Tensor], Tensor]

_CELLS = 1 << 20  # The most numbers that one call of a model is given.
_ZOOM_VALUES = 9  # Each zoom is eight times as fine as the last.
_VALUES_ACROSS = 5  # Enough to tell the size of a feature's effect.


class FeatureSweep(NamedTuple):
    """The (rows, size) `outputs` as the column of an inequality takes ascending `values`."""

    rows: Tensor
    values: Tensor
    outputs: Tensor

    def points_at(self, column: int, places: Tensor) -> Tensor:
        """(rows, n_points, columns): each row with the values at its (rows, n_points) places."""
        points = self.rows[:, None].repeat(1, places.shape[1], 1)
        points[:, :, column] = self.values.gather(1, places).to(points)
        return points


def can_sweep(inequality: Inequality) -> bool:
    """Whether the inequality compares points along one column."""
    return len(inequality.columns) == 1 and inequality.n_points > 1


def sweep(
    probe: Probe, inequality: Inequality, rows: Tensor, values: Tensor, score: Score
) -> FeatureSweep:
    """Calls `score` on each row with each of its values, as the probe writes them.

    A value that this moves out of the inequality's `where` gets an output of NaN.
    """
    column, size = inequality.columns[0], values.shape[1]
    flat = inequality.exact_in_float32(column, values).flatten()
    written, outputs = [], []
    for part in torch.arange(len(flat), device=rows.device).split(chunk_size(rows)):
        points = rows[part // size]
        points[:, column] = flat[part]
        points = probe.written(points)
        written.append(points[:, column].clone())
        outputs.append(score(points)[:, inequality.score])
        if inequality.shape.where:
            outputs[-1] = outputs[-1].where(inequality.applies(points), torch.nan)
    return FeatureSweep(rows, torch.cat(written).view(-1, size), torch.cat(outputs).view(-1, size))


def zoom(
    probe: Probe, inequality: Inequality, last: FeatureSweep, count: int, score: Score
) -> Iterator[FeatureSweep]:
    """Ever finer sweeps of the `count` steps that rise least, and of those that lag the most."""
    while True:
        row, step = _lowest_steps(inequality.signs[0] * last.outputs, last.values, count)
        start, end = last.values[row, step], last.values[row, step + 1]
        last = sweep(probe, inequality, last.rows[row], between(inequality, start, end), score)
        yield last


def outputs_across(probe: Probe, inequality: Inequality, rows: Tensor) -> Tensor:
    """(rows, values): a few outputs of each row over the whole range of each constrained column."""
    domain, outputs = inequality.whole, []
    for column in inequality.columns:
        values = torch.linspace(
            domain.low[column], domain.high[column], _VALUES_ACROSS, dtype=rows.dtype
        )
        for value in domain.nearest(column, values).unique():
            points = rows.clone()
            points[:, column] = value
            outputs.append(probe(probe.written(points))[:, inequality.score])
    return torch.stack(outputs, 1)


def grid(inequality: Inequality, size: int, like: Tensor) -> Tensor:
    """At most `size` evenly spaced values or levels, both ends of the range included."""
    column, domain = inequality.columns[0], inequality.domain
    if (levels := domain.discrete.get(column)) is not None:
        picks = torch.linspace(0, len(levels) - 1, min(size, len(levels)), dtype=torch.float64)
        return levels[picks.round().long()].to(like)
    low, high = domain.low[column], domain.high[column]
    return torch.linspace(low, high, size, dtype=torch.float64).to(like)


def quantiles(inequality: Inequality, data: Tensor, shares: Tensor) -> Tensor:
    """The data's values at those shares of its rows, moved into the inequality's domain."""
    column = inequality.columns[0]
    ordered = data[:: 1 + len(data) // 65536, column].sort().values.to(shares.device)
    picks = (shares.double() * (len(ordered) - 1)).round().long()
    return inequality.domain.nearest(column, ordered[picks].to(shares))


def between(inequality: Inequality, start: Tensor, end: Tensor, size: int = _ZOOM_VALUES) -> Tensor:
    """(rows, size) values that the domain allows, from each start to its end."""
    values = torch.lerp(start[:, None], end[:, None], torch.linspace(0, 1, size).to(start))
    return inequality.domain.nearest(inequality.columns[0], values)


def chunk_size(rows: Tensor) -> int:
    """How many such rows to give a model at once."""
    return max(1, min(8192, _CELLS // rows.shape[1]))


def _lowest_steps(outputs: Tensor, values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The row and place of the `count` flattest steps, and of the `count` deepest dips."""
    slopes = (outputs.diff().double() / values.diff()).nan_to_num(torch.inf)
    padded = torch.cat([slopes[:, :1], slopes, slopes[:, -1:]], 1)
    dips = (slopes - torch.minimum(padded[:, :-2], padded[:, 2:])).nan_to_num(0)
    dips = dips.where(values.diff() > 0, 0)
    picks = []
    for measure in (slopes, dips):
        lowest, step = measure.min(1) if len(measure) >= count else (measure.flatten(), None)
        chosen = lowest.topk(min(count, len(lowest)), largest=False).indices
        picks.append(chosen if step is None else chosen * slopes.shape[1] + step[chosen])
    flat = torch.cat(picks).unique()
    return flat // slopes.shape[1], flat % slopes.shape[1]
