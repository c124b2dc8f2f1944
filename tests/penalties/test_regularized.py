import copy

import pytest
import torch
from awkward import mlp
from torch import nn

from monoreg import BatchSampler, Constraints, Domain, GradientPenalty, InputError, Regularized


def regularized(slope=-1.0, high=1.0, **options):
    net = nn.Linear(1, 1)
    nn.init.constant_(net.weight, slope)
    penalty = GradientPenalty(Constraints([0]), BatchSampler(Domain([0], [high])))
    return Regularized(net, penalty, **options)


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize(
    ("saved", "built", "loaded"), [(10, 1e4, 1e4), (10, 0, 0), (10, "auto", 10), (0, "auto", 1)]
)
def test_only_an_automatic_weight_is_loaded(saved, built, loaded, assign):
    state = nn.Sequential(regularized(weight=saved)).state_dict()
    model = regularized(weight=built)
    nn.Sequential(model).load_state_dict(state, assign=assign)
    assert (model.weight, state["0.weight"]) == (loaded, saved)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_weight_and_omega_stay_in_float32(dtype):
    x = torch.rand(8, 1, dtype=dtype)
    clean = nn.Sequential(regularized(slope=1.0)).to(dtype)[0]
    assert clean.regularization(x) == 0
    assert {each.dtype for each in clean.buffers()} == {torch.float32}
    assert regularized(slope=1.0, weight=1e5).to(dtype).regularization(x) == 0
    steep = regularized(slope=-2.0, high=256.0, weight=1e5).to(dtype)
    assert steep.regularization(x).item() == pytest.approx(1e5 * 512**2)
    assert steep.omega.dtype == steep.weight.dtype == torch.float32


def test_every_keeps_the_mean_and_its_place_in_the_cycle():
    model, x = regularized(weight=5, every=3), torch.rand(4, 1)
    assert [model.regularization(x).item() for _ in range(5)] == [15, 0, 0, 15, 0]
    assert model.eval().regularization(x) == 5
    resumed = regularized(weight=5, every=3)
    resumed.load_state_dict(model.state_dict())
    assert [resumed.regularization(x).item() for _ in range(2)] == [0, 15]
    regularized().load_state_dict(model.state_dict())
    resumed.load_state_dict(regularized().state_dict())
    with pytest.raises(InputError, match="every is 0"):
        regularized(every=0)


def automatic(**options):
    torch.manual_seed(0)
    penalty = GradientPenalty(Constraints([0]), BatchSampler(Domain([0] * 4, [1] * 4)), margin=1)
    return Regularized(mlp(nn.Tanh()), penalty, "auto", **options), torch.rand(16, 4)


def gradient(value, model):
    parts = torch.autograd.grad(value, list(model.parameters()), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def together(loss, penalty):
    (loss() + penalty()).backward()


def scaled_as_in_mixed_precision(loss, penalty):
    (65536 * (loss() + penalty())).backward()


def one_after_the_other(loss, penalty):
    loss().backward()
    penalty().backward()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("step", [together, scaled_as_in_mixed_precision, one_after_the_other])
def test_the_automatic_weight_sets_the_ratio_of_the_two_gradients(step, unit):
    model, x = automatic()

    def loss():
        return unit * model.model(x).square().mean()

    for _ in range(40):
        step(loss, lambda: model.regularization(x))
    weighted = model.regularization(x)
    of_penalty = gradient(weighted, model)
    ratio = of_penalty.norm() / gradient(loss(), model).norm()
    assert ratio.item() == pytest.approx(model.balance.ratio.item(), rel=0.01)
    assert ratio > 1
    omega = model.penalty(model.model, x)
    torch.testing.assert_close(weighted, model.weight * omega)
    torch.testing.assert_close(of_penalty, model.weight * gradient(omega, model))


def test_the_automatic_weight_waits_for_a_finite_gradient_of_the_task():
    model, x = automatic()
    for factor in (0, torch.inf, 0):
        (factor * model(x).sum() + model.regularization(x)).backward()
        assert model.weight == 1


def test_the_automatic_weight_resumes_and_is_copied_as_it_was():
    model, x = automatic()
    for _ in range(3):
        (model(x).square().mean() + model.regularization(x)).backward()
    resumed, copied = automatic()[0], copy.deepcopy(model)
    resumed.load_state_dict(model.state_dict())
    assert resumed.regularization(x) == copied.regularization(x) == model.regularization(x)
    Regularized(model.model, model.penalty, weight=5).load_state_dict(model.state_dict())
