"""Decides which points violate which constraints, and by how much."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from monoreg.checks.rounding import RELATIVE, Tolerance
from monoreg.checks.search.sweeps import can_sweep, grid, outputs_across, quantiles, sweep, zoom
from monoreg.errors import InputError
from monoreg.probing.differences import differences
from monoreg.probing.failures import is_autograd_failure
from monoreg.probing.probe import Probe
from monoreg.probing.slopes import Slopes

MODULE_CHUNK = 2048
_SWEEP = 32  # Evenly spaced values, and as many quantiles.
_SAMPLE = 256
_ZOOMS, _JUMPS = 5, 8  # Five zooms narrow a jump to a millionth of the range.
_WIDE_REACHES = (0.1, 0.3, 1.0)
_BORDERLINE = 1e3  # Up to this many tolerances, a module is measured again in float64.
_ONE_SIDED_STEPS = (1e-3, 1e-6)  # Of the range. The short one serves a column with a long tail.
_CHECKING_STEP = 2e-3  # Of the range, for the differences that a gradient is compared with.


class Violations:
    """Measures how far each point is from keeping each of `claims.every`.

    A module's directions are judged by its gradient, and its other shapes by differences around
    the point. Sweeps take over for a black box, and where a gradient misses what the outputs do.

    Args:
        sample: points on which to choose the tolerance and the methods; uniform ones first.
        data: sets of rows, whose quantiles the sweeps follow.
        sweep_values: further values for the sweeps along some columns.
    """

    def __init__(
        self,
        probe: Probe,
        sample: Tensor,
        data: list[Tensor],
        tolerance: float | None,
        sweep_values: Mapping[int, Sequence[float]],
    ) -> None:
        self.probe, self.claims, self.inequalities = probe, probe.claims, probe.claims.every
        self.sample_scores = self._scores(sample)
        # A module's shapes need no wider tolerance, since float64 settles its borderline points.
        self.tolerance = Tolerance(
            probe, sample, self.sample_scores, tolerance, widens_shapes=not probe.modules
        )
        self._sweep_values: dict[int, Tensor] = {}
        self._by_sweep = self._plan_sweeps(sample, data, sweep_values)
        others = [k for k in range(len(self.inequalities)) if k not in self._by_sweep]
        self._by_gradient = [k for k in others if k < len(self.claims)]
        self._by_differences = [k for k in others if k >= len(self.claims)]

    @property
    def methods(self) -> list[str]:
        """The names of the methods in use."""
        used = self._by_gradient, self._by_differences, self._by_sweep
        names = "gradient", "differences", "sweep"
        return [name for name, numbers in zip(names, used, strict=True) if numbers]

    @property
    def sweeps_all(self) -> bool:
        """Whether `at` gives the same as `along`."""
        return len(self._by_sweep) == len(self._sweep_values)

    def at(self, points: Tensor, are_real_rows: bool) -> Tensor:
        """(points, inequalities): the size of each violation by the methods in use, or 0."""
        self._scores(points)  # Refuses NaN, which would pass for no violation.
        sizes = self._measure(points, [*self._by_sweep, *self._by_differences], self._by_sweep)
        if self._by_gradient:
            sizes[:, self._by_gradient] = self._wrong_slopes(points, are_real_rows)
        return sizes

    def along(self, points: Tensor) -> Tensor:
        """(points, inequalities): the largest violation in a sweep of each row, or 0."""
        return self._measure(points, range(len(self.inequalities)), list(self._sweep_values))

    def _measure(self, points: Tensor, numbers: Sequence[int], swept: list[int]) -> Tensor:
        sizes = points.new_zeros(len(points), len(self.inequalities), dtype=torch.float64)
        for number in numbers:
            applies = self.inequalities[number].applies(points)
            if applies.any():
                measure = self._swept_excess if number in swept else self._local_excess
                sizes[applies, number] = self._beyond_rounding(number, measure, points[applies])
        return sizes

    def _beyond_rounding(
        self, number: int, measure: Callable[[int, Tensor], Tensor], points: Tensor
    ) -> Tensor:
        """The violations that exceed their rows' tolerances. `measure` gives both, stacked."""
        sizes, limits = measure(number, points)
        widest = self.tolerance.widest(self.inequalities[number])
        is_close = (sizes > limits) & (sizes < _BORDERLINE * limits.clamp(min=widest))
        if is_close.any():
            exact = self.probe.precisely(partial(measure, number), points[is_close])
            if exact is not None:
                sizes[is_close] = exact[0]
        return sizes.where(sizes > limits, 0)

    def _swept_excess(self, number: int, x: Tensor) -> Tensor:
        inequality, column = self.inequalities[number], self.inequalities[number].columns[0]
        values = self._sweep_values[number].to(x).expand(len(x), -1)
        if column not in inequality.domain.discrete or values.shape[1] >= _SWEEP:
            values = torch.cat([values, x[:, column, None]], 1).sort(1).values
        _, values, outputs = sweep(self.probe, inequality, x, values, self._scores)
        slack = inequality.worst_along(values, outputs)[0]
        return torch.stack([-slack, self.tolerance.of_rows(inequality, outputs)])

    def _local_excess(self, number: int, x: Tensor) -> Tensor:
        probe, inequality = self.probe, self.inequalities[number]
        reaches = set(inequality.local_reaches)
        if not probe.modules and inequality.n_points > 1:  # It may be flat between steps.
            reaches.update(_WIDE_REACHES)
        results = []
        for reach in reaches:
            points = inequality.points(x, x.new_full((len(x), 4), reach))
            if not probe.modules:
                points = probe.written(points.flatten(0, 1)).view(points.shape)
            results += differences(probe, [inequality], [points], self._scores)
        sizes = -torch.stack([each.slack for each in results]).amin(0).double()
        outputs = torch.cat([each.outputs for each in results], 1)
        limits = self.tolerance.of_rows(inequality, outputs)
        is_small = (sizes > limits) & (sizes <= self.tolerance.widest(inequality))
        if is_small.any() and inequality.columns:
            across = outputs_across(probe, inequality, x[is_small])
            limits[is_small] = self.tolerance.of_rows(inequality, across)
        return torch.stack([sizes, limits])

    def _wrong_slopes(self, points: Tensor, are_real_rows: bool) -> Tensor:
        """(points, claims by gradient): each slope that goes the wrong way beyond rounding."""
        sizes = self._gradient_excess(points)
        is_doubtful = self._may_be_no_slope(points, sizes, are_real_rows)
        sizes = sizes.masked_fill(is_doubtful, 0)
        usual = self._usual_slope_limits()
        is_close = ((sizes > 0) & (sizes < _BORDERLINE * usual)).any(1)
        is_exact = self.probe.dtype == torch.float64
        if is_close.any():
            exact = self.probe.precisely(self._gradient_excess, points[is_close])
            if exact is not None:
                sizes[is_close], is_exact = exact.masked_fill(is_doubtful[is_close], 0), True
        limits = usual.repeat(len(points), 1)
        for place in ((sizes > 0) & (sizes <= usual)).any(0).nonzero()[:, 0].tolist():
            number, is_small = self._by_gradient[place], sizes[:, place] <= usual[place]
            is_small &= sizes[:, place] > 0
            inequality, by_autograd = self.inequalities[number], not self.claims.discrete[number]
            outputs = outputs_across(self.probe, inequality, points[is_small])
            limit = self.tolerance.of_slopes if is_exact and by_autograd else self.tolerance.of_rows
            limits[is_small, place] = limit(inequality, outputs)
        sizes = sizes.where(sizes > limits, 0)
        if is_doubtful.any():
            rows = is_doubtful.any(1)
            measure = partial(self._one_sided_excess, is_doubtful[rows])
            exact = self.probe.precisely(measure, points[rows])
            sizes[rows] += measure(points[rows]) if exact is None else exact
        return sizes

    def _gradient_excess(self, points: Tensor) -> Tensor:
        slopes = Slopes(self.probe, points, by_differences=self.claims.discrete)
        return -slopes.values()[:, self._by_gradient].double()

    def _usual_slope_limits(self) -> Tensor:
        """For each claim by gradient, the tolerance of the whole sample."""
        tolerance, score = self.tolerance, self.claims.score[self._by_gradient]
        if tolerance.given is not None:
            return tolerance.overall[score]
        is_discrete = self.claims.discrete[self._by_gradient]
        return tolerance.overall[score].where(is_discrete, RELATIVE * tolerance.spread[score])

    def _may_be_no_slope(self, points: Tensor, gradients: Tensor, are_real_rows: bool) -> Tensor:
        """Where autograd's answer may be a mere convention, as at the kink of `abs` or `relu`.

        Real rows gather at 0 and at the ends of a range, where kinks are. A uniform point does not.
        """
        is_doubtful = ~gradients.isfinite()
        if are_real_rows:
            domain, columns = self.claims.domain, self.claims.column[self._by_gradient]
            values = points[:, columns]
            low, high = domain.low[columns].to(values), domain.high[columns].to(values)
            is_doubtful |= (gradients == 0) | (values == 0) | (values <= low) | (values >= high)
        return is_doubtful & ~self.claims.discrete[self._by_gradient]

    def _one_sided_excess(self, wanted: Tensor, points: Tensor) -> Tensor:
        """How steeply the output goes the wrong way as the feature rises a little, or 0.

        At the top of its range, the step ends at the row. `wanted` marks (points, claims).
        """
        sizes = torch.zeros_like(wanted, dtype=torch.float64)
        for place in wanted.any(0).nonzero()[:, 0].tolist():
            inequality, rows = self.inequalities[self._by_gradient[place]], wanted[:, place]
            x, column = points[rows], inequality.columns[0]
            is_at_top = x[:, column] >= inequality.domain.high[column].to(self.probe.like)
            sides = torch.stack([is_at_top, ~is_at_top] * 2, 1).to(x)
            for step in _ONE_SIDED_STEPS:
                pairs = inequality.points(x, step * sides)
                (result,) = differences(self.probe, [inequality], [pairs], self._scores)
                noise = self.tolerance.rounding_of(inequality.score, result.outputs[:, 0])
                least_slope = self.tolerance.of_slopes(inequality, result.outputs)
                is_wrong = (-result.slack > noise) & (-result.slope > least_slope)
                sizes[rows, place] = sizes[rows, place].maximum(-result.slope.where(is_wrong, 0))
        return sizes

    def _plan_sweeps(
        self, sample: Tensor, data: list[Tensor], further: Mapping[int, Sequence[float]]
    ) -> list[int]:
        """Chooses the values of each sweep, and returns the inequalities that need theirs."""
        misled = self._misleading_gradients(sample[:_SAMPLE])
        shares, needed = torch.linspace(0, 1, _SWEEP).to(sample), []
        for number, inequality in enumerate(self.inequalities):
            if not can_sweep(inequality):
                continue
            column, is_direction = inequality.columns[0], number < len(self.claims)
            parts = [grid(inequality, _SWEEP, sample)]
            parts += [quantiles(inequality, rows, shares) for rows in data]
            given = torch.tensor(list(further.get(column, ())), dtype=sample.dtype)
            values = torch.cat([*parts, inequality.domain.nearest(column, given)]).unique()
            jumps = values[:0]
            if is_direction and (misled is None or not self.claims.discrete[number]):
                jumps = self._jumps(number, sample, values, has_gradient=misled is not None)
            self._sweep_values[number] = torch.cat([values, jumps]).unique()
            if is_direction:
                needs_sweep = misled is None or misled[number] or len(jumps) > 0
            else:
                needs_sweep = not self.probe.modules
            if needs_sweep:
                needed.append(number)
        return needed

    def _misleading_gradients(self, x: Tensor) -> list[bool] | None:
        """For each direction, whether differences contradict autograd. None if there is none."""
        if not self.probe.modules or not len(self.claims):
            return None
        try:
            slopes = Slopes(self.probe, x)
            given = slopes.values()
        except RuntimeError as error:
            if not is_autograd_failure(error):
                raise
            return None
        seen = Slopes(self.probe, x, step=_CHECKING_STEP).values()
        outputs = self.sample_scores[: len(x)]
        noise = [self.tolerance.noise(k, column) for k, column in enumerate(outputs.unbind(1))]
        limits = 2 / _CHECKING_STEP * torch.stack(noise, 1)[:, self.claims.score]
        missed = (seen < -limits) & (given >= 0)
        # Next to a turning point the two disagree anyway, so a few misses do not count.
        misled = (missed.sum(0) > 2 + (given < 0).sum(0) / 2).cpu() | slopes.by_differences
        return (misled & ~self.claims.discrete).tolist()

    def _jumps(self, number: int, sample: Tensor, values: Tensor, has_gradient: bool) -> Tensor:
        """The values on both sides of some wrong-way jumps, which no gradient shows."""
        probe, inequality = self.probe, self.inequalities[number]
        count = max(2, min(64, 512 // len(self.inequalities)))
        rows = sample[:: len(sample) // count]
        coarse = sweep(probe, inequality, rows, values.expand(len(rows), -1), self._scores)
        *_, last = islice(zoom(probe, inequality, coarse, _JUMPS, self._scores), _ZOOMS)
        falls, step = (-inequality.signs[0] * last.outputs.double().diff()).max(1)
        ends = last.values.gather(1, torch.stack([step, step + 1], 1))
        # Zooming seeks out the worst of the rounding, so a jump must stand well clear of it.
        is_jump = falls > 30 * self.tolerance.of_rows(inequality, last.outputs)
        if has_gradient and is_jump.any():
            points = last.rows.repeat_interleave(2, 0)
            points[:, inequality.columns[0]] = ends.flatten()
            steepest = -Slopes(probe, points).values()[:, number].view(-1, 2).amin(1)
            is_jump &= falls > 2 * steepest * ends.diff()[:, 0] / inequality.spans[0]
        return ends[is_jump].flatten()

    def _scores(self, points: Tensor) -> Tensor:
        if self.probe.modules:
            scores = torch.cat([self.probe(part) for part in points.split(MODULE_CHUNK)])
        else:  # A module's gradient is taken between whole numbers, but nothing else goes there.
            points = self.probe.written(points)
            scores = self.probe(points)
        if not scores.isfinite().all():
            row = points[~scores.isfinite().all(1)][0, : len(self.probe.domain)].tolist()
            raise InputError(
                f"The model gives NaN or infinity at {row[:12]}, so it has no slope there. "
                "Check its weights and the domain."
            )
        return scores
