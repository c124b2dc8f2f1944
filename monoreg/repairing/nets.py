"""Gives a network new weights, with which the bounds on its slopes prove it.

The network is taught its own outputs while the bound penalty's weight rises, which moves the work
of the paths that can go the wrong way onto others. What is left of those paths is then zeroed.
"""

import torch
from torch import Tensor, nn

from monoreg.penalties.bound import SlopeBounds
from monoreg.probing.probe import Probe
from monoreg.repairing.optimizing import AdamInUnits, weights_and_units
from monoreg.repairing.teaching import BATCH_SIZE, Lessons

# scripts/studies/repair_nets.py chose these on validation rows.
_STEPS = 800
_LEARNING_RATE = 0.03  # As a share of each weight's unit.
# The penalty starts too light to disturb the fit, and ends heavy enough to close the bounds.
_FIRST_WEIGHT, _LAST_WEIGHT = 1e-4, 1e-1
_CLOSING_STEPS = 40
_OVERSHOOT = 2.0  # A step of exactly the gap would only ever approach the bound.
# Shortfalls, in standard deviations of the output. Steps for less are lost in float32, and more
# means that training has failed, where a long step could only do harm.
_SMALLEST_GAP, _NEAR_ENOUGH = 1e-5, 1.0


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
            bounds = SlopeBounds(probe, seal=bool(bounds.graph.sealed))
        outputs = lessons.to_columns(lessons.call(model, chosen), len(chosen))
        error = lessons.errors(outputs, chosen).square().mean()
        shortfall = (-bounds.lowest() / deviations).relu().sum().to(error)
        weight = _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** done
        optimizer.step(error + weight * shortfall, done)
    _close_the_gap(lessons.probe, bounds, weights, units, deviations)


def _close_the_gap(
    probe: Probe,
    bounds: SlopeBounds,
    weights: list[Tensor],
    units: list[Tensor],
    deviations: Tensor,
) -> None:
    """Training leaves the bounds just short of 0. This takes the smallest steps that pass it.

    Zeroing weights cannot do so gently where a falling path is made up for by a rising one.
    """
    for _ in range(_CLOSING_STEPS):
        bounds = SlopeBounds(probe, seal=bool(bounds.graph.sealed))
        shortfall = (-bounds.lowest(exact=True) / deviations).relu().sum()
        if not (0 < shortfall < _NEAR_ENOUGH and shortfall.requires_grad):
            return
        gradients = torch.autograd.grad(shortfall, weights, materialize_grads=True)
        in_units = [g.to_dense() * unit for g, unit in zip(gradients, units, strict=True)]
        steepness = sum(each.square().sum().item() for each in in_units)
        if not steepness:
            return
        length = _OVERSHOOT * max(shortfall.item(), _SMALLEST_GAP) / steepness
        for weight, gradient, unit in zip(weights, in_units, units, strict=True):
            values = weight.detach()
            moved = values - length * gradient * unit
            values.copy_(moved.where(moved * values > 0, 0))  # A path closes where it crosses 0.


@torch.no_grad()
def _deviations_of_claims(lessons: Lessons) -> Tensor:
    """The standard deviation of the output that each direction is about."""
    probe, chosen = lessons.probe, lessons.pick(BATCH_SIZE)
    raw = lessons.call(probe.model, chosen)
    scores = probe.scores(raw if probe.transform is None else probe.transform(raw), len(chosen))
    deviations = scores.float().std(0).cpu()
    return deviations.where(deviations > 0, 1.0)[probe.claims.score]
