"""Decides which points violate which constraints."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from monoreg.checks.rounding import RELATIVE, default_tolerance, spread
from monoreg.checks.search.sweeps import grid, quantiles, sweep, zoom
from monoreg.errors import InputError
from monoreg.probing.differences import differences
from monoreg.probing.probe import Probe
from monoreg.probing.slopes import Slopes

MODULE_CHUNK = 2048
_SWEEP = 32  # Evenly spaced values, and as many quantiles.
_SAMPLE = 256
_ZOOMS, _JUMPS = 5, 8
_WIDE_REACHES = (0.1, 0.3, 1.0)


class Violations:
    """`violations(points)` marks, for each point, which of `claims.every` it violates.

    A module's directions are judged by its gradient, and its other shapes by differences around
    the point. Sweeps take over for a black box, and where a gradient misses what the outputs do.

    Args:
        sample: points on which to choose the tolerance and the methods; uniform ones first.
        data: sets of rows, whose quantiles the sweeps follow.
    """

    def __init__(
        self, probe: Probe, sample: Tensor, data: list[Tensor], tolerance: float | None
    ) -> None:
        self.probe, self.claims, self.inequalities = probe, probe.claims, probe.claims.every
        scores, outputs = self._scores(sample), [each.score for each in self.inequalities]
        self.limit = default_tolerance(scores)[outputs]
        if not probe.modules:  # A module's borderline points are measured again in float64.
            self.limit *= torch.tensor([each.rounding_factor for each in self.inequalities])
        self.slope_limit = torch.where(
            self.claims.discrete.to(sample.device),
            self.limit[: len(self.claims)],
            RELATIVE * spread(scores)[self.claims.score],
        )
        if tolerance is not None:
            self.limit.fill_(tolerance)
            self.slope_limit.fill_(tolerance)
        self._swept: dict[int, Tensor] = {}  # The values to sweep, for inequalities that need it.
        self._choose_sweeps(sample, data)
        self._by_gradient = [k for k in range(len(self.claims)) if k not in self._swept]
        shapes = range(len(self.claims), len(self.inequalities))
        self._by_differences = [k for k in shapes if k not in self._swept]

    @property
    def methods(self) -> list[str]:
        """The names of the methods in use."""
        used = self._by_gradient, self._by_differences, self._swept
        names = "gradient", "differences", "sweep"
        return [name for name, numbers in zip(names, used, strict=True) if numbers]

    def __call__(self, points: Tensor) -> Tensor:
        self._scores(points)
        wrong = points.new_zeros(len(points), len(self.inequalities), dtype=torch.bool)
        if self._by_gradient:
            limit = self.slope_limit[self._by_gradient]
            wrong[:, self._by_gradient] = self._beyond(self._gradient_excess, points, limit)
        for number in (*self._swept, *self._by_differences):
            excess = self._swept_excess if number in self._swept else self._local_excess
            applies = self.inequalities[number].applies(points)
            if applies.any():
                limit = self.limit[number, None]
                beyond = self._beyond(partial(excess, number), points[applies], limit)
                wrong[applies, number] = beyond[:, 0]
        return wrong

    def _beyond(self, measure: Callable[[Tensor], Tensor], points: Tensor, limit: Tensor) -> Tensor:
        """Where `measure` exceeds the limit. Borderline points are measured again in float64."""
        sizes = measure(points).double()
        close = ((sizes > limit) & (sizes < 1e3 * limit)).any(1)
        if close.any() and (exact := self.probe.precisely(measure, points[close])) is not None:
            sizes[close] = exact.double()
        return ~(sizes <= limit)

    def _gradient_excess(self, points: Tensor) -> Tensor:
        return -Slopes(self.probe, points).values()[:, self._by_gradient]

    def _local_excess(self, number: int, x: Tensor) -> Tensor:
        inequality = self.inequalities[number]
        reaches = {*inequality.local_reaches, *(() if self.probe.modules else _WIDE_REACHES)}
        slacks = []
        for reach in reaches:
            points = inequality.points(x, x.new_full((len(x), 4), reach))
            slacks.append(differences(self.probe, [inequality], [points], self._scores)[0].slack)
        return -torch.stack(slacks).amin(0)[:, None]

    def _swept_excess(self, number: int, x: Tensor) -> Tensor:
        inequality = self.inequalities[number]
        values = self._swept[number].to(x).expand(len(x), -1)
        if inequality.columns[0] not in inequality.domain.discrete or values.shape[1] >= _SWEEP:
            values = torch.cat([values, x[:, inequality.columns[0], None]], 1).sort(1).values
        _, values, outputs = sweep(self._scores, inequality, x, values)
        return -inequality.worst_along(values, outputs)[0][:, None]

    def _choose_sweeps(self, sample: Tensor, data: list[Tensor]) -> None:
        slopes, misled = self._sample_slopes(sample[:_SAMPLE])
        shares = torch.linspace(0, 1, _SWEEP).to(sample)
        for number, inequality in enumerate(self.inequalities):
            is_claim = number < len(self.claims)
            if len(inequality.columns) > 1 or (self.probe.modules and not is_claim):
                continue
            values = [grid(inequality, _SWEEP, sample)]
            values += [quantiles(inequality, rows, shares) for rows in data]
            values = [torch.cat(values).unique()]
            if is_claim and not (slopes and self.claims.discrete[number]):
                values.append(self._jumps(number, sample, values[0], slopes))
            if not slopes or misled[number] or any(map(len, values[1:])):
                self._swept[number] = torch.cat(values).unique()

    def _sample_slopes(self, x: Tensor) -> tuple[bool, list[bool]]:
        """Whether autograd works and, for each direction, whether differences contradict it."""
        if not self.probe.modules or not len(self.claims):
            return False, []
        try:
            slopes = Slopes(self.probe, x)
            given = slopes.values()
        except RuntimeError:
            return False, []
        seen = Slopes(self.probe, x, step=2e-3).values()
        missed = (seen < -1e3 * self.limit[: len(self.claims)]) & (given >= 0)
        misled = (missed.sum(0) > 2 + (given < 0).sum(0) / 2).cpu() | slopes.by_differences
        return True, (misled & ~self.claims.discrete).tolist()

    def _jumps(self, number: int, sample: Tensor, values: Tensor, has_slopes: bool) -> Tensor:
        """The values on both sides of some wrong-way jumps, which no gradient shows."""
        inequality, column = self.inequalities[number], self.inequalities[number].columns[0]
        rows = sample[:: len(sample) // max(2, min(64, 512 // len(self.inequalities)))]
        coarse = sweep(self._scores, inequality, rows, values.expand(len(rows), -1))
        *_, last = islice(zoom(self._scores, inequality, coarse, _JUMPS), _ZOOMS)
        falls, step = (-inequality.signs[0] * last.outputs.double().diff()).max(1)
        ends = last.values.gather(1, torch.stack([step, step + 1], 1))
        jumps = falls > 30 * self.limit[number]
        if has_slopes and jumps.any():
            points = last.rows.repeat_interleave(2, 0)
            points[:, column] = ends.flatten()
            steepest = -Slopes(self.probe, points).values()[:, number].view(-1, 2).amin(1)
            jumps &= falls > 2 * steepest * ends.diff()[:, 0] / inequality.spans[0]
        return ends[jumps].flatten()

    def _scores(self, points: Tensor) -> Tensor:
        parts = points.split(MODULE_CHUNK) if self.probe.modules else [points]
        scores = torch.cat([self.probe(part) for part in parts])
        if not scores.isfinite().all():
            row = points[~scores.isfinite().all(1)][0, : len(self.probe.domain)].tolist()
            raise InputError(
                f"The model gives NaN or infinity at {row[:12]}, so it has no slope there. "
                "Check its weights and the domain."
            )
        return scores
