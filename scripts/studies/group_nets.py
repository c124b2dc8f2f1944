"""Train three kinds of net with `GroupPenalty` in a plain loop, and score their slices.

python scripts/studies/group_nets.py    # with the term on the totals, then in the paper's form
"""

import argparse
from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from monoreg import GroupPenalty
from monoreg.data.datasets import images
from monoreg.data.datasets.images import ImageSet
from monoreg.experiments.studies.group_measures import accuracies
from monoreg.models import ConvClassifier


def three_convolutions(*head: nn.Module) -> nn.Module:
    """28 x 28 images become 30 maps of 4 x 4, which `head` reads."""
    body = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, 2, 2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()),
        *(nn.Conv2d(32, 30, 4), nn.ReLU()),
    )
    return nn.Sequential(OrderedDict(body=body, head=nn.Sequential(*head)))


NETS: dict[str, Callable[[], nn.Module]] = {
    "flatten": lambda: three_convolutions(nn.Flatten(), nn.Linear(30 * 16, 10)),
    "pooled": lambda: three_convolutions(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(30, 10)),
    "residual": lambda: ConvClassifier(1, 10, widths=[8, 20], strides=[3, 2], blocks=1),
}


def train(net: nn.Module, penalty: GroupPenalty, data: ImageSet, steps: int) -> nn.Module:
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for rows in torch.randint(len(data.train), (steps, 32)):
        x, y = data.train[rows]
        optimizer.zero_grad()
        (F.cross_entropy(net(x), y) + penalty(net, x, y)).backward()
        optimizer.step()
        schedule.step()
    return net.eval()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", choices=["mnist", "fashion_mnist", "digits"], default="mnist")
    parser.add_argument("--totals-weight", type=float, nargs="+", default=[1.0, 0.0])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--nets", choices=NETS, nargs="+", default=list(NETS))
    options = parser.parse_args()
    data = getattr(images, options.data)()
    print("| Net | totals_weight | Output % | Slices % |\n|---|---|---|---|")
    for weight in options.totals_weight:
        for name in options.nets:
            torch.manual_seed(0)
            penalty = GroupPenalty("body", 10, totals_weight=weight)
            scores = accuracies(
                train(NETS[name](), penalty, data, options.steps), penalty, data.test
            )
            cells = " | ".join(f"{100 * score:.2f}" for score in scores.values())
            print(f"| {name} | {weight:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
