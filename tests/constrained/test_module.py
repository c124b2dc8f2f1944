import copy

import pytest
import torch
from torch import nn

from monoreg import Constrained, Constraints, Domain, InputError, audit

BOX = Domain([0, -1, 0, 10], [1, 1, 5, 20])


def backbone(inputs=4, width=8):
    return nn.Sequential(nn.Linear(inputs, 16), nn.GELU(), nn.Linear(16, width))


def scrambled(model, std=1.0):
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight.normal_(0, 0.3 if name.endswith("turn") else std)
    return model.eval()


def sweeps(model, column, lines=60, steps=101):
    """Outputs (lines, steps, outputs) along one column, to well outside the box."""
    x = BOX.uniform(lines).double()[:, None].repeat(1, steps, 1)
    x[..., column] = BOX.low[column] + BOX.span[column] * torch.linspace(
        -1, 2, steps, dtype=x.dtype
    )
    return model.double()(x.flatten(0, 1)).detach().unflatten(0, (lines, steps))


def has_shape(y, kind):
    steps = y.diff(dim=1) * (-1 if kind in ("decreasing", "concave", "peak") else 1)
    if kind in ("convex", "concave"):
        return steps.diff(dim=1).min() > -1e-9
    if kind in ("valley", "peak"):
        return not (((steps > 1e-9).cumsum(1) > 0) & (steps < -1e-9)).any()
    return steps.min() > -1e-9


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.items = nn.GRU(3, 6, batch_first=True), nn.Embedding(7, 1)

    def forward(self, x, shift=0.0):
        self.seen = x
        state = self.gru(x["history"])[1][0]
        return torch.cat([state, self.items(x["item"]), x["price"]], 1) + shift


def shop(rows=50):
    return {
        "price": torch.rand(rows, 1),
        "history": torch.randn(rows, 5, 3),
        "item": torch.arange(rows) % 7,
    }


def shop_model():
    x, wanted = shop(), Constraints(decreasing=["price"], increasing=[("history", 2)])
    return Constrained(Recurrent(), wanted, Domain.from_data(x), width=8, data=x), x


def test_a_million_ordered_pairs_keep_their_order_in_float32():
    constraints, direction = Constraints([0, 2], [1]), torch.tensor([1.0, -1, 1, 0])
    gains = []
    for _ in range(20):
        model = scrambled(Constrained(backbone(), constraints, BOX, width=8, hidden=8, keypoints=5))
        x = BOX.uniform(50_000) + torch.randn(50_000, 4)
        step = 10 ** (-8 * torch.rand_like(x)) * (torch.rand_like(x) < 0.7) * direction
        with torch.no_grad():
            gains.append(model(x + step) - model(x))
    assert torch.cat(gains).min() >= 0
    assert torch.cat(gains).mean() > 0


@pytest.mark.parametrize(
    "shapes",
    [
        {"convex": [0], "increasing": [1]},
        {"concave": [0], "increasing": [0], "decreasing": [2]},
        {"convex": [0, 3], "decreasing": [0], "concave": [1], "valley": [2]},
        {"valley": [0], "peak": [1], "increasing": [2]},
        {"concave": [2], "decreasing": [2], "convex": [1], "increasing": [1], "peak": [3]},
    ],
)
def test_shapes_hold_for_random_weights(shapes):
    for _ in range(3):
        model = scrambled(Constrained(backbone(), Constraints(**shapes), BOX, width=8, outputs=2))
        for kind, columns in shapes.items():
            for column in columns:
                y = sweeps(model, column)
                assert has_shape(y, kind)
                assert y.std(1).max() > 1e-3


@pytest.mark.parametrize(
    ("shapes", "target"),
    [
        ({"increasing": [0, 2]}, lambda x: x[:, 0] * x[:, 2] * x[:, 1].abs()),
        ({"convex": [1]}, lambda x: (x[:, 1] - x[:, 0]) ** 2),
        ({"valley": [2]}, lambda x: (x[:, 2] - 1.5).abs().clamp(max=1.5) + x[:, 0]),
    ],
)
def test_it_learns_interactions_and_turning_points(shapes, target):
    box = Domain([0, -1, 0], [1, 1, 5])
    x = box.uniform(256)
    model = Constrained(backbone(3), Constraints(**shapes), box, width=8, data=x, hidden=16)
    optimizer, y = torch.optim.Adam(model.parameters(), 0.02, fused=True), target(x)
    for _ in range(250):
        optimizer.zero_grad()
        loss = (model(x)[:, 0] - y).square().mean()
        loss.backward()
        optimizer.step()
    assert loss < 0.02 * y.var()


