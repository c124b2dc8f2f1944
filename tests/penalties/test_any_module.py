"""The penalty and the checks on awkward modules, against finite differences in float64."""

import copy

import pytest
import torch
from awkward import AWKWARD, Custom, mlp
from torch import nn

from monoreg import (
    BatchSampler,
    Constraints,
    Domain,
    GradientPenalty,
    MixupSampler,
    audit,
    violation_rates,
)

BOX = Domain([-1] * 4, [1] * 4)


def batch(rows=16):
    return 1.8 * torch.rand(rows, 4, dtype=torch.float64) - 0.9


def slopes_by_differences(function, x, step=1e-5):
    """(rows, features, outputs), times the box's range of 2."""
    with torch.no_grad():
        rises = [function(x + move) - function(x - move) for move in step * torch.eye(4).double()]
    return torch.stack(rises, 1).reshape(len(x), 4, -1) / step


def opposed(slopes):
    """Constraints that the first row violates along every feature, and their directions."""
    directions = -slopes[0].sign()
    return Constraints.from_directions(directions.int().tolist()), directions


def omega_of(slopes):
    return (-slopes).relu().square().sum(1).mean()


def snapshot(model):
    state = copy.deepcopy(model.state_dict())
    return state, [(m.training, [p.grad for p in m.parameters()]) for m in model.modules()]


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name == "compiled")) for name in AWKWARD],
)
def test_value_gradient_and_rate_are_right_and_the_module_is_untouched(name):
    model, x = AWKWARD[name]().double(), batch()
    twin = copy.deepcopy(getattr(model, "_orig_mod", model)).eval()
    slopes = slopes_by_differences(twin, x)[..., 0]
    constraints, directions = opposed(slopes)
    (state, flags), given = snapshot(model), x.clone()

    omega = GradientPenalty(constraints, BatchSampler(BOX))(model, x)
    rate = violation_rates(model, constraints, BOX, train=x, n=50)["train"]
    verdict = audit(model, constraints, BOX, data=x, budget=20)

    torch.testing.assert_close(omega, omega_of(slopes * directions), rtol=1e-5, atol=0)
    assert rate.violations == (slopes * directions < 0).any(1).sum()
    assert verdict.status == "refuted"
    torch.testing.assert_close(snapshot(model)[0], state, rtol=0, atol=0)
    assert snapshot(model)[1] == flags
    assert torch.equal(x, given)
    assert not x.requires_grad

    model(x.clone())  # A training-mode call before backward must not disturb the graph.
    omega.backward()
    pairs = zip(model.parameters(), twin.parameters(), strict=True)
    moves = [(a.grad, b, torch.randn_like(b)) for a, b in pairs if a.grad is not None]
    ends = []
    for step in (1e-4, -2e-4):
        for _, weight, move in moves:
            weight.data += step * move
        ends.append(omega_of(slopes_by_differences(twin, x)[..., 0] * directions))
    expected = sum((gradient * move).sum() for gradient, _, move in moves)
    torch.testing.assert_close((ends[0] - ends[1]) / 2e-4, expected, rtol=2e-3, atol=0)


@pytest.mark.parametrize("transform", [None, lambda y: y.softmax(-1)])
@pytest.mark.parametrize("cell", [None, nn.GRU])
def test_several_outputs_each_keep_their_own_constraints(transform, cell):
    model, x = mlp(nn.Tanh(), outputs=3).double(), batch()
    if cell:  # torch.func cannot batch this one
        model = Custom(lambda m, x: m.cell(x[..., None])[1][0], cell=cell(1, 3, batch_first=True))
        model = model.double()
    function = (lambda x: transform(model(x))) if transform else model
    jacobian = 2 * torch.autograd.functional.jacobian(lambda x: function(x).sum(0), x, True)
    (first, a), (last, b) = opposed(jacobian[0]), opposed(jacobian[2])
    expected = omega_of(jacobian[0] * a) + omega_of(jacobian[2] * b)
    penalty = GradientPenalty({0: first, 2: last}, BatchSampler(BOX), transform=transform)
    omega, weight = penalty(model, x), next(model.parameters())
    torch.testing.assert_close(omega, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each, weight) for each in (omega, expected)))


