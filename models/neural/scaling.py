"""From a user's units to a network's."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.errors import InputError
from monoreg.spec.domain import Domain


class Rescale(nn.Module):
    """Clips to the domain, then standardises on `data`, or without it scales to the unit box."""

    low: Tensor
    high: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, domain: Domain, data: Tensor | None = None) -> None:
        super().__init__()
        centre, spread = domain.low, domain.span
        if data is not None:
            # The floor keeps a rare indicator from becoming a huge input.
            centre = data.mean(0).to(centre)
            spread = data.std(0, correction=0).to(spread).maximum(domain.span / 4)
        scale = torch.where(spread > 0, 1 / spread, 1.0)
        buffers = {"low": domain.low, "high": domain.high, "centre": centre, "scale": scale}
        for name, values in buffers.items():
            self.register_buffer(name, values.to(torch.get_default_dtype(), copy=True))

    def forward(self, x: Tensor) -> Tensor:
        # Unlike minimum and maximum, clamp keeps the whole slope of a row on the boundary.
        return (torch.clamp(x, self.low, self.high) - self.centre) * self.scale


def rows_in_box(data: Any, domain: Domain) -> Tensor:
    """Training rows on the CPU, clipped to the domain. Unlike `Domain.rows`, it keeps NaN."""
    if domain.names is not None and hasattr(data, "columns"):
        domain.rows(data.iloc[:1].fillna(0))  # Refuses a frame that lacks one of the columns.
        data = data.rename(columns=str)[list(domain.names)]
    rows = data.detach() if isinstance(data, Tensor) else torch.tensor(np.asarray(data, float))
    if rows.ndim != 2 or rows.shape[1] != len(domain) or not len(rows):
        raise InputError(f"Expected data as (rows, {len(domain)}), not {tuple(rows.shape)}.")
    rows = rows.to("cpu", torch.get_default_dtype())
    return rows.clamp(domain.low.to(rows), domain.high.to(rows))
