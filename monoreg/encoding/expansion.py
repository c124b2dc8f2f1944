"""From codes to a network's inputs, in a few tensor operations however many columns there are."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor


class Input(NamedTuple):
    """One input of the network, and how it follows from the code of a raw or derived `column`.

    Attributes:
        kind: A "value" is the code, clipped to `clip`, less `offset`, times `scale`. So is a
            "code", but it numbers levels that have no order. A "flag" of a number and an
            "indicator" of a level are set where the code is `level`. An "effect" is `table[code]`.
        low, high: The input's range.
        missing: The input where the code is NaN or one of `as_missing`.
        on_value: What a "flag" or an "indicator" is where it is set. Training rows always have 1,
            so a value below 1 shrinks the effect that the network learned for it.
        curvature: 1 if the output must be convex in the input, -1 if concave, and otherwise 0.
    """

    name: str
    column: str
    kind: Literal["value", "flag", "indicator", "effect", "code"]
    low: float = 0.0
    high: float = 1.0
    direction: int = 0
    missing: float = 0.0
    as_missing: Sequence[float] = ()
    clip: tuple[float, float] = (0.0, 0.0)
    offset: float = 0.0
    scale: float = 1.0
    level: float = math.nan
    table: Sequence[float] = ()
    on_value: float = 1.0
    curvature: int = 0


class Expansion:
    """Maps float64 codes (rows, columns) to float32 inputs. It can be traced and exported."""

    @torch.inference_mode(False)  # The audit differentiates through these tensors later.
    def __init__(self, inputs: Sequence[Input], names: Sequence[str]) -> None:
        def floats(values: Sequence[object]) -> Tensor:
            return torch.tensor(values, dtype=torch.float64, device="cpu")

        place = {name: position for position, name in enumerate(names)}
        self.source = floats([place[each.column] for each in inputs]).long()
        fields = [(*e.clip, e.offset, e.scale, e.level, e.missing) for e in inputs]
        self.low, self.high, self.offset, self.scale, self.level, self.missing = (
            row.clone() for row in floats(fields).T
        )
        self.on_value = floats([each.on_value for each in inputs])
        self.compares = floats([each.kind in ("flag", "indicator") for each in inputs]).bool()
        self.as_missing = [
            floats([e.as_missing[k] if k < len(e.as_missing) else math.nan for e in inputs])
            for k in range(max(len(each.as_missing) for each in inputs))
        ]
        lengths = floats([len(each.table) for each in inputs])
        self.looks_up, self.starts = lengths > 0, lengths.cumsum(0) - lengths
        self.table = floats([value for each in inputs for value in each.table])

    def __call__(self, codes: Tensor) -> Tensor:
        codes = codes.index_select(1, self.source)
        missing = codes.isnan()
        for special in self.as_missing:
            missing = missing | (codes == special)
        rows = (codes.maximum(self.low).minimum(self.high) - self.offset) * self.scale
        rows = torch.where(
            self.compares, (codes == self.level).to(rows.dtype) * self.on_value, rows
        )
        if len(self.table):
            places = torch.where(self.looks_up & ~missing, codes + self.starts, 0.0)
            rows = torch.where(self.looks_up, self.table[places.long()], rows)
        return torch.where(missing, self.missing, rows).float()
