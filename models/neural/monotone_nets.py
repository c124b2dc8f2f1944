"""Networks that are monotone by the signs of their weights. Each maps (batch, features) to
(batch, 1), and clips its input to the domain."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from monoreg.arguments import check_integer
from monoreg.errors import InputError
from monoreg.layers import LinearEmbedding
from monoreg.models.assembled import Assembled
from monoreg.models.neural.scaling import Rescale
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain


class MinMaxNetwork(Assembled):
    """The maximum over `groups` of the minimum of `group_size` monotone planes (Sill, 1997).

    >>> domain = Domain([0, 0], [1, 1])
    >>> MinMaxNetwork(Constraints(increasing=[0]), domain)(domain.uniform(5)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        groups: int = 16,
        group_size: int = 8,
    ) -> None:
        self.shape = check_integer("groups", groups), check_integer("group_size", group_size)
        super().__init__(
            constraints=constraints, domain=domain, groups=groups, group_size=group_size
        )
        self.planes = _first_layer(
            type(self).__name__, constraints, domain, data, groups * group_size
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.planes(x).unflatten(-1, self.shape).amin(-1).amax(-1, keepdim=True)


class PositiveMLP(Assembled):
    """A ReLU network with no negative weight on the paths from constrained features.

    It is convex in all its inputs, which is the limit that the other monotone networks remove.

    >>> domain = Domain([0, 0], [1, 1])
    >>> PositiveMLP(Constraints(increasing=[0]), domain)(domain.uniform(5)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        hidden: Sequence[int] = (64, 64),
    ) -> None:
        widths = _widths(hidden)
        super().__init__(constraints=constraints, domain=domain, hidden=widths)
        self.layers = _first_layer(type(self).__name__, constraints, domain, data, widths[0])
        for inputs, outputs in pairwise([*widths, 1]):
            self.layers.extend([_DampedReLU(), LinearEmbedding(inputs, outputs, 1)])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class MonotoneMLP(Assembled):
    """Layers `W+ relu(x) + W- relu(-x) + b`, of the positive and negative parts of a free `W`.

    Both terms rise with `x`; one is convex and the other concave (Sartor et al., 2025).

    >>> domain = Domain([0, 0], [1, 1])
    >>> MonotoneMLP(Constraints(increasing=[0]), domain)(domain.uniform(5)).shape
    torch.Size([5, 1])
    """

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        hidden: Sequence[int] = (64, 64),
    ) -> None:
        widths = _widths(hidden)
        super().__init__(constraints=constraints, domain=domain, hidden=widths)
        self.layers = _first_layer(type(self).__name__, constraints, domain, data, widths[0])
        self.layers.extend(_Switch(*pair) for pair in pairwise([*widths, 1]))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class _DampedReLU(nn.Module):
    """Weights of one sign add up and never cancel. Undamped, one step can switch every unit off."""

    def forward(self, x: Tensor) -> Tensor:
        return x.relu() * x.shape[-1] ** -0.5


class _Switch(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        convex = functional.linear(x.relu(), self.weight.clamp(min=0), self.bias)
        return convex + functional.linear((-x).relu(), self.weight.clamp(max=0))


def _first_layer(
    name: str, constraints: Constraints, domain: Domain, data: Any, width: int
) -> nn.Sequential:
    """Every unit follows the constraints, and may do anything with the free features."""
    rows = None if data is None else domain.rows(data, "the data")
    embedding = LinearEmbedding(len(domain), width, constraints.directions(domain, model=name))
    return nn.Sequential(Rescale(domain, rows), embedding)


def _widths(hidden: Sequence[int]) -> list[int]:
    if not isinstance(hidden, Sequence) or not hidden:
        raise InputError(f"hidden is {hidden!r}. Give a list of widths, such as [64, 64].")
    return [check_integer("Each width in hidden", width) for width in hidden]
