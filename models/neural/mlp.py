"""Ordinary networks, which guarantee nothing until an audit proves them."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from monoreg.errors import InputError, suggest
from monoreg.models.assembled import Assembled
from monoreg.models.fitting.paths import FirstLayer
from monoreg.models.neural.scaling import Rescale
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain

_ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU, "softplus": nn.Softplus}


class MLP(Assembled):
    """A plain network on inputs clipped to the domain: (batch, features) -> (batch, 1).

    Inputs are standardised on `data` if it is given, and else scaled to the unit box.
    `activation` is "relu", "elu" or "softplus".

    >>> domain = Domain([0, 0], [1, 1])
    >>> MLP(Constraints(increasing=[0]), domain)(domain.uniform(5)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        hidden: Sequence[int] = (64, 64),
        activation: str = "relu",
    ) -> None:
        super().__init__(
            constraints=constraints, domain=domain, hidden=list(hidden), activation=activation
        )
        if activation not in _ACTIVATIONS:
            raise InputError(
                f"Unknown activation {activation!r}. {suggest(activation, _ACTIVATIONS)}"
            )
        if not all(isinstance(width, int) and width > 0 for width in hidden):
            raise InputError(f"hidden is {list(hidden)}. Give whole widths of 1 or more.")
        self.inputs = Rescale(domain, None if data is None else domain.rows(data, "the data"))
        widths = [len(domain), *hidden]
        bend = _ACTIVATIONS[activation]
        blocks = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), bend())]
        self.layers = nn.Sequential(*blocks, nn.Linear(widths[-1], 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(self.inputs(x))

    def first_layer(self) -> FirstLayer:
        """The network taken apart after its first product, which makes `explain` quick."""
        first, *later = self.layers
        assert isinstance(first, nn.Linear)
        rest, sources = nn.Sequential(*later), torch.arange(first.in_features)
        return FirstLayer(self.inputs, sources, first.weight.T, lambda y: rest(y + first.bias))


class TwoTower(Assembled):
    """The net of Monteiro et al. (2022), after Liu et al. (2020): (batch, features) -> (batch, 1).

    One tower sees all features and one only the free ones; their outputs are added. Each has
    `width` ReLU units, a bottleneck clipped to [0, 1], and `width` ReLU units. The first tower
    reads both bottlenecks. Inputs are scaled to the unit box, as in the paper.

    >>> domain = Domain([0, 0], [1, 1])
    >>> TwoTower(Constraints(increasing=[0]), domain)(domain.uniform(5)).shape
    torch.Size([5, 1])
    """

    free: Tensor

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Tensor | None = None,
        width: int = 100,
        bottleneck: int = 10,
    ) -> None:
        super().__init__(constraints=constraints, domain=domain, width=width, bottleneck=bottleneck)
        free = [
            i
            for i, sign in enumerate(constraints.directions(domain, keeps=constraints.shapes))
            if sign == 0
        ]
        if not free:
            raise InputError("TwoTower needs a free feature for its second tower. Use MLP instead.")
        self.register_buffer("free", torch.tensor(free))
        self.inputs = Rescale(domain)
        self.all_lower = _block(len(domain), width, bottleneck).append(nn.Hardtanh(0, 1))
        self.free_lower = _block(len(free), width, bottleneck).append(nn.Hardtanh(0, 1))
        self.all_upper = _block(2 * bottleneck, width, 1)
        self.free_upper = _block(bottleneck, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.inputs(x)
        free = self.free_lower(x.index_select(1, self.free))
        return self.all_upper(torch.cat([self.all_lower(x), free], 1)) + self.free_upper(free)


def _block(inputs: int, width: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, outputs))
