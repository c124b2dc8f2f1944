"""A learned number for each level of a category."""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.errors import InputError, suggest
from monoreg.layers.arguments import Bounds, chain_ranks, output_bounds, spread_over
from monoreg.layers.base import ConstrainedLayer, trend
from monoreg.layers.projections import project_order


class CategoricalCalibrator(ConstrainedLayer):
    """Maps a column of level codes, (batch, 1), to one learned output a level, (batch, 1).

    A level's code is its position in `levels`. NaN and every other number share one more learned
    output, for missing and unseen levels, which no order binds.

    Args:
        levels: their number, or their names.
        order: chains of levels along which the output never falls. `[("A", "B", "C"), ("A", "D")]`
            means A <= B <= C and A <= D.
        bounds: `(low, high)` for the outputs, or None.

    >>> grade = CategoricalCalibrator(["A", "B", "C"], order=[("A", "B", "C")])
    >>> grade.outputs()
    {'A': 0.25, 'B': 0.5, 'C': 0.75}
    """

    edges: Tensor
    _takes_nan = True

    def __init__(
        self,
        levels: int | Iterable[Hashable],
        order: Iterable[Sequence[Hashable]] = (),
        *,
        bounds: Bounds = (0.0, 1.0),
    ) -> None:
        names = list(
            levels if isinstance(levels, Iterable) else range(check_integer("levels", levels))
        )
        codes = {name: code for code, name in enumerate(names)}
        if not names or len(codes) < len(names):
            raise InputError("levels must name at least one level, and each level once.")
        pairs = _pairs(order, codes)
        rank = chain_ranks("order", pairs)
        depth, limits = max(rank.values(), default=0), output_bounds(bounds)
        unit = [(rank[name] + 1) / (depth + 2) if name in rank else 0.5 for name in names]
        super().__init__(1, 1, spread_over(limits, torch.tensor([[*unit, 0.5]])))
        self.levels, self.bounds, self._depth = tuple(names), limits, depth
        edges = torch.tensor([(codes[a], codes[b], 0) for a, b in pairs], dtype=torch.int64)
        self.register_buffer("edges", edges.reshape(-1, 3).t().contiguous(), persistent=False)

    def outputs(self) -> dict[Hashable, float]:
        """The output for each level."""
        return dict(zip(self.levels, self._projected_weight()[0, :-1].tolist(), strict=True))

    def missing_outputs(self) -> Tensor:
        """The output for missing and unseen levels, of shape (1,)."""
        return self._projected_weight()[:, -1].clone()

    def _evaluate(self, columns: Tensor, weight: Tensor) -> Tensor:
        known = (columns >= 0) & (columns < len(self.levels)) & (columns == columns.floor())
        return weight.gather(1, torch.where(known, columns, len(self.levels)).long())

    def _project(self, weight: Tensor) -> Tensor:
        if self._depth:
            weight = project_order(weight, self.edges, self.edges.new_ones(1, 1), self._depth)
        return weight.clamp(*self.bounds)

    def _signs(self, weight: Tensor) -> Tensor:
        varies = (weight != weight[:, :1]).any(1, keepdim=True)
        return trend(varies, varies)  # Numbers between two codes get the unseen level's output.


def _pairs(order: Iterable[Any], codes: dict[Hashable, int]) -> list[tuple[Hashable, Hashable]]:
    pairs: list[tuple[Hashable, Hashable]] = []
    for chain in order:
        if isinstance(chain, str) or not isinstance(chain, Iterable):
            raise InputError(
                f"order is a list of chains, such as [(low, high)], but has {chain!r}."
            )
        levels = list(chain)
        for level in levels:
            if level not in codes:
                raise InputError(f"Unknown level {level!r} in order. {suggest(level, codes)}")
        pairs += itertools.pairwise(levels)
    return list(dict.fromkeys(pairs))
