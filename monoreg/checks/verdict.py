"""What an audit found, and how it reads."""

from dataclasses import dataclass, field
from typing import Any, Literal

from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.wording import feature_name, from_to, listed, output_name
from monoreg.spec.claims import Claim, Output
from monoreg.spec.domain import Feature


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
        features = listed(
            list(dict.fromkeys(feature_name(c.feature) for c in self.counterexamples))
        )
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
            groups.setdefault((claim.output, claim.direction), []).append(
                feature_name(claim.feature)
            )
        parts = [
            f"{output_name(output, self.subject)} never {'falls' if direction > 0 else 'rises'} "
            f"as {listed(features, 'or')} rises"
            for (output, direction), features in groups.items()
        ]
        return ", and ".join(parts) or "no feature is constrained"

    def _box(self) -> str:
        constrained = {claim.feature for claim in self.claims}
        order = sorted(self.box, key=lambda feature: feature not in constrained)
        return f"with {listed([f'{feature_name(f)} {from_to(*self.box[f])}' for f in order])}"
