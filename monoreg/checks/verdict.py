"""What an audit found, and how it reads."""

from dataclasses import dataclass, field
from typing import Any, Literal

from monoreg.spec.claims import Claim, Output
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
            f"As {_feature(self.feature)} goes {_from_to(*self.values)}, "
            f"{_output(self.output, subject)} {verb} {_from_to(*self.outputs)}."
        )

    def __str__(self) -> str:
        return self.sentence()


@dataclass(frozen=True, eq=False)
class Audit:
    """The verdict on a model. `str()` gives it in a few sentences.

    Attributes:
        status: "proved", "refuted", or "unknown" if there is neither a proof nor a counterexample.
        method: "structure" or "bounds" for a proof, and otherwise "search".
        claims: each (feature, direction, output) that was checked.
        box: the lowest and highest value of each feature.
        everywhere: whether a proof also holds outside the box.
        outside: how many of the given rows lie outside the box.
        counterexamples: worst first, each checked by calling the model.
        tried, obstacles: what was done, and what stood in the way of a proof.
        tolerance: the largest wrong-way move that was put down to rounding.
        subject: how the sentences name the model's output.
    """

    status: Literal["proved", "refuted", "unknown"]
    method: Literal["structure", "bounds", "search"]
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

    def __str__(self) -> str:
        opening = {"proved": self._proved, "refuted": self._refuted, "unknown": self._unknown}
        sentences = opening[self.status]()
        if self.outside:
            cover = ", where the proof does not reach" * (
                self.status == "proved" and not self.everywhere
            )
            lie = "lies" if self.outside == 1 else "lie"
            sentences.append(f"{self.outside:,} of the given rows {lie} outside the box{cover}.")
        return " ".join(sentences)

    def _proved(self) -> list[str]:
        how = "the model's structure" if self.method == "structure" else "bounds on its slopes"
        reach = "for every input, inside and outside" if self.everywhere else "on"
        return [
            f"Proved from {how}: {self._claims()}.",
            f"This holds {reach} the box {self._box()}.",
        ]

    def _refuted(self) -> list[str]:
        features = listed(list(dict.fromkeys(_feature(c.feature) for c in self.counterexamples)))
        return [
            f"Refuted: {self.subject} goes the wrong way along {features}.",
            self.counterexamples[0].sentence(self.subject),
            f"That is the worst of the counterexamples found, of which {len(self.counterexamples)} "
            f"{'is' if len(self.counterexamples) == 1 else 'are'} kept.",
            *self._obstacles(),
        ]

    def _unknown(self) -> list[str]:
        return [
            f"Unknown: no violation was found in the box {self._box()}, but there is no proof "
            f"that {self._claims()}.",
            f"Tried: {'; '.join(self.tried)}.",
            *self._obstacles(),
        ]

    def _obstacles(self) -> list[str]:
        return [f"{text[0].upper()}{text[1:]}." for text in self.obstacles]

    def _claims(self) -> str:
        groups: dict[tuple[Output, int], list[str]] = {}
        for claim in self.claims:
            groups.setdefault((claim.output, claim.direction), []).append(_feature(claim.feature))
        parts = [
            f"{_output(output, self.subject)} never {'falls' if direction > 0 else 'rises'} "
            f"as {listed(features, 'or')} rises"
            for (output, direction), features in groups.items()
        ]
        return ", and ".join(parts) or "no feature is constrained"

    def _box(self) -> str:
        constrained = {claim.feature for claim in self.claims}
        order = sorted(self.box, key=lambda feature: feature not in constrained)
        return f"with {listed([f'{_feature(f)} {_from_to(*self.box[f])}' for f in order])}"


def _feature(feature: Feature) -> str:
    return repr(feature) if isinstance(feature, str) else f"feature {feature}"


def _output(output: Output, subject: str) -> str:
    return subject if output is None else f"output {output!r}"


def listed(items: list[str], word: str = "and", most: int = 6) -> str:
    """The items as a phrase, with those past the first `most` counted."""
    if len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} more"]
    return f"{', '.join(items[:-1])} {word} {items[-1]}" if len(items) > 1 else "".join(items)


def _from_to(first: Any, second: Any) -> str:
    """Two values, with as many digits as it takes to tell them apart."""
    if isinstance(first, str | bool) or not all(hasattr(v, "__float__") for v in (first, second)):
        return f"from {first!r} to {second!r}"
    for digits in range(6, 18):
        texts = [f"{float(value):.{digits}g}" for value in (first, second)]
        if first == second or texts[0] != texts[1]:
            break
    return f"from {texts[0]} to {texts[1]}"
