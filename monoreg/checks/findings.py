"""What an engine found out about each constraint, before it is put into words.

The engines for modules and for table models both return an `Examination`, which
`conclusion.conclude` turns into the `Audit` that users see.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

from monoreg.checks.search.counterexample import Counterexample
from monoreg.spec.claims import Claim
from monoreg.spec.layout import Feature
from monoreg.spec.shapes import Shape

Status = Literal["proved", "refuted", "unknown"]
Method = Literal["structure", "bounds", "solver", "trees", "search"]

_METHODS_BY_EFFORT: tuple[Method, ...] = ("structure", "bounds", "solver", "trees", "search")


class Cause(Enum):
    """The kind of thing that stood in the way of a proof. It decides the verdict's advice."""

    FUNCTION = auto()  # The model is a plain function, whose inside cannot be seen.
    UNSUPPORTED_OPERATION = auto()  # A module does something that tracing cannot follow.
    UNKNOWN_STEP = auto()  # A part of a table model is not understood.
    PATCHED = auto()  # A subclass, a hook or a replaced method changes code that we rely on.
    MIXES_ROWS = auto()  # A row's output depends on the other rows of its batch.
    NOT_FINITE = auto()  # The model gives, or may give, NaN or an overflow in the domain.
    OUT_OF_TIME = auto()
    MIXED_SIGNS = auto()  # The signs of the weights allow a move in either direction.
    NEARLY_PROVED = auto()  # The bounds prove at least half of the box.
    LOOSE_BOUNDS = auto()  # They prove less than that.
    UNPROVED_SHAPE = auto()  # No prover could show a constraint that is not a direction.
    HIDDEN_FALL = auto()  # A part can go the wrong way, but the predictions did not show it.


@dataclass(frozen=True)
class Obstacle:
    """One reason why a constraint is not proved.

    Attributes:
        text: a clause in lower case, with no full stop.
        per_feature: whether the verdict should begin it with the features that it stopped, as in
            "Along 'age' and 'pay', the time ran out."
    """

    cause: Cause
    text: str
    per_feature: bool = False


@dataclass(frozen=True)
class Finding:
    """The status of one constraint, as the user stated it.

    Attributes:
        method: how it was proved, or "search" if it was not.
        everywhere: whether the proof also holds outside the domain.
        counterexamples: those that refute it.
        obstacles: why there is no proof. The verdict shows those of a refuted constraint too.
        share: for an unknown constraint, the share of the box on which it is proved, if known.
        is_flat: whether the output was never seen to move along the constraint's features.
    """

    claim: Claim | Shape
    status: Status
    method: Method = "search"
    everywhere: bool = False
    counterexamples: tuple[Counterexample, ...] = ()
    obstacles: tuple[Obstacle, ...] = ()
    share: float | None = None
    is_flat: bool = False

    def __post_init__(self) -> None:
        if (self.status == "refuted") != bool(self.counterexamples):
            raise ValueError("A finding has counterexamples if, and only if, it is refuted.")
        if (self.status == "proved") == (self.method == "search"):
            raise ValueError("A finding names a prover if, and only if, it is proved.")


@dataclass(frozen=True)
class Examination:
    """A finding for each constraint, and the conditions under which they were reached.

    Attributes:
        notes: whole sentences on what the verdict covers. They become `Audit.scope`.
        has_data: whether the search could start from the user's rows.

    The other attributes are those of `Audit`.
    """

    findings: tuple[Finding, ...]
    box: dict[Feature, tuple[Any, Any]]
    levels: dict[Feature, tuple[Any, ...]] = field(default_factory=dict)
    subject: str = "the output"
    tried: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    tolerance: float = 0.0
    dtype: str | None = None
    arguments: Literal["given", "any"] | None = None
    has_data: bool = True
    outside: int = 0
    seconds: float = 0.0

    @property
    def status(self) -> Status:
        """One refuted constraint refutes the model, and a proof needs them all."""
        statuses = {finding.status for finding in self.findings}
        if "refuted" in statuses:
            return "refuted"
        return "unknown" if "unknown" in statuses else "proved"

    @property
    def counterexamples(self) -> tuple[Counterexample, ...]:
        """Those of all findings, each once, worst first."""
        found = dict.fromkeys(each for finding in self.findings for each in finding.counterexamples)
        return tuple(sorted(found, key=lambda each: -each.drop))


def hardest_method(methods: Iterable[Method]) -> Method:
    """The method that names a proof in several parts: the one that took the most effort."""
    return max(methods, key=_METHODS_BY_EFFORT.index, default="structure")


def features_of(stated: Claim | Shape | Counterexample) -> tuple[Feature, ...]:
    """The features that a constraint, or a counterexample to it, is about."""
    return (stated.feature,) if isinstance(stated, Claim) else stated.features
