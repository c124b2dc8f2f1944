"""Evaluates inequalities around some points, by calling the model at the points that each needs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.probing.probe import Probe
from monoreg.spec.inequalities import Inequality


class Differences(NamedTuple):
    """One inequality at several places.

    Attributes:
        points, outputs: (places, n_points, columns) and (places, n_points).
        slack: by how much it holds at each place, in the output's units. Below 0 is a violation.
        slope: the same, as a slope over the whole range.
    """

    points: Tensor
    outputs: Tensor
    slack: Tensor
    slope: Tensor


def differences(
    probe: Probe,
    inequalities: Sequence[Inequality],
    points: Sequence[Tensor],
    score: Callable[[Tensor], Tensor] | None = None,
) -> list[Differences]:
    """Each inequality at its (places, n_points, columns) points, from one call of `score`."""
    flat = probe.rounded(torch.cat([each.flatten(0, 1) for each in points]))
    sizes = [each.shape[0] * each.shape[1] for each in points]
    scores = (score or probe)(flat)
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    results = []
    for inequality, seen, all_outputs in zip(
        inequalities, flat.detach().split(sizes), scores.split(sizes), strict=True
    ):
        seen = seen.unflatten(0, (-1, inequality.n_points))
        outputs = all_outputs[:, inequality.score].view(-1, inequality.n_points)
        steps = inequality.steps(seen).to(outputs)
        slack, scale = inequality.slack(steps, outputs), inequality.scale(steps)
        results.append(Differences(seen, outputs, slack, slack / scale.where(scale > 0, 1)))
    return results


def local_slopes(
    probe: Probe,
    x: Tensor,
    which: Tensor,
    step: Tensor,
    score: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, dict[int, Differences]]:
    """The slope of `claims.every[which[i]]` over `step[i]` of the range around `x[i]`.

    Also gives the differences that they come from, for each inequality.
    """
    numbers, counts = (each.tolist() for each in which.unique(return_counts=True))
    order, inequalities = which.argsort(stable=True), [probe.claims.every[k] for k in numbers]
    groups = zip(inequalities, x[order].split(counts), step[order].split(counts), strict=True)
    points = [each.around(each.moved_inside(rows), steps) for each, rows, steps in groups]
    results = differences(probe, inequalities, points, score)
    slopes = torch.cat([each.slope for each in results])[order.argsort()]
    return slopes, dict(zip(numbers, results, strict=True))


def descend(probe: Probe, x: Tensor, which: Tensor, step: Tensor, stride: Tensor) -> Tensor:
    """Moves each point by `stride` of the range towards a lower slope, staying in the domain.

    A ReLU network's slope is piecewise constant and has no gradient to follow, but a difference
    over a segment of length `step` has one wherever the segment crosses a kink.
    """
    domain = probe.paired_domain
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        total = local_slopes(probe, x, which, step)[0].sum()
        if not total.requires_grad:
            return x.detach()
        (gradient,) = torch.autograd.grad(total, x, materialize_grads=True)
    moved = x.detach() - gradient.nan_to_num().sign() * stride[:, None] * domain.span.to(x)
    return domain.clip(moved)
