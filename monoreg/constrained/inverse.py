"""Solves an increasing function for its input, with gradients."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from monoreg.errors import InputError

RowFunction = Callable[[Tensor], Tensor]

_MOST_DOUBLINGS = 100  # These reach 1e30 times the first step, which float32 still holds.
_SPARE_HALVINGS = 12  # beyond the digits of the dtype, for a root much nearer 0 than its bracket
_NEWTON_STEPS = 2  # One gives the right gradient, and two the right second and third derivatives.


@torch.no_grad()
def find_root(function: RowFunction, start: Tensor, step: float) -> Tensor:
    """For each row, the input at which an increasing `function` is 0, by bisection.

    Args:
        function: Maps (rows,) to (rows,), each row on its own.
        start, step: The search begins within `step` of `start`, and widens as far as it must.
    """
    low, high = start - step, start + step
    for doubling in range(_MOST_DOUBLINGS):
        at_low, at_high = function(low), function(high)
        is_bracketed = (at_low <= 0) & (at_high >= 0)
        if is_bracketed.all():
            break
        is_below, is_above, stride = at_low > 0, at_high < 0, step * 2.0**doubling
        low, high = (
            torch.where(is_below, low - stride, torch.where(is_above, high, low)),
            torch.where(is_above, high + stride, torch.where(is_below, low, high)),
        )
    else:
        raise InputError(
            f"No value of the feature gives y in row {int((~is_bracketed).nonzero()[0])}. Look for "
            "NaN in that row and in the weights, and check that the output can reach y."
        )
    digits = round(-math.log2(torch.finfo(start.dtype).eps))
    for _ in range(digits + _SPARE_HALVINGS):
        middle = (low + high) / 2
        is_above = function(middle) < 0
        low, high = torch.where(is_above, middle, low), torch.where(is_above, high, middle)
    return high


def with_gradients(function: RowFunction, root: Tensor) -> Tensor:
    """`root`, with its derivatives with respect to everything that `function` depends on.

    Newton's step from a root moves it nowhere, but has the derivative that the implicit function
    theorem gives. So its graph is kept, and its value is dropped.
    """
    solution = root
    for _ in range(_NEWTON_STEPS):
        shift = torch.zeros_like(root, requires_grad=True)
        values = function(solution + shift)
        (slope,) = torch.autograd.grad(values.sum(), shift, create_graph=True)
        stepped = solution - values / slope.clamp(min=torch.finfo(slope.dtype).tiny ** 0.5)
        solution = root + (stepped - stepped.detach())
    return solution
