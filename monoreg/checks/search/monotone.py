"""The search for counterexamples."""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from monoreg.checks.rounding import Tolerance
from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.search.evidence import KEPT, Evidence, worst_first
from monoreg.checks.search.starts import Starts
from monoreg.checks.search.sweeps import (
    FeatureSweep,
    can_sweep,
    chunk_size,
    grid,
    quantiles,
    sweep,
    zoom,
)
from monoreg.probing.differences import Differences, descend, differences, local_slopes
from monoreg.probing.failures import is_autograd_failure
from monoreg.probing.probe import Probe

# Rows, and values along each. Many rows find a fall in a small part of the box, and many values
# find a narrow one. Each grid has some ten thousand points.
_GRIDS = ((1024, 9), (128, 65), (16, 513), (1, 16385))
_SHARED_ABOVE = 16  # More inequalities than this share the points that so many would get.
_ZOOMS = 8  # They narrow a step of the first grid to the last place of float32.
_LOCAL_STARTS, _LOCAL_STEPS = 256, 24
_SAMPLE = 32  # Also the size of the first batch, which even a large model takes.
_GLANCE = 256  # The points of a search that has no time left, which go in one call.
_QUICK_CALL = 0.1  # Seconds. While a call takes less, the next one gets more points.


class OutOfTime(Exception):
    """The audit's budget is spent."""


