"""Gives a network new weights, with which the bounds on its slopes prove it.

The network is taught its own outputs while the bound penalty's weight rises, which moves the work
of the paths that can go the wrong way onto others. What is left of those paths is then zeroed.
"""

import torch
from torch import Tensor, nn

from monoreg.penalties.bound import SlopeBounds
from monoreg.repairing.optimizing import AdamInUnits, weights_and_units
from monoreg.repairing.teaching import BATCH_SIZE, Lessons

# scripts/studies/repair_nets.py chose these on validation rows.
_STEPS = 800
_LEARNING_RATE = 0.03  # As a share of each weight's unit.
# The penalty starts too light to disturb the fit, and ends heavy enough to close the bounds.
_FIRST_WEIGHT, _LAST_WEIGHT = 1e-4, 1e-1


def train_until_bounded(model: nn.Module, lessons: Lessons) -> None:
    """Changes the weights in place, until the bounds all but hold."""
    probe = lessons.probe
    bounds = SlopeBounds(probe)
    keeps_graph = bounds.follows_updates()
    weights, units = weights_and_units(model, lessons)
    if not weights:
        return
    deviations = _deviations_of_claims(lessons)
    optimizer = AdamInUnits(weights, [_LEARNING_RATE * unit for unit in units])
    for done, chosen in lessons.batches(_STEPS, "Repairing the weights"):
        if not keeps_graph:
            bounds = SlopeBounds(probe)
        outputs = lessons.to_columns(lessons.call(model, chosen), len(chosen))
        error = lessons.errors(outputs, chosen).square().mean()
        shortfall = (-bounds.lowest() / deviations).relu().sum().to(error)
        weight = _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** done
        optimizer.step(error + weight * shortfall, done)


@torch.no_grad()
def _deviations_of_claims(lessons: Lessons) -> Tensor:
    """The standard deviation of the output that each direction is about."""
    probe, chosen = lessons.probe, lessons.pick(BATCH_SIZE)
    raw = lessons.call(probe.model, chosen)
    scores = probe.scores(raw if probe.transform is None else probe.transform(raw), len(chosen))
    deviations = scores.float().std(0).cpu()
    return deviations.where(deviations > 0, 1.0)[probe.claims.score]
