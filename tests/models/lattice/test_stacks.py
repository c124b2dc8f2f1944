import json
import math
import random

import pandas as pd
import pytest
import torch
from lattice_checks import TOLERANCE, scramble, train, worst_drop
from torch import nn

from monoreg import Constraints, Domain, GradientPenalty, InputError, UniformSampler, audit
from monoreg.layers import Lattice, plain_torch
from monoreg.layers.base import for_export
from monoreg.models import DeepLatticeNetwork, LatticeStack

DIRECTIONS = [1, 0, -1, 0, 1]
CONSTRAINTS, DOMAIN = Constraints.from_directions(DIRECTIONS), Domain([0] * 5, [1] * 5)


def small_dln(**options):
    return DeepLatticeNetwork(
        CONSTRAINTS, DOMAIN, **{"lattices": 4, "lattice_inputs": 3, "keypoints": 6} | options
    )


def random_layers(rng):
    layers, width = [], len(DIRECTIONS)
    for kind in rng.choices(["calibrator", "linear", "lattice"], k=rng.randint(1, 6)):
        if kind == "calibrator":
            options = {"keypoints": rng.randint(2, 9), "monotone": rng.random() < 0.3}
            options["convex"] = [] if layers else rng.sample(range(width), 2)
        elif kind == "linear":
            width = rng.randint(1, 6)
            options = {"outputs": width, "separate": rng.random() < 0.5}
        else:
            inputs = rng.randint(1, min(width, 3))
            width = math.ceil(width / inputs) + rng.randint(0, 2)
            options = {"lattices": width, "inputs": inputs, "size": rng.randint(2, 3)}
            options["interpolation"] = rng.choice(["multilinear", "simplex"])
        layers.append({"layer": kind, **options})
    return layers


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("seed", range(30))
def test_random_stacks_never_violate(seed, dtype):
    torch.manual_seed(seed)
    x = 1.6 * torch.rand(32, 5, dtype=dtype) - 0.3
    model = LatticeStack(CONSTRAINTS, DOMAIN, random_layers(random.Random(seed)), data=x).to(dtype)
    train(model, x, -3 * x @ torch.tensor(DIRECTIONS, dtype=dtype)[:, None], 8)
    assert worst_drop(model.eval(), DIRECTIONS, x) < TOLERANCE[dtype]
    assert worst_drop(scramble(model, 0.4), DIRECTIONS, x) < TOLERANCE[dtype]
    assert worst_drop(model, DIRECTIONS, x, -1e9, 1e9) < TOLERANCE[dtype]


def test_free_features_stay_free_and_constrained_ones_are_learned():
    x = torch.rand(512, 5)
    y = x[:, :1] * (1 - x[:, 2:3]) + 0.5 * torch.sin(6 * x[:, 1:2]) - x[:, 3:4]
    assert train(small_dln(data=x, keypoints=10), x, y, 200) < 0.02 * y.var()


def test_inner_layers_start_in_range_and_every_layer_gets_a_gradient():
    x = torch.randn(500, 5).mul(3).exp()
    model = DeepLatticeNetwork(CONSTRAINTS, Domain.from_data(x), data=x)
    embedded = model.layers[1](model.layers[0](x))
    assert ((embedded > 0) & (embedded < 1)).float().mean() > 0.97
    model(x).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())


def test_three_quantiles_are_each_monotone_under_every_regularizer():
    model, x = small_dln(outputs=3, smoothness=0.1, torsion=0.1), torch.rand(64, 5)
    optimizer = torch.optim.AdamW(model.parameter_groups(0.05), weight_decay=0.1)
    levels = torch.tensor([0.1, 0.5, 0.9])
    for _ in range(20):
        error = x[:, 2:3] - x[:, :1] - model(x)
        optimizer.zero_grad()
        (
            torch.maximum(levels * error, (levels - 1) * error).mean() + model.regularization()
        ).backward()
        optimizer.step()
    assert model(x).shape == (64, 3)
    assert worst_drop(model, DIRECTIONS, x) < 1e-5
    expected = 0.1 * (model.layers[0].hessian() + model.layers[3].torsion())
    torch.testing.assert_close(model.regularization(), expected)


def test_a_simplex_network_is_locally_linear():
    model = scramble(small_dln(interpolation="simplex").double(), 0.3)
    x, step = torch.rand(200, 5).double(), 1e-5 * torch.randn(200, 5).double()
    rise = model(x + step) - model(x)
    bend = rise - (model(x) - model(x - step))
    assert rise.abs().median() > 1e-9
    assert (bend.abs() < 1e-14).float().mean() > 0.97


