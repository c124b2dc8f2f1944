"""The search for counterexamples."""

import time
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from monoreg.checks.rounding import default_tolerance
from monoreg.checks.search.sweeps import chunk_size, grid, sweep, worst_falls
from monoreg.checks.verdict import Counterexample
from monoreg.probing.probe import Probe
from monoreg.probing.slopes import descend, segments

_GRIDS = ((1024, 9), (128, 65), (16, 513), (1, 16385))  # Rows, and values along each.
_CORNERS, _COUNTED_UP_TO = 4096, 16
_KEPT = 4  # Counterexamples for each claim.
_LOCAL_STARTS, _LOCAL_STEPS, _ZOOMS = 256, 24, 8


class OutOfTime(Exception):
    """The audit's budget is spent."""


class Search:
    """Looks for two rows on which the model goes the wrong way, and keeps them in `found`.

    Every try is a sweep along one feature, so the methods differ only in which rows they sweep
    and where. What is tried depends on the seed alone, unless the time runs out.
    """

    def __init__(
        self, probe: Probe, data: Tensor | None, seed: int, tolerance: float | None, deadline: float
    ) -> None:
        self.probe, self.claims, self.domain = probe, probe.claims, probe.domain
        self.generator, self.deadline = torch.Generator().manual_seed(seed), deadline
        self.data = data
        self.found: dict[int, list[Counterexample]] = {k: [] for k in range(len(self.claims))}
        self.calls, self.saw_nan, self._chunk = 0, False, 32
        self.sample = self.starts(32)
        scores = probe(self.sample)
        self.tolerance = default_tolerance(scores)
        if tolerance is not None:
            self.tolerance = torch.full_like(self.tolerance, tolerance)
        self._fixed_tolerance = tolerance is not None

    @property
    def counterexamples(self) -> tuple[Counterexample, ...]:
        """Worst first."""
        return tuple(
            sorted((c for each in self.found.values() for c in each), key=lambda c: -c.drop)
        )

    def coarse(self) -> None:
        """A few coarse sweeps, which settle most models that are far from monotone."""
        rows = self.starts(64)
        for claim in self.found:
            self._sweep(claim, rows, self._values(claim, len(rows), 9))

    glance = coarse

    def round(self, number: int) -> None:
        """Sweeps from coarse to fine, zooms in on the flattest steps, then a local search."""
        corners = self._weight_corners() if number == 0 else self.sample[:0]
        plain, starts = self._corners(number), []
        for claim in self.found:
            self._sweep(claim, plain, self._values(claim, len(plain), 4))
            for count, size in _GRIDS:
                rows = self.starts(count)
                rows = torch.cat([rows, corners]) if size == _GRIDS[0][1] else rows
                size = (size - 1) * min(number + 1, 16) + 1 if count == 1 else size
                starts.append(self._zoom(claim, rows, self._values(claim, len(rows), size)))
        points, claims = (torch.cat(side) for side in zip(*starts, strict=True))
        self._local_search(points, claims)

    def across(self, claim: int, low: Tensor, high: Tensor) -> None:
        """Sweeps through the middle of each of some boxes."""
        rows = self.domain.clip(((low + high) / 2).to(self.probe.like))
        column = self.claims.column[claim]
        self._sweep(claim, rows, self._between(claim, low[:, column], high[:, column], 3))

    def starts(self, count: int) -> Tensor:
        """Rows of the data, points on faces and corners of the box, and uniform points."""
        like, generator = self.probe.like, self.generator
        kinds = [self.domain.edgy(count, generator, like=like)]
        kinds.append(self.domain.uniform(count // 2 + 1, generator, like=like))
        if self.data is not None:
            picks = torch.randperm(len(self.data), generator=generator)[:count]
            kinds.append(self.domain.clip(self.data[picks].to(like)))
        rows = torch.cat(kinds)
        return rows[torch.randperm(len(rows), generator=generator)[:count]]

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def _scores(self, points: Tensor) -> Tensor:
        """Calls the model on pieces that grow while it is quick, so that the budget is kept."""
        parts, done = [], 0
        while done < len(points):
            self.check_time()
            started, part = time.monotonic(), points[done : done + self._chunk]
            parts.append(self.probe(part))
            if len(part) == self._chunk and time.monotonic() - started < 0.1:
                self._chunk = min(4 * self._chunk, chunk_size(points))
            done += len(part)
        scores = torch.cat(parts)
        self.calls += len(points)
        self.saw_nan |= not scores.isfinite().all()
        return scores

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator).to(self.probe.like)

    def _corners(self, number: int) -> Tensor:
        """The next corners in binary order or, if there are too many to visit, some at random."""
        width = len(self.domain)
        if width > _COUNTED_UP_TO:
            return self._corners_at(self._random(_CORNERS // 4, width) < 0.5)
        codes = number * _CORNERS + torch.arange(min(_CORNERS, 2**width))
        return self._corners_at((codes[:, None] >> torch.arange(width)) % 2 == 1)

    def _corners_at(self, upper: Tensor) -> Tensor:
        low, high = (end.to(self.probe.like) for end in (self.domain.low, self.domain.high))
        return self.domain.snap(torch.where(upper.to(low.device), high, low))

    def _weight_corners(self) -> Tensor:
        """The two extreme corners, and those that drive a unit of a first layer furthest."""
        like, width = self.probe.like, len(self.domain)
        stored = *self.probe.parameters, *self.probe.buffers
        fitting = [t for t in stored if t.shape[-1:] == (width,) and not t.is_sparse]
        signs = torch.cat(
            [like.new_ones(1, width), *(t.reshape(-1, width).to(like) for t in fitting)]
        )
        return self._corners_at(torch.cat([signs[:512] > 0, signs[:512] < 0]))

    def _values(self, claim: int, count: int, size: int) -> Tensor:
        """(count, size) ascending values: an even grid, with each row's inner values shifted."""
        values = grid(self.claims, claim, size, self.probe.like).repeat(count, 1)
        if not self.claims.discrete[claim]:
            values[:, 1:-1] += (self._random(count, 1) - 0.5) * (values[0, 1] - values[0, 0])
        return values

    def _between(self, claim: int, start: Tensor, end: Tensor, size: int) -> Tensor:
        """(rows, size) values of the claim's feature that the domain allows, from start to end."""
        column, like = int(self.claims.column[claim]), self.probe.like
        shares = torch.linspace(0, 1, size).to(like)
        values = torch.lerp(start[:, None].to(like), end[:, None].to(like), shares)
        return self.domain.nearest(column, values)

    def _sweep(self, claim: int, rows: Tensor, values: Tensor) -> Tensor:
        """The signed outputs along each row. Keeps the worst falls that are confirmed."""
        outputs = sweep(self._scores, self.claims, claim, rows, values)
        score = self.claims.score[claim]
        falls, starts, ends = worst_falls(outputs)
        kept = self.found[claim]
        floor = max(float(self.tolerance[score]), kept[-1].drop if len(kept) == _KEPT else 0)
        for row in falls.topk(min(_KEPT, len(falls))).indices.tolist():
            if falls[row] > floor:
                pair = rows[row].repeat(2, 1)
                pair[:, self.claims.column[claim]] = values[row, [int(starts[row]), int(ends[row])]]
                self._keep(claim, pair)
        return outputs

    def _keep(self, claim: int, pair: Tensor) -> None:
        """Keeps a pair if the model, called on each row alone and then again, confirms it."""
        column, score = int(self.claims.column[claim]), self.claims.score[claim]
        feature, direction, output = self.claims.listed[claim]
        first, again = (torch.cat([self.probe(row[None]) for row in pair]) for _ in range(2))
        limit = self.tolerance[score]
        if not self._fixed_tolerance:
            limit = limit.maximum(default_tolerance(first)[score])
        exact = self.probe.precisely(self.probe, pair)
        trials = [first, again] if exact is None else [first, again, exact]
        falls = torch.stack([direction * (t[0, score] - t[1, score]).double() for t in trials])
        steady = (first - again)[:, score].abs().max() <= limit
        if not (steady and (falls > limit).all() and pair[0, column] < pair[1, column]):
            return
        before, after = (pair.float() if pair.dtype == torch.bfloat16 else pair).cpu().numpy()
        values, outputs = tuple(pair[:, column].tolist()), tuple(first[:, score].tolist())
        kept = [c for c in self.found[claim] if (c.values, c.outputs) != (values, outputs)]
        kept.append(Counterexample(before, after, feature, values, outputs, output))
        self.found[claim] = sorted(kept, key=lambda c: -c.drop)[:_KEPT]

    def _zoom(self, claim: int, rows: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Sweeps, then looks ever closer at the steps that rise least or lag their neighbours.

        Returns the middles of those steps, and the claim, as starts for the local search.
        """
        outputs = self._sweep(claim, rows, values)
        count = max(2, _LOCAL_STARTS // (2 * len(_GRIDS) * len(self.claims)))
        for _ in range(_ZOOMS):
            row, step = _lowest_steps(outputs, values, count)
            rows, start, end = rows[row], values[row, step], values[row, step + 1]
            if self.found[claim]:
                break
            values = self._between(claim, start, end, 9)
            outputs = self._sweep(claim, rows, values)
        rows[:, self.claims.column[claim]] = (start + end) / 2
        return self.domain.snap(rows), torch.full((len(rows),), claim, device=rows.device)

    def _local_search(self, points: Tensor, claim: Tensor) -> None:
        """Lowers a finite difference over ever shorter segments, by gradient and by chance."""
        if any(self.found.values()):
            return
        for step in torch.logspace(-0.5, -2.5, _LOCAL_STEPS).tolist():
            best = self._slopes(points, claim, step)
            for moved in self._moves(points, claim, step, best):
                slopes = self._slopes(moved, claim, step)
                points = torch.where((slopes <= best)[:, None], moved, points)
                best = torch.fmin(best, slopes)
        for each in claim.unique().tolist():
            rows = points[claim == each]
            self._sweep(each, rows, self._values(each, len(rows), 129))

    def _moves(
        self, points: Tensor, claim: Tensor, step: float, slopes: Tensor
    ) -> Iterator[Tensor]:
        sizes = 0.5 * 0.01 ** self._random(len(points))
        if self.probe.modules:
            with suppress(RuntimeError):  # The module has no gradient.
                yield descend(self.probe, points, claim, torch.tensor(step).to(points), sizes)
        changed = self._random(*points.shape) < sizes[:, None] + 1 / len(self.domain)
        yield torch.where(changed, self.starts(len(points)), points)
        noise = (2 * self._random(*points.shape) - 1) * sizes[:, None] * self.domain.span.to(points)
        yield self.domain.clip(points + noise)
        same_claim = slopes.nan_to_num(torch.inf).where(claim[:, None] == claim, torch.inf)
        best = points[same_claim.argmin(1)]  # Half of the points borrow features from the best.
        borrowed = self._random(*points.shape) < 2 * self._random(len(points), 1) - 1
        yield self.domain.clip(torch.where(borrowed, best + noise / 4, points))

    def _slopes(self, points: Tensor, claim: Tensor, step: float) -> Tensor:
        """Slopes over short segments. A segment that falls is checked and kept."""
        claims = self.claims
        column, score = (t.to(claim.device)[claim, None] for t in (claims.column, claims.score))
        ends = segments(claims, points, claim, step)
        before, after = self._scores(torch.cat(ends)).chunk(2)
        rise = (after - before).gather(1, score)[:, 0] * claims.direction.to(after)[claim]
        values = torch.cat([end.gather(1, column) for end in ends], 1)
        if rise[worst := int(rise.nan_to_num(0).argmin())] < 0:
            self._sweep(int(claim[worst]), points[worst, None], values[worst, None])
        return rise * claims.factor.abs().to(rise)[claim] / values.diff()[:, 0]


def _lowest_steps(outputs: Tensor, values: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The row and place of the `count` flattest steps, and of the `count` deepest dips."""
    slopes = (outputs.diff().double() / values.diff()).nan_to_num(torch.inf)
    padded = torch.cat([slopes[:, :1], slopes, slopes[:, -1:]], 1)
    dips = (slopes - torch.minimum(padded[:, :-2], padded[:, 2:])).nan_to_num(0)
    picks = []
    for measure in (slopes, dips):
        lowest, step = measure.min(1) if len(measure) >= count else (measure.flatten(), None)
        chosen = lowest.topk(min(count, len(lowest)), largest=False).indices
        picks.append(chosen if step is None else chosen * slopes.shape[1] + step[chosen])
    flat = torch.cat(picks).unique()
    return flat // slopes.shape[1], flat % slopes.shape[1]
