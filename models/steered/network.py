"""The layers of the default model. Its members are computed together, as batched products."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monoreg.constrained.encoding.terms import Term
from monoreg.constrained.head import Head, affine
from monoreg.models.steered.features import FeatureLayout, Features
from monoreg.models.steered.scales import Factors
from monoreg.models.steered.settings import SETTINGS

# A weight that counts by its absolute value stays above this. At 0 it would get no gradient.
SMALLEST_MAGNITUDE = 1e-8
CHUNK_ROWS = 1024  # All members' units for this many rows stay in the processor's cache.


class BatchedLinear(nn.Module):
    """One linear layer for each member: (members, inputs, rows) -> (members, outputs, rows).

    An input of shape (inputs, rows) is shared by all members.

    Args:
        weight_limit, bias_limit: The first values are uniform between these and their negatives.
    """

    def __init__(
        self,
        members: int,
        inputs: int,
        outputs: int,
        weight_limit: Tensor | float,
        bias_limit: Tensor | float,
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter((2 * torch.rand(members, outputs, inputs) - 1) * weight_limit)
        self.bias = nn.Parameter((2 * torch.rand(members, outputs, 1) - 1) * bias_limit)

    def forward(self, x: Tensor, weight_factor: Tensor | None = None) -> Tensor:
        weight = self.weight if weight_factor is None else self.weight * weight_factor
        return affine(self.bias, weight, x)


class MemberNetworks(nn.Module):
    """Several networks that share their `features`. Each is the sum of two paths:

        free features -> first -> residual -> steering ─┐
        constrained features ─────────────────────────> head
        all features -> a linear term, whose constrained weights are not negative

    Rows run along the last axis throughout.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        layout: FeatureLayout,
        *,
        outputs: int,
        members: int,
        width: int,
        head: int,
    ) -> None:
        super().__init__()
        self.members, self.width = members, width
        self.features = features = Features(terms, layout)
        self.head = Head(features.constrained, head, outputs, members)

        free = features.free_width
        free_inputs = max(1, len(features.source_input()[:free].unique()))
        limit = torch.where(features.is_piece()[:free], SETTINGS.piece_init, SETTINGS.total_init)
        limit = limit / math.sqrt(free_inputs)
        self.first = BatchedLinear(members, free, width, limit, SETTINGS.first_bias_init)
        self.residual = BatchedLinear(members, width, width, width**-0.5, SETTINGS.second_bias_init)
        bias_limit = torch.full((self.head.steering_width, 1), SETTINGS.steering_init)
        bias_limit[-outputs:] = 0  # The outputs start with no offset.
        self.steering = BatchedLinear(
            members, width, len(bias_limit), SETTINGS.steering_init * width**-0.5, bias_limit
        )
        self.free_linear = nn.Parameter(torch.zeros(members, outputs, free))
        self.constrained_linear = nn.Parameter(
            torch.full((members, outputs, features.constrained.width), SMALLEST_MAGNITUDE)
        )

    def forward(
        self, features: Tensor, factors: Factors | None = None, dropout: Tensor | None = None
    ) -> Tensor:
        """(members, outputs, rows) from (features, rows), or from (members, features, rows).

        Training gives `factors`, and `dropout` to multiply the first layer's units.
        """
        into_layers, linear_weight = features, self.linear_weight()
        if factors is not None:
            into_layers = features * factors.into_layers[:, None]
            linear_weight = linear_weight * factors.into_linear_term
        widths = [self.features.free_width, self.head.basis.width]
        free, constrained = into_layers.split(widths, -2)
        outputs = self.head(constrained, self._steer(self.first(free), factors, dropout))
        if factors is not None:
            outputs = outputs * factors.head
        return affine(outputs, linear_weight, features)

    def linear_weight(self) -> Tensor:
        """The weights of the linear term: (members, outputs, features)."""
        return torch.cat([self.free_linear, self.constrained_linear.abs()], 2)

    def first_weights(self) -> Tensor:
        """All the weights that read the features: (members, width + head + outputs, features)."""
        free, constrained = self.features.free_width, self.head.basis.width
        of_free = nn.functional.pad(self.first.weight, (0, constrained))
        of_head = nn.functional.pad(self.head.layer_weights()[0], (free, 0))
        return torch.cat([of_free, of_head, self.linear_weight()], 1)

    def after_first_weights(self, sums: Tensor) -> Tensor:
        """Finishes `forward` from `first_weights().flatten(0, 1) @ features`."""
        sizes = [self.width, self.head.units, self.head.outputs]
        of_free, of_head, linear_term = sums.unflatten(0, (self.members, -1)).split(sizes, 1)
        steering = self._steer(of_free + self.first.bias)
        return self.head.after_first_weights(of_head, steering) + linear_term

    @torch.no_grad()
    def absorb(self, factors: Factors) -> None:
        """Multiply the weights, so that the model no longer needs `factors`."""
        free, head = self.features.free_width, self.head
        for weight, factor in (
            (self.first.weight, factors.into_layers[:free]),
            (head.weight[..., : head.basis.width], factors.into_layers[free:]),
            (self.free_linear, factors.into_linear_term[:free]),
            (self.constrained_linear, factors.into_linear_term[free:]),
            (self.residual.weight, factors.residual),
            (self.steering.weight, factors.steering),
            # The head's output is its readout plus the offset, which ends the steering.
            (head.weight[..., -head.outputs :], factors.head),
            (self.steering.weight[:, -head.outputs :], factors.head),
            (self.steering.bias[:, -head.outputs :], factors.head),
        ):
            weight.mul_(factor)

    @torch.no_grad()
    def mix_in(self, share: float, intercepts: Tensor, weights: Tensor) -> None:
        """Give `share` of each member's one output to a linear model of the features.

        Args:
            intercepts, weights: (members, 1) and (members, features). No constrained weight may
                be negative.
        """
        ones, kept = torch.ones(self.features.width), torch.tensor(1 - share)
        self.absorb(Factors(ones, kept * ones, ones[0], ones[0], kept))
        free = self.features.free_width
        self.free_linear.add_(weights[:, None, :free], alpha=share)
        self.constrained_linear.abs_().add_(weights[:, None, free:], alpha=share)
        self.steering.bias[:, -1].add_(intercepts, alpha=share)

    def _steer(
        self, first_sums: Tensor, factors: Factors | None = None, dropout: Tensor | None = None
    ) -> Tensor:
        """The head's steering, from the first layer before its activation."""
        units = first_sums.relu_()
        if dropout is not None:
            units = units * dropout
        units = self.residual(units, factors and factors.residual).relu_() + units
        return self.steering(units, factors and factors.steering)
