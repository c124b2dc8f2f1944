"""What a final model is asked, and how its counterexamples are confirmed."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from monoreg.checks.external.reading.inputs import Inputs
from monoreg.checks.search.monotone import OutOfTime
from monoreg.checks.verdict import Method

_WORK_ONCE_REFUTED = 30_000


class Pair(NamedTuple):
    """Two rows of codes, the model's output for each, and how far it goes the wrong way."""

    rows: np.ndarray
    outputs: tuple[float, float]
    drop: float


@dataclass(eq=False)
class Task:
    """To decide whether `output` moves in `direction` as the column at `position` rises.

    Attributes:
        output: calls the user's model on rows of codes.
        tolerance: the largest wrong-way move that may be rounding.
        exact_tolerance: the same for a move that the reading shows too, in exact arithmetic.
        pair: the worst counterexample so far.
        progress: how much is proved, in words, in case the time runs out.
    """

    position: int
    direction: int
    output: Callable[[np.ndarray], np.ndarray]
    tolerance: float
    exact_tolerance: float
    random: np.random.Generator
    deadline: float = np.inf
    pair: Pair | None = None
    progress: str = ""
    _work: int = 0

    def check_time(self) -> None:
        """Ends the task at its deadline, or a little after it is refuted."""
        self._work += self.pair is not None
        if self._work > _WORK_ONCE_REFUTED or time.monotonic() > self.deadline:
            raise OutOfTime

    def refutes(self, rows: np.ndarray, codes: np.ndarray, *, exact: bool = False) -> bool:
        """Whether the model goes the wrong way as some row takes the ascending `codes`."""
        self.check_time()
        limit = self.exact_tolerance if exact else self.tolerance
        points = np.repeat(rows[:, None], len(codes), 1)
        points[:, :, self.position] = codes
        signed = self.direction * self.output(np.concatenate(points)).reshape(len(rows), -1)
        falls = np.nan_to_num(np.fmax.accumulate(signed, 1) - signed)
        row, end = np.unravel_index(falls.argmax(), falls.shape)
        if falls[row, end] <= limit:
            return False
        start = end - 1 - np.nanargmax(signed[row, :end][::-1])
        return self.confirms(points[row, [start, end]], limit)

    def confirms(self, rows: np.ndarray, limit: float) -> bool:
        """Whether the model goes the wrong way on two rows, each given alone. Keeps the worst."""
        before, after = (float(self.output(row[None])[0]) for row in rows)
        drop = self.direction * (before - after)
        if drop > (self.pair.drop if self.pair else limit):
            self.pair = Pair(rows, (before, after), drop)
        return drop > limit


class Final(ABC):
    """The model that reads the last features, up to its scores, before any link function.

    `weights` combine the scores into the one that must never fall as the column rises.
    """

    method: Method
    tried: ClassVar[str]
    deadline = np.inf

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs

    @abstractmethod
    def scores(self, rows: np.ndarray) -> np.ndarray:
        """(rows, scores) for rows of codes, from the reading alone."""

    @abstractmethod
    def prove(self, weights: np.ndarray, task: Task) -> str | None:
        """None for a proof on the domain, or else the obstacle. Offers `task` its suspects."""

    def check_budget(self) -> None:
        """Ends work that all tasks share, once the `deadline` of them all has passed."""
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def holds_everywhere(self, weights: np.ndarray, task: Task) -> bool:
        """Whether a proof also holds for any other numbers, levels and missing values."""
        return False

    def not_understood(self, features: list[int]) -> str | None:
        """The obstacle, if one of these features comes from a step that is not understood."""
        steps = (self.inputs.features[k].step for k in features)
        return next((f"{step} is not understood" for step in steps if step), None)
