"""A lattice over all inputs whose vertex values are a sum of outer products."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from monoreg.arguments import check_integer
from monoreg.layers.arguments import Directions, column_signs
from monoreg.layers.base import ConstrainedLayer, trend
from monoreg.layers.lookups import piecewise_linear
from monoreg.layers.projections import project_chains


class KroneckerLattice(ConstrainedLayer):
    """`bias + sum over terms m of scale_m * product over inputs d of factor_md(x_d)`.

    Maps (batch, in_features) to (batch, 1). A factor is piecewise linear through `size` even steps
    of [0, 1], and never negative. Scales alternate in sign, and each factor follows its input's
    direction times that sign (Morioka et al., ICLR 2021).

    A row of `weight` holds a factor's distances from 1, in units of `in_features ** -0.5`, so
    that one learning rate suits any number of inputs. Its last entry is not used.
    """

    directions: Tensor
    term_signs: Tensor
    keypoints: Tensor
    counts: Tensor

    def __init__(
        self, in_features: int, directions: Directions = 0, *, terms: int = 8, size: int = 2
    ) -> None:
        inputs, terms = check_integer("in_features", in_features), check_integer("terms", terms)
        steps = torch.linspace(0, 1, check_integer("size", size, 2))
        term_signs = 1 - 2 * (torch.arange(terms) % 2)
        ways = (column_signs(directions, inputs)[:, None] * term_signs).flatten()
        slopes = torch.randn(len(ways)) / 2
        slopes = torch.where(ways == 0, slopes, ways * slopes.abs())
        super().__init__(inputs, 1, functional.pad(slopes[:, None] * (steps - 0.5), (0, 1)))
        self.unit = inputs**-0.5
        self.log_scale = nn.Parameter(torch.full((terms,), terms**-0.5).log())
        self.bias = nn.Parameter(-(term_signs.sum() * terms**-0.5).reshape(1))
        for name, tensor in {
            "directions": ways,
            "term_signs": term_signs,
            "keypoints": steps.repeat(len(ways), 1),
            "counts": torch.full_like(ways, size),
        }.items():
            self.register_buffer(name, tensor, persistent=False)

    def _evaluate(self, columns: Tensor, weight: Tensor) -> Tensor:
        terms = len(self.log_scale)
        repeated = columns[:, None].expand(-1, terms, -1).flatten(0, 1)
        moves = piecewise_linear(repeated, weight, self.keypoints, self.counts, cache=self._tables)
        factors = (1 + self.unit * moves).clamp(min=0).unflatten(0, (self.in_features, terms))
        while (count := int(factors.shape[0])) > 1:  # The gradient of `prod` makes a GPU wait.
            first, second, odd = factors.split([count // 2, count // 2, count % 2])
            factors = torch.cat([first * second, odd]) if count % 2 else first * second
        scale = self.term_signs * self.log_scale.exp()
        return (scale[:, None] * factors[0]).sum(0, keepdim=True) + self.bias

    def _project(self, weight: Tensor) -> Tensor:
        return project_chains(weight, self.directions, self.counts).clamp(min=-1 / self.unit)

    def _signs(self, weight: Tensor) -> Tensor:
        steps = (self.unit * weight[:, :-1].diff()).unflatten(0, (self.in_features, -1))
        steps = (steps * self.term_signs[:, None]).flatten(1)
        sound = (self.keypoints.diff() > 0).all() & (self.counts == self.keypoints.shape[1]).all()
        sound &= self.log_scale.exp().isfinite().all() & self.bias.isfinite().all()
        return trend((steps > 0).any(1) | ~sound, (steps < 0).any(1) | ~sound)[None]
