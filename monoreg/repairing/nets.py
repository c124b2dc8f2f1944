"""Gives a network new weights, with which the bounds on its slopes prove it.

The network is taught its own outputs while the bound penalty's weight rises, which moves the work
of the paths that can go the wrong way onto others. What is left of those paths is then zeroed.
If that costs much, as it can in a deep net, the weights that remain are trained to make up for it.
"""

from collections.abc import Callable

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
# Zeroing is made up for if it doubles the error on this many rows, and adds over a thousandth.
_CHECKED_ROWS, _NEGLIGIBLE_ERROR = 512, 1e-3


def train_until_bounded(model: nn.Module, lessons: Lessons, zero_paths: Callable[[], None]) -> None:
    """Changes the weights in place, until the bounds all but hold.

    Args:
        zero_paths: Zeroes weights of `model` until the bounds hold.
    """
    _train(model, lessons, keeps_signs=False)
    checked = lessons.pick(_CHECKED_ROWS)
    with torch.no_grad():
        before = _error(model, lessons, checked)
    zero_paths()
    with torch.no_grad():
        after = _error(model, lessons, checked)
    if after - before > max(before.item(), _NEGLIGIBLE_ERROR):
        _train(model, lessons, keeps_signs=True)


def _train(model: nn.Module, lessons: Lessons, keeps_signs: bool) -> None:
    """With `keeps_signs`, no weight but a bias crosses or leaves 0, so closed paths stay closed."""
    probe = lessons.probe
    bounds = SlopeBounds(probe)
    keeps_graph = bounds.follows_updates()
    weights, units = weights_and_units(model, lessons)
    if not weights:
        return
    biases = {id(each) for name, each in model.named_parameters() if name.endswith("bias")}
    held = [each.detach() for each in weights if keeps_signs and id(each) not in biases]
    signs = [each.sign() for each in held]
    deviations = _deviations_of_claims(lessons)
    optimizer = AdamInUnits(weights, [_LEARNING_RATE * unit for unit in units])
    for done, chosen in lessons.batches(_STEPS, "Repairing the weights"):
        if not keeps_graph:
            bounds = SlopeBounds(probe, seal=bool(bounds.graph.sealed))
        error = _error(model, lessons, chosen)
        shortfall = (-bounds.lowest() / deviations).relu().sum().to(error)
        weight = _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** (1 if keeps_signs else done)
        optimizer.step(error + weight * shortfall, done)
        for values, sign in zip(held, signs, strict=True):
            values.masked_fill_(values * sign <= 0, 0)
    _close_the_gap(probe, bounds, weights, units, deviations)


def _error(model: nn.Module, lessons: Lessons, chosen: Tensor) -> Tensor:
    """The mean squared distance from the original's outputs, over their variance."""
    outputs = lessons.to_columns(lessons.call(model, chosen), len(chosen))
    return lessons.errors(outputs, chosen).square().mean()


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
