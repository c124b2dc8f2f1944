"""A check of a module's directions that shares no code with the audit."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monoreg import Constraints, Domain

VALUES = 200


@torch.no_grad()
def largest_fall(
    model: nn.Module,
    constraints: Constraints,
    domain: Domain,
    starts: Tensor,
    args: Sequence[Tensor] = (),
) -> float:
    """The largest wrong-way move along any constrained column from some flat rows, in float64."""
    model, worst = copy.deepcopy(model).double().eval(), 0.0
    args = [each.repeat_interleave(VALUES, 0) for each in args]
    for column, direction in enumerate(constraints.directions(domain)):
        if direction:
            points = starts.double().repeat_interleave(VALUES, 0)
            ends = domain.low[column].item(), domain.high[column].item()
            points[:, column] = torch.linspace(*ends, VALUES).repeat(len(starts))
            outputs = direction * model(domain.unflatten(points), *args).view(len(starts), VALUES)
            worst = max(worst, (outputs.cummax(1).values - outputs).max().item())
    return worst
