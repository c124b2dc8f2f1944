"""How far an output may move the wrong way before rounding no longer explains it.

One limit for a whole domain would be set by its largest outputs, and behind a log link those can
be millions of times a real row's. So each row is judged by its own outputs along the feature.
"""

from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError
from monoreg.probing.probe import Probe
from monoreg.spec.inequalities import Inequality

Array = TypeVar("Array", np.ndarray, Tensor)

RELATIVE = 1e-6  # Of a spread: about ten roundings in float32.
_ULPS_OF_A_RESULT = 4
_ULPS_OF_A_COMPUTATION = 16  # A link such as exp magnifies the rounding of what comes before it.
_FLOAT32 = torch.finfo(torch.float32).eps
_FLOAT64 = 1e-11  # Far above its last place, since a column such as a timestamp cancels digits.
_JITTER_STEP = 1e-6  # Of each range. A smooth model is straight at this scale, to about 1e-12.
_JITTER_OF_FLOAT32 = 5e-9  # A tenth of the least step of float32.


class Tolerance:
    """The largest violation to put down to rounding, for each row of one model.

    Args:
        sample, scores: some points of the domain, and the model's (points, outputs) scores there.
        given: the user's own tolerance, which then holds for every row.
        widens_shapes: whether to apply each inequality's `rounding_factor`.

    Attributes:
        overall: for each output, the tolerance of the whole sample taken as one row.
        spread: the range of each output over the sample.
    """

    def __init__(
        self,
        probe: Probe,
        sample: Tensor,
        scores: Tensor,
        given: float | None,
        widens_shapes: bool = True,
    ) -> None:
        self.given, self.widens_shapes, self._dtype = given, widens_shapes, scores.dtype
        self.overall, self._unit = default_tolerance(scores), _unit_of(scores)
        if given is not None:
            self.overall = torch.full_like(self.overall, given)
        scores = scores.double().nan_to_num(0, 0, 0)
        self.spread = spread(scores)
        # Where outputs have both signs, one near 0 is the difference of terms of about this size.
        self._cancelled = scores.amax(0).minimum(-scores.amin(0)).relu()
        self._typical = scores.abs().quantile(0.1, dim=0)
        self._precision = self._unit
        if self._unit < _FLOAT32:
            is_coarser = given is None and self._hides_float32(probe, sample)
            self._precision = _FLOAT32 if is_coarser else _FLOAT64
            if is_coarser:  # Its last place is then that of a model that returns float32.
                self.overall = self.overall + _ULPS_OF_A_RESULT * _FLOAT32 * scores.abs().amax(0)

    def widest(self, inequality: Inequality) -> float:
        """The tolerance of the whole sample, which few rows exceed."""
        return self._factor(inequality) * float(self.overall[inequality.score])

    def of_rows(self, inequality: Inequality, outputs: Tensor) -> Tensor:
        """For each row, from its (rows, values) outputs along the inequality's features.

        Outputs from only a part of the range give a lower bound.
        """
        if self.given is not None:
            return torch.full_like(outputs[:, 0], self.given, dtype=torch.float64)
        size, moves = _sizes_and_spreads(outputs)
        if not inequality.columns:  # No sweep shows the scale of an output near its bound.
            size = size + self._typical[inequality.score]
        own = RELATIVE * moves + _ULPS_OF_A_RESULT * self._unit * size
        return self._factor(inequality) * own.maximum(self.noise(inequality.score, size))

    def of_slopes(self, inequality: Inequality, outputs: Tensor) -> Tensor:
        """`of_rows` for a gradient in float64, which the rounding of the outputs does not touch.

        A slope counts once it would move the output by its last place over the whole range.
        """
        if self.given is not None:
            return self.of_rows(inequality, outputs)
        size, moves = _sizes_and_spreads(outputs)
        return RELATIVE * moves + self._precision * (size + self._cancelled[inequality.score])

    def noise(self, score: int, outputs: Tensor) -> Tensor:
        """How far rounding may have moved each of some values of one output, at most `overall`."""
        sizes = outputs.double().abs() + self._cancelled[score]
        noise = _ULPS_OF_A_COMPUTATION * self._precision * sizes
        return noise.clamp(max=float(self.overall[score]))

    def rounding_of(self, score: int, outputs: Tensor) -> Tensor:
        """A few units in the last place of each value. The user's tolerance has no part in it.

        A module that `Probe.precisely` runs gets those of float64.
        """
        is_widened = outputs.dtype == torch.float64 and self._dtype != torch.float64
        precision = _FLOAT64 if is_widened else self._precision
        return _ULPS_OF_A_RESULT * precision * (outputs.double().abs() + self._cancelled[score])

    def _factor(self, inequality: Inequality) -> int:
        return inequality.rounding_factor if self.widens_shapes and self.given is None else 1

    def _hides_float32(self, probe: Probe, sample: Tensor) -> bool:
        """Whether a model that returns float64 jitters as if it computed a part in float32."""
        domain = probe.paired_domain
        step = (_JITTER_STEP * domain.span).to(sample)
        step[[*domain.discrete, *probe.domain.integers]] = 0
        start = sample[:32].minimum(domain.high.to(sample) - 2 * step)
        scores = probe(probe.written(torch.cat([start, start + step, start + 2 * step])))
        first, middle, last = scores.double().nan_to_num(0, 0, 0).chunk(3)
        bends = (first - 2 * middle + last).abs()
        jitters = bends > _JITTER_OF_FLOAT32 * (middle.abs() + self._cancelled)
        return bool(jitters.any(1).double().mean() > 0.1)  # A few may lie on a step or a kink.


def default_tolerance(scores: Tensor) -> Tensor:
    """For each column of scores: a millionth of its spread, plus four units in the last place."""
    size, moves = _sizes_and_spreads(scores.T)
    return RELATIVE * moves + _ULPS_OF_A_RESULT * _unit_of(scores) * size


def row_tolerance(outputs: Array) -> Array:
    """The default tolerance of each row, from its (rows, values) outputs along one feature."""
    if isinstance(outputs, Tensor):
        return default_tolerance(outputs.T)
    return default_tolerance(torch.tensor(outputs.copy(), device="cpu").T).numpy()


def spread(scores: Tensor) -> Tensor:
    """The range of each output."""
    return (scores.amax(0) - scores.amin(0)).double()


def check_tolerance(tolerance: float | None) -> None:
    """Refuses a tolerance that would hide every violation, or invent some."""
    if tolerance is not None and not 0 <= tolerance < torch.inf:
        raise InputError(f"tolerance is {tolerance}. Give a finite number of 0 or more.")


def _unit_of(scores: Tensor) -> float:
    """The relative size of the last place. Scores that fit in float32 were computed in it."""
    finite = scores.nan_to_num(0, 0, 0)
    fits = scores.dtype == torch.float64 and torch.equal(finite.float().double(), finite)
    return _FLOAT32 if fits else torch.finfo(scores.dtype).eps


def _sizes_and_spreads(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """The largest size, and the range, of the finite numbers in each row."""
    outputs = outputs.double()
    low = outputs.nan_to_num(torch.inf, torch.inf, torch.inf).amin(1)
    high = outputs.nan_to_num(-torch.inf, -torch.inf, -torch.inf).amax(1)
    return high.maximum(-low).relu(), (high - low).relu()
