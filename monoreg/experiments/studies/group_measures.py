"""How a classifier's slices are scored: as a second classifier, and as a detector of anomalies."""

import math
from dataclasses import dataclass
from typing import cast

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg.data.datasets.images import Images
from monoreg.experiments.studies.image_runs import device_of
from monoreg.penalties.vision.detector import TotalsDetector
from monoreg.penalties.vision.group import GroupPenalty

_CHUNK = 250
_HINGE_WEIGHT = 5.0


@dataclass(frozen=True)
class Readings:
    """For each image: the output's class, the slices' class, and three anomaly scores."""

    predicted: Tensor
    slice_predicted: Tensor
    softmax_score: Tensor
    slice_score: Tensor
    distance: Tensor


@torch.no_grad()
def read(model: nn.Module, detector: TotalsDetector, x: Tensor) -> Readings:
    parts, penalty = [], cast(GroupPenalty, detector.penalty)
    for chunk in x.split(_CHUNK):
        chunk = chunk.to(device_of(model))
        totals, logits = penalty.totals_and_logits(model, chunk)
        # One minus the top probability, summed from the others so that it does not round to 0.
        doubt = logits.double().softmax(1).sort(1).values[:, :-1].sum(1)
        scores = penalty.anomaly_score(model, chunk), detector.distance(totals, logits.argmax(1))
        parts.append((logits.argmax(1), totals.argmax(1), doubt, *scores))
    return Readings(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))


@torch.no_grad()
def accuracies(model: nn.Module, penalty: GroupPenalty, images: Images) -> dict[str, float]:
    """The accuracy of the output, and of the largest slice total."""
    hits = torch.zeros(2)
    for rows in torch.arange(len(images)).split(_CHUNK):
        x, y = (part.to(device_of(model)) for part in images[rows])
        hits += (torch.stack(penalty.totals_and_logits(model, x)[::-1]).argmax(2) == y).sum(1).cpu()
    return {"accuracy": int(hits[0]) / len(images), "slice_accuracy": int(hits[1]) / len(images)}


def aurocs(normal: Readings, anomalous: Readings) -> dict[str, float]:
    """The chance that an anomalous image outscores a normal one, for each of the scores."""
    truth = [0] * len(normal.predicted) + [1] * len(anomalous.predicted)
    scores = {
        "detector_auroc": (normal.distance, anomalous.distance),
        "slice_auroc": (normal.slice_score, anomalous.slice_score),
        "softmax_auroc": (normal.softmax_score, anomalous.softmax_score),
    }
    return {name: float(roc_auc_score(truth, torch.cat(pair))) for name, pair in scores.items()}


def perturbed(normal: Readings, changed: Readings, y: Tensor) -> dict[str, float]:
    """The AUROCs, the accuracy left, and how often the slices still side with the output."""
    return aurocs(normal, changed) | {
        "accuracy": float((changed.predicted == y).double().mean()),
        "agreement": float((changed.predicted == changed.slice_predicted).double().mean()),
    }


def add_noise(x: Tensor, radius: float) -> Tensor:
    """`x` plus uniform noise of at most `radius` a pixel, the same at every call."""
    noise = 2 * torch.rand(x.shape, generator=torch.Generator().manual_seed(0)) - 1
    return (x + radius * noise).clamp(0, 1)


def pgd(model: nn.Module, x: Tensor, y: Tensor, radius: float, steps: int) -> Tensor:
    """Untargeted PGD (Madry et al., 2018) on the output's cross-entropy, from a random start.

    No pixel moves by more than `radius` or leaves [0, 1]. The attack ignores the detector.
    """
    attacked = []
    chunks = (part.split(_CHUNK) for part in (x, y, add_noise(x, radius)))
    for chunk in zip(*chunks, strict=True):
        clean, labels, point = (part.to(device_of(model)) for part in chunk)
        for _ in range(steps):
            point = point.detach().requires_grad_()
            loss = F.cross_entropy(model(point), labels, reduction="sum")
            point = point + 2.5 * radius / steps * torch.autograd.grad(loss, point)[0].sign()
            point = point.clamp(clean - radius, clean + radius).clamp(0, 1)
        attacked.append(point.detach().cpu())
    return torch.cat(attacked)


def adaptive_pgd(
    model: nn.Module,
    detector: TotalsDetector,
    x: Tensor,
    y: Tensor,
    start: Tensor,
    radius: float,
    steps: int,
) -> Tensor:
    """An attack that knows the detector, and goes on from the images `start` of one that did not.

    It aims at the wrong class that leads at `start`, and descends on the detector's distance from
    that class plus a hinge on the logits. Of each image it keeps the misclassified point that the
    detector scores lowest, or `start` if it meets none.
    """
    attacked = []
    for chunk in zip(*(part.split(_CHUNK) for part in (x, y, start)), strict=True):
        clean, labels, point = (part.to(device_of(model)) for part in chunk)
        best, lowest, velocity = point, torch.full_like(labels, math.inf, dtype=x.dtype), 0 * point
        with torch.no_grad():
            target = model(point).scatter(1, labels[:, None], -math.inf).argmax(1, keepdim=True)
        for step in range(steps + 1):
            point = point.detach().requires_grad_()
            totals, logits = detector.penalty.totals_and_logits(model, point)
            score = detector.distance(totals.detach(), logits.argmax(1))
            better = (logits.argmax(1) != labels) & (score < lowest)
            best = torch.where(better[:, None, None, None], point.detach(), best)
            lowest = score.where(better, lowest)
            behind = logits.scatter(1, target, -math.inf).amax(1) - logits.gather(1, target)[:, 0]
            loss = detector.distance(totals, target[:, 0]) + _HINGE_WEIGHT * (behind + 0.1).relu()
            slope = torch.autograd.grad(loss.sum(), point)[0]
            velocity = velocity / 2 + F.normalize(slope, 1, dim=(1, 2, 3))  # type: ignore[arg-type]
            point = point - radius / 4 * (1 - step / steps) ** 2 * velocity.sign()
            point = point.clamp(clean - radius, clean + radius).clamp(0, 1)
        attacked.append(best.cpu())
    return torch.cat(attacked)