def test_the_audit_proves_it_whatever_the_backbone_is():
    model, x = shop_model()
    verdict = audit(scrambled(model), model.constraints, model.domain, data=x)
    assert (verdict.status, verdict.everywhere) == ("proved", True)
    assert audit(model, Constraints(increasing=["price"]), model.domain).status == "refuted"
    shapes = Constraints(decreasing=[0], convex=[0], concave=[1], valley=[2], peak=[3])
    model = Constrained(backbone(), shapes, BOX, width=8)
    assert audit(model, shapes, BOX).status == "proved"
    assert audit(model, Constraints([], [0]), BOX, transform=torch.sigmoid).status == "proved"


def test_the_backbone_sees_constants_and_further_arguments():
    model, x = shop_model()
    before = copy.deepcopy(x)
    y = model(x | {"extra": "passed on"})
    seen = model.backbone.seen
    assert y.shape == (50, 1)
    assert seen["extra"] == "passed on"
    assert len(seen["price"].unique()) == len(seen["history"][..., 2].unique(dim=0)) == 1
    assert torch.equal(seen["history"][..., :2], x["history"][..., :2])
    assert all(torch.equal(x[key], before[key]) for key in x)
    assert not torch.equal(model(x, shift=1.0), y)
    x["history"][:, 3, 2] += 0.5
    assert (model(x) >= y).all()
    assert (model(x) > y).any()


def test_each_output_can_have_its_own_constraints():
    wanted = {0: Constraints(increasing=[0]), 2: Constraints(decreasing=[0], convex=[1])}
    model = scrambled(Constrained(backbone(), wanted, BOX, width=8))
    y = sweeps(model, 0)
    assert has_shape(y[..., 0], "increasing")
    assert has_shape(y[..., 2], "decreasing")
    assert not has_shape(y[..., 1], "increasing")
    assert not has_shape(y[..., 1], "decreasing")
    guarantee = model.guarantee()
    assert guarantee.signs.nan_to_num(9).tolist() == [[1, 9, 9, 9], [9] * 4, [-1, 9, 9, 9]]
    assert guarantee.shapes == {("convex", 2, (1,))}


def test_a_backbone_of_several_members_gives_an_output_for_each():
    members = nn.Sequential(backbone(width=24), nn.Unflatten(1, (3, 8)))
    model = Constrained(members, Constraints([0]), BOX, width=8, outputs=2)
    x = BOX.uniform(5)
    assert model(x).shape == (5, 3, 2)
    torch.testing.assert_close(model(x)[3], model(x[3:4])[0])
    assert model(x[:0]).shape == (0, 3, 2)


