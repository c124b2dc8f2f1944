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
from monoreg.probing.devices import CPU, default_device
from monoreg.probing.probe import Probe, Transform
from monoreg.spec.claims import AnyConstraints, Claims
from monoreg.spec.domain import Domain

# `project` zeroes weights up to these multiples of their tensor's typical size, in turn. The last
# rounds take any size, since zeroing one path can bring another to light.
_CUTS = [2.0**power for power in range(-12, 4)] + [math.inf] * 20
_MEASURED_POINTS = 1024
_TRACED_POINTS = 4  # Only to learn the shapes of the parts that cannot be traced.
_LARGE_CHANGE = 0.1  # In standard deviations of the output.


class SlopeBounds:
    """Lower bounds on the slopes of the model that `probe` has open, over the whole domain.

    Raises `Unsupported` if the model's forward pass cannot be followed. `seal` is as for `capture`.
    """

    def __init__(self, probe: Probe, seal: bool = False) -> None:
        self.probe = probe
        self.graph = capture(probe, _fixed_points(probe, _TRACED_POINTS), seal=seal)
        self._box = whole_box(self.graph, probe.domain, probe)
        self._targets = Targets.of_directions(probe.claims)

    def lowest(self, exact: bool = False) -> Tensor:
        """Each direction's bound, on the CPU, with a graph to the weights.

        An `exact` bound is the prover's: in float64, with rounding allowed for. Otherwise it is
        in float32, which is quicker, unless the model is wider.
        """
        dtype = torch.promote_types(self.probe.like.dtype, torch.float32)
        box = self._box if exact else Interval(*(side.to(dtype) for side in self._box))
        slack = SLACK if exact else 0
        with default_device(CPU):
            gradients = gradient_bounds(self.graph, value_bounds(self.graph, box, slack), slack)
            lowest = self._targets.lowest(gradients[self.graph.input])[0]
        if not exact and lowest.isneginf().any():
            raise Unsupported(self._why_unbounded())
        return lowest * self.probe.claims.factor.abs().to(lowest)

    def follows_updates(self) -> bool:
        """Whether the graph holds the parameters themselves, and so stays right as they train.

        It does not where a weight is computed from them, as batch normalisation's scale is.
        """
        own = {weight.untyped_storage().data_ptr() for weight in self.probe.parameters}
        held = (value for node in self.graph.nodes for value in vars(node).values())
        trained = (each for each in held if isinstance(each, Tensor) and each.requires_grad)
        return all(each.untyped_storage().data_ptr() in own for each in trained)

    def _why_unbounded(self) -> str:
        cause = "a constrained feature passes a step, or is multiplied by something with no bound"
        if self.graph.leaf is None:
            return cause
        return f"{cause}, such as the slope of {self.graph.leaf.where}"


class RepairWarning(UserWarning):
    """`repair` changed the model's outputs by much."""


class BoundPenalty(nn.Module):
    """`penalty(model, x)`: `sum_i max(0, margin - L_i)`, which does not depend on `x`.

    `L_i` is a lower bound on the slope `g_i` of `GradientPenalty` over the whole domain, from
    interval arithmetic. Once every `L_i >= 0`, `audit` proves the model at its first step.
    Training oscillates around that point, so call `repair(model)` at the end.

    It takes the feed-forward nets that `audit` can prove, and refuses others with the reason. A
    branch that no constrained feature reaches, such as a text encoder, may be anything.

    Args:
        margin, transform: as for `GradientPenalty`.

    >>> from monoreg import Constraints, Domain
    >>> net = torch.nn.Linear(1, 1)
    >>> _ = torch.nn.init.constant_(net.weight, -2)
    >>> BoundPenalty(Constraints(increasing=[0]), Domain([0], [1]))(net).item()
    2.0
    """

    # What "auto" means to the estimators. Their targets are standardised and their checkpoints
    # repaired, so a light weight is enough, and it fits best (docs/guides/wrapping.md).
    estimator_weight = 0.1

    def __init__(
        self,
        constraints: AnyConstraints,
        domain: Domain,
        *,
        margin: float = 0.0,
        transform: Transform | None = None,
    ) -> None:
        super().__init__()
        self.claims = Claims(constraints, domain)
        if self.claims.shapes:
            raise InputError(
                f"BoundPenalty keeps only directions, not that {self.claims.shapes[0].describe()}. "
                "Use GradientPenalty, which takes any shape."
            )
        self.margin = check_number("margin", margin, zero=True)
        self.transform = transform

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
        if moved > _LARGE_CHANGE:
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
        with self._probe(model, args, kwargs) as probe, torch.enable_grad():
            weights = [weight for weight in probe.model.parameters() if weight.requires_grad]
            typical = [float(weight.detach().square().mean().sqrt()) for weight in weights]
            before = [weight.detach().clone() for weight in weights]
            for cut in _CUTS:
                shortfall = -_lowest_slopes(probe, exact=True).clamp(max=0).sum()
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

    def _probe(self, model: nn.Module, args: tuple, kwargs: dict) -> Probe:
        return Probe(model, self.claims, transform=self.transform, args=args, kwargs=kwargs)

    def _sample_outputs(self, model: nn.Module, args: tuple, kwargs: dict) -> Tensor:
        with self._probe(model, args, kwargs) as probe, torch.no_grad():
            return probe(_fixed_points(probe, _MEASURED_POINTS)).cpu().double()

    def _omega(self, model: nn.Module, args: tuple, kwargs: dict) -> Tensor:
        with self._probe(model, args, kwargs) as probe:
            omega = (self.margin - _lowest_slopes(probe, exact=False)).relu().sum()
        return omega.to(probe.like.device)


def _lowest_slopes(probe: Probe, exact: bool) -> Tensor:
    try:
        return SlopeBounds(probe).lowest(exact)
    except Unsupported as error:
        raise InputError(
            f"BoundPenalty cannot bound this model: {error}. Use GradientPenalty instead."
        ) from error


def _fixed_points(probe: Probe, count: int) -> Tensor:
    return probe.domain.uniform(count, torch.Generator().manual_seed(0), like=probe.like)
