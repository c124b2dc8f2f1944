"""What a part's prover is asked, and how its suspicions are confirmed on the real model."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from monoreg.checks.findings import Cause, Method, Obstacle
from monoreg.checks.rounding import row_tolerance
from monoreg.checks.search.monotone import OutOfTime
from monoreg.checks.tables.domains.pieces import PiecewiseFeatures

# Steps of a prover. After a first counterexample it may look this long for a worse one.
_WORK_ONCE_REFUTED = 30_000


class FallingPair(NamedTuple):
    """Two rows of codes, the model's output for each, and how far it goes the wrong way."""

    rows: np.ndarray
    outputs: tuple[float, float]
    drop: float


@dataclass(eq=False)
class DirectionTask:
    """To decide whether `output` moves in `direction` as the column at `position` rises.

    Attributes:
        output: calls the user's model on rows of codes.
        tolerance: the largest wrong-way move that may be rounding. By default each row is judged
            by its own outputs.
        is_one_part: whether the output follows one score alone. If the description shows that
            score to fall, any fall of the output is then real.
        pair: the worst counterexample so far.
        progress: how much is proved, in words, in case the time runs out.
    """

    position: int
    direction: int
    output: Callable[[np.ndarray], np.ndarray]
    tolerance: float | None
    is_one_part: bool
    random: np.random.Generator
    deadline: float = np.inf
    pair: FallingPair | None = None
    progress: str = ""
    _work: int = 0

    def check_time(self) -> None:
        """Ends the task at its deadline, or a little after it is refuted."""
        self._work += self.pair is not None
        if self._work > _WORK_ONCE_REFUTED or time.monotonic() > self.deadline:
            raise OutOfTime

    def sweep(self, rows: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row with each of the codes (rows, codes, columns), and the outputs (rows, codes)."""
        points = np.repeat(rows[:, None], len(codes), 1)
        points[:, :, self.position] = codes
        return points, self.output(np.concatenate(points)).reshape(len(rows), -1)

    def refutes(self, rows: np.ndarray, codes: np.ndarray, *, exact: bool = False) -> bool:
        """Whether the model goes the wrong way as some row takes the ascending `codes`.

        `exact` says that the description falls there, in exact arithmetic.
        """
        points, outputs = self.sweep(rows, codes)
        if self.tolerance is not None:
            limits = np.full(len(rows), self.tolerance)
        elif exact and self.is_one_part:
            limits = np.zeros(len(rows))
        else:
            limits = row_tolerance(outputs)
        signed = self.direction * outputs
        falls = np.nan_to_num(np.fmax.accumulate(signed, 1) - signed, posinf=0)
        falls[falls <= limits[:, None]] = 0
        row, end = np.unravel_index(falls.argmax(), falls.shape)
        if not falls[row, end]:
            return False
        start = end - 1 - np.nanargmax(signed[row, :end][::-1])
        return self._confirms(points[row, [start, end]], limits[row])

    def _confirms(self, rows: np.ndarray, limit: float) -> bool:
        """Whether the model goes the wrong way on two rows, each given alone. Keeps the worst."""
        before, after = (float(self.output(row[None])[0]) for row in rows)
        drop = self.direction * (before - after)
        if drop > max(limit, self.pair.drop if self.pair else 0):
            self.pair = FallingPair(rows, (before, after), drop)
        return drop > limit


class PartProver(ABC):
    """Decides whether `scores @ weights` of one part can fall as a task's column rises.

    Attributes:
        method: how its proofs were reached.
        deadline: when work that all tasks share must end.
    """

    tried: ClassVar[str]
    method: Method = "structure"
    deadline = np.inf

    def __init__(self, features: PiecewiseFeatures) -> None:
        self.features, self.domain = features, features.domain

    def prepare(self, requests: Sequence[tuple[np.ndarray, DirectionTask]]) -> None:  # noqa: B027
        """Is told all that `prove` will be asked, in case that is quicker done at once."""

    @abstractmethod
    def prove(self, weights: np.ndarray, task: DirectionTask) -> Sequence[Obstacle]:
        """What stands in the way of a proof on the domain. Offers `task` its suspects."""

    @abstractmethod
    def holds_everywhere(self, weights: np.ndarray, task: DirectionTask) -> bool:
        """Whether a proof also holds for any other numbers, levels and missing values."""

    def can_move(self, weights: np.ndarray, task: DirectionTask) -> bool:
        """Whether the part is known to read the task's column, though few rows may show that."""
        return False

    def is_convex(self, weights: np.ndarray, position: int, deadline: float) -> bool:
        """Whether `scores @ weights` is proved to be convex in a column."""
        return False

    def lowest(self, weights: np.ndarray) -> float:
        """A number that `scores @ weights` is never below, on the domain."""
        return -np.inf

    def telling_codes(self, position: int) -> np.ndarray:
        """Ascending codes of a column, between which the part does nothing sudden."""
        return np.unique(self.features.ends(position))

    def check_budget(self) -> None:
        """Ends work that all tasks share, once their common deadline has passed."""
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def not_understood(self, indices: Iterable[int]) -> list[Obstacle]:
        """The obstacle, if one of these features is not known to be monotone piece by piece."""
        features = self.features
        steps = [features.features[k].step for k in indices if features.source(k) is None]
        return [unknown_step(step) for step in steps[:1]]


def unknown_step(step: str) -> Obstacle:
    """The obstacle that a step is to the columns that pass through it."""
    return Obstacle(Cause.UNKNOWN_STEP, f"{step} is not understood", per_feature=True)
