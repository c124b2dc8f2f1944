"""A network that is monotone because its slopes are bounded."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from monoreg.arguments import check_integer, check_number
from monoreg.errors import InputError
from monoreg.models.assembled import Assembled
from monoreg.models.neural.scaling import Rescale
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain
from monoreg.spec.guarantee import Guarantee


class LipschitzNetwork(Assembled):
    """`lipschitz * (g(x) + sum of direction_i * x_i)`, where no slope of g exceeds 1 in size.

    After Nolte et al. (ICLR 2023). Maps (batch, features) to (batch, 1), and clips its input to
    the domain. g has weights of bounded norm and sorts its units in pairs (GroupSort). Its slopes
    along free features are not bounded, as the guarantee does not need that.

    Args:
        data: training rows, on which the inputs are standardised.
        hidden: even widths.
        lipschitz: a constrained slope lies between 0 and twice this, in standardised units.

    >>> net = LipschitzNetwork(Constraints([0], [1]), Domain([0] * 3, [1] * 3), hidden=[8, 8])
    >>> net(torch.rand(5, 3)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        hidden: Sequence[int] = (64, 64),
        lipschitz: float = 2.0,
    ) -> None:
        listed = hidden if isinstance(hidden, Sequence) else []
        widths = [check_integer("Each width in hidden", width) for width in listed]
        if not widths or any(width % 2 for width in widths):
            raise InputError(f"hidden is {hidden!r}. Give a list of even widths, such as [64, 64].")
        self.lipschitz = check_number("lipschitz", lipschitz)
        super().__init__(constraints=constraints, domain=domain, hidden=widths, lipschitz=lipschitz)
        directions = constraints.directions(domain, model=type(self).__name__)
        self.scale = Rescale(domain, None if data is None else domain.rows(data, "the data"))
        self.body = _MonotoneResidual(directions, widths)

    def forward(self, x: Tensor) -> Tensor:
        return self.lipschitz * self.body(self.scale(x))


class _MonotoneResidual(nn.Module):
    directions: Tensor

    def __init__(self, directions: Sequence[int], widths: list[int]) -> None:
        super().__init__()
        self.register_buffer("directions", torch.tensor(directions).float(), persistent=False)
        inputs = len(directions)
        self.first = nn.Parameter(torch.randn(widths[0], inputs) * inputs**-0.5)
        # A row spread over many units would shrink the signal, so each starts on one of them.
        self.later = nn.ParameterList(
            torch.eye(rows, columns) + torch.randn(rows, columns) / (4 * columns)
            for columns, rows in pairwise([*widths, 1])
        )
        self.biases = nn.ParameterList(torch.zeros(width) for width in [*widths, 1])
        # It also starts flat: g cancels the added term.
        self.first.data.lerp_(-self.directions, 0.8 * self.directions.abs())

    def forward(self, x: Tensor) -> Tensor:
        first, *later = self._weights()
        hidden = functional.linear(x, first, self.biases[0])
        for depth, weight in enumerate(later, 1):
            a, b = hidden.chunk(2, -1)
            hidden = torch.cat([a.maximum(b), a.minimum(b)], -1)
            hidden = functional.linear(hidden, weight, self.biases[depth])
        return hidden + (x * self.directions).sum(-1, keepdim=True)

    @torch.no_grad()
    def guarantee(self) -> Guarantee:
        """An input has its direction if that outweighs the bound on g's slope along it."""
        first, *later = (weight.cpu().double().abs() for weight in self._weights())
        bound, directions = first.amax(0), self.directions.cpu().double()
        for weight in later:
            bound = bound * weight.sum(1).max()
        finite = all(each.isfinite().all() for each in self.parameters())
        holds = (bound * (1 + 1e-12) <= directions.abs()) & finite
        return Guarantee(directions.sign().where(holds, torch.nan)[None].float())

    def _weights(self) -> list[Tensor]:
        """Entries of at most 1 on constrained inputs, then rows that sum to under 1 in size."""
        most = 1 - max(1e-5, 8 * torch.finfo(self.first.dtype).eps)  # Leaves room for rounding.
        first = self.first / (self.first * self.directions).abs().clamp(min=1)
        norms = [weight.abs().sum(1, keepdim=True).clamp(min=1) for weight in self.later]
        return [first, *(most * w / norm for w, norm in zip(self.later, norms, strict=True))]
