"""A head whose slopes matter: they can be smooth, stay above 0, or stay within limits.

The plain `Head` suits a regression, which only looks at the output's values. A density or a hazard
is the output's slope, and a price has limits on it.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.constrained.encoding.basis import Basis
from monoreg.constrained.encoding.placement import place_pieces
from monoreg.constrained.encoding.terms import Term
from monoreg.constrained.head import Head
from monoreg.constrained.smoothing import half_open_clamp, smooth_clamp

# Smooth corners are this share of the usual distance between keypoints wide. Neighbours then
# overlap enough that an even second derivative ripples by under 1%.
_SOFTNESS = 0.5
_LOG_GAIN_RANGE = 3.0  # The steering can stretch a term 20-fold either way, but never to 0.
_LEAST_LINE = 1e-3  # of the straight path, so that no weight or steering can make the slope 0
_NEARLY_CLOSED_GATE, _STEEP_LINE = -4.0, 8.0  # 2% open, and several times over the limit
# From an anchor at its edge, a column spans about four deviations. With this gain, the output still
# starts at a size of about 1.
_ANCHORED_LOG_GAIN = -2.0
_SLOPE_MARGIN = 1e-5  # The share of a limit that is left unused, so that rounding cannot pass it.
_SMALLEST_SLOPE = 1e-12  # keeps a slope of 0 from giving 0 / 0


class SlopedBasis(Basis):
    """A `Basis` whose totals are straight lines, and whose corners may be smooth.

    Args:
        count: The number of pieces of every term, at least 2.
    """

    softness: Tensor
    middle: Tensor

    def __init__(self, terms: Sequence[Term], count: int, smooth: bool) -> None:
        super().__init__(terms, [count] * len(terms))
        self.count, self.smooth = count, smooth
        self.register_buffer("softness", self.low.new_ones(len(terms), 1))
        self.register_buffer("middle", self.low.new_zeros(len(terms), 1))

    def place(self, keypoints: Sequence[np.ndarray], data: np.ndarray, linear_tails: bool) -> None:
        """As `place_pieces`. Each term needs two different keypoints."""
        place_pieces(self, keypoints, data, open_ends=linear_tails, straight_totals=True)
        for position, (term, points) in enumerate(zip(self.terms, keypoints, strict=True)):
            self.softness[position] = _SOFTNESS * np.median(np.diff(np.unique(points)))
            self.middle[position] = np.median(data[:, term.column])

    def steepest(self, weight: Tensor) -> Tensor:
        """The largest size of the slope of `weight @ self(x)` along each term: (units, terms)."""
        of_totals, of_pieces = weight.split([self.totals, self.width - self.totals], 1)
        shape = len(self.terms), self.count
        of_pieces = of_pieces.unflatten(1, shape) + of_totals[..., None] * self.share.view(shape)
        slopes = of_pieces * self.scale.abs().view(shape)
        # Hinges all climb at once. Ramps take turns, so the slope is an average of theirs.
        has_hinges = weight.new_tensor([term.open_side for term in self.terms]) != 0
        return torch.where(has_hinges, slopes.sum(2), slopes.amax(2))

    def keeps_shapes(self) -> bool:
        shape = len(self.terms), self.count
        low, high, scale = (each.cpu().view(shape) for each in (self.low, self.high, self.scale))
        for position, term in enumerate(self.terms):
            is_used = scale[position] != 0
            overlaps = high[position, is_used][:-1] > low[position, is_used][1:]
            if not term.open_side and overlaps.any():
                return False
        is_finite = self.softness.isfinite().all() and self.middle.isfinite().all()
        return bool(is_finite and (self.softness > 0).all()) and super().keeps_shapes()

    def _clamp(self, values: Tensor) -> Tensor:
        if self.smooth:
            return smooth_clamp(values, self.low, self.high, self.softness[self.piece_term])
        return half_open_clamp(values, self.low, self.high)

    def _distance(self, difference: Tensor) -> Tensor:
        if self.smooth:
            return (difference.square() + self.softness[self.piece_term].square()).sqrt()
        return difference.abs()


class SlopedHead(Head):
    """A `Head` with a straight path beside its layers, and a steered gain on each term.

    The straight path has a weight above 0, so the slope is never 0 where the basis has one. A term
    with a `most_slope` has its gain turned down until an upper bound on the slope is within it.

    Args:
        unit: The size of the outputs, by which the network's are multiplied.
        has_offset: False where the offset would cancel at an anchor, or the clamps of the bounds
            have their own. Two offsets for one job make training less precise.
    """

    basis: SlopedBasis
    unit: Tensor

    def __init__(
        self, basis: SlopedBasis, hidden: int, outputs: int, unit: float, has_offset: bool
    ) -> None:
        super().__init__(basis, hidden, outputs, smooth=basis.smooth)
        self.register_buffer("unit", basis.low.new_tensor(unit))
        self.has_offset = has_offset

    @property
    def steering_width(self) -> int:
        return sum(self._steering_sizes())

    def initial_steering(self, is_clamped: bool, is_anchored: bool) -> Tensor:
        """Where the steering starts, by what follows the head: (`steering_width`,)."""
        steering = torch.zeros(self.steering_width)
        of_layers, log_gain, line = steering.split(self._steering_sizes())
        is_limited = [term.most_slope < math.inf for term in self.basis.terms]
        if is_clamped and any(is_limited):
            # Clamps can only lower a slope, so they need a head that is as steep as it may be.
            of_layers[2 * self.units : 3 * self.units] = _NEARLY_CLOSED_GATE
            line[torch.tensor(is_limited * self.outputs)] = _STEEP_LINE
        elif is_anchored:
            log_gain.fill_(_ANCHORED_LOG_GAIN)
        return steering

    def from_columns(self, x: Tensor, steering: Tensor) -> Tensor:
        terms, rows = self.basis.terms, steering.shape[1]
        of_layers, log_gain, line = steering.split(self._steering_sizes())
        if not self.has_offset:
            of_layers = torch.cat([of_layers, of_layers.new_zeros(self.outputs, rows)])
        gain = (_LOG_GAIN_RANGE * torch.tanh(log_gain / _LOG_GAIN_RANGE)).exp()
        line = (nn.functional.softplus(line) + _LEAST_LINE) / max(1, len(terms))
        line = line.reshape(self.outputs, len(terms), rows)
        if any(term.most_slope < math.inf for term in terms):
            gain = gain * self._limiting_factor(gain * self._slope_bound(of_layers, line))

        features = self.basis(x).to(steering.dtype) * gain[self.basis.source_term()]
        straight = (line * features[: len(terms)]).sum(1)
        outputs = self.unit * (self(features, of_layers) + straight)
        for position, term in enumerate(terms):
            if term.least_slope:
                shift = (x[term.column] - self.basis.middle[position]).to(outputs.dtype)
                outputs = outputs + term.direction * term.least_slope * shift
        return outputs

    def keeps_shapes(self) -> bool:
        return bool(0 < self.unit < math.inf) and super().keeps_shapes()

    def _steering_sizes(self) -> list[int]:
        """The numbers that steer the layers, the gains and the straight path."""
        offsets, terms = self.outputs if self.has_offset else 0, len(self.basis.terms)
        return [3 * self.units + offsets, terms, self.outputs * terms]

    def _slope_bound(self, steering: Tensor, line: Tensor) -> Tensor:
        """No output is steeper along each term than this, at a gain of 1: (terms, rows)."""

        def of_pairs(slopes: Tensor) -> Tensor:
            """Either unit of a pair may follow the steeper of its two sums."""
            return torch.maximum(*slopes.chunk(2)).repeat(2, 1)

        basis = self.basis
        first, second, readout = self.layer_weights()
        of_units = of_pairs(basis.steepest(first))
        of_units = of_pairs(second @ of_units) + of_units
        gate = self._split_steering(steering)[2].sigmoid()
        of_layers = (readout.T[:, None] * of_units.T) @ gate
        each_total = torch.eye(basis.totals, basis.width, dtype=gate.dtype, device=gate.device)
        of_totals = basis.steepest(each_total).sum(0)
        return self.unit * (of_layers + line * of_totals[:, None]).amax(0)

    def _limiting_factor(self, slopes: Tensor) -> Tensor:
        """What takes each of `slopes` to `room * tanh(slope / room)`: about 1 while it is small."""
        factors = []
        for slope, term in zip(slopes + _SMALLEST_SLOPE, self.basis.terms, strict=True):
            room = (term.most_slope - term.least_slope) * (1 - _SLOPE_MARGIN)
            if room == math.inf:
                factors.append(torch.ones_like(slope))
            elif room == 0:
                factors.append(torch.zeros_like(slope))
            else:
                factors.append(room * torch.tanh(slope / room) / slope)
        return torch.stack(factors)
