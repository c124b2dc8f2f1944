"""Rows on which a model violates a constraint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from monoreg.checks.wording import from_to, listed
from monoreg.spec.constraints import DIRECTIONS
from monoreg.spec.layout import Feature
from monoreg.spec.shapes import Output, Shape, feature_name, output_name


@dataclass(frozen=True, eq=False)
class Counterexample:
    """Rows that differ only in the constrained features, and on which the constraint fails.

    A direction or a bound on a slope takes two rows, `complements` four, `bounds` and `anchors`
    one, and other shapes three.
    `model(rows, *args, **kwargs)` shows the violation again. For a module that takes flat rows,
    give it `torch.as_tensor(rows)`.

    Attributes:
        before, after: the first and the last of `rows`. Along one feature, values ascend.
        feature: the constrained feature, as it was stated; the first, if there are two, and None
            for `bounds`.
        values: its value in each row, or the values of both features.
        outputs: what the model returns for each row, called on that row alone.
        output: which output, for a model that has several.
        rows: a batch in the input's structure: an array for a table, and otherwise tensors.
        shape: the constraint that fails.
        entries: the steps or pixels that differ, where a feature has several.
        excess: by how much the constraint's inequality fails, in the output's units.
        args, kwargs: the further arguments for `rows`.
        row: the position in `data` of the real row that it starts from, or None. Its rows differ
            from that one in the constrained feature alone.

    >>> from monoreg import Constraints, Domain, audit
    >>> domain = Domain([0], [2], discrete={0: [0, 1, 2]})
    >>> print(audit(lambda x: -x**2, Constraints(convex=[0]), domain).counterexamples[0])
    With feature 0 at 0, 1 and 2, the output is 0, -1 and -4. That violates by 1 the constraint
    that the output is convex in feature 0.
    """

    before: Any
    after: Any
    feature: Feature | None
    values: tuple[Any, ...]
    outputs: tuple[float, ...]
    output: Output = None
    rows: Any = field(default=None, repr=False)
    shape: Shape | None = None
    entries: tuple[Feature, ...] = ()
    excess: float = 0.0
    args: tuple[Any, ...] = field(default=(), repr=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False)
    row: int | None = None

    def __post_init__(self) -> None:
        if self.rows is None:
            object.__setattr__(self, "rows", (self.before, self.after))

    @property
    def features(self) -> tuple[Feature, ...]:
        """All the features of the constraint that fails."""
        if self.shape is not None:
            return self.shape.features
        return () if self.feature is None else (self.feature,)

    @property
    def drop(self) -> float:
        """How far the output moves the wrong way, or how far it is from having the shape."""
        if self.shape is None or self.shape.kind in DIRECTIONS:
            return abs(self.outputs[1] - self.outputs[0])
        return self.excess

    def sentence(self, subject: str = "the output") -> str:
        """The counterexample in words, with `subject` for the model's only output."""
        stated = self.features
        names = " and ".join(map(feature_name, self.entries or stated))
        output = output_name(self.output, subject)
        if self.shape is None or self.shape.kind in DIRECTIONS:
            verb = "falls" if self.outputs[1] < self.outputs[0] else "rises"
            return (
                f"As {names} goes {from_to(*self.values)}, "
                f"{output} {verb} {from_to(*self.outputs)}."
            )
        if not stated:
            place = "On one row"
        elif len(stated) == 1:
            place = f"With {names} at {listed(_texts(self.values))}"
        else:
            columns = map(_texts, zip(*self.values, strict=True))
            pairs = [f"({a}, {b})" for a, b in zip(*columns, strict=True)]
            place = f"With {names} at {listed(pairs)}"
        return (
            f"{place}, {output} is {listed(_texts(self.outputs))}. That "
            f"violates by {self.excess:.3g} the constraint that {self.shape.describe(subject)}."
        )

    def __str__(self) -> str:
        return self.sentence()


def _texts(values: Sequence[Any]) -> list[str]:
    """Values with as many digits as it takes to tell the different ones apart."""
    if not all(isinstance(value, float) for value in values):
        return [repr(value) for value in values]
    for digits in range(6, 18):
        texts = [f"{value + 0.0:.{digits}g}" for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts
