"""A penalty that trains an ordinary network until it can be proved monotone."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.arguments import check_number
from monoreg.errors import InputError
from monoreg.graph.bounds.boxes import whole_box
from monoreg.graph.bounds.gradients import gradient_bounds
from monoreg.graph.bounds.targets import Targets
from monoreg.graph.bounds.values import value_bounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.tracing.capture import capture
from monoreg.graph.tracing.tracer import Unsupported
from monoreg.probing.probe import Probe
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

_CUTS = [2.0**power for power in range(-12, 4)] + [math.inf] * 20
_POINTS, _FAR = 1024, 0.1


class RepairWarning(UserWarning):
    """`repair` changed the model's outputs by much."""


class BoundPenalty(nn.Module):
    """`penalty(model, x)`: `sum_i max(0, margin - L_i)`, which does not depend on `x`.

    `L_i` is a lower bound on the slope `g_i` of `GradientPenalty` over the whole domain, from
    interval arithmetic. Once every `L_i >= 0`, `audit` proves the model at its first step.
    Training oscillates around that point, so call `repair(model)` at the end.

    It takes the feed-forward nets that `audit` can prove, and refuses others with the reason.

    >>> from monoreg import Constraints, Domain
    >>> net = torch.nn.Linear(1, 1)
    >>> _ = torch.nn.init.constant_(net.weight, -2)
    >>> BoundPenalty(Constraints(increasing=[0]), Domain([0], [1]))(net).item()
    2.0
    """

    # What "auto" means to the estimators. Their targets are standardised and their checkpoints
    # repaired, so they need not raise the weight until the net can hardly move.
    estimator_weight = 0.1

    def __init__(self, constraints: AnyConstraints, domain: Domain, *, margin: float = 0.0) -> None:
        super().__init__()
        self.claims = Claims(constraints, domain)
        if self.claims.shapes:
            raise InputError(
                f"BoundPenalty keeps only directions, not that {self.claims.shapes[0].describe()}. "
                "Use GradientPenalty, which takes any shape."
            )
        self.margin = check_number("margin", margin, zero=True)

    def forward(self, model: nn.Module, x: Any = None, *args: Any, **kwargs: Any) -> Tensor:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self._omega)(model, args, kwargs)
        return self._omega(model, args, kwargs)

    def repair(self, model: nn.Module, *args: Any, **kwargs: Any) -> float:
        """Makes the bounds hold, as `project` does, and returns how far the outputs moved.

        That is the root mean square of the change at uniform points of the domain, over the
        standard deviation that the output had there. Above 0.1 it also warns.
        """
        before = self._sample_outputs(model, args, kwargs)
        self.project(model, *args, **kwargs)
        change = (self._sample_outputs(model, args, kwargs) - before).square().mean(0).sqrt()
        moved = float(torch.where(change == 0, 0, change / before.std(0)).max())
        if moved > _FAR:
            warnings.warn(
                f"Repairing the weights moved the outputs by {moved:.2g} times their standard "
                "deviation, so the model may no longer fit. Train for longer or with a larger "
                "weight, until the penalty is near 0, and check the loss after the repair.",
                RepairWarning,
                stacklevel=2,
            )
        return moved

    def project(self, model: nn.Module, *args: Any, **kwargs: Any) -> None:
        """Zeroes weights, smallest first, until every bound holds with rounding allowed for.

        Only weights on a path that can go the wrong way are touched, so a model whose bounds
        hold is left as it is. After training with the penalty those weights are near 0 already.
        """
        with Probe(model, self.claims, args=args, kwargs=kwargs) as probe, torch.enable_grad():
            weights = [weight for weight in probe.model.parameters() if weight.requires_grad]
            typical = [float(weight.detach().square().mean().sqrt()) for weight in weights]
            before = [weight.detach().clone() for weight in weights]
            for cut in _CUTS:
                shortfall = -self._lowest(probe, exact=True).clamp(max=0).sum()
                if shortfall == 0:
                    return
                if not (shortfall.requires_grad and shortfall.isfinite()):
                    break
                gradients = torch.autograd.grad(shortfall, weights, materialize_grads=True)
                for weight, gradient, size in zip(weights, gradients, typical, strict=True):
                    values = weight.detach()
                    values.masked_fill_((values * gradient > 0) & (values.abs() <= cut * size), 0)
        for weight, values in zip(weights, before, strict=True):
            weight.detach().copy_(values)
        raise InputError(
            "The trainable weights cannot make the bounds hold. Look for a frozen layer, or a "
            "fixed operation, that turns a constrained feature the wrong way. In float64, "
            "softplus falls at its threshold: give it threshold=40."
        )

    def _sample_outputs(self, model: nn.Module, args: tuple, kwargs: dict) -> Tensor:
        with Probe(model, self.claims, args=args, kwargs=kwargs) as probe, torch.no_grad():
            return probe(self._points(probe, _POINTS)).double()

    def _points(self, probe: Probe, count: int) -> Tensor:
        return self.claims.domain.uniform(count, torch.Generator().manual_seed(0), like=probe.like)

    def _omega(self, model: nn.Module, args: tuple, kwargs: dict) -> Tensor:
        with Probe(model, self.claims, args=args, kwargs=kwargs) as probe:
            return (self.margin - self._lowest(probe, exact=False)).relu().sum()

    def _lowest(self, probe: Probe, exact: bool) -> Tensor:
        """Each claim's bound: as the prover has it, or quickly in the model's own precision."""
        try:
            graph = capture(probe, self._points(probe, 4))
            if graph.leaf is not None:
                raise Unsupported(f"{graph.leaf.where} is constrained by itself")
        except Unsupported as error:
            raise InputError(
                f"BoundPenalty cannot bound this model: {error}. Use GradientPenalty instead."
            ) from error
        box = whole_box(graph, self.claims.domain, probe)
        if not exact:
            box = Interval(*(side.to(probe.like) for side in box))
        slack = SLACK if exact else 0
        gradients = gradient_bounds(graph, value_bounds(graph, box, slack), slack)
        lowest = Targets.of_directions(self.claims).lowest(gradients[graph.input])[0]
        if not exact and lowest.isneginf().any():
            raise InputError(
                "BoundPenalty cannot bound this model: a constrained feature passes a step, or is "
                "multiplied by something that has no bound. Use GradientPenalty instead."
            )
        return lowest * self.claims.factor.abs().to(lowest)
