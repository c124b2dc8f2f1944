"""Rows on which a model violates a constraint."""

from dataclasses import dataclass
from typing import Any

from monoreg.checks.wording import feature_name, from_to, output_name
from monoreg.spec.claims import Output
from monoreg.spec.domain import Feature


@dataclass(frozen=True, eq=False)
class Counterexample:
    """Two rows that differ in `feature` alone, on which the output goes the wrong way.

    Attributes:
        before, after: 1-D arrays in the model's dtype. `after` has the larger value.
        values: the feature's value in each.
        outputs: what the model returns for each, called on that row alone.
        output: which output, for a model that has several.
    """

    before: Any
    after: Any
    feature: Feature
    values: tuple[Any, Any]
    outputs: tuple[float, float]
    output: Output = None

    @property
    def drop(self) -> float:
        """How far the output moves the wrong way."""
        return abs(self.outputs[1] - self.outputs[0])

    def sentence(self, subject: str = "the output") -> str:
        """The counterexample in words, with `subject` for the model's only output."""
        verb = "falls" if self.outputs[1] < self.outputs[0] else "rises"
        return (
            f"As {feature_name(self.feature)} goes {from_to(*self.values)}, "
            f"{output_name(self.output, subject)} {verb} {from_to(*self.outputs)}."
        )

    def __str__(self) -> str:
        return self.sentence()
