"""A linear map that keeps constrained inputs monotone."""

import torch
from torch import Tensor, nn

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.layers.arguments import Directions, column_signs
from monoreg.layers.base import ConstrainedLayer


class LinearEmbedding(ConstrainedLayer):
    """`x @ weight.T + bias`, in which constrained inputs reach only the constrained outputs.

    The first `constrained_outputs` outputs follow every input's direction. The others depend on
    the free inputs alone. After You et al., NIPS 2017.

    Args:
        in_features, out_features: the widths.
        directions: +1 increasing, -1 decreasing, 0 free. One number, or one an input.
        constrained_outputs: by default all of them, or none if no input is constrained.
        separate: whether to keep free inputs out of the constrained outputs, as the paper does.

    >>> LinearEmbedding(3, 2, directions=[1, -1, 0], constrained_outputs=1).signs()[:, :2]
    tensor([[ 1., -1.],
            [ 0.,  0.]])
    """

    lowest: Tensor
    highest: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        directions: Directions = 0,
        *,
        constrained_outputs: int | None = None,
        separate: bool = False,
    ) -> None:
        inputs, outputs = (
            check_integer("in_features", in_features),
            check_integer("out_features", out_features),
        )
        signs = column_signs(directions, inputs)
        if constrained_outputs is None:
            constrained_outputs = outputs if signs.any() else 0
        if check_integer("constrained_outputs", constrained_outputs, int(signs.any())) > outputs:
            raise InputError(f"constrained_outputs cannot exceed the {outputs} outputs.")
        super().__init__(inputs, outputs, torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.constrained_outputs = constrained_outputs
        constrained = (torch.arange(outputs) < constrained_outputs)[:, None]
        joined = torch.where(constrained, (signs != 0) | (not separate), signs == 0)
        lowest = torch.where(joined & (signs <= 0), -torch.inf, 0.0)
        highest = torch.where(joined & (signs >= 0), torch.inf, 0.0)
        self.register_buffer("lowest", lowest, persistent=False)
        self.register_buffer("highest", highest, persistent=False)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self, mean: float = 0.0, std: float | None = None) -> None:
        """Draw weights from N(mean, std^2), and mirror those that have the wrong sign."""
        drawn = self.weight.normal_(mean, self.in_features**-0.5 if std is None else std)
        self.weight.copy_(self._project(torch.where(self._project(drawn) == 0, -drawn, drawn)))
        self.bias.zero_()

    def coefficients(self) -> Tensor:
        """The weights in use: (outputs, inputs)."""
        return self._projected_weight().clone()

    def _evaluate(self, columns: Tensor, weight: Tensor) -> Tensor:
        return torch.addmm(self.bias[:, None], weight, columns)

    def _project(self, weight: Tensor) -> Tensor:
        return weight.clamp(self.lowest, self.highest)

    def _write_back(self, weight: Tensor) -> None:
        weight.clamp_(self.lowest, self.highest)

    def _signs(self, weight: Tensor) -> Tensor:
        return weight.sign().float().masked_fill(~self.bias.isfinite()[:, None], torch.nan)
