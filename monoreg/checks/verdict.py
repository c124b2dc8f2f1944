"""What an audit found, and how it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from monoreg.checks.findings import Method, Status, features_of
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.summary import Summary
from monoreg.checks.wording import feature_name, from_to, listed, output_name
from monoreg.spec.claims import Claim, Output
from monoreg.spec.domain import Feature
from monoreg.spec.shapes import Shape

_HOW = {
    "structure": "from the model's structure",
    "bounds": "from bounds on its slopes",
    "solver": "by a mixed-integer solver",
    "trees": "from the values in its trees or tables",
}
_ARGUMENTS = {
    "given": "The verdict is limited to the further arguments that were given.",
    "any": "It holds for any values of the further arguments.",
}
_WORST_FIRST = ("refuted", "unknown", "proved")
_MOST_ROWS = 12  # of the printed table. `by_feature` and `box` have them all.


@dataclass(frozen=True, eq=False)
class Audit:
    """The verdict on a model. It prints as one line of result, a table, and the next step.

    Attributes:
        status: "proved", "refuted", or "unknown" if there is neither a proof nor a counterexample.
        method: "structure", "bounds", "solver" or "trees" for a proof, and otherwise "search".
        claims: each (feature, direction, output) that was checked.
        shapes: every other constraint that was checked.
        box: the lowest and highest value of each feature.
        everywhere: whether a proof also holds outside the box, with any further arguments.
        outside: how many of the given rows lie outside the box.
        counterexamples: worst first, each checked by calling the model. See `from_data` too.
        tried, obstacles: what was done, and what stood in the way of a proof.
        tolerance: the largest wrong-way move that was put down to rounding.
        subject: how the sentences name the model's output.
        proved: the claims and shapes that are proved, whatever the status.
        share: for each feature that is unknown, the share of the box on which it is proved.
        levels: the only values that a discrete feature was given.
        dtype: the precision in which the model was called.
        arguments: "given" if the verdict is limited to the further arguments that were passed,
            "any" if it holds for all values of them, and None if there were none.
        scope: further sentences on what the verdict covers.
        advice: what to do next about a model that is not proved.
        flat: the constrained features along which the output was never seen to move.

    >>> from monoreg import Constraints, Domain, audit
    >>> verdict = audit(lambda x: x[:, 0] - x[:, 1], Constraints([1]), Domain([0, 0], [1, 1]))
    >>> verdict.status, verdict.by_feature
    ('refuted', {1: 'refuted'})
    """

    status: Status
    method: Method
    claims: tuple[Claim, ...]
    box: dict[Feature, tuple[Any, Any]] = field(repr=False)
    everywhere: bool = False
    outside: int = 0
    counterexamples: tuple[Counterexample, ...] = field(default=(), repr=False)
    tried: tuple[str, ...] = ()
    obstacles: tuple[str, ...] = ()
    tolerance: float = 0.0
    seconds: float = 0.0
    subject: str = "the output"
    proved: tuple[Claim | Shape, ...] = field(default=(), repr=False)
    levels: dict[Feature, tuple[Any, ...]] = field(default_factory=dict, repr=False)
    dtype: str | None = None
    arguments: Literal["given", "any"] | None = None
    scope: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    shapes: tuple[Shape, ...] = ()
    share: dict[Feature, float] = field(default_factory=dict, repr=False)
    flat: tuple[Feature, ...] = ()

    @property
    def from_data(self) -> Counterexample | None:
        """The worst counterexample that starts from one of the given rows, if there is one."""
        return next((each for each in self.counterexamples if each.row is not None), None)

    @property
    def by_feature(self) -> dict[Feature, Status]:
        """The status of each constrained feature by itself."""
        refuted = {feature for each in self.counterexamples for feature in features_of(each)}
        left = {feature for each in self._unproved() for feature in features_of(each)}
        return {
            feature: "refuted" if feature in refuted else "unknown" if feature in left else "proved"
            for feature in self._features()
        }

    def summary(self) -> Summary:
        """The verdict in words, which `print` shows as text and a notebook as HTML."""
        remarks = [*self._evidence(), *self._obstacles(), *self._caveats()]
        return Summary(self._headline(), self._table(), tuple(remarks), self.advice)

    def __str__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()

    def _headline(self) -> str:
        if self.status == "proved":
            return f"Proved {_HOW[self.method]}: {self._claims(self._stated())}."
        if self.status == "refuted":
            return f"Refuted: {listed(self._faults(), most=3)}."
        return (
            "Unknown: no violation was found, but there is no proof that "
            f"{self._claims(self._unproved())}."
        )

    def _faults(self) -> list[str]:
        """What the counterexamples show, with all the directions in one clause."""
        shapes = [c.shape for c in self.counterexamples if c.shape and c.shape in self.shapes]
        directions = [each for each in self.counterexamples if each.shape not in shapes]
        names = [feature_name(feature) for each in directions for feature in each.features]
        faults = [f"it is not true that {shape.describe(self.subject)}" for shape in shapes]
        if names:
            along = listed(list(dict.fromkeys(names)))
            faults.insert(0, f"{self.subject} goes the wrong way along {along}")
        return list(dict.fromkeys(faults))

    def _table(self) -> tuple[tuple[str, ...], ...]:
        """The constrained features, worst first, and the free ones if the box limits a proof."""
        statuses = self.by_feature
        kinds: dict[Feature, list[str]] = {feature: [] for feature in statuses}
        for each in self._stated():
            for feature in features_of(each):
                kinds[feature].append(_kind(each))
        features = sorted(statuses, key=lambda feature: _WORST_FIRST.index(statuses[feature]))
        if self.status != "refuted" and not self.everywhere:
            features += [each for each in {**self.box, **self.levels} if each not in statuses]
        rows = [
            (
                feature_name(feature),
                ", ".join(dict.fromkeys(kinds.get(feature, ["free"]))),
                statuses.get(feature, ""),
                self._range(feature),
            )
            for feature in features[:_MOST_ROWS]
        ]
        if len(features) > _MOST_ROWS:
            rows.append((f"{len(features) - _MOST_ROWS:,} more", "", "", ""))
        return (("Feature", "Constraint", "Status", "Box"), *rows) if rows else ()

    def _evidence(self) -> list[str]:
        if self.status == "unknown":
            return [f"Tried: {'; '.join(self.tried)}."]
        if self.status == "refuted":
            worst = self.counterexamples[0].sentence(self.subject)
            return [f"{worst} That is the worst that was found.", *self._from_data()]
        if self.everywhere:
            return ["This holds for every input, inside and outside the box."]
        return ["This holds on the box."]

    def _caveats(self) -> list[str]:
        sentences = []
        if self.proved and self.status != "proved":
            sentences.append(f"It is proved that {self._claims(self.proved)}.")
        if self.flat:
            names = listed([feature_name(feature) for feature in self.flat])
            sentences.append(
                f"The model is flat along {names}: a constrained output did not move at any point "
                "that was tried. Check that training has not collapsed it."
            )
        if self.arguments:
            sentences.append(_ARGUMENTS[self.arguments])
        sentences += self.scope
        if self.dtype and self.status == "proved":
            sentences.append(
                f"Proofs are in exact arithmetic; the model was called in {self.dtype}."
            )
        elif self.dtype:
            sentences.append(f"The model was called in {self.dtype}.")
        if self.outside:
            sentences.append(self._rows_outside())
        return sentences

    def _rows_outside(self) -> str:
        verb = "lies" if self.outside == 1 else "lie"
        clause = f"{self.outside:,} of the given rows {verb} outside the box"
        if self.status == "proved" and not self.everywhere:
            return f"{clause}, where the proof does not reach."
        return f"{clause}."

    def _from_data(self) -> list[str]:
        found = self.from_data
        if found is None:
            return []
        if found is self.counterexamples[0]:
            return [f"It starts from row {found.row} of the data."]
        sentence = found.sentence(self.subject)
        return [f"From row {found.row} of the data: {sentence[0].lower()}{sentence[1:]}"]

    def _obstacles(self) -> list[str]:
        return [f"{text[0].upper()}{text[1:]}." for text in self.obstacles]

    def _stated(self) -> list[Claim | Shape]:
        return [*self.claims, *self.shapes]

    def _unproved(self) -> list[Claim | Shape]:
        if self.status == "proved":
            return []
        proved = set(self.proved)
        return [each for each in self._stated() if each not in proved]

    def _features(self) -> list[Feature]:
        features = (feature for each in self._stated() for feature in features_of(each))
        return list(dict.fromkeys(features))

    def _claims(self, claims: Sequence[Claim | Shape]) -> str:
        groups: dict[tuple[Output, int], list[str]] = {}
        for claim in (each for each in claims if isinstance(each, Claim)):
            groups.setdefault((claim.output, claim.direction), []).append(
                feature_name(claim.feature)
            )
        parts = [
            f"{output_name(output, self.subject)} never {'falls' if direction > 0 else 'rises'} "
            f"as {listed(features, 'or')} rises"
            for (output, direction), features in groups.items()
        ]
        parts += [each.describe(self.subject) for each in claims if isinstance(each, Shape)]
        return ", and ".join(parts) or "no feature is constrained"

    def _range(self, feature: Feature) -> str:
        if feature in self.levels:
            shown = [f"{v:g}" if isinstance(v, float) else repr(v) for v in self.levels[feature]]
            return f"at {listed(shown, 'or', most=4)}"
        # A feature with several steps or pixels has a range for each, under other keys.
        return from_to(*self.box[feature]) if feature in self.box else ""


def _kind(stated: Claim | Shape) -> str:
    """The argument of `Constraints` that asks for it."""
    if isinstance(stated, Shape):
        return stated.kind
    return "increasing" if stated.direction > 0 else "decreasing"
