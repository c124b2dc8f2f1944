"""The search for counterexamples."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import torch
from torch import Tensor

from monoreg.checks.search.counterexample import Counterexample
from monoreg.checks.search.findings import KEPT, Findings, worst_first
from monoreg.checks.search.starts import Starts
from monoreg.checks.search.sweeps import Sweep, chunk_size, grid, quantiles, sweep, zoom
from monoreg.probing.differences import Differences, descend, differences, local_slopes
from monoreg.probing.probe import Probe

_GRIDS = ((1024, 9), (128, 65), (16, 513), (1, 16385))  # Rows, and values along each.
_SHARED_ABOVE = 16  # More inequalities than this share the points that so many would get.
_LOCAL_STARTS, _LOCAL_STEPS, _ZOOMS = 256, 24, 8


class OutOfTime(Exception):
    """The audit's budget is spent."""


class Search:
    """Looks for points on which the model violates one of `claims.every`.

    An inequality along one feature is tried on sweeps, and one between two features at random
    places and sizes. A local search follows. What is tried depends on the seed alone, unless the
    time runs out.

    Attributes:
        sample: a few points of the domain.
        calls, saw_nan: how many points the model was given, and whether a score was not finite.
    """

    def __init__(
        self, probe: Probe, data: Tensor | None, seed: int, tolerance: float | None, deadline: float
    ) -> None:
        self.probe, self.claims, self.deadline = probe, probe.claims, deadline
        self.starts, self.inequalities = Starts(probe, data, seed), probe.claims.every
        self.calls, self.saw_nan, self._chunk = 0, False, 32
        sample = self.starts.draw(32)
        self.sample = probe.unpaired(sample)[0]
        self.findings = Findings(probe, sample, tolerance)
        self.tolerance = self.findings.tolerance
        self._share = _SHARED_ABOVE / max(_SHARED_ABOVE, len(self.inequalities))

    @property
    def counterexamples(self) -> tuple[Counterexample, ...]:
        """Worst first."""
        return worst_first(self.findings.confirmed)

    @property
    def rounding(self) -> tuple[Counterexample, ...]:
        """The violations that the model shows in its own dtype, but not in float64. Worst first."""
        return worst_first(self.findings.rounding)

    def coarse(self) -> None:
        """A few coarse tries, which settle most models that are far from their constraints."""
        rows = self.starts.draw(max(8, math.ceil(64 * self._share)))
        for number in range(len(self.inequalities)):
            self._try(number, rows, 9)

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
        self._keep_worst(number, differences(self.probe, [inequality], [paired], self._scores)[0])

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def _scores(self, points: Tensor) -> Tensor:
        """Calls the model on pieces that grow while it is quick, so that the budget is kept."""
        parts, done = [], 0
        while done < len(points):
            self.check_time()
            started, part = time.monotonic(), points[done : done + self._chunk]
            parts.append(self.probe(self.probe.domain.round_integers(part)))
            if len(part) == self._chunk and time.monotonic() - started < 0.1:
                self._chunk = min(4 * self._chunk, chunk_size(points))
            done += len(part)
        scores = torch.cat(parts)
        self.calls += len(points)
        self.saw_nan |= not scores.isfinite().all()
        return scores

    def _try(self, number: int, rows: Tensor, size: int, zooms: int = 0) -> Tensor:
        """Tries about `size` points for each row, and returns the most suspect places."""
        if not len(rows):
            return rows
        inequality = self.inequalities[number]
        rows = inequality.moved_inside(rows)
        count = max(2, _LOCAL_STARTS // (2 * len(_GRIDS) * len(self.inequalities)))
        if len(inequality.columns) > 1:
            return self._scatter(number, rows, size, count)
        last = sweep(self._scores, inequality, rows, self._values(number, len(rows), size))
        self._keep_swept(number, last)
        for last in islice(zoom(self._scores, inequality, last, count), zooms):  # noqa: B020
            self._keep_swept(number, last)
            if self.findings.confirmed[number]:
                break
        rows = last.rows.clone()
        rows[:, inequality.columns[0]] = last.values[:, last.values.shape[1] // 2]
        return rows

    def _scatter(self, number: int, rows: Tensor, size: int, count: int) -> Tensor:
        """Tries an inequality at each row, and with its own columns elsewhere, at random sizes."""
        inequality = self.inequalities[number]
        columns = list(inequality.columns)
        x = rows.repeat(math.ceil(size / inequality.n_points), 1)
        x[len(rows) :, columns] = self.starts.draw(len(x) - len(rows))[:, columns]
        x = inequality.moved_inside(x)
        reach = (1 / size) ** self.starts.random(len(x), 1) * (0.5 + self.starts.random(len(x), 4))
        suspects = []
        for part in torch.arange(len(x)).split(chunk_size(x)):
            points = inequality.points(x[part], reach[part].clamp(max=1))
            (result,) = differences(self.probe, [inequality], [points], self._scores)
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

    def _keep_swept(self, number: int, swept: Sweep) -> None:
        inequality = self.inequalities[number]
        values = swept.values
        if (column := inequality.columns[0]) in self.probe.domain.integers:
            values = inequality.domain.nearest(column, values.round())
        slack, places = inequality.worst_along(values, swept.outputs)
        for row in self._worst(number, slack):
            points = swept.rows[row].repeat(inequality.n_points, 1)
            points[:, column] = values[row, places[row]]
            self.findings.confirm(number, points)

    def _keep_worst(self, number: int, result: Differences, count: int = KEPT) -> None:
        for row in self._worst(number, result.slack)[:count]:
            self.findings.confirm(number, result.points[row])

    def _worst(self, number: int, slack: Tensor) -> list[int]:
        """The places of the largest violations, if they are large enough to be kept."""
        least, places = slack.nan_to_num(0).topk(min(KEPT, len(slack)), largest=False)
        return places[-least > self.findings.floor(number)].tolist()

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
            with suppress(RuntimeError):  # The module has no gradient.
                yield descend(self.probe, points, which, steps, sizes)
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
        slopes, results = local_slopes(self.probe, points, which, steps, self._scores)
        for number, result in results.items():
            self._keep_worst(number, result, 1)
        return slopes
