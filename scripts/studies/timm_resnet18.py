"""Fine-tune timm's pretrained ResNet-18 with `GroupPenalty`, in a plain training loop.

    pip install timm
    python scripts/studies/timm_resnet18.py                  # the subset under MONOREG_DATA
    python scripts/studies/timm_resnet18.py --data cifar10   # all of CIFAR-10

The model is not changed. Its last stage has 512 channels: ten slices of 51, and two left free.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monoreg import GroupPenalty
from monoreg.data.datasets import images
from monoreg.data.datasets.images import Images, ImageSet
from monoreg.experiments.studies.group_measures import accuracies

SIZE = 64  # The images are enlarged to this, which leaves the last stage 2 x 2 positions.
MEAN, STD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
LAYER = "layer4"


class Prepared(Images):
    """Images as the pretrained weights expect them."""

    def __getitem__(self, index: Tensor | slice) -> tuple[Tensor, Tensor]:
        x, y = super().__getitem__(index)
        return (F.interpolate(x, SIZE, mode="bilinear") - MEAN) / STD, y


def fine_tune(
    model: nn.Module, data: ImageSet, weight: float, temperature: float, epochs: int
) -> dict[str, dict[str, float]]:
    """Train the last stage and the classifier. Returns the accuracies on both held-out splits."""
    penalty = GroupPenalty(LAYER, data.classes, temperature, totals_weight=0)
    train, validation, test = (
        Prepared(part.pixels, part.labels) for part in (data.train, data.validation, data.test)
    )
    model.requires_grad_(False).to(memory_format=torch.channels_last)
    tuned = [model.get_submodule(name).requires_grad_() for name in (LAYER, "fc")]
    groups = [{"params": part.parameters()} for part in tuned]
    optimizer = torch.optim.AdamW(groups, fused=True)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(train)).split(64)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=len(batches))

    model.train()
    for rows in batches:
        x, y = train[rows]
        loss = F.cross_entropy(model(x), y)
        if weight:
            loss = loss + weight * penalty(model, x, y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    model.eval()
    splits = {"validation": validation, "test": test}
    return {name: accuracies(model, penalty, split) for name, split in splits.items()}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", choices=["cifar10_subset", "cifar10"], default="cifar10_subset")
    parser.add_argument("--weights", type=float, nargs="+", default=[100.0, 0.0])
    parser.add_argument("--temperature", type=float, default=10.0)
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()

    import timm

    data = getattr(images, options.data)()
    for weight in options.weights:
        torch.manual_seed(0)
        model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=data.classes)
        print(
            f"weight {weight:g}:",
            fine_tune(model, data, weight, options.temperature, options.epochs),
        )


if __name__ == "__main__":
    main()
