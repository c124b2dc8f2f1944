"""Takes one step on each kind of task, and saves the gradients. Run alone or under torchrun."""

import sys

import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.data import TensorDataset

from monoreg import (
    BatchSampler,
    Constraints,
    Domain,
    GradientPenalty,
    GroupPenalty,
    MixupSampler,
    Regularized,
)
from monoreg.data.datasets.images import Images
from monoreg.experiments.studies.group_cnn import GroupTask
from monoreg.models import MLP, DeepLatticeNetwork
from monoreg.training import Supervised, Trainer, ranks


def gradients(model, rows):
    return first_step(Supervised(model, mse_loss, rows), TensorDataset(*rows))


def first_step(task, data):
    found = []
    hook = register_optimizer_step_pre_hook(
        lambda *_: found.extend(p.grad.clone() for p in task.parameters() if p.grad is not None)
    )
    Trainer(max_steps=1, device="cpu").fit(task, data)
    hook.remove()
    return found


def main():
    torch.manual_seed(0)
    x, y = torch.rand(33, 3), torch.randn(33, 1)  # an odd count, so the ranks' shares differ
    constraints, domain = Constraints([0], [1]), Domain.from_data(x)
    drawn = []

    def penalised(sampler):
        return Regularized(
            MLP(constraints, domain), GradientPenalty(constraints, sampler), weight=100.0
        )

    results = {
        "penalised": gradients(penalised(BatchSampler(domain)), (x, y)),
        "lattice": gradients(DeepLatticeNetwork(constraints, domain, lattices=3), (x, y)),
        "one row": gradients(MLP(constraints, domain), (x[:1], y[:1])),
    }
    images = Images(torch.randint(256, (9, 1, 8, 8), dtype=torch.uint8), torch.arange(9) % 2)
    cnn = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(144, 2))
    results["images"] = first_step(GroupTask(cnn, GroupPenalty("0", 2), 1.0, images), images)
    sampler = MixupSampler(domain, n=8)
    sampler.register_forward_hook(lambda _, __, points: drawn.append(points))
    gradients(penalised(sampler), (x[:1], y[:1]))
    torch.save({"gradients": results, "points": drawn[0]}, f"{sys.argv[1]}{ranks.rank()}.pt")


with ranks.joined():
    main()
