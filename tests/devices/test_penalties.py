"""Penalties on a simulated accelerator."""

import pytest
import torch
from awkward import Custom, mlp
from torch import nn

from monoreg import (
    AdversarialSampler,
    BatchSampler,
    BoundPenalty,
    Constraints,
    Domain,
    GradientPenalty,
    GroupPenalty,
    InputError,
    LatentPenalty,
    LatentRankPenalty,
    MixupSampler,
    Regularized,
    UniformSampler,
)

DIRECTIONS = Constraints(increasing=[0, 3], decreasing=[1])
SHAPES = [
    Constraints(increasing=[0, 3], convex=[1], slopes={2: (0, 1)}, dominates=[(0, 3)]),
    Constraints(decreasing=[2], where={0: (0.5, None)}),
]
SAMPLERS = {
    "uniform": lambda domain: UniformSampler(domain, 32),
    "batch": BatchSampler,
    "mixup": lambda domain: MixupSampler(domain, 32),
    "own generator": lambda domain: MixupSampler(domain, 32, torch.Generator()),
    "adversarial": lambda domain: AdversarialSampler(domain, 16, pool=8),
}


def box():
    return Domain([0, 0, 0, 0], [1, 1, 1, 1], discrete={3: [0, 0.5, 1]})


def assert_trains(model, device, *inputs):
    """Two steps of a `Regularized` model, and the figure that validation reads."""
    model.to(device)
    for _ in range(2):
        value = model.regularization(*inputs)
        value.backward()
    assert value.device == device
    assert value > 0
    assert next(model.parameters()).grad.device == device
    assert model.violation(*inputs) > 0


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_each_sampler_trains(accelerator, sampler):
    penalty = GradientPenalty(DIRECTIONS, SAMPLERS[sampler](box()), margin=1)
    x = torch.rand(16, 4, device=accelerator.device)
    assert_trains(Regularized(mlp(nn.Tanh()), penalty), accelerator.device, x)


@pytest.mark.slow
def test_shapes_train(accelerator):
    penalty = GradientPenalty(SHAPES, SAMPLERS["adversarial"](box()), margin=1)
    x = torch.rand(16, 4, device=accelerator.device)
    assert_trains(Regularized(mlp(nn.Tanh()), penalty), accelerator.device, x)


def test_a_dict_with_further_arguments_and_several_outputs_trains(accelerator):
    def forward(self, x, shift):
        return self.net(x["price"] + self.item(x["item"])) + shift

    device = accelerator.device
    x = {"price": torch.rand(16, 4, device=device), "item": torch.arange(16, device=device) % 3}
    net = Custom(forward, net=mlp(nn.Tanh(), outputs=2), item=nn.Embedding(3, 4))
    constraints = {0: Constraints(decreasing=["price"]), 1: Constraints([("price", 1)])}
    penalty = GradientPenalty(constraints, MixupSampler(Domain.from_data(x), 32), margin=1)
    assert_trains(Regularized(net, penalty), device, x, torch.rand(16, 1, device=device))


def test_the_penalty_has_the_value_that_it_has_on_the_cpu(accelerator):
    net, x = mlp(nn.Tanh()).cpu(), torch.rand(16, 4).cpu()
    penalty = GradientPenalty(DIRECTIONS, BatchSampler(box()), margin=1)
    expected = penalty(net, x).item()
    found = penalty(net.to(accelerator.device), x.to(accelerator.device)).item()
    assert found == pytest.approx(expected)


def test_the_bound_penalty_trains_and_repairs(accelerator):
    model = Regularized(mlp(nn.ReLU()), BoundPenalty(DIRECTIONS, box()), weight=1)
    x = torch.rand(16, 4, device=accelerator.device)
    assert_trains(model, accelerator.device, x)
    with pytest.warns(UserWarning, match="moved the outputs"):
        model.finish()
    assert model.regularization(x) == 0
    assert all(each.device == accelerator.device for each in model.parameters())


def test_the_group_penalty_trains_and_reads_its_slices(accelerator):
    device = accelerator.device
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 2)).to(device)
    x, y = torch.rand(20, 1, 4, 4, device=device), torch.arange(20, device=device) % 2
    penalty = GroupPenalty("1", classes=2)
    penalty(net, x, y).backward()
    assert penalty.heat_maps(net, x).device == device
    assert penalty.fit_detector(net, x)(net, x).isfinite().all()
    assert 0 <= penalty.anomaly_score(net, x).min() <= 1


def test_the_latent_penalties_train(accelerator):
    device = accelerator.device
    codes, images = torch.rand(2, 6, 3, device=device), torch.rand(2, 6, 4, device=device)
    factor = [0, 1, 2, 0, 1, 2]
    value = LatentPenalty()(nn.Linear(3, 4).to(device), *codes, *images, factor)
    value = value + LatentRankPenalty()(*codes, factor, direction=1)
    value.backward()
    assert value.device == device


@pytest.mark.parametrize("weight", [100, "auto"])
@pytest.mark.parametrize("turn", [-1, 0.2, 2], ids=["clean", "some violate", "all violate"])
@pytest.mark.parametrize("sampler", ["uniform", "batch", "mixup"])
def test_a_step_waits_for_the_device_once_and_copies_nothing(cuda, sampler, turn, weight):
    net = Custom(lambda m, x: m.net(x) / 100 + (x[:, :1] - turn).square(), net=mlp())
    domain = Domain([0] * 4, [1] * 4)
    penalty = GradientPenalty(Constraints([0]), SAMPLERS[sampler](domain))
    model, x = Regularized(net, penalty, weight, every=2).cuda(), torch.rand(32, 4, device="cuda")
    for _ in range(2):
        cuda.reset_counts()
        for _ in range(model.every):
            (model(x).square().mean() + model.regularization(x)).backward()
    assert cuda.synchronisations.total() == 1
    assert not cuda.copies


@pytest.mark.parametrize("constraints", [Constraints([0]), DIRECTIONS, Constraints(convex=[0])])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_batch_that_is_not_finite_is_refused_on_a_device_too(cuda, constraints, value):
    x = torch.rand(8, 4, device="cuda")
    x[2, 1] = value
    with pytest.raises(InputError, match="row 2, feature 1"):
        GradientPenalty(constraints, SAMPLERS["mixup"](box()))(mlp().cuda(), x)
