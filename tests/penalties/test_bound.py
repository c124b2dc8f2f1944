import copy

import pytest
import torch
from awkward import AWKWARD, Custom, mlp
from torch import nn

from monoreg import BoundPenalty, Constraints, Domain, InputError, Regularized, audit
from monoreg.layers import Calibrator

BOX, RULES = Domain([-1] * 4, [1] * 4), Constraints([0], [1])


def test_equals_a_hand_computed_value():
    model = nn.Sequential(nn.Linear(1, 3), nn.ReLU(), nn.Linear(3, 1))
    model[0].weight.data = torch.ones(3, 1)
    model[0].bias.data = torch.tensor([5.0, 0, -5])  # always on, sometimes on, never on
    model[2].weight.data = torch.tensor([[1.0, -3, -100]])
    penalty = BoundPenalty(Constraints([0]), Domain([-1], [1]), margin=0.5)
    assert penalty(model, torch.zeros(1, 1)).item() == 0.5 - 2 * (1 - 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activation", "weight"), [(nn.ReLU, 0.1), (nn.Tanh, "auto"), (nn.GELU, 0.1)]
)
def test_training_ends_with_a_proved_model_that_still_fits(activation, weight):
    net = mlp(activation(), nn.Linear(8, 8), activation())
    model, x = Regularized(net, BoundPenalty(RULES, BOX), weight), 2 * torch.rand(256, 4) - 1
    y = x[:, :1] + 0.4 * torch.sin(4 * x[:, :1]) - x[:, 1:2] + x[:, 2:3].abs()
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(250):
        optimizer.zero_grad()
        ((model(x) - y).square().mean() + model.regularization(x)).backward()
        optimizer.step()
    model.finish()
    assert audit(net, RULES, BOX).status == "proved"
    assert (net(x) - y).square().mean() < 0.3 * y.var()


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.SiLU, nn.LeakyReLU])
def test_repair_proves_any_net_and_leaves_a_proved_one_alone(activation):
    model, penalty = mlp(activation(), nn.Linear(8, 8), activation()), BoundPenalty(RULES, BOX)
    penalty.project(model)
    repaired = copy.deepcopy(model.state_dict())
    assert penalty.repair(model) == 0
    assert audit(model, RULES, BOX).status == "proved"
    torch.testing.assert_close(model.state_dict(), repaired, rtol=0, atol=0)


def test_repair_says_how_far_the_outputs_moved_and_warns_if_far(recwarn):
    model, penalty = nn.Linear(2, 1), BoundPenalty(Constraints([0]), Domain([0, 0], [1, 1]))
    model.weight.data = torch.tensor([[-0.01, 1]])
    assert penalty.repair(model) == pytest.approx(0.02, rel=0.1)  # 0.01 / sqrt(3) * sqrt(12)
    assert not recwarn
    model.weight.data = torch.tensor([[-1.0, 1]])
    with pytest.warns(UserWarning, match=r"moved the outputs by 1\.\d times"):
        assert penalty.repair(model) == pytest.approx(2**0.5, rel=0.1)


def test_what_cannot_be_bounded_or_repaired_is_named():
    penalty = BoundPenalty(RULES, BOX)
    with pytest.raises(InputError, match="LSTM.*Use GradientPenalty"):
        penalty(AWKWARD["lstm"](), torch.zeros(1, 4))
    fixed = Custom(lambda m, x: m.net(x) - 100 * x[:, :1], net=mlp(nn.ReLU()))
    before = copy.deepcopy(fixed.state_dict())
    with pytest.raises(InputError, match="cannot make the bounds hold"):
        penalty.repair(fixed)
    torch.testing.assert_close(fixed.state_dict(), before, rtol=0, atol=0)


def with_a_hook():
    layer = nn.Linear(2, 2)
    layer.register_forward_hook(lambda _layer, _inputs, output: 2 * output)
    return layer


FREE_BRANCHES = {
    "reads values": lambda: Custom(lambda m, z: m.f(z) if (z < 5).all() else z, f=nn.Linear(2, 2)),
    "uses NumPy": lambda: Custom(lambda m, z: torch.from_numpy(z.detach().numpy() ** 2)),
    "has a hook": with_a_hook,
    "constrained layer": lambda: Calibrator([[0, 1], [0, 1]]),
}


@pytest.mark.parametrize("name", FREE_BRANCHES)
def test_a_free_branch_may_be_anything(name):
    def forward(m, x):
        return m.net(torch.cat([x[:, :2], m.branch(x[:, 2:])], 1))

    model = Custom(forward, net=mlp(nn.ReLU()), branch=FREE_BRANCHES[name]())
    penalty = BoundPenalty(RULES, BOX)
    penalty(model).backward()
    assert model.net[0].weight.grad.isfinite().all()
    assert model.net[0].weight.grad.any()
    penalty.project(model)
    assert audit(model, RULES, BOX).status == "proved"
