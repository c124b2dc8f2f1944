"""A min-max network whose minimum and maximum are smooth, so that every plane gets a gradient."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from monoreg.arguments import check_integer
from monoreg.models.assembled import Assembled
from monoreg.models.neural.scaling import Rescale
from monoreg.spec.constraints import Constraints
from monoreg.spec.domain import Domain


class SmoothMinMaxNetwork(Assembled):
    """A soft minimum over `groups` of the soft maximum of `group_size` planes (Igel, ICML 2024).

    Maps (batch, features) to (batch, 1), and clips its input to the domain. Both reductions are a
    log-sum-exp with one learned sharpness. A constrained feature's weights are exponentials.

    Args:
        data: training rows, on which the inputs are standardised.
        hidden: the width of a network of the free features, which is added to the planes.
            0 leaves it out.

    >>> net = SmoothMinMaxNetwork(Constraints([0], [1]), Domain([0] * 3, [1] * 3))
    >>> net(torch.rand(5, 3)).shape
    torch.Size([5, 1])
    """

    directions: Tensor
    free: Tensor

    def __init__(
        self,
        constraints: Constraints,
        domain: Domain,
        *,
        data: Any = None,
        groups: int = 6,
        group_size: int = 6,
        hidden: int = 64,
    ) -> None:
        self.shape = check_integer("groups", groups), check_integer("group_size", group_size)
        options = {"groups": groups, "group_size": group_size, "hidden": hidden}
        super().__init__(constraints=constraints, domain=domain, **options)
        directions = torch.tensor(constraints.directions(domain, model=type(self).__name__))
        self.register_buffer("directions", directions, persistent=False)
        self.register_buffer("free", (directions == 0).nonzero()[:, 0], persistent=False)
        self.scale = Rescale(domain, None if data is None else domain.rows(data, "the data"))
        drawn, spread = torch.randn(groups * group_size, len(domain)), len(domain) ** -0.5
        logs = drawn.clamp(-2, 2) + math.log(spread / 2)
        self.weight = nn.Parameter(torch.where(directions == 0, spread * drawn, logs))
        self.bias = nn.Parameter(torch.randn(groups * group_size) / 2)
        self.log_sharpness = nn.Parameter(torch.zeros(()))
        self.free_net = None
        if check_integer("hidden", hidden, 0) and len(self.free):
            inner = nn.Linear(len(self.free), hidden)
            self.free_net = nn.Sequential(inner, nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, x: Tensor) -> Tensor:
        x, sharpness, is_free = self.scale(x), self.log_sharpness.exp(), self.directions == 0
        signed = self.directions * self.weight.masked_fill(is_free, 0).exp()
        planes = functional.linear(x, torch.where(is_free, self.weight, signed), self.bias)
        highest = (sharpness * planes).unflatten(-1, self.shape).logsumexp(-1)
        y = -(-highest).logsumexp(-1, keepdim=True) / sharpness
        return y if self.free_net is None else y + self.free_net(x[..., self.free])