class Search:
    """Looks for points on which the model violates one of `claims.every`.

    An inequality along one feature is tried on sweeps, and any other at random places and sizes.
    A local search follows. What is tried depends on the seed alone, unless the
    time runs out.

    Attributes:
        sample, sample_scores: a few points of the domain, and the model's scores there.
        calls, saw_nan: how many points the model was given, and whether a score was not finite.
    """

    def __init__(
        self, probe: Probe, data: Tensor | None, seed: int, tolerance: float | None, deadline: float
    ) -> None:
        self.probe, self.claims, self.deadline = probe, probe.claims, deadline
        self.starts, self.inequalities = Starts(probe, data, seed), probe.claims.every
        self.calls, self.saw_nan, self._chunk = 0, False, _SAMPLE
        self._seconds_of_smaller_chunk = math.inf
        sample = probe.written(self.starts.draw(_SAMPLE))
        self.sample, self.sample_scores = probe.unpaired(sample)[0], self._call(sample)
        self.tolerance = Tolerance(probe, sample, self.sample_scores, tolerance)
        self.evidence = Evidence(probe, self.tolerance)
        self._share = _SHARED_ABOVE / max(_SHARED_ABOVE, len(self.inequalities))

    @property
    def counterexamples(self) -> tuple[Counterexample, ...]:
        """Worst first."""
        return worst_first(self.evidence.confirmed)

    @property
    def rounding(self) -> tuple[Counterexample, ...]:
        """The violations that the model shows in its own dtype, but not in float64. Worst first."""
        return worst_first(self.evidence.rounding)

    def coarse(self) -> None:
        """A few coarse tries, which settle most models that are far from their constraints.

        If the time runs out, it still glances at the inequalities that are left, and then raises.
        """
        rows = self.starts.draw(max(8, math.ceil(64 * self._share)))
        for number in range(len(self.inequalities)):
            try:
                self._try(number, rows, 9)
            except OutOfTime:
                self._glance(range(number, len(self.inequalities)))
                raise

    def round(self, number: int) -> None:
        """Sweeps from coarse to fine, zooms in on the flattest steps, then a local search."""
        if not self.inequalities:
            return
        numbers = range(len(self.inequalities))
        corners = self.starts.corners(number)
        stride = round(1 / self._share)
        for k in numbers:
            self._try(k, corners[k % stride :: stride], 4)
        suspects = []
        for count, size in _GRIDS:
            is_first = number == 0 and size == _GRIDS[0][1]
            extra = self.starts.weight_corners()[::stride] if is_first else corners[:0]
            if count == 1:
                size = math.ceil((size - 1) * min(number + 1, 16) * self._share) + 1
            for k in numbers:
                rows = torch.cat([self.starts.draw(math.ceil(count * self._share)), extra])
                rows = self._try(k, rows, size, zooms=_ZOOMS)
                suspects.append((rows, torch.full((len(rows),), k, device=rows.device)))
        if not self.counterexamples:
            self._local_search(*(torch.cat(side) for side in zip(*suspects, strict=True)))

    def check(self, number: int, points: Tensor, rows: Tensor | None = None) -> None:
        """Tries a prover's (candidates, n_points, columns) points for `claims.every[number]`.

        `rows` gives each candidate's row of the further arguments. The default is a random one.
        """
        if not len(points):
            return
        inequality, columns = self.inequalities[number], list(self.inequalities[number].columns)
        points = inequality.domain.clip(points.flatten(0, 1).to(self.probe.like)).view(points.shape)
        first = points[:, 0]
        first = self.starts.paired(first) if rows is None else self.probe.paired(first, rows)
        paired = first[:, None].repeat(1, inequality.n_points, 1)
        paired[..., columns] = points[..., columns]
        self._keep_worst(number, differences(self.probe, [inequality], [paired], self.scores)[0])

    def check_time(self) -> None:
        if self._is_late():
            raise OutOfTime

    def scores(self, points: Tensor) -> Tensor:
        """Calls the model on pieces that grow while it is quick, so that the budget is kept."""
        parts, done = [], 0
        while done < len(points):
            self.check_time()
            started, part = time.monotonic(), points[done : done + self._chunk]
            parts.append(self._call(self.probe.written(part)))
            if len(part) == self._chunk:
                self._grow_chunk(time.monotonic() - started, chunk_size(points))
            done += len(part)
        return torch.cat(parts)

    def _grow_chunk(self, seconds: float, largest: int) -> None:
        """A slow call may be all overhead, as over a network. Then more points cost no more."""
        is_overhead = seconds < 2 * self._seconds_of_smaller_chunk
        has_time = time.monotonic() + 8 * seconds < self.deadline
        if seconds < _QUICK_CALL or (is_overhead and has_time):
            self._chunk, self._seconds_of_smaller_chunk = min(4 * self._chunk, largest), seconds

    def _is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def _call(self, points: Tensor) -> Tensor:
        scores = self.probe(points)
        self.calls += len(points)
        self.saw_nan |= not scores.isfinite().all()
        return scores

    def _glance(self, numbers: Sequence[int]) -> None:
        """Tries each inequality at a few places, in as few calls as it can, whatever the clock."""
        inequalities, points = [self.inequalities[number] for number in numbers], []
        for inequality in inequalities:
            count = max(2, _GLANCE // (len(numbers) * inequality.n_points))
            reach = 0.5 * self.starts.random(count, 4)
            reach[::2] = 1  # Every other try spans the whole range.
            rows = inequality.moved_inside(self.starts.draw(count))
            points.append(inequality.points(rows, reach))

        def score(flat: Tensor) -> Tensor:
            parts = self.probe.written(flat).split(max(_GLANCE, self._chunk))
            return torch.cat([self._call(part) for part in parts])

        results = differences(self.probe, inequalities, points, score)
        for number, result in zip(numbers, results, strict=True):
            self._keep_worst(number, result)

    def _try(self, number: int, rows: Tensor, size: int, zooms: int = 0) -> Tensor:
        """Tries about `size` points for each row, and returns the most suspect places."""
        if not len(rows):
            return rows
        probe, inequality = self.probe, self.inequalities[number]
        rows = inequality.moved_inside(rows)
        count = max(2, _LOCAL_STARTS // (2 * len(_GRIDS) * len(self.inequalities)))
        if not can_sweep(inequality):
            return self._scatter(number, rows, size, count)
        last = sweep(probe, inequality, rows, self._values(number, len(rows), size), self.scores)
        self._keep_swept(number, last)
        for finer in islice(zoom(probe, inequality, last, count, self.scores), zooms):
            self._keep_swept(number, last := finer)
            if self.evidence.confirmed[number]:
                break
        rows = last.rows.clone()
        rows[:, inequality.columns[0]] = last.values[:, last.values.shape[1] // 2]
        return rows

    def _scatter(self, number: int, rows: Tensor, size: int, count: int) -> Tensor:
        """Tries an inequality at each row, and with its own columns elsewhere, at random sizes."""
        inequality = self.inequalities[number]
        # A bound on the output has no columns to compare, so all of them are drawn afresh.
        columns = list(inequality.columns) if inequality.n_points > 1 else slice(None)
        x = rows.repeat(math.ceil(size / inequality.n_points), 1)
        x[len(rows) :, columns] = self.starts.draw(len(x) - len(rows))[:, columns]
        x = inequality.moved_inside(x)
        reach = (1 / size) ** self.starts.random(len(x), 1) * (0.5 + self.starts.random(len(x), 4))
        suspects = []
        for part in torch.arange(len(x)).split(chunk_size(x)):
            points = inequality.points(x[part], reach[part].clamp(max=1))
            (result,) = differences(self.probe, [inequality], [points], self.scores)
            self._keep_worst(number, result)
            suspects.append(result.slope.nan_to_num(torch.inf))
        return x[torch.cat(suspects).argsort()[: 2 * count]]

    def _values(self, number: int, count: int, size: int) -> Tensor:
        """(count, size) ascending values: a shifted grid or, in half of the rows, quantiles."""
        inequality, data = self.inequalities[number], self.starts.data
        values = grid(inequality, size, self.probe.like).repeat(count, 1)
        inner, shift = values[:, 1:-1], self.starts.random(count, 1)
        if inequality.columns[0] not in inequality.domain.discrete:
            inner += (shift - 0.5) * (values[0, 1] - values[0, 0])
            inner.clamp_(values[0, 0], values[0, -1])
        if data is not None and values.shape[1] == size:
            shares = (torch.arange(size - 2).to(shift) + shift[1::2]) / (size - 2)
            inner[1::2] = quantiles(inequality, data, shares.clamp(max=1))
        return values

    def _keep_swept(self, number: int, swept: FeatureSweep) -> None:
        inequality = self.inequalities[number]
        slack, places = inequality.worst_along(swept.values, swept.outputs)
        points = swept.points_at(inequality.columns[0], places)
        self._confirm_worst(number, points, swept.outputs, slack, KEPT)

    def _keep_worst(self, number: int, result: Differences, count: int = KEPT) -> None:
        self._confirm_worst(number, result.points, result.outputs, result.slack, count)

    def _confirm_worst(
        self, number: int, points: Tensor, outputs: Tensor, slack: Tensor, count: int
    ) -> None:
        """Offers the evidence the `count` largest violations that rounding does not explain."""
        self.evidence.note_moves(number, outputs)
        sizes = -slack.nan_to_num(0)
        if not sizes.max() > self.evidence.least_to_keep(number):
            return
        sizes = sizes.where(sizes > self.tolerance.of_rows(self.inequalities[number], outputs), 0)
        for size, place in zip(*sizes.topk(min(count, len(sizes))), strict=True):
            if self._is_late() and self.counterexamples:
                return
            if size > self.evidence.least_to_keep(number):
                self.evidence.confirm(number, points[place])

    def _local_search(self, points: Tensor, which: Tensor) -> None:
        """Lowers a finite difference over ever shorter segments, by gradient and by chance."""
        for step in torch.logspace(-0.5, -2.5, _LOCAL_STEPS).tolist():
            steps = points.new_full((len(points),), step)
            best = self._slopes(points, which, steps)
            for moved in self._moves(points, which, steps, best):
                slopes = self._slopes(moved, which, steps)
                points = torch.where((slopes <= best)[:, None], moved, points)
                best = torch.fmin(best, slopes)
        for number in which.unique().tolist():
            self._try(number, points[which == number], 129)

    def _moves(
        self, points: Tensor, which: Tensor, steps: Tensor, slopes: Tensor
    ) -> Iterator[Tensor]:
        domain, random = self.starts.domain, self.starts.random
        sizes = 0.5 * 0.01 ** random(len(points))
        if self.probe.modules:
            try:
                yield descend(self.probe, points, which, steps, sizes)
            except RuntimeError as error:
                if not is_autograd_failure(error):
                    raise
        changed = random(*points.shape) < sizes[:, None] + 1 / len(domain)
        yield torch.where(changed, self.starts.draw(len(points)), points)
        noise = (2 * random(*points.shape) - 1) * sizes[:, None] * domain.span.to(points)
        yield domain.clip(points + noise)
        order = slopes.nan_to_num(torch.inf).argsort(stable=True)
        order = order[which[order].argsort(stable=True)]
        best = points[order[torch.searchsorted(which[order], which)]]  # Of the same inequality.
        borrowed = random(*points.shape) < 2 * random(len(points), 1) - 1
        yield domain.clip(torch.where(borrowed, best + noise / 4, points))

    def _slopes(self, points: Tensor, which: Tensor, steps: Tensor) -> Tensor:
        """Slopes over short segments. The worst violation of each inequality is kept."""
        slopes, results = local_slopes(self.probe, points, which, steps, self.scores)
        for number, result in results.items():
            self._keep_worst(number, result, 1)
        return slopes
