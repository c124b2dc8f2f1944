"""Repairs of torch modules. The training is cut short, so the bounds on the change are loose."""

import copy
import io

import pytest
import torch
from awkward import AWKWARD, Custom, mlp
from torch import nn

from monoreg import Constrained, Constraints, Domain, InputError, audit, repair
from monoreg.repairing import backbones, nets, reuse, teaching

BOX = Domain([0] * 4, [1] * 4)
RISES = Constraints(increasing=[0])


@pytest.fixture(autouse=True)
def short_training(monkeypatch):
    monkeypatch.setattr(nets, "_STEPS", 80)
    monkeypatch.setattr(backbones, "_STEPS", 80)
    monkeypatch.setattr(teaching, "_FEWEST_POINTS", 512)


def dipping(outputs=1):
    """Rises along feature 0, but for a shallow dip, and falls along feature 1."""
    net = mlp(nn.ReLU(), outputs=outputs)
    with torch.no_grad():
        net[0].weight[:4] = torch.tensor([[1.0, 0, 0, 0]] * 3 + [[0, 1, 0, 0]])
        net[0].bias[:4] = torch.tensor([0.1, -0.8, -0.9, 0.1])
        net[2].weight[:] = torch.tensor([1, -1.3, 1.3, -1, 0.02, 0.02, 0.02, 0.02])
    return net


def untraceable(outputs=1):
    return Custom(lambda m, x: m.net(x + 1e-3 * x.fmod(2).erfinv().tanh()), net=dipping(outputs))


def assert_never_falls(model, outputs=slice(None)):
    points = torch.rand(20, 1, 4).repeat(1, 100, 1)
    points[..., 0] = torch.linspace(0, 1, 100)
    sweeps = model(points.flatten(0, 1)).view(20, 100, -1)[..., outputs]
    assert sweeps.diff(dim=1).min() >= -1e-5 * sweeps.abs().max()


def test_a_net_keeps_its_class_and_the_original_is_left_alone():
    net, x = dipping().train(), torch.rand(200, 4)
    net[0].requires_grad_(False)
    before, stream = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        result = repair(net, RISES, BOX, data=x)
    assert torch.equal(stream, torch.get_rng_state())
    assert (result.method, result.audit.status) == ("weights", "proved")
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)
    assert result.model.training
    assert [each.requires_grad for each in result.model.parameters()] == [False] * 2 + [True] * 2
    loaded = mlp(nn.ReLU())
    loaded.load_state_dict(result.model.state_dict())
    assert_never_falls(loaded)
    moved = (loaded(x) - net(x)).square().mean().sqrt() / net(x).std()
    assert 0 < result.change <= result.largest_change
    assert result.change == pytest.approx(moved.item(), rel=0.5)
    assert result.change < 0.15


def test_a_proved_model_is_copied_as_it_is():
    net, x = dipping(), torch.rand(20, 4)
    result = repair(net, Constraints(decreasing=[1]), BOX, data=x)
    assert (result.method, result.change) == ("none", 0)
    assert result.model is not net
    assert torch.equal(result.model(x), net(x))


@pytest.mark.parametrize("method", ["weights", "constrained"])
def test_the_units_of_inputs_and_outputs_do_not_matter(method):
    net, units = dipping(), torch.tensor([1e4, 1e-3, 1, 1])
    with torch.no_grad():
        net[0].weight /= units
        net[2].weight *= 1e5
        net[2].bias += 1e6
    result = repair(
        net, RISES, Domain([0] * 4, units), data=units * torch.rand(200, 4), method=method
    )
    assert result.method == method
    assert result.change < 0.2


