"""Raw rows as points of a box, which the audit's search can move through."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from monoreg.encoding.columns import Category, Number, Ordered
from monoreg.encoding.encoding import Encoding
from monoreg.models.fitting.fitted import FittedModel
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

_MOST_LEVELS = 1000  # A wider column of integers is searched as reals, and rounded afterwards.


class RawRows:
    """A point holds each column's code, and then a state for each number that can leave its order.

    State 0 keeps the code. The others replace it by NaN or by a special code.
    """

    def __init__(self, encoding: Encoding) -> None:
        self.encoding, columns = encoding, encoding.columns
        self.states = {
            j: [np.nan] * c.flags_missing + c.special
            for j, c in enumerate(columns)
            if isinstance(c, Number) and (c.flags_missing or c.special)
        }
        ends = [
            (c.low, c.high) if isinstance(c, Number) else (0, len(c.levels) - 1) for c in columns
        ]
        ends += [(0, len(codes)) for codes in self.states.values()]
        self.whole = [not isinstance(c, Number) or c.holds != "reals" for c in columns]
        self.whole += [True] * len(self.states)
        levels = {
            j: range(int(low), int(high) + 1)
            for j, (low, high) in enumerate(ends)
            if j >= len(columns)
            or isinstance(columns[j], Category | Ordered)
            or (self.whole[j] and high - low < _MOST_LEVELS)
        }
        self.are_inputs = not levels and all(
            type(c) is Number and (c.offset, c.scale, c.shape) == (0, 1, None) for c in columns
        )
        self.domain = Domain(*zip(*ends, strict=True), discrete=levels)
        self.constraints = Constraints(
            increasing=[j for j, c in enumerate(columns) if c.direction > 0],
            decreasing=[j for j, c in enumerate(columns) if c.direction < 0],
            valley=[j for j, c in enumerate(columns) if c.shape == "valley"],
            peak=[j for j, c in enumerate(columns) if c.shape == "peak"],
        )

    def points(self, codes: np.ndarray) -> np.ndarray:
        """The inverse of `codes`."""
        values, states = codes.copy(), np.zeros((len(codes), len(self.states)))
        for place, (j, others) in enumerate(self.states.items()):
            for state, code in enumerate(others, start=1):
                states[np.isnan(codes[:, j]) if np.isnan(code) else codes[:, j] == code, place] = (
                    state
                )
            values[states[:, place] > 0, j] = np.nan
        fills = [c.fill if isinstance(c, Number) else 0 for c in self.encoding.columns]
        return np.c_[np.where(np.isnan(values), fills, values), states]

    def codes(self, points: Any) -> Tensor:
        """The codes that points stand for."""
        points, width = torch.as_tensor(points).double(), len(self.encoding.columns)
        columns = list(points[:, :width].unbind(1))
        for place, (j, others) in enumerate(self.states.items(), start=width):
            for state, code in enumerate(others, start=1):
                columns[j] = columns[j].masked_fill(points[:, place].round() == state, code)
        return torch.stack(columns, 1)

    def frame(self, points: np.ndarray) -> pd.DataFrame:
        """The raw rows that points stand for."""
        frame = self.encoding.write(self.codes(points).numpy())
        for column in self.encoding.columns:
            if isinstance(column, Number) and column.holds == "booleans":
                frame[column.name] = frame[column.name].map({0: False, 1: True})
        return frame

    def rounded(self, points: Any) -> np.ndarray:
        """The nearest points whose values their columns can hold."""
        points = np.asarray(points, dtype=np.float64)
        return np.where(self.whole, points.round(), points)


class OnRawRows(nn.Module):
    """A fitted network's response, for an exposure of 1, as a module that takes points."""

    def __init__(self, raw: RawRows, fitted: FittedModel) -> None:
        super().__init__()
        self.raw, self.fitted, self.network = raw, fitted, fitted.predictor

    def forward(self, points: Tensor) -> Tensor:
        outputs = self.network(self.fitted.inputs(self.raw.codes(points)))
        return self.fitted.objective.link(outputs.reshape(len(points), -1))