def test_extra_arguments_follow_their_rows_and_outputs_may_have_names():
    def forward(m, x, sign, *, gain):
        return {"risk": gain * m.weight * sign * x[:, 0], "other": x}

    model, sign = (
        Custom(forward, weight=nn.Parameter(torch.ones(()))),
        torch.tensor([1.0, -1, 1, 1]),
    )
    penalty = GradientPenalty({"risk": Constraints([0])}, BatchSampler(BOX))
    assert penalty(model, batch(4), sign, gain=3).item() == pytest.approx((3 * 2) ** 2 / 4)


def test_an_embedding_is_judged_between_neighbouring_levels():
    table = nn.Embedding.from_pretrained(torch.tensor([[0.0], [2], [1], [3]]), freeze=False)
    model = Custom(lambda m, x: m.table(x[:, 0].long()) + x[:, 1:], table=table)
    domain, rules = Domain([0, 0], [3, 1], discrete={0: range(4)}), Constraints([0, 1])
    x = torch.tensor([[0.0, 0], [1, 0], [2, 0], [3, 0]])
    omega = GradientPenalty(rules, BatchSampler(domain))(model, x)
    omega.backward()
    assert omega.item() == pytest.approx(3**2 / 4)
    assert table.weight.grad.flatten().sign().tolist() == [0, 1, -1, 0]
    assert GradientPenalty(rules, MixupSampler(domain))(model, x) > 0
    assert audit(model, rules, domain).counterexamples[0].values == (1, 2)


def test_autocast_and_inference_mode_change_nothing():
    model, x = mlp(nn.Tanh()), batch().float()
    penalty = GradientPenalty(Constraints([0, 1], [2, 3]), BatchSampler(BOX))
    plain = penalty(model, x).item()
    assert plain > 0
    with torch.autocast("cpu", torch.bfloat16):
        assert penalty(model, x).item() == plain
    with torch.inference_mode():
        assert penalty(model, x.clone()).item() == plain


def test_a_module_with_no_second_derivative_gets_finite_differences():
    model, x = mlp(nn.Hardsigmoid()).double(), batch()
    slopes = slopes_by_differences(model, x)[..., 0]
    constraints, directions = opposed(slopes)
    with pytest.warns(UserWarning, match="no second derivative"):
        omega = GradientPenalty(constraints, BatchSampler(BOX))(model, x)
    omega.backward()
    assert model[0].weight.grad.any()
    for each in (omega, GradientPenalty(constraints, BatchSampler(BOX), step=0.01)(model, x)):
        torch.testing.assert_close(each, omega_of(slopes * directions))


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: x.detach(),
        lambda x: torch.from_numpy(x.detach().numpy()),
        lambda x: (x * 500).round() / 500,
        lambda x: x.detach() - 0.01 * x + 0.01 * x.detach(),
    ],
)
def test_a_module_cut_off_from_its_input_is_not_called_clean(cut):
    model = Custom(lambda m, x: -m.gain * cut(x)[:, 0], gain=nn.Parameter(torch.ones(())))
    assert violation_rates(model, Constraints([0]), BOX, n=100)["random"].value == 1
    assert audit(model, Constraints([0]), BOX).status == "refuted"


def test_the_penalty_trains_a_module_that_detaches_its_input():
    model = Custom(lambda m, x: -m.gain * x.detach()[:, 0], gain=nn.Parameter(torch.ones(())))
    GradientPenalty(Constraints([0]), BatchSampler(BOX))(model, batch()).backward()
    assert model.gain.grad.item() == pytest.approx(8, rel=1e-3)
