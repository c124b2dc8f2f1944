"""Keeps an output within its bounds, as a weighted mean of several smooth clamps.

A hard clamp would pass no gradient to a row that lies beyond a bound, and a single smooth one would
force its exponential tail on the output. So the steering gives each of several clamps a weight, a
shift and a softness. With a low bound the mean is a mixture of softplus functions, and with two
bounds about a mixture of sigmoids. Either way its slope lies between 0 and 1.

The numbers were chosen on validation rows of the call price in scripts/studies/heads.py.
"""

import math

import torch
from torch import Tensor, nn

from monoreg.constrained.smoothing import inverse_of_smooth_clamp, smooth_clamp

_CLAMPS = 32
# At the start the clamps are sharp, and spread this many units to each side. A mixture learns to
# blur them quickly, but it sharpens wide ones slowly.
_SHIFT_INIT, _SOFTNESS_INIT = 1.5, -2.5
_LEAST_SOFTNESS = 1e-3  # in units, so that the second derivative stays finite


def clamp_steering_width(outputs: int) -> int:
    """The numbers that steer `within_bounds` for one row."""
    return 3 * _CLAMPS * outputs


def initial_clamp_steering(outputs: int, is_anchored: bool) -> Tensor:
    """Where the steering of `within_bounds` starts: (numbers,)."""
    steering = torch.zeros(3, _CLAMPS, outputs)
    _, shift, softness = steering
    shift += torch.linspace(-_SHIFT_INIT, _SHIFT_INIT, _CLAMPS)[:, None]
    if not is_anchored:  # Anchored clamps have no shifts to spread them, so they start wide.
        softness += _SOFTNESS_INIT
    return steering.flatten()


def within_bounds(
    change: Tensor,
    steering: Tensor,
    bounds: tuple[float, float],
    unit: Tensor,
    anchored_value: float | None = None,
) -> Tensor:
    """Outputs (outputs, rows) that rise with `change`, and lie within `bounds`.

    Args:
        unit: The size of the outputs.
        anchored_value: The output where `change` is 0. By default the steering sets it.
    """
    weight, shift, softness = steering.reshape(3, _CLAMPS, *change.shape)
    softness = unit * (_LEAST_SOFTNESS + nn.functional.softplus(softness))
    if anchored_value is None:
        start = _resting_value(*bounds) + unit * shift
    else:
        start = inverse_of_smooth_clamp(anchored_value, *bounds, softness)
    return (weight.softmax(0) * smooth_clamp(start + change, *bounds, softness)).sum(0)


def undo_rounding(outputs: Tensor, low: float, high: float) -> Tensor:
    """Takes back outputs that were rounded across a bound. One at the bound keeps its gradient."""
    if math.isfinite(low):
        outputs = torch.where(outputs < low, low, outputs)
    if math.isfinite(high):
        outputs = torch.where(outputs > high, high, outputs)
    return outputs


def _resting_value(low: float, high: float) -> float:
    """Where the outputs start: between two bounds, or else as near to 0 as one bound allows."""
    return (low + high) / 2 if math.isfinite(high - low) else min(max(0.0, low), high)
