"""Decides each constraint from a model's description, part by part."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch

from monoreg.checks.findings import Cause, Method, Obstacle, hardest_method
from monoreg.checks.search.monotone import OutOfTime
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.checks.tables.provers.base import DirectionTask, PartProver
from monoreg.checks.tables.provers.linear import LinearProver
from monoreg.checks.tables.provers.networks import NetworkProver
from monoreg.checks.tables.provers.trees import TreeProver
from monoreg.checks.tables.subject import Direction, Subject
from monoreg.ir.parts import AdditivePart, LinearPart, ModulePart, Part, TreePart
from monoreg.ir.terms import Affine, Link, Member, Stack, Sum, Term

_PROVERS = {
    LinearPart: LinearProver,
    TreePart: TreeProver,
    AdditivePart: TreeProver,
    ModulePart: NetworkProver,
}
# A task first gets at least this share of the time that is left, since most need far less.
_LEAST_SHARE = 1 / 3
_MOST_OBSTACLES = 4  # Each member of a bag of a hundred may have one of its own.
_MOST_TELLING_CODES = 512  # Boosters have at most 256 bins by default. A forest can have thousands.


@dataclass(eq=False)
class Goal:
    """A direction, with what must be proved of each part, and how far that has come.

    Attributes:
        obstacles: None until the goal is decided, and empty if it is proved.
    """

    direction: Direction
    task: DirectionTask
    needs: list[tuple[PartProver, np.ndarray]] = field(default_factory=list)
    obstacles: Sequence[Obstacle] | None = None

    @property
    def is_proved(self) -> bool:
        """Whether nothing stands in the way."""
        return self.obstacles is not None and not self.obstacles and self.task.pair is None

    @property
    def method(self) -> Method:
        """How it was proved."""
        return hardest_method(prover.method for prover, _ in self.needs)


class Proving:
    """The provers for the parts of a described model, on its domain and on parts of that."""

    def __init__(self, subject: Subject, seed: int = 0, tolerance: float | None = None) -> None:
        assert subject.description is not None
        self.subject, self.description, self.tolerance = subject, subject.description, tolerance
        self.random = np.random.default_rng(seed)
        self._provers: dict[tuple[Part, TableDomain], PartProver] = {}

    @property
    def tried(self) -> list[str]:
        """What each kind of prover that was needed does."""
        return list(dict.fromkeys(prover.tried for prover in self._provers.values()))

    def goal(self, direction: Direction) -> Goal:
        """What a direction asks of the parts."""
        needs = [
            (self.prover(part, direction.domain), direction.sign * weights)
            for part, weights in self.description.requirements(direction.output)
        ]

        def output(rows: np.ndarray) -> np.ndarray:
            return self.subject.scores(rows)[:, direction.output].astype(float)

        task = DirectionTask(
            direction.position, direction.sign, output, self.tolerance, len(needs) == 1, self.random
        )
        return Goal(direction, task, needs)

    def decide(self, goals: Sequence[Goal], deadline: float) -> None:
        """The goals share the time. Those that use up their share then share what is left."""
        requests = defaultdict(list)
        for goal in goals:
            for prover, weights in goal.needs:
                requests[prover].append((weights, goal.task))
        for done, (prover, each) in enumerate(requests.items()):
            prover.deadline = _share_of_time(deadline, len(requests) - done)
            prover.prepare(each)
            prover.deadline = deadline
        link_obstacles = {
            domain: self._link_obstacles(domain) for domain in {g.direction.domain for g in goals}
        }
        for _ in range(2):
            waiting = [goal for goal in goals if goal.obstacles is None and not goal.task.pair]
            for done, goal in enumerate(waiting):
                goal.task.deadline = _share_of_time(deadline, len(waiting) - done)
                with suppress(OutOfTime):
                    goal.obstacles = [
                        *self._obstacles(goal),
                        *link_obstacles[goal.direction.domain],
                    ]

    def holds_everywhere(self, goal: Goal, deadline: float) -> bool:
        """Whether a proved goal also holds outside its domain."""
        goal.task.deadline = deadline
        # Our own encodings keep every input in range, and refuse an exposure that is not above 0.
        if any(self._conditional_links()) and not self.subject.is_own:
            return False
        return all(prover.holds_everywhere(weights, goal.task) for prover, weights in goal.needs)

    def telling_codes(self, position: int, deadline: float = np.inf) -> np.ndarray:
        """Ascending codes of a column, such as one between each two thresholds of its trees."""
        found = [np.zeros(0)]
        for part in self.description.parts():
            prover = self.prover(part, self.subject.domain)
            prover.deadline = deadline
            with suppress(OutOfTime):
                found.append(prover.telling_codes(position))
        codes = np.unique(np.concatenate(found))
        return codes[:: 1 + len(codes) // _MOST_TELLING_CODES]

    def value_range(self, term: Term, domain: TableDomain) -> tuple[np.ndarray, np.ndarray]:
        """Bounds on each output of a term, on a domain."""
        match term:
            case Part():
                prover, units = self.prover(term, domain), np.eye(term.width)
                least = np.array(
                    [[prover.lowest(sign * unit) for unit in units] for sign in (1, -1)]
                )
                return least[0], -least[1]
            case Member():
                return self.value_range(term.term, domain)
            case Affine():
                low, high = _times(*self.value_range(term.term, domain), term.matrix)
                return low + term.offset, high + term.offset
            case Stack() | Sum():
                low, high = np.hstack([self.value_range(each, domain) for each in term.terms])
                if isinstance(term, Stack):
                    return low, high
                return _times(low, high, np.kron(np.c_[list(term.weights)], np.eye(term.width)))
        assert isinstance(term, Link)
        return _through(term, *self.value_range(term.term, domain))

    def prover(self, part: Part, domain: TableDomain) -> PartProver:
        """The prover for a part on a domain."""
        if (part, domain) not in self._provers:
            features = self.subject.piecewise(part.features, domain)
            self._provers[part, domain] = _PROVERS[type(part)](part, features)
        return self._provers[part, domain]

    def _obstacles(self, goal: Goal) -> list[Obstacle]:
        obstacles: list[Obstacle] = []
        for prover, weights in goal.needs:
            obstacles += prover.prove(weights, goal.task)
            # With no proof left to find, the other parts are asked only for a counterexample.
            if goal.task.pair or (obstacles and time.monotonic() > goal.task.deadline):
                break
        return list(dict.fromkeys(obstacles))[:_MOST_OBSTACLES]

    def _conditional_links(self) -> Iterator[Link]:
        """The links that keep the order of only some inputs."""
        terms = self.description.output.walk()
        return (term for term in terms if isinstance(term, Link) and term.least_input > -np.inf)

    def _link_obstacles(self, domain: TableDomain) -> list[Obstacle]:
        for link in self._conditional_links():
            if not (self.value_range(link.term, domain)[0] >= link.least_input).all():
                text = f"the scores that go into its {link.name} may be 0 or less in the domain"
                return [Obstacle(Cause.NOT_FINITE, text)]
        if self._overflows(domain):
            return [Obstacle(Cause.NOT_FINITE, "its exponential link overflows in the domain")]
        return []

    def _overflows(self, domain: TableDomain) -> bool:
        """Only for linear parts. The bounds on other parts are too loose to show an overflow."""
        for link in self.description.output.walk():
            if not (isinstance(link, Link) and link.name in ("exp", "Exp")):
                continue
            parts = [each for each in link.walk() if isinstance(each, Part)]
            if all(isinstance(part, LinearPart) for part in parts):
                highest = self.value_range(link.term, domain)[1]
                largest = np.finfo(self.subject.scores(domain.rows[:1]).dtype).max
                if (np.isfinite(highest) & (highest > np.log(largest))).any():
                    return True
        return False


def _share_of_time(deadline: float, waiting: int) -> float:
    now = time.monotonic()
    return now + (deadline - now) * max(1 / waiting, _LEAST_SHARE)


def _times(low: np.ndarray, high: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bounds on `x @ matrix`. A weight of 0 leaves out even an unbounded input."""
    ends = np.stack([low, high])[:, :, None]
    products = np.multiply(ends, matrix, out=np.zeros((2, *matrix.shape)), where=matrix != 0)
    return products.min(0).sum(0), products.max(0).sum(0)


def _through(link: Link, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if link.kind == "softmax":
        return np.zeros(link.width), np.ones(link.width)
    if (low < link.least_input).any():
        return np.full(link.width, -np.inf), np.full(link.width, np.inf)
    # Other libraries' functions refuse infinities. No finite score lies beyond these.
    ends = np.nan_to_num(np.stack([low, high]))
    low, high = link.function(torch.tensor(ends, device="cpu")).reshape(2, -1).numpy()
    return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
