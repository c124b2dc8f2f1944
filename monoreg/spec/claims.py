"""Constraints resolved against a domain: one claim for each output and constrained feature."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from monoreg.errors import InputError
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain, Feature

Output = int | str | None
AnyConstraints = Constraints | Mapping[Any, Constraints]


class Claim(NamedTuple):
    """`output` moves with `feature` (direction +1) or against it (-1). None is the only output."""

    feature: Feature
    direction: int
    output: Output = None


class Claims:
    """The claims as parallel tensors, so that all of them are checked at once.

    Claim k is about column `column[k]` of the input and column `score[k]` of a probe's scores.
    Constant columns hold trivially: they are in `declared` and nowhere else.
    """

    def __init__(self, constraints: AnyConstraints, domain: Domain) -> None:
        if not isinstance(domain, Domain):
            raise InputError(f"Expected a Domain, not {domain!r}. Use Domain.from_data(x).")
        by_output = dict(constraints) if isinstance(constraints, Mapping) else {None: constraints}
        if not by_output or not all(isinstance(c, Constraints) for c in by_output.values()):
            raise InputError(
                f"Expected Constraints or {{output: Constraints}}, not {constraints!r}."
            )
        self.domain = domain
        self.outputs: tuple[Output, ...] = tuple(by_output)
        self.declared = tuple(
            Claim(domain.feature(column), direction, output)
            for output, each in by_output.items()
            for column, direction in enumerate(each.directions(domain))
            if direction
        )
        self.listed = tuple(c for c in self.declared if domain.varies(domain.index(c.feature)))
        self.column = torch.tensor([domain.index(c.feature) for c in self.listed]).long()
        self.score = torch.tensor([self.outputs.index(c.output) for c in self.listed]).long()
        self.direction = torch.tensor([c.direction for c in self.listed]).double()
        self.discrete = torch.tensor([c in domain.discrete for c in self.column.tolist()]).bool()
        self.factor = self.direction * domain.span[self.column]

    def __len__(self) -> int:
        return len(self.listed)
