"""Isotonic and unimodal regression of each row of a table.

Clamping an isotonic regression to an interval gives the projection with those bounds added.
"""

import torch
from torch import Tensor
from torch.nn import functional

from monoreg.layers.projections.operators import call_operator, has_operator


def project_chains(values: Tensor, directions: Tensor, counts: Tensor) -> Tensor:
    """Make the first `counts[u]` entries of row u rise (+1) or fall (-1). Direction 0 is free.

    The plain form is exact: x[i] = max over j <= i of min over k >= j of mean(values[j..k]).
    Each mean is taken of differences from values[j], so entries that are in order keep every bit.
    """
    if has_operator(values):
        return call_operator("project_chains", values, directions, counts)
    width, sign = values.shape[1], directions[:, None]
    length = torch.arange(1, width + 1, device=values.device)
    in_chain = length <= counts[:, None] * sign.abs()
    rising = torch.where(in_chain, values * sign, torch.inf)
    windows = functional.pad(rising, (0, width - 1), value=torch.inf).unfold(1, width, 1)
    lowest = (windows - rising[:, :, None]).cumsum_(2).div_(length).amin(2)
    return torch.where(in_chain, (rising + lowest).cummax(1).values * sign, values)


def project_valleys(values: Tensor, counts: Tensor) -> Tensor:
    """Make the first `counts[u]` entries of row u fall and then rise, turning where it fits best.

    Read from either end a valley falls, so it is two isotonic regressions (Stout, 2008).
    """
    place, counts = torch.arange(values.shape[1] + 1, device=values.device), counts[:, None]
    mirror = torch.where(place < counts, counts - 1 - place, place)[:, :-1]
    both = torch.cat([values, values.gather(1, mirror)])
    left, right = _errors_of_falling_prefixes(both).chunk(2)
    errors = left + right.gather(1, (counts - place).clamp(min=0))
    turn = errors.masked_fill(place > counts, torch.inf).argmin(1, keepdim=True)
    lengths = torch.cat([turn, counts - turn])[:, 0]
    left, right = project_chains(both, -torch.ones_like(lengths), lengths).chunk(2)
    nearest = torch.where(place[:-1] < turn, left, right.gather(1, mirror))
    steps = values.diff() * (place[1:-1] < counts)
    return torch.where(is_valley(steps)[:, None], values, nearest)


def is_valley(steps: Tensor) -> Tensor:
    """Whether each row of steps has no fall after a rise."""
    return ~(((steps > 0).cumsum(1) > 0) & (steps < 0)).any(1)


def _errors_of_falling_prefixes(values: Tensor) -> Tensor:
    """(rows, width + 1): the squared error of the best falling fit to the first n entries."""
    width = values.shape[1]
    place = torch.arange(width, device=values.device)
    length = place[:, None] - place + 1  # of the stretch from the last axis's place to the other's
    gaps = (values[:, None] - values[:, :, None]).tril()
    sums, squares = (each.flip(2).cumsum(2).flip(2) for each in (gaps, gaps.square()))
    means = sums / length.clamp(min=1)
    # A fit's last pool is the stretch with the lowest mean, and before it lies a shorter fit.
    start = means.masked_fill(length < 1, torch.inf).argmin(2)
    errors = functional.pad((squares - sums * means).gather(2, start[:, :, None])[..., 0], (1, 0))
    start = functional.pad(start, (1, 0))
    for _ in range(int(width).bit_length()):
        errors, start = errors + errors.gather(1, start), start.gather(1, start)
    return errors
