"""A fitted table model as data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np

from monoreg.ir.features import ColumnFact, Rows
from monoreg.ir.parts import OpaquePart, Part
from monoreg.ir.terms import Term
from monoreg.schema.schema import Schema
from monoreg.spec.constraints import Constraints


@dataclass(frozen=True, eq=False)
class TableModel:
    """Features of the raw columns of `schema`, parts that score them, and how those are combined.

    Attributes:
        constraints: what the model was fitted to keep, for every output.
        turns: for a column with a valley or a peak, the code at which it is meant to turn.
        subject, output_names: how verdicts name all the outputs, and each.
        predict: the real model's outputs for raw rows, by the calls that a user makes. The audit
            proves nothing until `evaluate` agrees with it.
    """

    schema: Schema
    output: Term
    constraints: Constraints | None = None
    turns: Mapping[int, float] = field(default_factory=dict)
    subject: str = "the prediction"
    output_names: tuple[str, ...] = ()
    predict: Callable[[Rows], np.ndarray] | None = field(default=None, repr=False)

    def evaluate(self, rows: Rows) -> np.ndarray:
        """The outputs (rows, width) for raw rows, from the description alone."""
        return self.output.evaluate(rows)

    def parts(self) -> list[Part]:
        """Each part once."""
        return list(dict.fromkeys(each for each in self.output.walk() if isinstance(each, Part)))

    def requirements(self, output: int) -> list[tuple[Part, np.ndarray]]:
        """Parts with weights. If no such `scores @ weights` falls, nor does the output."""
        distinct: dict[tuple[Term, bytes], tuple[Part, np.ndarray]] = {}
        for part, weights in self.output.requirements(np.eye(self.output.width)[output]):
            assert isinstance(part, Part)
            distinct[part, weights.tobytes()] = part, weights
        return list(distinct.values())

    @property
    def opaque_part(self) -> OpaquePart | None:
        """The first part that is not understood, if there is one."""
        return next((part for part in self.parts() if isinstance(part, OpaquePart)), None)

    @property
    def facts(self) -> list[ColumnFact]:
        """What the parts and the steps before them state about the raw columns."""
        by_identity = {id(fact): fact for part in self.parts() for fact in part.features.facts}
        return list(by_identity.values())


@runtime_checkable
class HasTableModel(Protocol):
    """A model that describes itself. The audit and the export need nothing else of it."""

    def table_model(self) -> TableModel:
        """The model on its own schema."""
