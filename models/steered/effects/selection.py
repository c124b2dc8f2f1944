"""Finds the exact values that tell more than the networks have learned, and their effects.

A network's curves are smooth. So it misses a spike at one amount, the weather of one day, and what
the rows of one household share. Such rows have the same values in one or a few free inputs, and
their residuals agree. Each member shrinks the mean residual of its own training rows, as a mixed
model does, and its held-out rows decide whether that is worth a table.
"""

import heapq
import math
from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from monoreg.models.fitting.learner import EncodedRows
from monoreg.models.fitting.objectives import Objective
from monoreg.models.steered.effects.lookup import EffectTable
from monoreg.models.steered.settings import SETTINGS

_PRIOR_ROWS = 2.0 ** np.arange(9, -4, -1)  # An effect is shrunk as if by so many more rows.

Inputs = tuple[int, ...]


class _Gain(NamedTuple):
    """How far a table lowers the held-out loss at its best prior, less the margin for chance."""

    loss: float
    prior_rows: float


class Selection:
    """Adds one table after another to the members' `outputs` (members, rows, width).

    Args:
        judge: For each row, the member that is scored on it, if that is one of their numbers.
        is_training: (members, rows): Whether the member learns from the row.
    """

    def __init__(
        self,
        rows: EncodedRows,
        outputs: Tensor,
        judge: Tensor,
        is_training: Tensor,
        objective: Objective,
    ) -> None:
        self.rows, self.outputs, self.objective = rows, outputs, objective
        self.held = (judge < len(outputs)).nonzero()[:, 0].numpy()
        self.judge, self.is_training = judge.numpy()[self.held], is_training
        self.is_counted = (is_training.any(0) & (rows.weight > 0)).numpy()
        self.codes: dict[int, np.ndarray] = {}
        self.least_gain = SETTINGS.least_share_of_loss * abs(self._held_out_loss(outputs))
        self._update_derivatives()

    def tables(self, free: Iterable[int]) -> list[EffectTable]:
        """The tables over the `free` inputs. Each turn takes the Newton step that gains most.

        It starts from single inputs and pairs. A table that is taken is then tried again, as it is
        and with one more input.
        """
        partners = self._find_ties(free)
        new: list[Inputs] = [*((column,) for column in self.codes), *combinations(partners, 2)]
        tried: set[Inputs] = set()
        queue: list[tuple[float, Inputs]] = []
        tables: dict[Inputs, EffectTable] = {}
        for _ in range(SETTINGS.most_effect_steps):
            for inputs in sorted(set(new) - tried):
                tried.add(inputs)
                if gain := self._gain(inputs):
                    heapq.heappush(queue, (-gain.loss, inputs))
            if (best := self._pop_best(queue)) is None:
                break
            inputs, new = best[0], []
            if (table := self._add(*best)) is None:
                continue
            if inputs in tables:
                table = table._replace(effects=table.effects + tables[inputs].effects)
            tables[inputs] = table
            tried.remove(inputs)
            grown = [tuple(sorted({*inputs, column})) for column in (inputs[0], *partners)]
            new = [each for each in grown if len(each) <= SETTINGS.most_inputs_of_table]
        return list(tables.values())

    def _find_ties(self, free: Iterable[int]) -> list[int]:
        """Number the values of each input that repeats some. Returns the inputs to combine."""
        most = min(SETTINGS.most_distinct_share * len(self.rows.y), SETTINGS.most_distinct_values)
        for column in free:
            codes = pd.factorize(self.rows.x[:, column].numpy())[0].astype(np.int32)
            if 0 < codes.max() < most:
                self.codes[column] = codes
        most_varied = sorted(self.codes, key=lambda column: -self.codes[column].max())
        return sorted(most_varied[: SETTINGS.most_combined_inputs])

    def _pop_best(self, queue: list[tuple[float, Inputs]]) -> tuple[Inputs, float] | None:
        """The best inputs and their prior. Gains seldom grow, so only the best is computed anew."""
        while queue:
            inputs = heapq.heappop(queue)[1]
            if gain := self._gain(inputs):
                if not queue or gain.loss >= -queue[0][0]:
                    return inputs, gain.prior_rows
                heapq.heappush(queue, (-gain.loss, inputs))
        return None

    def _groups(self, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
        """A number for each row's combination of values, and the training rows of each number."""
        group = self.codes[inputs[0]]
        for column in inputs[1:]:
            size = int(self.codes[column].max()) + 1
            group = group.astype(np.int64) * size + self.codes[column]
            if group.max() > len(group) // 8:
                group = pd.factorize(group)[0]
        return group, np.bincount(group, self.is_counted)

    def _sums(self, group: np.ndarray, count: int) -> np.ndarray:
        """(groups, members, 2, width): The gradients and curvatures of their training rows."""
        ones, starts = np.ones(len(group), dtype=np.float32), np.arange(len(group) + 1)
        indicators = sparse.csc_array((ones, group, starts), shape=(count, len(group)))
        sums = indicators @ self.of_training.reshape(len(group), -1)
        return sums.reshape(count, *self.of_training.shape[1:])

    def _gain(self, inputs: Inputs) -> _Gain | None:
        """For the loss as a parabola around the present outputs. None if it may be chance."""
        group, sizes = self._groups(inputs)
        own = group[self.held]
        is_known = sizes[own] - self.is_counted[self.held] >= SETTINGS.fewest_rows_for_effect
        sums = self._sums(group, len(sizes))[own[is_known], self.judge[is_known]]
        gradient, curvature = self.of_held[is_known].transpose(1, 0, 2).copy()
        summed_gradient, summed_curvature = sums.transpose(1, 0, 2).copy()
        best, error, prior = 0.0, 0.0, math.inf
        for prior_rows in _PRIOR_ROWS.tolist():
            step = summed_gradient / (summed_curvature + prior_rows * self.usual_curvature)
            gains = (step * (gradient - curvature * step / 2)).sum(1)
            if not (total := float(gains.sum())) > best:
                break
            best, error, prior = total, float(np.linalg.norm(gains)), prior_rows
        margin = error * (SETTINGS.least_z if len(inputs) == 1 else SETTINGS.least_z_if_combined)
        return _Gain(best - margin, prior) if best > max(margin, self.least_gain) else None

    def _add(self, inputs: Inputs, prior_rows: float) -> EffectTable | None:
        """Add the table to the outputs, unless the true loss would rise."""
        group, sizes = self._groups(inputs)
        sums = self._sums(group, len(sizes))
        effects = -sums[:, :, 0] / (sums[:, :, 1] + prior_rows * self.usual_curvature)
        kept = np.argsort(-sizes, kind="stable")[: SETTINGS.most_effects_of_table]
        kept = kept[sizes[kept] >= SETTINGS.fewest_rows_for_effect]
        effects[np.setdiff1d(np.arange(len(sizes)), kept)] = 0
        outputs = self.outputs + torch.from_numpy(effects[group]).transpose(0, 1)
        if not self._held_out_loss(outputs) < self._held_out_loss(self.outputs):
            return None
        self.outputs = outputs
        self._update_derivatives()
        row_of_group = np.zeros(len(sizes), dtype=np.int64)
        row_of_group[group] = np.arange(len(group))
        values = self.rows.x.numpy()[row_of_group[kept]][:, inputs]
        return EffectTable(inputs, values, effects[kept])

    def _held_out_loss(self, outputs: Tensor) -> float:
        _, y, weight = self.rows
        losses = self.objective(outputs[self.judge, self.held], y[self.held])
        return float(losses.double() @ weight[self.held].double())

    def _update_derivatives(self) -> None:
        _, y, weight = self.rows
        both = torch.stack(self.objective.derivatives(self.outputs, y), 2) * weight[:, None, None]
        self.of_held = both[self.judge, self.held].numpy()
        self.usual_curvature = self.of_held[:, 1].mean(0)
        both *= self.is_training[:, :, None, None]
        self.of_training = both.transpose(0, 1).contiguous().numpy()
