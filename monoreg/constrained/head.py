"""A small network that keeps the shapes of its inputs, however it is steered."""

import torch
from torch import Tensor, nn

from monoreg.constrained.basis import Basis


class Head(nn.Module):
    """Two layers and a readout with non-negative weights, for one network or `members` of them.

    Half of the units are convex, `relu(h)`, and half concave, `-relu(-h)`. The steering gives both
    layers' biases, a positive gate on each unit, and a term added to each output. A convex or
    concave input reaches only units of its own kind. All steps are sums, products and `relu`,
    which keep their order under rounding too.

    Rows run along the last axis. The concave units' signs are folded into the weights.
    """

    signs: Tensor

    def __init__(self, basis: Basis, hidden: int, outputs: int, *members: int) -> None:
        super().__init__()
        self.basis, self.hidden, self.outputs = basis, hidden, outputs
        self.units = hidden
        self.steering_width = 3 * hidden + outputs
        self.register_buffer("signs", self._signs(), persistent=False)
        # Each unit starts out reading one term, and little of the others.
        terms = max(1, len(basis.terms))
        own = basis.source_term() == torch.randint(terms, (*members, hidden, 1))
        pieces = torch.tensor(basis.counts)[basis.source_term()]
        size = torch.where(torch.arange(basis.width) < basis.totals, 1.0, 1 / pieces)
        limits = [
            torch.where(own, 1.0, 0.5 / terms) * size,
            torch.full((*members, hidden, hidden), 2 / hidden),
            torch.full((*members, hidden, outputs), 2 / hidden),
        ]
        self.weight = nn.Parameter(torch.cat(limits, -1))
        with torch.no_grad():
            self.weight.mul_(torch.empty_like(self.weight).uniform_(0.01, 1))

    def forward(self, features: Tensor, steering: Tensor) -> Tensor:
        """Basis outputs and (*members, `steering_width`, rows) -> (*members, outputs, rows)."""
        return self.after_first_weights(self.layer_weights()[0] @ features, steering)

    def layer_weights(self) -> tuple[Tensor, ...]:
        weight = self.weight.abs() * self.signs
        return weight.split_with_sizes([self.basis.width, self.hidden, self.outputs], -1)

    def after_first_weights(self, sums: Tensor, steering: Tensor) -> Tensor:
        _, second, readout = self.layer_weights()
        bias, next_bias, gate, offset = steering.split([self.hidden] * 3 + [self.outputs], -2)
        units = (sums + bias).relu_()
        units = affine(next_bias, second, units).relu_() + units
        return affine(offset, readout.mT, units * gate.sigmoid())

    def keeps_shapes(self) -> bool:
        """Whether the present weights and buffers give the output the shapes of the terms."""
        return (
            self.basis.keeps_shapes()
            and torch.equal(self.signs.cpu().double(), self._signs().double())
            and bool(self.weight.isfinite().all())
        )

    def extra_repr(self) -> str:
        return f"hidden={self.hidden}, outputs={self.outputs}"

    def _signs(self) -> Tensor:
        """For each weight +1 or -1, or 0 where a connection would break a curvature."""
        unit = torch.where(torch.arange(self.hidden) % 2 == 0, 1.0, -1.0)[:, None]
        curvatures = [{"convex": 1, "concave": -1}.get(t.form, 0) for t in self.basis.terms]
        first = unit * (unit * torch.tensor(curvatures)[self.basis.source_term().cpu()] >= 0)
        is_curved = torch.where(unit > 0, 1 in curvatures, -1 in curvatures)
        second = unit * unit.T * ((unit == unit.T) | ~is_curved.T)
        return torch.cat([first, second, unit.expand(-1, self.outputs)], 1)


def affine(bias: Tensor, weight: Tensor, x: Tensor) -> Tensor:
    """`bias + weight @ x` for each member. An `x` that they all share takes one large product."""
    if weight.ndim == 2:
        return torch.addmm(bias, weight, x)
    if x.ndim == 3:
        return torch.baddbmm(bias, weight, x)
    return (weight.flatten(0, 1) @ x).unflatten(0, weight.shape[:2]) + bias