def test_each_position_of_several_batch_axes_is_a_row():
    model, x = Constrained(backbone(), Constraints([0]), BOX, width=8, outputs=2), BOX.uniform(24)
    assert torch.equal(model(x.view(2, 3, 4, 4)), model(x).view(2, 3, 4, 2))
    (model, x), shift = shop_model(), torch.rand(50, 8)
    episodes = {key: value.unflatten(0, (5, 10)) for key, value in x.items()}
    found = model(episodes, shift=shift.view(5, 10, 8))
    assert torch.equal(found, model(x, shift=shift).view(5, 10, 1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("cast_whole", [False, True])
def test_a_half_precision_backbone_leaves_the_head_its_precision(dtype, cast_whole):
    box, net = Domain([1e5, 0, 0, 0], [2e5, 1, 1, 1]), backbone()
    net[0].weight.data[:, 0] = 0
    if dtype == torch.float16:  # The backbone's own input must not overflow.
        box = Domain([1000, 0, 0, 0], [1002, 1, 1, 1])
    model = Constrained(net if cast_whole else net.to(dtype), Constraints([0]), box, width=8)
    if cast_whole:
        nn.Sequential(model).to(dtype)
    x = box.uniform(1).repeat(99, 1)
    x[:, 0] = torch.linspace(box.low[0], box.high[0], 99)
    y = model(x)
    y.sum().backward()
    assert (y.dtype, net[0].weight.grad.dtype) == (torch.float32, dtype)
    assert (y.diff(dim=0) > 0).all()
    assert model(x.to(dtype)).isfinite().all()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_quantising_every_linear_layer_leaves_the_head_alone():
    quantization = pytest.importorskip("torch.ao.quantization")
    model, x = Constrained(backbone(), Constraints([0]), BOX, width=8).eval(), BOX.uniform(50)
    quantised = quantization.quantize_dynamic(model)
    assert not list(quantised.backbone.parameters())
    torch.testing.assert_close(quantised(x), model(x), atol=0.1, rtol=0)
    assert (quantised(x + torch.tensor([0.1, 0, 0, 0])) >= quantised(x)).all()


def test_training_and_scoring_give_the_same_bits():
    model, x = (
        scrambled(Constrained(backbone(), Constraints([0], [1]), BOX, width=8)),
        BOX.uniform(99),
    )
    with torch.no_grad():
        scored = model(x)
    assert torch.equal(model(x), scored)


def test_a_state_dict_of_another_size_is_refused():
    small, large = (
        Constrained(backbone(), Constraints([0]), BOX, width=8, hidden=h) for h in (4, 6)
    )
    with pytest.raises(RuntimeError, match="size mismatch"):
        small.load_state_dict(large.state_dict())


def test_a_state_dict_fits_a_model_built_without_data():
    x, wanted = BOX.uniform(99).round(), Constraints([0], valley=[2], convex=[1])
    saved = scrambled(Constrained(backbone(), wanted, BOX, width=8, data=x))
    loaded = Constrained(backbone(), wanted, BOX, width=8)
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded(x), saved(x))


def test_a_state_dict_for_other_constraints_voids_the_guarantee():
    model = Constrained(backbone(), Constraints([0]), BOX, width=8)
    model.load_state_dict(Constrained(backbone(), Constraints([], [0]), BOX, width=8).state_dict())
    assert model.guarantee().signs.isnan().all()


def test_under_autocast_the_head_keeps_full_precision():
    model, x = Constrained(backbone(), Constraints([0]), BOX, width=8), BOX.uniform(1).repeat(99, 1)
    x[:, 0] = torch.linspace(0.5, 0.501, 99)
    with torch.autocast("cpu", torch.bfloat16):
        y = model(x)
    y.sum().backward()
    assert y.dtype == torch.float32
    assert len(y.unique()) > 50
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (Constraints([0, 1], dominates=[(0, 1)]), "cannot keep `dominates`"),
        (Constraints(complements=[(0, 1)]), "cannot keep `complements`"),
        (Constraints([0], where={1: (0, None)}), "cannot keep `where`"),
        (Constraints(valley=[2], peak=[2]), "both `valley` and `peak` along feature 2"),
        (Constraints(), "No feature is constrained"),
    ],
)
def test_other_shapes_are_refused_by_name(constraints, message):
    with pytest.raises(InputError, match=message):
        Constrained(backbone(), constraints, BOX, width=8)


def test_errors_name_the_key_and_the_shapes():
    model, x = shop_model()
    with pytest.raises(InputError, match="Key 'price' is missing"):
        model({key: x[key] for key in ("history", "item")})
    with pytest.raises(InputError, match=r"'history' has shape \(50, 4, 3\)"):
        model(x | {"history": x["history"][:, :4]})
    with pytest.raises(InputError, match="'item' cannot be constrained"):
        Constrained(Recurrent(), Constraints(["item"]), model.domain, width=8)
    with pytest.raises(InputError, match=r"shape \(3, 8\), but width=5.*Give width=8"):
        Constrained(backbone(), Constraints([0]), BOX, width=5)(BOX.uniform(3))
    with pytest.raises(InputError, match="returned a tuple"):
        Constrained(nn.GRU(4, 8), Constraints([0]), BOX, width=8)(BOX.uniform(3))


@pytest.mark.slow
def test_it_compiles_as_one_graph():
    class Plain(nn.Module):
        def forward(self, x):
            return torch.cat([x["history"].mean(1), x["price"]], 1)

    x, wanted = shop(), Constraints(decreasing=["price"], valley=[("history", 2)])
    model = Constrained(Plain(), wanted, Domain.from_data(x), width=4, data=x)
    y = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
    y.sum().backward()
    torch.testing.assert_close(y, model(x))
    assert all(weight.grad is not None for weight in model.parameters())


@pytest.mark.slow
def test_it_trains_under_ddp(tmp_path):
    model, x = shop_model()
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model)
        for _ in range(2):  # A weight with no gradient would fail the second step.
            (wrapped(x) + wrapped(x)).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert all(weight.grad.abs().sum() > 0 for weight in model.parameters())


@pytest.mark.slow
def test_it_exports_to_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    from monoreg.models import export_onnx

    wanted = Constraints([0], valley=[2], convex=[1])
    model, x = scrambled(Constrained(backbone(), wanted, BOX, width=8), 0.3), BOX.uniform(9) * 2
    export_onnx(model, tmp_path / "model.onnx", x)
    (y,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x.numpy()})
    torch.testing.assert_close(torch.tensor(y), model(x), rtol=1e-4, atol=1e-4)
