"""The term of a convex or concave column. Steps have no curvature, so it is piecewise linear."""

from collections.abc import Sequence

import torch
from torch import Tensor

from monoreg.models.assembled import Assembled
from monoreg.spec.guarantee import Guarantee


class Hinges(Assembled):
    """`offset + sum(weights * relu(side * (x[:, input] - knots)))`: (rows, inputs) -> (rows, 1).

    The first knot lies at an end of the input's range, so its hinge is taken for a straight line.
    """

    knots: Tensor
    weights: Tensor

    def __init__(
        self,
        inputs: int,
        input: int,
        side: int,
        knots: Sequence[float],
        weights: Sequence[float],
        offset: float,
    ) -> None:
        super().__init__(
            inputs=inputs, input=input, side=side, knots=knots, weights=weights, offset=offset
        )
        self.inputs, self.input, self.side, self.offset = inputs, input, side, offset
        for name, values in (("knots", knots), ("weights", weights)):
            stored = torch.tensor(values, dtype=torch.float64, device="cpu")
            self.register_buffer(name, stored, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        distances = self.side * (x[:, self.input, None].double() - self.knots)
        hinges = torch.cat([distances[:, :1], distances[:, 1:].relu()], dim=1)
        return hinges @ self.weights[:, None] + self.weights.new_tensor(self.offset)

    def guarantee(self) -> Guarantee:
        """The direction and the curvature that the signs of the weights give."""
        signs, shapes = torch.zeros(1, self.inputs, device="cpu"), set()
        signs[0, self.input] = torch.nan
        if self.weights.isfinite().all() and self.knots.isfinite().all():
            for sign, shape in ((1, "convex"), (-1, "concave")):
                if (sign * self.weights >= 0).all():
                    signs[0, self.input] = sign * self.side if self.weights.any() else 0
                if (sign * self.weights[1:] >= 0).all():
                    shapes.add((shape, 0, (self.input,)))
        return Guarantee(signs, frozenset(shapes))
