"""Decides a network that reads preprocessed features, with the provers for torch modules.

They prove it on the box around the features. That box also holds points that no row gives, such
as half of one level and half of another. If the network falls only at such a point, the column
that is to blame is split into two groups of its levels, and each group is decided in turn.
"""

import time

import numpy as np
import torch
from torch import nn

from monoreg.checks.audit import audit
from monoreg.checks.external.deciding.base import Final, Task
from monoreg.checks.external.reading.inputs import Inputs
from monoreg.checks.verdict import Audit
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

Pieces = dict[int, np.ndarray]  # For each column, the numbers of some of its pieces.
_METHODS = ["structure", "bounds", "solver"]
OUT_OF_REACH = "the network was not proved"


def dense_layer(weight: np.ndarray, bias: np.ndarray) -> nn.Linear:
    """The float64 layer `x @ weight + bias`."""
    layer = nn.Linear(len(weight), len(bias), device="meta")
    layer.weight, layer.bias = (
        nn.Parameter(torch.tensor(np.array(each, float))) for each in (weight.T, bias)
    )
    return layer


class Network(Final):
    """Scores are the outputs of float64 `layers`, the last of which is linear."""

    tried = "the provers for networks"

    def __init__(self, inputs: Inputs, layers: list[nn.Module]) -> None:
        super().__init__(inputs)
        self.method, self.layers = "structure", layers

    def scores(self, rows: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return nn.Sequential(*self.layers)(torch.tensor(self.inputs.matrix(rows))).numpy()

    def prove(self, weights: np.ndarray, task: Task) -> str | None:
        inputs, position = self.inputs, task.position
        if obstacle := self.not_understood(list(range(len(inputs.features)))):
            return obstacle
        rows, grid = inputs.schema.sample(64, task.random), inputs.schema.grid(position, 32)
        box = _Box(inputs)
        steps = np.diff(inputs.along({position: inputs.ends(position)}), axis=0)
        rising, falling = (
            np.flatnonzero(moves.any(0)).tolist() for moves in (steps > 0, steps < 0)
        )
        if task.refutes(rows, grid) or set(rising) & set(falling):
            return "a feature of the network goes both up and down as the column rises"
        if not rising + falling:
            return None
        last = self.layers[-1].state_dict()
        head = dense_layer(last["weight"].numpy().T @ weights[:, None], np.zeros(1))
        network = nn.Sequential(*self.layers[:-1], head)
        constraints, data = Constraints(rising, falling), inputs.matrix(rows)
        stack = [box.whole(position)]
        while stack:
            task.check_time()
            pieces, budget = stack.pop(), max(task.deadline - time.monotonic(), 1e-3)
            verdict = audit(network, constraints, box.around(pieces), data=data, budget=budget)
            if verdict.status == "proved":
                self.method = max(self.method, verdict.method, key=_METHODS.index)
            elif verdict.status == "unknown":
                return f"{OUT_OF_REACH}: {'; '.join(verdict.obstacles[-2:])}"
            elif halves := self._split(box, pieces, verdict, task):
                stack += halves
            else:
                return "the network goes the wrong way at features that no row was found to give"
        return None

    def _split(self, box: "_Box", pieces: Pieces, verdict: Audit, task: Task) -> list[Pieces]:
        """Tries the rows nearest to a counterexample. If they hold, two halves of `pieces`."""
        found, position = verdict.counterexamples[0], task.position
        (before, misses), (after, _) = (box.nearest(p, pieces) for p in (found.before, found.after))
        codes = np.union1d([before[position], after[position]], box.schema.grid(position, 64))
        divisible = [p for p in pieces if p != position and len(pieces[p]) > 1]
        if task.refutes(before[None], codes) or not divisible:
            return []
        column = max(divisible, key=misses.__getitem__)
        return [{**pieces, column: half} for half in np.array_split(pieces[column], 2)]


class _Box:
    """The features at both ends of each piece of each column. A missing value is a last piece."""

    def __init__(self, inputs: Inputs) -> None:
        self.schema, self.width = inputs.schema, len(inputs.features)
        self.features = {p: k for p in range(len(self.schema.columns)) if (k := inputs.of(p))}
        self.codes = {
            p: np.r_[inputs.ends(p), [np.nan] * 2 * self.schema.columns[p].missing].reshape(-1, 2)
            for p in self.features
        }
        matrix = inputs.along({p: codes.ravel() for p, codes in self.codes.items()})
        self.values = {
            p: matrix[: codes.size, self.features[p]].reshape(len(codes), 2, -1)
            for p, codes in self.codes.items()
        }

    def whole(self, constrained: int) -> Pieces:
        """All the pieces, but for a missing value of the constrained column."""
        return {
            p: np.flatnonzero(~np.isnan(codes[:, 0]) | (p != constrained))
            for p, codes in self.codes.items()
        }

    def around(self, pieces: Pieces) -> Domain:
        low, high = np.empty((2, self.width))
        for position, chosen in pieces.items():
            values, which = self.values[position][chosen], self.features[position]
            low[which], high[which] = values.min((0, 1)), values.max((0, 1))
        return Domain(low, high)

    def nearest(self, point: np.ndarray, pieces: Pieces) -> tuple[np.ndarray, dict[int, float]]:
        """The row whose features are nearest to a point, and how far off each column leaves it."""
        row, misses = self.schema.rows[0].copy(), {}
        for position, chosen in pieces.items():
            start, end = self.values[position][chosen].transpose(1, 0, 2)
            offset, step = point[self.features[position]] - start, end - start
            share = ((offset * step).sum(1) / np.maximum((step**2).sum(1), 1e-300)).clip(0, 1)
            distances = ((offset - share[:, None] * step) ** 2).sum(1)
            best = int(distances.argmin())
            first, last = self.codes[position][chosen[best]]
            row[position], misses[position] = first, float(distances[best])
            if first < last:
                code = np.clip(first + share[[best]] * (last - first), first, last)
                row[position] = self.schema.columns[position].held(code)[0]
        return row, misses