def test_weights_of_an_unconstrained_net_cannot_break_the_guarantee():
    free = DeepLatticeNetwork(Constraints(), DOMAIN, lattices=4, lattice_inputs=3, keypoints=6)
    model, x = small_dln().eval(), torch.rand(30, 5)
    model.load_state_dict(scramble(free, 0.3).state_dict())
    assert worst_drop(free, DIRECTIONS, x) > 1e-3
    assert worst_drop(model, DIRECTIONS, x) < 1e-5


def test_names_constant_columns_gaps_and_one_row():
    frame = pd.DataFrame({"age": [18.0, 30, 45, 70], "one": 1.0, "debt": [0, 0, 5e4, 1e6]})
    domain, constraints = Domain.from_data(frame), Constraints("debt", "age")
    frame.loc[1, "debt"] = math.nan
    model = DeepLatticeNetwork(constraints, domain, data=frame[["debt", "age", "one"]])
    assert math.isfinite(train(model, torch.tensor(frame.to_numpy())[1:2], 1.0, 3))
    keypoints, values = model.curve("age")
    assert keypoints.tolist() == [18, 30, 45, 70]
    assert (values.diff() <= 0).all()


@pytest.mark.parametrize("kind", ["dln", "stack"])
def test_architecture_and_state_rebuild_the_model(kind):
    x = torch.rand(50, 5).round(decimals=1)
    if kind == "dln":
        model = small_dln(data=x, keypoints=20, convex=(0,))
    else:
        model = LatticeStack(CONSTRAINTS, DOMAIN, random_layers(random.Random(5)), data=x)
    options = {k: v for k, v in model.architecture.items() if k not in ("constraints", "domain")}
    twin = type(model)(CONSTRAINTS, DOMAIN, **json.loads(json.dumps(options)))
    twin.load_state_dict(scramble(model, 0.3).state_dict())
    assert torch.equal(twin(x), model(x))


@pytest.mark.slow
@pytest.mark.parametrize("interpolation", ["multilinear", "simplex"])
def test_compile_gives_eager_values_and_gradients_and_leaves_the_weights(interpolation):
    model, x = scramble(small_dln(interpolation=interpolation), 0.3), torch.rand(9, 5)
    raw = [parameter.detach().clone() for parameter in model.parameters()]
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)(x)
    found = compiled, *torch.autograd.grad(compiled.square().sum(), model.parameters())
    assert all(map(torch.equal, model.parameters(), raw))
    eager = model(x)
    expected = eager, *torch.autograd.grad(eager.square().sum(), model.parameters())
    torch.testing.assert_close(found, expected)


def test_export_needs_no_operator_of_ours_and_takes_any_batch():
    model, x = scramble(small_dln(), 0.3).eval(), torch.rand(9, 5)
    shapes = {"x": {0: torch.export.Dim("batch")}}
    program = torch.export.export(for_export(model), (x[:4],), dynamic_shapes=shapes)
    assert not any("monoreg" in str(node.target) for node in program.graph.nodes)
    torch.testing.assert_close(program.module()(x), model(x))


def test_a_gradient_penalty_on_a_lattice_is_right():
    model = scramble(Lattice(5, lattices=1, bounds=None).double())

    def gradient():
        sampler = UniformSampler(DOMAIN, n=64, generator=torch.Generator().manual_seed(0))
        omega = GradientPenalty(CONSTRAINTS, sampler)(model, torch.rand(4, 5).double())
        return omega, torch.autograd.grad(omega, model.weight)[0]

    fused = gradient()
    with plain_torch():
        torch.testing.assert_close(fused, gradient())
    assert fused[1].abs().max() > 0.01