def test_any_other_module_becomes_the_backbone_of_a_constrained():
    module, x = untraceable(), torch.rand(200, 4)
    before = copy.deepcopy(module.state_dict())
    result = repair(module, RISES, BOX, data=x)
    assert (result.method, result.audit.status) == ("constrained", "proved")
    assert isinstance(result.model, Constrained)
    assert result.change < 0.2
    assert_never_falls(result.model)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_shape_is_kept_by_a_head_that_can_be_saved_and_loaded():
    x, constraints = torch.rand(200, 4), Constraints([0], concave=[0], bounds=(None, 2))
    result = repair(nn.Sequential(dipping(), nn.Flatten(0)), constraints, BOX, data=x)
    torch.save(result.model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert loaded(x).shape == (200,)
    assert audit(loaded, constraints, BOX).status == "proved"
    loaded.mean += 5
    assert audit(loaded, constraints, BOX).status == "refuted"


@pytest.mark.slow
@pytest.mark.parametrize(("build", "method"), [(dipping, "weights"), (untraceable, "constrained")])
def test_outputs_without_constraints_are_kept_too(build, method):
    model, x = build(outputs=3), torch.rand(200, 4)
    result = repair(model, {2: RISES}, BOX, data=x)
    assert result.method == method
    assert_never_falls(result.model, 2)
    assert (result.model(x) - model(x)).std(0).max() < 0.3 * model(x).std()


@pytest.mark.slow
@pytest.mark.parametrize(("build", "method"), [(dipping, "weights"), (untraceable, "constrained")])
def test_dicts_further_arguments_and_named_outputs(build, method):
    def forward(m, x, shift, *, gain):
        history = m.gru(x["history"])[1][0] + m.item(x["item"])
        return {"risk": gain * m.net(torch.cat([x["price"], history / 4], 1)) + shift, "h": history}

    model = Custom(
        forward, net=build(), gru=nn.GRU(2, 3, batch_first=True), item=nn.Embedding(4, 3)
    )
    x = {
        "price": torch.rand(200, 1),
        "history": torch.rand(200, 5, 2),
        "item": torch.arange(200) % 4,
    }
    shift, constraints = torch.rand(200, 1) / 10, {"risk": Constraints(["price"])}
    result = repair(
        model, constraints, Domain.from_data(x), data=x, args=(shift,), kwargs={"gain": 2}
    )
    assert (result.method, result.audit.status) == (method, "proved")
    assert result.change < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("method", ["weights", "constrained"])
def test_the_mean_of_an_ensemble_is_repaired_through_a_transform(method):
    def mean(y):
        return y.mean(1)

    result = repair(
        dipping(outputs=3), RISES, BOX, data=torch.rand(200, 4), transform=mean, method=method
    )
    assert result.model(torch.rand(5, 4)).shape == ((5, 3) if method == "weights" else (5,))
    assert result.change < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("method", ["weights", "constrained"])
def test_a_large_encoder_runs_once_for_each_row_and_is_not_trained(method, monkeypatch):
    class Encoder(nn.Embedding):
        calls_with_gradients = 0

        def forward(self, tokens):
            encoded = super().forward(tokens).sin().mean(1)
            Encoder.calls_with_gradients += len(tokens) == teaching.BATCH_SIZE
            return encoded

    monkeypatch.setattr(reuse, "_LARGE", 1000)
    model = Custom(
        lambda m, x: m.net(torch.cat([x["price"], m.text(x["tokens"])], 1)),
        net=dipping(),
        text=Encoder(1000, 3),
    )
    x = {"price": torch.rand(100, 1), "tokens": torch.randint(1000, (100, 6))}
    result = repair(model, Constraints(["price"]), Domain.from_data(x), data=x, method=method)
    (encoder,) = (each for each in result.model.modules() if isinstance(each, Encoder))
    assert torch.equal(encoder.weight, model.text.weight)
    assert Encoder.calls_with_gradients < 20
    assert result.change < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("method", ["weights", "constrained"])
def test_the_dtype_is_kept(dtype, method):
    x = torch.rand(200, 4, dtype=dtype)
    result = repair(dipping().to(dtype), RISES, BOX, data=x, method=method)
    assert result.model(x).isfinite().all()
    assert {each.weight.dtype for each in result.model.modules() if type(each) is nn.Linear} == {
        dtype
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", ["batch norm", "attention", "lstm", "spectral norm"])
def test_awkward_modules_are_proved_and_keep_their_buffers(name, monkeypatch):
    monkeypatch.setattr(nets, "_STEPS", 20)
    monkeypatch.setattr(backbones, "_STEPS", 20)
    model, both_ways = AWKWARD[name](), Constraints(increasing=[0, 1], decreasing=[2, 3])
    result = repair(model, both_ways, BOX, data=torch.rand(100, 4), budget=1)
    assert result.audit.status == "proved"
    copied = result.model if result.method == "weights" else result.model.backbone.module
    torch.testing.assert_close(list(copied.buffers()), list(model.buffers()))


def test_what_cannot_be_repaired_is_named():
    x = torch.rand(50, 4)
    with pytest.raises(InputError, match="cannot be repaired.*only directions.*complements"):
        repair(
            Custom(lambda m, x: -x[:, 0] * x[:, 1]), Constraints(complements=[(0, 1)]), BOX, data=x
        )
    with pytest.raises(InputError, match="cannot be proved by bounds.*fmod"):
        repair(untraceable(), RISES, BOX, data=x, method="weights")
    with pytest.raises(InputError, match="Unknown method"):
        repair(dipping(), RISES, BOX, data=x, method="leaves")


@pytest.mark.slow
def test_a_deep_residual_net_keeps_its_class_and_moves_little(monkeypatch):
    monkeypatch.setattr(nets, "_STEPS", 400)

    def forward(model, x):
        hidden = model.first(x)
        for block in model.blocks:
            hidden = hidden + block(hidden)
        return model.last(hidden.relu())

    def block():
        return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32))

    blocks = nn.ModuleList([block(), block(), block()])
    net = Custom(forward, first=nn.Linear(4, 32), blocks=blocks, last=nn.Linear(32, 1))
    x = torch.rand(1000, 4)
    y = (2 * x[:, :1] - 0.1).square() - x[:, 1:2] + (6 * x[:, 2:3]).sin() / 2
    optimizer = torch.optim.Adam(net.parameters(), 0.005)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.mse_loss(net(x), y).backward()
        optimizer.step()
    result = repair(net, Constraints(increasing=[0], decreasing=[1]), BOX, data=x, budget=1)
    assert (result.method, result.audit.status) == ("weights", "proved")
    assert result.change < 0.1
