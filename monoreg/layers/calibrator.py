"""Piecewise linear functions, one for each column."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.layers.arguments import (
    Bounds,
    Directions,
    column_mask,
    column_signs,
    output_bounds,
    spread_over,
)
from monoreg.layers.base import ConstrainedLayer, trend
from monoreg.layers.cache import ContentCache
from monoreg.layers.fusion import has_kernels, is_eager, kernels
from monoreg.layers.keypoints import (
    distinct_counts,
    padded,
    quantile_keypoints,
    row_weights,
    warn_if_unresolved,
    well_formed,
)
from monoreg.layers.lookups import piecewise_linear
from monoreg.layers.projections import project_chains, project_valleys
from monoreg.layers.projections.chains import is_valley
from monoreg.spec.guarantee import Guarantee


class Calibrator(ConstrainedLayer):
    """Learned values at fixed keypoints, joined by straight lines and constant beyond the ends.

    Maps (batch, columns) to (batch, columns). After Gupta et al., JMLR 2016.

    Args:
        keypoints: a rising list for each column. The lists may differ in length.
        directions: +1 never falls, -1 never rises, 0 free. One number, or one a column.
        bounds: `(low, high)` for the outputs, or None.
        convexity: +1 convex, -1 concave, 0 neither, between the column's first and last keypoint.
        valley, peak: the positions of columns that fall and then rise, or the reverse. Where they
            turn is learned. A column with a direction has both shapes already.
        missing: whether NaN gets a learned output of its own. Otherwise it is refused.
        width: keypoints to make room for in each column. The default is the longest list.

    A row of `weight` holds the values at the keypoints, and last the output for NaN. A convex or
    concave column holds its slopes instead, and its first value in the place before last.
    `curve` reads either kind.

    >>> layer = Calibrator([[18, 30, 50, 90], [0, 1e4, 1e6]], directions=[0, 1], valley=[0])
    >>> layer(torch.tensor([[25.0, 3e4], [60.0, float("nan")]])).shape
    torch.Size([2, 2])
    """

    keypoints: Tensor
    counts: Tensor
    directions: Tensor
    convexity: Tensor
    turning: Tensor
    turns: Tensor

    def __init__(
        self,
        keypoints: Iterable[Any],
        directions: Directions = 0,
        *,
        bounds: Bounds = (0.0, 1.0),
        convexity: Directions = 0,
        valley: int | Iterable[int] = (),
        peak: int | Iterable[int] = (),
        missing: bool = True,
        width: int | None = None,
    ) -> None:
        table = padded(keypoints, width).to(torch.get_default_device())
        columns = len(table)
        super().__init__(columns, columns, torch.empty(columns, table.shape[1] + 1))
        self.bounds, self._takes_nan = output_bounds(bounds), missing
        self.register_buffer("keypoints", table)
        self.register_buffer("counts", distinct_counts(table), persistent=False)
        self.register_buffer("directions", column_signs(directions, columns), persistent=False)
        curved = column_signs(convexity, columns, "convexity")
        self.register_buffer("convexity", curved, persistent=False)
        turns = self._checked_turns(valley, peak)
        self.register_buffer("turning", turns.nonzero()[:, 0], persistent=False)
        self.register_buffer("turns", turns[self.turning, None], persistent=False)
        self._any_curved, self._any_turning = bool(curved.any()), bool(turns.any())
        self.reset_parameters()

    def _checked_turns(self, valley: Any, peak: Any) -> Tensor:
        """+1 for a valley and -1 for a peak, where no direction or convexity implies it."""
        valleys = column_mask(valley, self.in_features, "valley")
        peaks, free = column_mask(peak, self.in_features, "peak"), self.directions == 0
        turns = valleys.long() - peaks.long()
        if (clash := free & (valleys & peaks | (turns * self.convexity < 0))).any():
            raise InputError(
                f"Column {int(clash.nonzero()[0])} is a valley or convex, and also a peak or "
                "concave. Keep one of the two, or give it a direction."
            )
        return turns * (free & (self.convexity == 0))

    @classmethod
    def from_data(
        cls,
        data: Any,
        directions: Directions = 0,
        *,
        keypoints: int = 20,
        weights: Any = None,
        **options: Any,
    ) -> "Calibrator":
        """Put up to `keypoints` at the quantiles of each column of `data`, leaving NaN aside.

        `weights`, one for each row, weigh the quantiles.
        """
        most = check_integer("keypoints", keypoints, 2)
        rows = data if isinstance(data, Tensor) else torch.from_numpy(np.array(data, float))
        if rows.ndim != 2 or not rows.numel():
            raise InputError(f"Expected data as (rows, columns), not {tuple(rows.shape)}.")
        finite = rows.isfinite()
        warn_if_unresolved(
            rows.where(finite, torch.inf).amin(0), rows.where(finite, -torch.inf).amax(0)
        )
        columns, mass = (
            rows.to("cpu", torch.get_default_dtype()).unbind(1),
            row_weights(weights, len(rows)),
        )
        places = [quantile_keypoints(column, most, mass) for column in columns]
        return cls(places, directions, width=most, **options)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start with equal steps from keypoint to keypoint, which evens out a long tail."""
        place = torch.arange(self.keypoints.shape[1]).to(self.weight)
        unit = (place / (self.counts[:, None] - 1)).clamp(max=1).nan_to_num(0.5)
        if self._any_turning:  # A shallow start lets the data choose where to turn.
            unit[self.turning] = 0.5 + self.turns * (unit[self.turning] - 0.5).abs() / 5
        values = spread_over(self.bounds, torch.where(self.directions[:, None] < 0, 1 - unit, unit))
        slopes = (values[:, -1:] - values[:, :1]).expand(-1, len(place) - 1)
        straight = torch.cat([slopes, values[:, :1]], 1)
        self.weight[:, :-1] = torch.where(self.convexity[:, None] != 0, straight, values)
        self.weight[:, -1] = spread_over(self.bounds, place.new_tensor(0.5))

    def curve(self, column: int) -> tuple[Tensor, Tensor]:
        """A column's keypoints, in the units of its input, and the outputs at them."""
        count = int(self.counts[column])
        values = self._values(self._projected_weight())
        return self.keypoints[column, :count].clone(), values[column, :count].clone()

    def missing_outputs(self) -> Tensor:
        """What each column gives for NaN."""
        return self._projected_weight()[:, -1].clone()

    def guarantee(self) -> Guarantee:
        signs, weight = self.signs(), self._projected_weight()
        if not (weight.isfinite().all() and self._sound().all()):
            return Guarantee(signs)
        steps, bends = self._steps(weight), weight.diff()
        bends = bends * self._first(self.counts - 2, bends) * self.convexity[:, None]
        curved = self.convexity * (bends >= 0).all(1)
        holds = {"valley": is_valley(steps), "peak": is_valley(-steps)}
        holds |= {"convex": curved > 0, "concave": curved < 0}
        shapes = {(k, j, (j,)) for k, mask in holds.items() for j in mask.nonzero()[:, 0].tolist()}
        ends = self.keypoints[:, [0, -1]].T
        box = ends.where(curved != 0, ends.new_tensor([[-torch.inf], [torch.inf]]))
        return Guarantee(signs, frozenset(shapes), box if self._any_curved else None)

    def laplacian(self) -> Tensor:
        """The sum of squared steps between neighbouring values. As a penalty, it flattens."""
        return self._roughness(1)

    def hessian(self) -> Tensor:
        """The sum of squared changes from one step to the next. As a penalty, it straightens."""
        return self._roughness(2)

    def _roughness(self, order: int) -> Tensor:
        changes = self._values(self._feasible_weight()).diff(order)
        return (changes * self._first(self.counts - order, changes)).square().sum()

    def _evaluate(self, columns: Tensor, weight: Tensor) -> Tensor:
        values = self._values(weight)
        return piecewise_linear(columns, values, self.keypoints, self.counts, cache=self._tables)

    def _sources(self, weight: Tensor) -> tuple[Tensor, ...]:
        return (weight, self.keypoints) if self._any_curved else (weight,)

    def _values(self, weight: Tensor) -> Tensor:
        if not self._any_curved:
            return weight
        keys = self.keypoints
        span = keys[:, -1:] - keys[:, :1]
        rises = weight[:, :-2] * (keys.diff() / span.masked_fill(span == 0, 1))
        summed = torch.cat([weight[:, -2:-1], rises], 1).cumsum(1)
        curved = torch.cat([summed, weight[:, -1:]], 1)
        return torch.where(self.convexity[:, None] != 0, curved, weight)

    def _project(self, weight: Tensor) -> Tensor:
        projected = project_chains(weight, self.directions, self.counts)
        if self._any_turning:
            valleys = project_valleys(weight[self.turning] * self.turns, self.counts[self.turning])
            projected = projected.index_copy(0, self.turning, valleys * self.turns)
        projected = projected.clamp(*self.bounds)
        if not self._any_curved:
            return projected
        return torch.where(self.convexity[:, None] != 0, self._project_slopes(weight), projected)

    def _write_back(self, weight: Tensor) -> None:
        if self._any_curved or self._any_turning or not (has_kernels(weight) and is_eager(weight)):
            super()._write_back(weight)
        else:
            kernels().project_chains(weight.numpy(), self.directions.numpy(), self.counts.numpy())
            weight.clamp_(*self.bounds)

    def _project_slopes(self, weight: Tensor) -> Tensor:
        """Order the slopes and give them their sign, then shrink the curve into the bounds."""
        slopes = project_chains(weight, self.convexity, self.counts - 1)[:, :-2]
        slopes = slopes.masked_fill(slopes * self.directions[:, None] < 0, 0)
        first, missing = weight[:, -2:-1], weight[:, -1:]
        values = self._values(torch.cat([slopes, first, missing], 1))[:, :-1]
        low, high = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
        new_low, new_high = low.clamp(*self.bounds), high.clamp(*self.bounds)
        # Sums round, so allow for that: otherwise each call would shrink the curve a little more.
        rounding = 8 * torch.finfo(weight.dtype).eps * torch.maximum(low.abs(), high.abs())
        outside = torch.maximum(new_low - low, high - new_high) > rounding
        shrink = (new_high - new_low) / (high - low).masked_fill(high == low, 1)
        slopes = torch.where(outside, slopes * shrink, slopes)
        first = torch.where(outside, new_low + (first - low) * shrink, first)
        return torch.cat([slopes, first, missing.clamp(*self.bounds)], 1)

    def _signs(self, weight: Tensor) -> Tensor:
        steps, sound = self._steps(weight), self._sound()
        return trend((steps > 0).any(1) | ~sound, (steps < 0).any(1) | ~sound).diag()

    def _steps(self, weight: Tensor) -> Tensor:
        steps = self._values(weight).diff()
        return steps * self._first(self.counts - 1, steps)

    def _sound(self) -> Tensor:
        return well_formed(self.keypoints) & (distinct_counts(self.keypoints) == self.counts)

    @staticmethod
    def _first(counts: Tensor, table: Tensor) -> Tensor:
        return torch.arange(table.shape[1], device=table.device) < counts[:, None]

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *others: Any) -> None:
        table = state_dict.get(prefix + "keypoints", self.keypoints)
        if table.shape == self.keypoints.shape and not well_formed(table).all():
            raise InputError(f"{prefix}keypoints are not in rising order: the file is damaged.")
        super()._load_from_state_dict(state_dict, prefix, *others)
        self.counts, self._projection = distinct_counts(self.keypoints), ContentCache()
