import pytest
import torch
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
    assert clean.weight.item() == pytest.approx(1 / 1.002)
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


def test_the_automatic_weight_rises_as_quickly_with_every():
    models, x = [regularized(every=every) for every in (1, 4)], torch.rand(4, 1)
    for model in models * 8:
        model.regularization(x)
    torch.testing.assert_close(models[0].weight, models[1].weight)