def test_free_network_features_can_feed_a_lattice():
    class Hybrid(nn.Module):
        def __init__(self):
            super().__init__()
            self.free = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1), nn.Sigmoid())
            self.lattice = Lattice(4, [1, -1, 1, 0])

        def forward(self, x):
            return self.lattice(torch.cat([x[:, [0, 2, 4]], self.free(x[:, [1, 3]])], 1))

    model, x = Hybrid(), torch.rand(64, 5)
    train(model, x, x[:, 1:2] - x[:, :1], 20)
    assert worst_drop(model, DIRECTIONS, x) < 1e-5
    assert audit(model, CONSTRAINTS, DOMAIN).status == "proved"


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([], "layers is empty"),
        (["calibrator"], r"layers\[0\] is 'calibrator'"),
        ([{"layer": "linear"}, {"layer": "latice"}], r"layers\[1\].*mean 'lattice'"),
        ([{"layer": "calibrator", "keypoint": 5}], "no option 'keypoint'.*mean 'keypoints'"),
        ([{"layer": "calibrator", "torsion": 1}], "no option 'torsion'"),
        ([{"layer": "calibrator", "hessian": -1}], "hessian.*-1"),
        ([{"layer": "calibrator", "keypoints": 1}], r"layers\[0\] \(calibrator\): keypoints is 1"),
        ([{"layer": "calibrator", "convex": [1], "concave": [1]}], "both convex and concave"),
        ([{"layer": "linear"}, {"layer": "calibrator", "convex": [0]}], "first layer"),
        ([{"layer": "linear", "init": "papre"}], "mean 'paper'"),
        ([{"layer": "linear", "outputs": 40}, {"layer": "lattice"}], "ensemble"),
    ],
)
def test_bad_layers_are_named(layers, message):
    with pytest.raises(InputError, match=message):
        LatticeStack(CONSTRAINTS, DOMAIN, layers)


def test_a_huge_network_is_refused_before_any_layer_is_built():
    with pytest.raises(InputError, match="ensemble"):
        small_dln(lattices=10**9)


def sweeps(model, column):
    x = torch.rand(30, 1, 5, dtype=torch.float64).repeat(1, 41, 1)
    x[:, :, column] = torch.linspace(-0.1, 1.1, 41)
    return x, model(x)[..., 0]


def test_a_network_that_starts_with_calibrators_keeps_valleys_and_peaks():
    constraints = Constraints([0], valley=[1], peak=[3])
    model = DeepLatticeNetwork(constraints, DOMAIN, lattices=4, monotone_calibrators=True).double()
    x = torch.rand(256, 5).double()
    y = (x[:, 1:2] - 0.3).abs() * x[:, :1] - (x[:, 3:4] - 0.6).abs()
    assert train(model, x, y, 100) < 0.1 * y.var()
    train(model, x, torch.sin(12 * x[:, 1:2]) + torch.sin(12 * x[:, 3:4]), 30)
    for column, sign in ((1, 1), (3, -1)):
        steps = sign * sweeps(model, column)[1].diff()
        assert not (((steps > 1e-12).cumsum(1) > 0) & (steps < -1e-12)).any()
    assert audit(model, constraints, DOMAIN).status == "proved"


def test_dominance_in_a_stack_counts_each_feature_by_its_range():
    constraints, domain = Constraints([0], [1], dominates=[(0, 1)]), Domain([0, 0], [64, 1])
    model = LatticeStack(constraints, domain, [{"layer": "lattice", "size": 3}]).double()
    x = domain.uniform(200).double()
    train(model, x, -x[:, 1:], 40)
    slopes = torch.autograd.grad(model(x.requires_grad_()).sum(), x)[0]
    assert (64 * slopes[:, 0] + slopes[:, 1]).min() > -1e-12 and slopes[:, 1].mean() < -0.1
    assert audit(model, constraints, domain).status == "proved"


@pytest.mark.parametrize("first", [[], [{"layer": "calibrator"}]])
@pytest.mark.parametrize("pair", [(0, 2), (1, 3)])
def test_a_sum_of_lattices_keeps_complements(first, pair):
    lattices = {"layer": "lattice", "groups": [[0, 2, 4], [1, 3, 0], [1, 3, 2]]}
    constraints = Constraints([0], [2], complements=[pair])
    model = LatticeStack(constraints, DOMAIN, [*first, lattices, {"layer": "linear"}]).double()
    x = torch.rand(256, 5).double()
    train(model, x, -4 * (x[:, pair] - 0.5).prod(1, keepdim=True) + x[:, 2:3], 30)
    x, lower = sweeps(model, pair[0])
    x[:, :, pair[1]] += 0.2
    assert (model(x)[..., 0] - lower).diff().min() > -1e-12
    assert worst_drop(model, [1, 0, -1], x[:, 0]) < 1e-12
    assert audit(model, constraints, DOMAIN).status == "proved"


@pytest.mark.parametrize(
    "shape",
    [
        {"dominates": [(0, 4)]},
        {"complements": [(0, 1)]},
        {"convex": [0]},
        {"slopes": {0: (0, 1)}},
        {"where": {1: (0, 0.5)}},
    ],
)
def test_a_shape_that_the_network_cannot_keep_is_refused_by_name(shape):
    with pytest.raises(InputError, match=f"DeepLatticeNetwork cannot keep `{next(iter(shape))}`"):
        DeepLatticeNetwork(Constraints([0, 4], **shape), DOMAIN)
