"""Flagging images whose slice totals are unlike those of clean images."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg.errors import InputError


class ReadsTotals(Protocol):
    """What the detector needs of a `GroupPenalty`."""

    classes: int

    def totals_and_logits(self, model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]: ...


class TotalsDetector(nn.Module):
    """The Mahalanobis distance of an image's slice totals from clean ones of its predicted class.

    `GroupPenalty.fit_detector` makes one, and `detector(model, x)` gives a distance for each
    image. Each class has its own mean and covariance. A class with few images takes most of its
    covariance from the others.

    >>> from monoreg import GroupPenalty
    >>> net, x = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)), torch.rand(100, 4)
    >>> GroupPenalty("1", classes=2).fit_detector(net, x)(net, x[:5]).shape
    torch.Size([5])
    """

    means: Tensor
    whitening: Tensor

    def __init__(self, penalty: ReadsTotals, totals: Tensor, predicted: Tensor) -> None:
        super().__init__()
        if not totals.isfinite().all():
            raise InputError("Some slice totals are NaN or infinite. Check x and the weights.")
        self.penalty, classes = penalty, penalty.classes
        values, members = totals.cpu().double(), F.one_hot(predicted.cpu(), classes).double()
        counts = members.sum(0)
        means = (members.T @ values / counts[:, None]).where(counts[:, None] > 0, values.mean(0))
        residuals = values - members @ means
        pooled = residuals.T @ residuals / len(values)
        pooled += (1e-6 * float(pooled.trace()) or 1.0) * torch.eye(classes, device="cpu")
        scatter = torch.stack([residuals[rows].T @ residuals[rows] for rows in members.T.bool()])
        covariance = (scatter + classes * pooled) / (counts + classes)[:, None, None]
        like = totals.to(torch.promote_types(totals.dtype, torch.float32))
        self.register_buffer("means", means.to(like))
        self.register_buffer("whitening", torch.linalg.cholesky(covariance).inverse().to(like))

    def forward(self, model: nn.Module, x: Tensor) -> Tensor:
        """(batch,). It is differentiable in `x`, so that an attack can take it into account."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and x.requires_grad):
            totals, logits = self.penalty.totals_and_logits(model, x)
        return self.distance(totals, logits.argmax(1))

    def distance(self, totals: Tensor, classes: Tensor) -> Tensor:
        """How far each row of `totals` is from the clean totals of its entry in `classes`."""
        residuals = totals - self.means[classes]
        return (self.whitening[classes] * residuals[:, None]).sum(2).norm(dim=1)
