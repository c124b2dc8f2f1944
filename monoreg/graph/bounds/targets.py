"""The constraints that are lower bounds on a slope: directions, slope bounds and dominance."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from monoreg.graph.intervals import SLACK, Interval
from monoreg.spec.claims import Claims
from monoreg.spec.domain import Domain
from monoreg.spec.inequalities import Dominance, Slope


@dataclass(frozen=True)
class Targets:
    """For each target, `weights @ (d score / d columns) >= bound` on `domain`.

    Attributes:
        number: each target's place among the directions and then the inequalities of `Claims`.
        columns, weights: (targets, 1), or (targets, 2) for dominance.
    """

    domain: Domain
    number: Tensor
    score: Tensor
    columns: Tensor
    weights: Tensor
    bound: Tensor

    @classmethod
    def of_directions(cls, claims: Claims) -> "Targets":
        """The directions on the whole domain."""
        columns, weights = claims.column[:, None], claims.direction[:, None]
        number = torch.arange(len(claims), device="cpu")
        return cls(claims.domain, number, claims.score, columns, weights, 0 * claims.direction)

    @classmethod
    def groups(cls, claims: Claims, unproved: Tensor) -> list["Targets"]:
        """The unproved targets, grouped by their domain and by `allows_clipping`."""
        rows: dict[tuple[Domain, int, bool], list[tuple]] = {}
        for number, each in enumerate(claims.inequalities, len(claims)):
            weights: tuple[float, ...] = each.signs
            if isinstance(each, Dominance) and not each.domain.discrete.keys() & each.columns:
                weights = each.signs[0] * each.spans[0], -each.signs[1] * each.spans[1]
            elif not isinstance(each, Slope):
                continue
            row = number, each.score, each.columns, weights, each.bound
            rows.setdefault((each.domain, len(weights), each.bound > 0), []).append(row)
        dtypes = [torch.int64] * 3 + [torch.float64] * 2
        found = [cls.of_directions(claims)]
        for (domain, _, _), group in rows.items():
            parts = zip(zip(*group, strict=True), dtypes, strict=True)
            found.append(cls(domain, *(torch.tensor(part, dtype=dtype) for part, dtype in parts)))
        return [each[unproved[each.number]] for each in found if unproved[each.number].any()]

    def __getitem__(self, which: Tensor | slice) -> "Targets":
        return replace(self, **{f.name: getattr(self, f.name)[which] for f in fields(self)[1:]})

    def __len__(self) -> int:
        return len(self.number)

    @property
    def allows_clipping(self) -> bool:
        """Whether the targets hold wherever the output is flat along one column."""
        return self.columns.shape[1] == 1 and bool((self.bound <= 0).all())

    def directions(self, like: Tensor) -> Tensor:
        """The weights as (targets, inputs), for (boxes, inputs) `like`."""
        dense = torch.zeros(len(self), like.shape[1], dtype=torch.float64)
        return dense.scatter(1, self.columns, self.weights).to(like)

    def lowest(self, gradients: Interval) -> Tensor:
        """A lower bound on each slope, from bounds on the gradient: (boxes, targets)."""
        terms = gradients.map(lambda side: side[:, self.score[:, None], self.columns])
        weights = self.weights.to(terms.low)
        if weights.shape[1] == 1:  # They are +1 or -1, so nothing is rounded.
            return torch.where(weights > 0, terms.low, -terms.high)[..., 0]
        return terms.scaled(weights, SLACK).total(SLACK).low

    def along(self, tangents: Interval) -> Tensor:
        """A lower bound on each slope, from the scores' tangents along `directions`."""
        return tangents.low[:, range(len(self)), self.score]

    def are_met(self, lowest: Tensor) -> Tensor:
        return lowest >= self.bound.to(lowest)
