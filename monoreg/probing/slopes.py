"""Slopes of a model along its constrained features.

The slope of claim k at x is `direction * (high - low) * d output / d feature`: how far the output
would move the right way over the feature's whole range. A negative slope is a violation.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from monoreg.probing.probe import Probe
from monoreg.spec.claims import Claims

FALLBACK_STEP = 0.01  # As a share of the range; wide enough to stand clear of float32 rounding.


class Slopes:
    """The slopes at some points, from one forward pass that can be differentiated many times.

    Autograd gives them where it can. Differences take over along discrete columns, along columns
    that autograd finds cut off from the output, and everywhere if `step` is given.
    """

    def __init__(
        self, probe: Probe, points: Tensor, rows: Tensor | None = None, step: float | None = None
    ) -> None:
        self.probe, self.points, self.rows, self.step = probe, points.detach(), rows, step
        self.by_differences = probe.claims.discrete | (step is not None)
        self._gradients = None if self.by_differences.all() else self._linearise()

    def values(self) -> Tensor:
        """The (points, claims) slopes, with no graph. Also finds the columns that are cut off."""
        with torch.no_grad():
            slopes = self._by_autograd(graph=False)
            self.by_differences = self.by_differences | ~slopes.any(0).cpu()
            return self._with_differences(slopes)

    def differentiable(self, by_differences: Tensor) -> Tensor:
        """The same slopes, with a graph that reaches the model's parameters."""
        self.by_differences = by_differences
        return self._with_differences(self._by_autograd(graph=True))

    def _linearise(self) -> Callable[[bool], Tensor]:
        """A function that gives the (outputs, points, features) input gradients."""
        if len(self.probe.claims.outputs) > 1:
            try:
                return self._batched_gradients()
            except RuntimeError:
                pass  # Recurrent kernels and old-style autograd Functions do not batch.
        return self._looped_gradients()

    def _batched_gradients(self) -> Callable[[bool], Tensor]:
        with torch.enable_grad():
            scores, pull = torch.func.vjp(lambda x: self.probe(x, self.rows), self.points)[:2]
        count = scores.shape[1]
        basis = torch.eye(count).to(scores)[:, None].expand(count, *scores.shape)

        def gradients(graph: bool) -> Tensor:
            try:
                return torch.func.vmap(lambda v: pull(v, create_graph=graph)[0])(basis)
            except RuntimeError:
                return self._looped_gradients()(graph)

        return gradients

    def _looped_gradients(self) -> Callable[[bool], Tensor]:
        x = self.points.clone() if self.points.is_inference() else self.points.detach()
        with torch.enable_grad():
            totals = self.probe(x.requires_grad_(), self.rows).sum(0).unbind()

        def gradient(total: Tensor, graph: bool) -> Tensor:
            if not total.requires_grad:
                return torch.zeros_like(x)
            return torch.autograd.grad(
                total, x, retain_graph=True, create_graph=graph, materialize_grads=True
            )[0]

        if len(totals) == 1:
            return lambda graph: gradient(totals[0], graph)[None]
        return lambda graph: torch.stack([gradient(total, graph) for total in totals])

    def _by_autograd(self, graph: bool) -> Tensor:
        claims, points = self.probe.claims, self.points
        if self._gradients is None:
            return points.new_zeros(len(points), len(claims))
        side_by_side = self._gradients(graph).transpose(0, 1).flatten(1)
        place = claims.score * points.shape[1] + claims.column
        return side_by_side.index_select(1, place.to(points.device)) * claims.factor.to(points)

    def _with_differences(self, slopes: Tensor) -> Tensor:
        if not self.by_differences.any():
            return slopes
        rows = torch.arange(len(self.points)) if self.rows is None else self.rows
        columns = list(slopes.unbind(1))
        for claim in self.by_differences.nonzero().flatten().tolist():
            which = torch.full((len(rows),), claim, device=self.points.device)
            step = self.step or FALLBACK_STEP
            columns[claim] = differences(self.probe, self.points, which, step, rows)
        return torch.stack(columns, 1)


def differences(
    probe: Probe, points: Tensor, claim: Tensor, step: float | Tensor, rows: Tensor | None = None
) -> Tensor:
    """The slope of `claim[i]` over a short segment around `points[i]`. Shape (points,)."""
    claims = probe.claims
    column, score = (t.to(claim.device)[claim, None] for t in (claims.column, claims.score))
    ends = segments(claims, points, claim, step)
    before, after = (probe(end, rows).gather(1, score)[:, 0] for end in ends)
    length = (ends[1] - ends[0]).detach().gather(1, column)[:, 0]
    return (after - before) * claims.factor.to(points)[claim] / length.where(length > 0, 1)


def segments(
    claims: Claims, points: Tensor, claim: Tensor, step: float | Tensor
) -> tuple[Tensor, Tensor]:
    """Both ends of a segment through each point, along its claim's feature.

    A segment is `step` of the range long and does not leave the box, unless its point is outside.
    Along a discrete column it joins two neighbouring levels.
    """
    domain = claims.domain
    column = claims.column.to(claim.device)[claim]
    value = points.gather(1, column[:, None])[:, 0]
    low, high = domain.low.to(points)[column], domain.high.to(points)[column]
    half = step * (high - low) / 2
    start = (value - half).clamp(min=low.minimum(value))
    end = (value + half).clamp(max=high.maximum(value))
    for each in set(claims.column[claims.discrete].tolist()):
        levels = domain.discrete[each].to(points)
        below = torch.bucketize(value.detach().contiguous(), levels[1:-1], right=True)
        start = torch.where(column == each, levels[below], start)
        end = torch.where(column == each, levels[below + 1], end)
    before, after = (points.scatter(1, column[:, None], t[:, None]) for t in (start, end))
    return before, after


def descend(probe: Probe, points: Tensor, claim: Tensor, step: Tensor, stride: Tensor) -> Tensor:
    """Moves each point by `stride` of the range towards a lower slope, staying in the domain.

    A ReLU network's slope is piecewise constant and has no gradient to follow, but a difference
    over a segment of length `step` has one wherever the segment crosses a kink.
    """
    domain = probe.domain
    with torch.enable_grad():
        x = points.detach().requires_grad_()
        total = differences(probe, x, claim, step).sum()
        if not total.requires_grad:
            return points
        (gradient,) = torch.autograd.grad(total, x, materialize_grads=True)
    moved = points - gradient.nan_to_num().sign() * stride[:, None] * domain.span.to(points)
    return domain.clip(moved)
