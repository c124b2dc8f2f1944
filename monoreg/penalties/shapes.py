"""The penalty on shapes beyond direction, by finite differences around the sampled points."""

import math

import torch
from torch import Tensor

from monoreg.probing.differences import Differences, differences
from monoreg.probing.probe import Probe
from monoreg.spec.inequalities import Inequality

_SHARED_ABOVE = 4  # More inequalities than this share the points, so that the cost stays bounded.
_SHORTEST = 0.02  # As a share of the range. Distances are log-uniform from there to all of it.
_ROUNDING = 16  # Units in the last place.


def terms(
    probe: Probe, x: Tensor, margin: float, generator: torch.Generator | None
) -> list[Tensor]:
    """Each violated inequality's mean of `v * (v + s)`, with a graph through the violators alone.

    `v` is the violation as a slope over the range, and `s` the standard deviation of the output.
    A square alone leaves small violations wherever the data pull against the shape. The linear
    term removes them at a finite weight.
    """
    if not probe.claims.inequalities:
        return []
    tried = _tried(probe, x, margin, generator)
    violated = [(each, result, wrong) for each, _, result, wrong in tried if wrong.any()]
    if not violated:
        return []
    points = [result.points[wrong] for _, result, wrong in violated]
    again = differences(probe, [each for each, *_ in violated], points)
    means = []
    for (inequality, first, wrong), result in zip(violated, again, strict=True):
        excess = (margin * inequality.is_direction - result.slope).relu()
        means.append((excess * (excess + first.outputs.std())).sum() / len(wrong))
    return means


def violators(probe: Probe, x: Tensor, margin: float, generator: torch.Generator | None) -> Tensor:
    """Whether the penalty meets a violation around each point."""
    marks = torch.zeros(len(x), dtype=torch.bool, device=x.device)
    if probe.claims.inequalities:
        for _, rows, _, wrong in _tried(probe, x, margin, generator):
            marks[rows[wrong]] = True
    return marks


@torch.no_grad()
def _tried(
    probe: Probe, x: Tensor, margin: float, generator: torch.Generator | None
) -> list[tuple[Inequality, Tensor, Differences, Tensor]]:
    """Each inequality, the rows of `x` that it is tried at, the result, and which of them fail."""
    inequalities = probe.claims.inequalities
    count = math.ceil(len(x) * min(1, _SHARED_ABOVE / len(inequalities)))
    source = x.device if generator is None else generator.device
    order = torch.randperm(len(x), generator=generator, device=source).to(x.device)
    rows = order[torch.arange(len(inequalities) * count) % len(x)].view(-1, count)
    draws = torch.rand(*rows.shape, 2, generator=generator, device=source).to(x)
    reach = _SHORTEST ** draws[..., [0, 0, 1, 1]]
    points = [
        inequality.points(inequality.moved_inside(x[picked]), reaches)
        for inequality, picked, reaches in zip(inequalities, rows, reach, strict=True)
    ]
    unit, tried = _ROUNDING * torch.finfo(probe.dtype).eps, []
    results = differences(probe, inequalities, points)
    for inequality, picked, result in zip(inequalities, rows, results, strict=True):
        if margin and inequality.is_direction:
            holds = result.slope >= margin
        else:
            holds = result.slack >= -unit * result.outputs.abs().max()
        tried.append((inequality, picked, result, ~holds))
    return tried
