"""Several outputs from models that have one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from monoreg.models.assembled import Assembled


class PerOutput(Assembled):
    """One fitted model for each output: (rows, inputs) -> (rows, members)."""

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = list(members)
        super().__init__(members=self.members)
        self.networks = nn.ModuleList(each for each in members if isinstance(each, nn.Module))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([torch.as_tensor(each(x)).reshape(-1, 1) for each in self.members], 1)
