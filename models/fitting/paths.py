"""Scoring the points on paths that change one column at a time, as `explain` needs.

A path has a point for each column, so scoring each point afresh costs the square of the number of
columns. If a model starts with a linear layer, each step only adds a term to that layer's output,
and the cost is linear.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from monoreg.models.fitting.learner import Predictor, outputs_of

_CELLS_AT_ONCE = 2**19  # 4 MB of float64, which the processor's cache can hold
_SAME_OUTPUT = 1e-6  # Outputs are logits or standardised, so a gap under this is rounding.


@dataclass(frozen=True)
class Walks:
    """A batch of paths between encoded rows. Step s gives its inputs their values at the end.

    Attributes:
        starts, ends: (walks, inputs).
        step_of_input: (walks, inputs): the step at which each input changes.
        changes: (walks, steps): whether a step changes any input. Only those are scored.
    """

    starts: Tensor
    ends: Tensor
    step_of_input: Tensor
    changes: Tensor


# Gives the float64 outputs (points, width) after each step that changes an input, walk by walk.
StepScorer = Callable[[Walks], Tensor]


@dataclass(frozen=True)
class FirstLayer:
    """A network, taken apart so that its output is `rest(features(x) @ weight)`.

    Attributes:
        features: Maps (rows, inputs) to (rows, features). Each feature depends on one input.
        source_input: (features,): the position of that input.
        weight: (features, units).
        rest: Maps (rows, units) to (rows, outputs).
    """

    features: Callable[[Tensor], Tensor]
    source_input: Tensor
    weight: Tensor
    rest: Callable[[Tensor], Tensor]


@runtime_checkable
class HasFirstLayer(Protocol):
    """A network that starts with a linear layer."""

    def first_layer(self) -> FirstLayer: ...


@runtime_checkable
class HasStepScorer(Protocol):
    """A model that scores paths through the models that it is made of."""

    def step_scorer(self, probe: Tensor) -> StepScorer: ...


@torch.no_grad()
def step_scorer(predictor: Predictor, probe: Tensor) -> StepScorer:
    """The quickest way to score paths that agrees with `predictor` on the encoded rows `probe`.

    A subclass or a hook may change what a model computes, and not how it is taken apart.
    """
    quick: StepScorer | None = None
    if isinstance(predictor, HasStepScorer):
        quick = predictor.step_scorer(probe)
    elif isinstance(predictor, HasFirstLayer):
        quick = _RunningSums(predictor.first_layer())
    if quick is not None:
        one_step = torch.ones(len(probe), 1, dtype=torch.bool)
        walks = Walks(probe.roll(1, 0), probe, torch.zeros_like(probe, dtype=torch.int64), one_step)
        if torch.allclose(quick(walks), outputs_of(predictor, probe), atol=_SAME_OUTPUT):
            return quick
    return partial(_score_each_point, predictor)


def _score_each_point(predictor: Predictor, walks: Walks) -> Tensor:
    points_at_once = max(64, _CELLS_AT_ONCE // walks.starts.shape[1])
    outputs = []
    for points in walks.changes.nonzero().split(points_at_once):
        walk, step = points.T
        has_changed = walks.step_of_input[walk] <= step[:, None]
        inputs = torch.where(has_changed, walks.ends[walk], walks.starts[walk])
        outputs.append(outputs_of(predictor, inputs))
    return torch.cat(outputs)


class _RunningSums:
    """Scores a path from the running sum of what each step adds to the first layer's units."""

    def __init__(self, layer: FirstLayer) -> None:
        self.layer = layer
        self.weight = np.ascontiguousarray(layer.weight.detach().cpu().double().numpy())
        self.source_input = layer.source_input.cpu()

    def __call__(self, walks: Walks) -> Tensor:
        units = self.weight.shape[1]
        walks_at_once = max(1, _CELLS_AT_ONCE // (walks.changes.shape[1] * units))
        parts = (
            self._features(walks.starts),
            self._features(walks.ends),
            walks.step_of_input[:, self.source_input],
            walks.changes,
        )
        outputs = []
        for first, last, step_of_feature, changes in zip(
            *(part.split(walks_at_once) for part in parts), strict=True
        ):
            sums = self._units_after_each_step(first, last, step_of_feature, changes.shape[1])
            for chunk in sums[changes].split(max(1, _CELLS_AT_ONCE // units)):
                if len(chunk):
                    outputs.append(self.layer.rest(chunk.to(self.layer.weight)).cpu().double())
        return torch.cat(outputs)

    def _features(self, inputs: Tensor) -> Tensor:
        return self.layer.features(inputs.to(self.layer.weight)).cpu().double()

    def _units_after_each_step(
        self, first: Tensor, last: Tensor, step_of_feature: Tensor, steps: int
    ) -> Tensor:
        """(walks, steps, units), from the features (walks, features) at the two ends."""
        walk, feature = (last != first).nonzero().T
        # A sparse matrix with a row for each step, which holds the changes of that step's features.
        row = walk * steps + step_of_feature[walk, feature]
        moves = sparse.csr_array(
            ((last - first)[walk, feature].numpy(), (row.numpy(), feature.numpy())),
            shape=(len(first) * steps, len(self.weight)),
        )
        added = torch.from_numpy(moves @ self.weight).unflatten(0, (len(first), steps))
        added[:, 0] += first @ torch.from_numpy(self.weight)
        # torch's cumsum is quick along the last axis alone, and adding whole slices is quicker yet.
        sums = added.numpy()
        for step in range(1, steps):
            sums[:, step] += sums[:, step - 1]
        return added
