"""Gives a network new weights, with which the bounds on its slopes prove it.

The network is taught its own outputs while the bound penalty's weight rises, which moves the work
of the paths that can go the wrong way onto others. What is left of those paths is then zeroed.
If that costs much, as it can in a deep net, the weights that remain are trained to make up for it.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from monoreg.penalties.bound import SlopeBounds
from monoreg.repairing.optimizing import AdamInUnits, weights_and_units
from monoreg.repairing.teaching import BATCH_SIZE, Lessons

# scripts/studies/repair_nets.py chose these on validation rows.
_STEPS = 800  # in each round
_LEARNING_RATE = 0.03  # As a share of each weight's unit.
# The penalty's first and last weight in each round. It starts too light to disturb the fit. One
# round closes the bounds of a net with two hidden layers, and a deeper one may need the others.
_PENALTY_WEIGHTS = ((1e-4, 1e-1), (1e-1, 3.0), (3.0, 100.0))
_WEIGHT_ONCE_CLOSED = 1e-1
_CLOSING_STEPS = 40
_OVERSHOOT = 2.0  # A step of exactly the gap would only ever approach the bound.
# Shortfalls, in standard deviations of the output. Steps for less than the smallest are lost in
# float32. From more than is near enough, the closing steps are so long that they do harm.
_SMALLEST_GAP, _NEAR_ENOUGH = 1e-5, 5e-3
# Zeroing is made up for if it doubles the error on this many rows, and adds over a thousandth.
_CHECKED_ROWS, _NEGLIGIBLE_ERROR = 512, 1e-3


def train_until_bounded(model: nn.Module, lessons: Lessons, zero_paths: Callable[[], None]) -> None:
    """Changes the weights in place, until the bounds all but hold.

    Args:
        zero_paths: Zeroes weights of `model` until the bounds hold.
    """
    training = _Training(model, lessons)
    if not training.weights:
        return
    for first, last in _PENALTY_WEIGHTS:
        training.run(first, last)
        if training.shortfall() < _NEAR_ENOUGH:
            break
    checked = lessons.pick(_CHECKED_ROWS)
    before = training.error(checked).item()
    training.close_the_gap()
    zero_paths()
    if training.error(checked).item() - before > max(before, _NEGLIGIBLE_ERROR):
        training.run(_WEIGHT_ONCE_CLOSED, _WEIGHT_ONCE_CLOSED, keeps_signs=True)
        training.close_the_gap()


class _Training:
    """A model that is taught its lessons under the bound penalty."""

    def __init__(self, model: nn.Module, lessons: Lessons) -> None:
        self.model, self.lessons = model, lessons
        self.bounds = SlopeBounds(lessons.probe)
        self.keeps_graph = self.bounds.follows_updates()
        self.weights, self.units = weights_and_units(model, lessons)
        self.deviations = _deviations_of_claims(lessons)

    def run(self, first_weight: float, last_weight: float, keeps_signs: bool = False) -> None:
        """One round. With `keeps_signs`, only a bias may cross or leave 0, so paths stay closed."""
        biases = {id(each) for name, each in self.model.named_parameters() if name.endswith("bias")}
        held = [each.detach() for each in self.weights if keeps_signs and id(each) not in biases]
        signs = [each.sign() for each in held]
        optimizer = AdamInUnits(self.weights, [_LEARNING_RATE * unit for unit in self.units])
        for done, chosen in self.lessons.batches(_STEPS, "Repairing the weights"):
            error, shortfall = self.error(chosen), self.shortfall(exact=False)
            weight = first_weight * (last_weight / first_weight) ** done
            optimizer.step(error + weight * shortfall.to(error), done)
            for values, sign in zip(held, signs, strict=True):
                values.masked_fill_(values * sign <= 0, 0)

    def error(self, chosen: Tensor) -> Tensor:
        """The mean squared distance from the original's outputs, over their variance."""
        lessons = self.lessons
        outputs = lessons.to_columns(lessons.call(self.model, chosen), len(chosen))
        return lessons.errors(outputs, chosen).square().mean()

    def shortfall(self, exact: bool = True) -> Tensor:
        """How far the bounds are below 0 in all, in standard deviations of the outputs."""
        if exact or not self.keeps_graph:
            self.bounds = SlopeBounds(self.lessons.probe, seal=bool(self.bounds.graph.sealed))
        return (-self.bounds.lowest(exact) / self.deviations).relu().sum()

    def close_the_gap(self) -> None:
        """Training leaves the bounds just short of 0. This takes the smallest steps that pass it.

        Zeroing weights cannot do so gently where a falling path is made up for by a rising one.
        """
        for _ in range(_CLOSING_STEPS):
            shortfall = self.shortfall()
            if not (0 < shortfall < _NEAR_ENOUGH and shortfall.requires_grad):
                return
            gradients = torch.autograd.grad(shortfall, self.weights, materialize_grads=True)
            in_units = [g.to_dense() * unit for g, unit in zip(gradients, self.units, strict=True)]
            steepness = sum(each.square().sum().item() for each in in_units)
            if not steepness:
                return
            length = _OVERSHOOT * max(shortfall.item(), _SMALLEST_GAP) / steepness
            for weight, gradient, unit in zip(self.weights, in_units, self.units, strict=True):
                values = weight.detach()
                moved = values - length * gradient * unit
                # A path closes where it crosses 0.
                values.copy_(moved.where(moved * values > 0, 0))


@torch.no_grad()
def _deviations_of_claims(lessons: Lessons) -> Tensor:
    """The standard deviation of the output that each direction is about."""
    probe, chosen = lessons.probe, lessons.pick(BATCH_SIZE)
    raw = lessons.call(probe.model, chosen)
    scores = probe.scores(raw if probe.transform is None else probe.transform(raw), len(chosen))
    deviations = scores.float().std(0).cpu()
    return deviations.where(deviations > 0, 1.0)[probe.claims.score]
