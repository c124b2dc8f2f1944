"""Turns the constrained columns and the steering into outputs, within bounds and anchors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.constrained.bounding import (
    clamp_steering_width,
    initial_clamp_steering,
    undo_rounding,
    within_bounds,
)
from monoreg.constrained.encoding.basis import Basis
from monoreg.constrained.encoding.placement import padded_keypoints, place_pieces
from monoreg.constrained.encoding.terms import Term, free_terms
from monoreg.constrained.head import Head
from monoreg.constrained.plan import OutputPlan
from monoreg.constrained.precision import FullPrecision
from monoreg.constrained.sloped import SlopedBasis, SlopedHead
from monoreg.constrained.smoothing import smooth_relu

_UNITS_BETWEEN_BOUNDS = 4  # as for a sigmoid, whose slope at its middle is a quarter
# A tight limit on one slope does not make the output small, since other features may move it.
_SMALLEST_UNIT = 0.25
_LEAST_FACTOR = 1e-6  # A softplus can underflow, and would take the anchored slope to 0.


class HeadOptions(NamedTuple):
    """The arguments of `Constrained` that shape its heads."""

    hidden: int
    keypoints: int
    smooth: bool
    linear_tails: bool


class OutputGroup(FullPrecision):
    """The outputs that share an `OutputPlan`: (columns, rows) and steering -> (outputs, rows).

    Without anchors, the output is that of one head. With an anchor at `t = a`, it is

        value + (head(t) - head(a)) * (a positive factor, from a head over the other columns)

    and each further anchor adds a factor of the first kind. Smooth clamps then keep the bounds.

    Args:
        columns: All the domain's columns that the backbone does not see. The outputs are free
            along those that `plan` does not name.
        sample: Rows of these columns, which place the keypoints.
    """

    def __init__(
        self, plan: OutputPlan, columns: Sequence[int], sample: np.ndarray, options: HeadOptions
    ) -> None:
        super().__init__()
        self.plan, self.columns = plan, tuple(columns)
        self.is_clamped = any(map(math.isfinite, plan.clamp))
        is_plain = plan.is_plain and not (options.smooth or options.linear_tails)
        heads: list[Head] = []
        for terms in self._terms_of_heads():
            if is_plain:
                heads.append(self._plain_head(terms, sample, options))
            else:
                basis = self._sloped_basis(terms, sample, options)
                unit = 1.0 if heads else self._unit(terms, sample)  # Later heads are factors.
                is_anchored = len(heads) < len(plan.anchors)
                has_offset = not is_anchored if plan.anchors else not self.is_clamped
                heads.append(SlopedHead(basis, options.hidden, plan.outputs, unit, has_offset))
        self.heads: Sequence[Head] = nn.ModuleList(heads)  # type: ignore[assignment]

    @property
    def steering_width(self) -> int:
        """The numbers that steer one row: those of each head, and of the clamps."""
        of_clamps = clamp_steering_width(self.plan.outputs) if self.is_clamped else 0
        return sum(head.steering_width for head in self.heads) + of_clamps

    def initial_steering(self) -> Tensor:
        """Where the steering starts, apart from noise: (`steering_width`,)."""
        parts = [torch.zeros(head.steering_width) for head in self.heads]
        is_anchored = bool(self.plan.anchors)
        if isinstance(self.heads[0], SlopedHead):
            parts[0] = self.heads[0].initial_steering(self.is_clamped, is_anchored)
        if self.is_clamped:
            parts.append(initial_clamp_steering(self.plan.outputs, is_anchored))
        return torch.cat(parts)

    def forward(self, x: Tensor, steering: Tensor) -> Tensor:
        plan = self.plan
        if not (plan.anchors or self.is_clamped):
            (head,) = self.heads
            return head.from_columns(x, steering)
        widths = [head.steering_width for head in self.heads]
        *of_heads, of_clamps = steering.split([*widths, self.steering_width - sum(widths)])
        unit = self.heads[0].get_buffer("unit")
        if not plan.anchors:
            change = self.heads[0].from_columns(x, of_heads[0])
            return undo_rounding(within_bounds(change, of_clamps, plan.clamp, unit), *plan.bounds)

        x, is_at_anchor = self._held_at_anchors(x)
        change = self._change_from_anchors(x, of_heads)
        if self.is_clamped:
            outputs = within_bounds(change, of_clamps, plan.clamp, unit, plan.anchored_value)
        else:
            outputs = plan.anchored_value + change
        # Rounding must not move the anchored value. The slope there, such as a hazard, is kept.
        exact = plan.anchored_value + (outputs - outputs.detach())
        return undo_rounding(torch.where(is_at_anchor, exact, outputs), *plan.bounds)

    def keeps_plan(self) -> bool:
        """Whether the present weights and buffers give the outputs all that `plan` says."""
        return all(head.keeps_shapes() for head in self.heads)

    def _held_at_anchors(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`x` with nothing beyond an anchor that has a side, and which rows are at an anchor."""
        is_at_anchor = torch.zeros_like(x[0], dtype=torch.bool)
        for column, at, side in self.plan.anchors:
            position = self.columns.index(column)
            values = x[position]
            if side:
                values = torch.where(values < at if side > 0 else values > at, at, values)
                x = with_row(x, position, values)
            is_at_anchor = is_at_anchor | (values == at)
        return x, is_at_anchor

    def _change_from_anchors(self, x: Tensor, steering: Sequence[Tensor]) -> Tensor:
        """How far the outputs are from the anchored value, before the clamp."""
        anchors, side, factors = self.plan.anchors, self.plan.anchored_side, []
        for anchor, head, own in zip(anchors, self.heads, steering, strict=False):
            anchored = with_row(
                x, self.columns.index(anchor.column), torch.full_like(x[0], anchor.at)
            )
            factors.append(head.from_columns(x, own) - head.from_columns(anchored, own))
        change = factors[0]
        for factor in factors[1:]:
            change = change * (side * factor)
        if len(self.heads) > len(anchors):
            of_others = side * self.heads[-1].from_columns(x, steering[-1])
            change = change * (smooth_relu(of_others, 1.0) + _LEAST_FACTOR)
        return change

    def _terms_of_heads(self) -> list[list[Term]]:
        """For each head, its terms, which name their columns by position in `self.columns`."""
        plan = self.plan
        shaped = [list(plan.terms)]
        free = set(self.columns) - {term.column for term in plan.terms}
        if plan.is_product:
            shaped = [[t for t in plan.terms if t.column == a.column] for a in plan.anchors]
            if plan.unanchored_terms:
                shaped.append(plan.unanchored_terms)
        positions = {column: position for position, column in enumerate(self.columns)}
        return [
            [t._replace(column=positions[t.column]) for t in (*terms, *free_terms(sorted(free)))]
            for terms in shaped
        ]

    def _plain_head(self, terms: list[Term], sample: np.ndarray, options: HeadOptions) -> Head:
        """Its sizes do not depend on the data, so a state dict fits a model built without any."""
        basis = Basis(terms, [options.keypoints - 1] * len(terms))
        keypoints = [padded_keypoints(sample[:, term.column], options.keypoints) for term in terms]
        place_pieces(basis, keypoints, sample)
        return Head(basis, options.hidden, self.plan.outputs)

    def _sloped_basis(
        self, terms: list[Term], sample: np.ndarray, options: HeadOptions
    ) -> SlopedBasis:
        count, keypoints = max(options.keypoints, 3), []  # Two pieces or more give a total.
        for term in terms:
            # The pieces reach to an anchor, and even a constant column gets one.
            column = self.columns[term.column]
            anchors = [anchor.at for anchor in self.plan.anchors if anchor.column == column]
            values = np.append(sample[:, term.column], anchors)
            if values.min() == values.max():
                values = np.append(values, values[0] + max(1.0, abs(values[0])))
            keypoints.append(padded_keypoints(values, count))
        basis = SlopedBasis(terms, count - 1, options.smooth)
        basis.place(keypoints, sample, options.linear_tails)
        return basis

    def _unit(self, terms: list[Term], sample: np.ndarray) -> float:
        """The size of the outputs, as far as the constraints tell it. Otherwise it is 1."""
        low, high = self.plan.bounds
        if math.isfinite(high - low):
            return (high - low) / _UNITS_BETWEEN_BOUNDS
        limited = [term for term in terms if term.most_slope < math.inf]
        rises = [term.most_slope * sample[:, term.column].std() for term in limited]
        return max(_SMALLEST_UNIT, *rises) if rises else 1.0


def with_row(x: Tensor, position: int, values: Tensor) -> Tensor:
    """A copy of (columns, rows) `x` in which one column has these `values`."""
    if len(x) == 1:  # Autograd then has no path back to `x` to follow.
        return values[None]
    return torch.cat([x[:position], values[None], x[position + 1 :]])
