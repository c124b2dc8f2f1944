"""The part of the gradient penalty that keeps all other shapes, by finite differences."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.probing.differences import Differences, differences
from monoreg.probing.probe import Probe
from monoreg.spec.inequalities import Inequality

_SHARED_ABOVE = 4  # More inequalities than this share the points, so that the cost stays bounded.
_SHORTEST = 0.02  # As a share of the range. Distances are log-uniform from there to all of it.
_ROUNDING = 16  # Units in the last place.


class _Trial(NamedTuple):
    """One inequality, tried around the points numbered `rows`, and whether it fails at each."""

    inequality: Inequality
    rows: Tensor
    result: Differences
    fails: Tensor


def total(
    probe: Probe, points: Tensor, margin: float, generator: torch.Generator | None
) -> tuple[Tensor | None, int]:
    """The sum of `v * (v + s)` over the points, or None if it is 0, and how many of them violate.

    `v` is a violation as a slope over the range, or for bounds and anchors in the output's units,
    and `s` is the standard deviation of the output. A square alone leaves small violations wherever
    the data pull against the shape. The linear term removes them at a finite weight.
    """
    trials = _try_each(probe, points, margin, generator)
    violated = [trial for trial in trials if trial.fails.any()]
    if not violated:
        return None, 0
    # The model is called again on the violators alone, now with a graph.
    inequalities = [trial.inequality for trial in violated]
    failing = [trial.result.points[trial.fails] for trial in violated]
    sums = []
    for trial, result in zip(violated, differences(probe, inequalities, failing), strict=True):
        excess = -result.slope
        if trial.inequality.is_direction:
            excess = excess + margin
        excess = excess.relu()
        outputs = trial.result.outputs
        deviation = outputs.std() if outputs.numel() > 1 else 0
        # An inequality that was tried at only some of the points stands for all of them.
        sums.append((excess * (excess + deviation)).sum() * (len(points) / len(trial.rows)))
    return torch.stack(sums).sum(), int(_marks(points, violated).sum())


def violators(
    probe: Probe, points: Tensor, margin: float, generator: torch.Generator | None
) -> Tensor:
    """Whether the penalty meets a violation around each point."""
    return _marks(points, _try_each(probe, points, margin, generator))


def _marks(points: Tensor, trials: list[_Trial]) -> Tensor:
    marks = torch.zeros(len(points), dtype=torch.bool, device=points.device)
    for trial in trials:
        marks[trial.rows[trial.fails]] = True
    return marks


@torch.no_grad()
def _try_each(
    probe: Probe, points: Tensor, margin: float, generator: torch.Generator | None
) -> list[_Trial]:
    inequalities, device = probe.claims.inequalities, points.device
    count = math.ceil(len(points) * min(1, _SHARED_ABOVE / len(inequalities)))
    source = device if generator is None else generator.device
    order = torch.randperm(len(points), generator=generator, device=source).to(device)
    turns = torch.arange(len(inequalities) * count, device=device) % len(points)
    rows_of_each = order[turns].view(-1, count)
    draws = torch.rand(*rows_of_each.shape, 2, generator=generator, device=source).to(points)
    reaches = _SHORTEST ** draws.repeat_interleave(2, -1)  # The same below a point as above it.
    around = [
        inequality.points(inequality.moved_inside(points[rows]), reach)
        for inequality, rows, reach in zip(inequalities, rows_of_each, reaches, strict=True)
    ]
    results = differences(probe, inequalities, around)
    relative_rounding = _ROUNDING * torch.finfo(probe.dtype).eps
    trials = []
    for inequality, rows, result in zip(inequalities, rows_of_each, results, strict=True):
        if margin and inequality.is_direction:
            holds = result.slope >= margin
        else:
            holds = result.slack >= -relative_rounding * result.outputs.abs().max()
        trials.append(_Trial(inequality, rows, result, ~holds))
    return trials
