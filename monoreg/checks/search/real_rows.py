"""Looks for a counterexample that starts from one of the user's own rows.

The worst counterexample often lies in a corner of the box that no real row is near. One that takes
a real row and changes a single cell is easier to believe, and to act on.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress

import torch
from torch import Tensor

from monoreg.checks.search.monotone import OutOfTime, Search
from monoreg.checks.search.sweeps import FeatureSweep, can_sweep, grid, quantiles, sweep
from monoreg.probing.differences import differences
from monoreg.spec.inequalities import Inequality

_MOST_ROWS = 512  # With some 65 values each, about a tenth of one round of search.
_VALUES = 32  # Evenly spaced ones, and as many quantiles.
_REACH = 0.25  # Of each range, for a shape between two features.


def refute_from_data(
    search: Search, numbers: Sequence[int], sweep_values: Mapping[int, Sequence[float]]
) -> None:
    """Fills in `search.evidence.from_data` for those of some inequalities that real rows violate.

    `sweep_values` gives further values to try in some columns, such as the thresholds of trees.
    It stops when the search's time runs out.
    """
    with suppress(OutOfTime):
        _refute_each(search, numbers, sweep_values)


def _refute_each(
    search: Search, numbers: Sequence[int], sweep_values: Mapping[int, Sequence[float]]
) -> None:
    probe, data = search.probe, search.starts.data
    if data is None or not numbers:
        return
    places = probe.domain.contains(data).nonzero()[:, 0]
    count = math.ceil(_MOST_ROWS / math.sqrt(len(numbers)))
    places = places[torch.randperm(len(places), generator=search.starts.generator)[:count]]
    all_rows = probe.paired(data[places].to(probe.like), places)
    for number in numbers:
        inequality = search.inequalities[number]
        applies = inequality.applies(all_rows)
        if not applies.any():
            continue
        rows = all_rows[applies]
        if can_sweep(inequality):
            known = [v for each in search.evidence.confirmed[number] for v in each.values]
            further = [*known, *sweep_values.get(inequality.columns[0], ())]
            candidates = _along_one_feature(search, inequality, rows, data, further)
        else:
            points = inequality.points(rows, rows.new_full((len(rows), 4), _REACH))
            (result,) = differences(probe, [inequality], [points], search.scores)
            candidates = [(result.slack, result.points, result.outputs)]
        for slack, points, outputs in candidates:
            is_beyond = -slack > search.tolerance.of_rows(inequality, outputs)
            if is_beyond.any() and number not in search.evidence.from_data:
                worst = int(slack.where(is_beyond, 0).argmin())
                search.evidence.confirm(number, points[worst], int(places[applies][worst]))


def _along_one_feature(
    search: Search, inequality: Inequality, rows: Tensor, data: Tensor, further: Sequence[float]
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """For each row, the slack, points and outputs of its worst violation, best kind first."""
    column = inequality.columns[0]
    shared = [
        grid(inequality, _VALUES, rows),
        quantiles(inequality, data, torch.linspace(0, 1, _VALUES).to(rows)),
        inequality.domain.nearest(column, rows.new_tensor(further)),
    ]
    own = rows[:, column, None]
    values, order = torch.cat([own, torch.cat(shared).unique().expand(len(rows), -1)], 1).sort(1)
    swept = sweep(search.probe, inequality, rows, values, search.scores)
    worst = [inequality.worst_along(swept.values, swept.outputs)]
    if inequality.n_points == 2:  # Better still if the first row is the real one, unchanged.
        worst.insert(0, _worst_from(inequality, swept, order.argmin(1)))
    return [(slack, swept.points_at(column, places), swept.outputs) for slack, places in worst]


def _worst_from(
    inequality: Inequality, swept: FeatureSweep, start: Tensor
) -> tuple[Tensor, Tensor]:
    """The least slack of each sweep among the pairs that begin at `start`, and their places."""
    values, outputs = swept.values.double(), swept.outputs.double()
    steps = values - values.gather(1, start[:, None])
    rises = inequality.signs[0] * (outputs - outputs.gather(1, start[:, None]))
    slack, end = (rises - inequality.bound * steps).where(steps > 0, 0).nan_to_num(0).min(1)
    return slack, torch.stack([start, end], 1)
