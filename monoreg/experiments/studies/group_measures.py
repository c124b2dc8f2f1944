"""How a classifier's slices are scored: as a second classifier, and as a detector of anomalies."""

from dataclasses import dataclass

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg.data.datasets.images import Images
from monoreg.experiments.studies.image_runs import device_of
from monoreg.penalties.vision.group import GroupPenalty

_CHUNK = 250


@dataclass(frozen=True)
class Readings:
    """For each image: the output's class, the slices' class, and an anomaly score from each."""

    predicted: Tensor
    slice_predicted: Tensor
    softmax_score: Tensor
    slice_score: Tensor


@torch.no_grad()
def read(model: nn.Module, penalty: GroupPenalty, x: Tensor) -> Readings:
    parts = []
    for chunk in x.split(_CHUNK):
        chunk = chunk.to(device_of(model))
        logits = model(chunk)
        # One minus the top probability, summed from the others so that it does not round to 0.
        doubt = logits.double().softmax(1).sort(1).values[:, :-1].sum(1)
        slices = penalty.totals(model, chunk).argmax(1), penalty.anomaly_score(model, chunk)
        parts.append((logits.argmax(1), slices[0], doubt, slices[1]))
    return Readings(*(torch.cat(column).cpu() for column in zip(*parts, strict=True)))


@torch.no_grad()
def accuracies(model: nn.Module, penalty: GroupPenalty, images: Images) -> dict[str, float]:
    """The accuracy of the output, and of the largest slice total."""
    hits = torch.zeros(2)
    for rows in torch.arange(len(images)).split(_CHUNK):
        x, y = (part.to(device_of(model)) for part in images[rows])
        hits += (torch.stack([model(x), penalty.totals(model, x)]).argmax(2) == y).sum(1).cpu()
    return {"accuracy": int(hits[0]) / len(images), "slice_accuracy": int(hits[1]) / len(images)}


def aurocs(normal: Readings, anomalous: Readings) -> dict[str, float]:
    """The chance that an anomalous image outscores a normal one, for each of the two scores."""
    truth = [0] * len(normal.predicted) + [1] * len(anomalous.predicted)
    scores = {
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
