"""One constraint as the user stated it, and how it reads."""

from typing import NamedTuple

from monoreg.spec.domain import Range
from monoreg.spec.layout import Feature

Output = int | str | None

_WORDS = {
    "increasing": "{output} never falls as {0} rises",
    "decreasing": "{output} never rises as {0} rises",
    "convex": "{output} is convex in {0}",
    "concave": "{output} is concave in {0}",
    "valley": "{output} never rises and then falls along {0}",
    "peak": "{output} never falls and then rises along {0}",
    "slopes": "the slope of {output} along {0} is {bounds}",
    "dominates": "{0} moves {output} at least as much as {1} does",
    "complements": "the slope of {output} along {0} never falls as {1} rises",
    "bounds": "{output} is {bounds}",
    "anchors": "{output} is {bounds} when {0} is {at:g}",
}


class Shape(NamedTuple):
    """One constraint of one output.

    Attributes:
        kind: The name of an argument of `Constraints`.
        features: One, a pair, or none for "bounds".
        bounds: The limits of the slope for "slopes", and of the output for "bounds". For
            "anchors", both are the output's value.
        at: For "anchors", the feature's value.
    """

    kind: str
    features: tuple[Feature, ...]
    output: Output = None
    bounds: Range = (None, None)
    where: tuple[tuple[Feature, Range], ...] = ()
    at: float | None = None

    def describe(self, subject: str = "the output") -> str:
        """What must hold, as a clause, with `subject` for the model's only output."""
        clause = _WORDS[self.kind].format(
            *map(feature_name, self.features),
            output=output_name(self.output, subject),
            bounds=_describe_range(*self.bounds),
            at=self.at,
        )
        parts = [f"{feature_name(f)} is {_describe_range(*sides)}" for f, sides in self.where]
        return f"{clause} where {' and '.join(parts)}" if parts else clause


def feature_name(feature: Feature) -> str:
    """A feature as sentences name it."""
    return repr(feature) if isinstance(feature, str) else f"feature {feature}"


def output_name(output: Output, subject: str) -> str:
    """An output as sentences name it."""
    return subject if output is None else f"output {output!r}"


def _describe_range(low: float | None, high: float | None) -> str:
    if low is None:
        return "anything" if high is None else f"at most {high:g}"
    if low == high:
        return f"{low:g}"
    return f"at least {low:g}" if high is None else f"between {low:g} and {high:g}"
