"""Slopes of a model along the features that have a direction.

The slope of claim k at x is `direction * (high - low) * d output / d feature`: how far the output
would move the right way over the feature's whole range. A negative slope is a violation. It is the
limit of the claim's inequality as its two points meet.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from monoreg.probing.differences import differences
from monoreg.probing.failures import is_autograd_failure, is_batching_failure
from monoreg.probing.probe import Probe

FALLBACK_STEP = 0.01  # As a share of the range; wide enough to stand clear of float32 rounding.


class Slopes:
    """The slopes at some points, in float32 or wider.

    Autograd gives them where it can. Differences take over along discrete columns, along columns
    that autograd finds cut off from the output, and everywhere if `step` is given.

    Args:
        graph: keep a graph from the slopes that autograd gives to the model's parameters.
        by_differences: the claims that need differences, if that is known already.
    """

    def __init__(
        self,
        probe: Probe,
        points: Tensor,
        step: float | None = None,
        *,
        graph: bool = False,
        by_differences: Tensor | None = None,
    ) -> None:
        self.probe, self.points, self.step = probe, points.detach(), step
        claims, known = probe.claims, by_differences is not None
        if by_differences is None:
            by_differences = claims.discrete | (step is not None)
        wide = torch.promote_types(points.dtype, torch.float32)
        if by_differences.all():
            self._by_autograd = points.new_zeros(len(points), len(claims), dtype=wide)
        else:
            with torch.set_grad_enabled(graph):
                gradients = self._gradients(graph)
                place = (claims.score * points.shape[1] + claims.column).to(points.device)
                picked = gradients.index_select(1, place).to(wide)
                self._by_autograd = picked * claims.factor.to(picked)
        is_cut_off = False if known else ~self._by_autograd.any(0).cpu()
        self.by_differences = by_differences | is_cut_off

    def values(self) -> Tensor:
        """The (points, claims) slopes. Differences have a graph if gradients are enabled."""
        if not self.by_differences.any():
            return self._by_autograd
        columns, x = list(self._by_autograd.unbind(1)), self.points
        step = x.new_full((len(x),), self.step or FALLBACK_STEP)
        for claim in self.by_differences.nonzero().flatten().tolist():
            inequality = self.probe.claims.every[claim]
            (result,) = differences(self.probe, [inequality], [inequality.around(x, step)])
            columns[claim] = result.slope.to(self._by_autograd)
        return torch.stack(columns, 1)

    def _gradients(self, graph: bool) -> Tensor:
        """The (points, outputs * columns) input gradients."""
        if len(self.probe.claims.outputs) > 1:
            try:
                return _batched_gradients(self.probe, self.points, graph)
            except RuntimeError as error:
                # Recurrent kernels and old-style autograd Functions do not batch.
                if not (is_autograd_failure(error) or is_batching_failure(error)):
                    raise
        return _looped_gradients(self.probe, self.points, graph)


def _batched_gradients(score: Callable[[Tensor], Tensor], x: Tensor, graph: bool) -> Tensor:
    with torch.enable_grad():
        scores, pull = torch.func.vjp(score, x)[:2]
    count = scores.shape[1]
    basis = torch.eye(count).to(scores)[:, None].expand(count, *scores.shape)
    return torch.func.vmap(lambda v: pull(v, create_graph=graph)[0], out_dims=1)(basis).flatten(1)


def _looped_gradients(score: Callable[[Tensor], Tensor], x: Tensor, graph: bool) -> Tensor:
    x = x.clone() if x.is_inference() else x.detach()
    with torch.enable_grad():
        scores = score(x.requires_grad_())
        totals = scores.sum(0).unbind() if scores.shape[1] > 1 else [scores.sum()]

    def gradient(total: Tensor) -> Tensor:
        if not total.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(
            total, x, retain_graph=True, create_graph=graph, materialize_grads=True
        )[0]

    gradients = [gradient(total) for total in totals]
    x.requires_grad_(False)  # Nothing reads the gradient of a penalty with respect to its points.
    return gradients[0] if len(gradients) == 1 else torch.cat(gradients, 1)
