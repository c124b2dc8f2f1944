"""Moves one feature across its range while the others stay fixed."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.spec.inequalities import Inequality

Score = Callable[[Tensor], Tensor]

_CELLS = 1 << 20  # The most numbers that one call of a model is given.
_ZOOM_VALUES = 9


class Sweep(NamedTuple):
    """The (rows, size) `outputs` as the column of an inequality takes ascending `values`."""

    rows: Tensor
    values: Tensor
    outputs: Tensor


def sweep(score: Score, inequality: Inequality, rows: Tensor, values: Tensor) -> Sweep:
    """Calls the model on each row with each of its values."""
    values = inequality.exact_in_float32(inequality.columns[0], values)
    size, flat, outputs = values.shape[1], values.reshape(-1), []
    for part in torch.arange(len(flat), device=rows.device).split(chunk_size(rows)):
        points = rows[part // size]
        points[:, inequality.columns[0]] = flat[part]
        outputs.append(score(points)[:, inequality.score])
    return Sweep(rows, values, torch.cat(outputs).view(-1, size))


def zoom(score: Score, inequality: Inequality, last: Sweep, count: int) -> Iterator[Sweep]:
    """Ever finer sweeps of the `count` steps that rise least, and of those that lag the most."""
    while True:
        row, step = _lowest_steps(inequality.signs[0] * last.outputs, last.values, count)
        start, end = last.values[row, step], last.values[row, step + 1]
        last = sweep(score, inequality, last.rows[row], between(inequality, start, end))
        yield last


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
