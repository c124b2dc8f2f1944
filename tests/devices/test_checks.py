"""The audit and the rates give the same answers on a simulated accelerator as on the CPU."""

import pytest
import torch
from awkward import mlp
from torch import nn

from monoreg import Constrained, Constraints, Domain, audit, violation_rates
from monoreg.layers import Calibrator, Lattice

RISES = Constraints(increasing=[0])


def unit_box(width=4):
    return Domain([0] * width, [1] * width)


def falling():
    net = mlp(nn.Tanh())
    with torch.no_grad():
        net[0].weight[:, 0] = -net[2].weight[0].sign()
    return net


def positive(net):
    with torch.no_grad():
        for weight in net.parameters():
            weight.abs_()
    return net


def cancelling_units():
    """relu(s) - relu(s) + x0 / 100, for a sum s of all inputs. Intervals cannot prove it."""
    net = nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 1))
    with torch.no_grad():
        net[0].weight.copy_(torch.tensor([[1.0, 1, 1, 1], [1, 1, 1, 1], [1, 0, 0, 0]]))
        net[0].bias.copy_(torch.tensor([-2.0, -2.001, 1]))
        net[2].weight.copy_(torch.tensor([[1.0, -1, 0.01]]))
    return net


PROVED = {
    "positive weights": lambda: positive(mlp(nn.ReLU())),
    "cancelling units": cancelling_units,
    "lattice": lambda: nn.Sequential(Calibrator([[0, 0.5, 1]] * 4, 1), Lattice(4, 1)),
    "constrained": lambda: Constrained(mlp(outputs=4), RISES, unit_box(), width=4, hidden=4),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROVED)
def test_what_is_proved_on_the_cpu_is_proved_on_a_device(accelerator, name):
    model = PROVED[name]().to(accelerator.device)
    assert audit(model, RISES, unit_box(), budget=60).status == "proved"
    assert all(each.device == accelerator.device for each in model.parameters())


def test_a_fall_is_refuted_and_counted(accelerator):
    net, x = falling().to(accelerator.device), torch.rand(16, 4, device=accelerator.device)
    assert audit(net, RISES, unit_box(), data=x, budget=1).status == "refuted"
    rates = violation_rates(net, RISES, unit_box(), train=x, n=16)
    assert rates["train"].value == rates["random"].value == 1


def test_a_shape_is_refuted_and_counted(accelerator):
    net = positive(mlp(nn.Tanh())).to(accelerator.device)
    convex = Constraints(convex=[0])
    assert audit(net, convex, unit_box(), budget=1).status == "refuted"
    assert violation_rates(net, convex, unit_box(), n=16)["random"].value > 0.5


def test_a_function_may_return_a_tensor_on_the_device(accelerator):
    net = falling().to(accelerator.device)

    def function(rows):
        return net(torch.as_tensor(rows, dtype=torch.float32, device=accelerator.device))

    assert audit(function, RISES, unit_box(), budget=1).status == "refuted"


def test_tf32_does_not_refute_a_monotone_convolution(cuda):
    """The two channels nearly cancel, so rounding each to 11 bits makes their sum fall."""
    layers = nn.Conv1d(1, 2, 1), nn.Conv1d(2, 1, 1)
    with torch.no_grad():
        layers[0].weight.copy_(torch.tensor([1.0, 0.99]).view(2, 1, 1))
        layers[1].weight.copy_(torch.tensor([1.0, -1.0]).view(1, 2, 1))
    net = nn.Sequential(nn.Unflatten(1, (1, 1)), *layers, nn.Flatten()).cuda()
    sweep = net(torch.linspace(0, 1, 1000, device="cuda")[:, None])
    assert (sweep.diff(dim=0) < 0).any()
    assert audit(net, RISES, unit_box(1), budget=1).status != "refuted"
    assert violation_rates(net, RISES, unit_box(1), n=200)["random"].value == 0
    assert torch.equal(net(torch.linspace(0, 1, 1000, device="cuda")[:, None]), sweep)
