"""Clamps whose derivatives autograd gets right at every point, the corners included."""

import math

import torch
from torch import Tensor, nn

# Beyond this, softplus(x) is x in float64 too. torch's default of 20 leaves a step of 2e-9.
_STRAIGHT_FROM = 40.0


def smooth_relu(x: Tensor, softness: Tensor | float) -> Tensor:
    """`relu(x)`, with its corner rounded over a distance of about `softness`."""
    return softness * nn.functional.softplus(x / softness, threshold=_STRAIGHT_FROM)


def half_open_clamp(x: Tensor, low: Tensor | float, high: Tensor | float) -> Tensor:
    """`clamp`, with a slope of 1 at `low` and of 0 at `high`.

    torch's has a slope of 1 at both. At a keypoint, where one ramp ends and the next begins, their
    slopes would then add up.
    """
    return torch.where(x < low, low, torch.where(x >= high, high, x))


def smooth_clamp(
    x: Tensor, low: Tensor | float, high: Tensor | float, softness: Tensor | float
) -> Tensor:
    """`low + smooth_relu(x - low) - smooth_relu(x - high)`, whose slope is between 0 and 1.

    That difference would lose its digits far above `high`. So it is computed as the plain clamp,
    plus what rounding each corner adds, which vanishes away from the corner. Either end may be
    infinite, but if `softness` needs a gradient, such an end must be a float.
    """
    clamped = half_open_clamp(x, low, high)
    for end, sign in ((low, 1), (high, -1)):
        if isinstance(end, Tensor) or math.isfinite(end):
            clamped = clamped + sign * smooth_relu(torch.where(x < end, x - end, end - x), softness)
    return clamped


def inverse_of_smooth_clamp(value: float, low: float, high: float, softness: Tensor) -> Tensor:
    """The input at which `smooth_clamp` gives `value`, which lies strictly between the ends."""
    shift = torch.zeros_like(softness)
    for room, sign in ((value - low, 1), (high - value, -1)):
        if math.isfinite(room):
            shift = shift + sign * (-torch.expm1(-room / softness)).log()
    return value + softness * shift
