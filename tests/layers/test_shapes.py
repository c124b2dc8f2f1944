"""Valleys and peaks in calibrators, and dominance and complements in lattices."""

import contextlib
import itertools

import numpy as np
import pytest
import torch
from lattice_checks import scramble, train
from scipy.optimize import isotonic_regression, nnls

from monoreg import InputError
from monoreg.layers import Calibrator, Lattice, plain_torch

PATHS = pytest.mark.parametrize("path", [contextlib.nullcontext, plain_torch])


def nearest_valley(values):
    def fit(turn):
        parts = [(values[:turn], False), (values[turn:], True)]
        return np.concatenate(
            [isotonic_regression(v, increasing=up).x for v, up in parts if len(v)]
        )

    return min(map(fit, range(len(values) + 1)), key=lambda each: ((each - values) ** 2).sum())


@PATHS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_valleys_and_peaks_are_the_nearest_over_every_turn(path, dtype):
    counts = [30, 1, 2, 3, 17, 30, 8, 30]
    layer = Calibrator([range(n) for n in counts], valley=range(4), peak=[4, 5, 6], bounds=None)
    raw = scramble(layer.to(dtype)).weight.detach().double().numpy().copy()
    with path():
        for column, sign in enumerate([1] * 4 + [-1] * 3):
            expected = sign * nearest_valley(sign * raw[column, : counts[column]])
            np.testing.assert_allclose(layer.curve(column)[1], expected, atol=1e-6)
        projected = layer.state_dict()["weight"]
        assert torch.equal(layer._project(projected), projected)
    assert (projected.numpy()[7] == raw[7]).all() and (projected.numpy()[:, -1] == raw[:, -1]).all()


@pytest.mark.parametrize("turn", [0.15, 0.8])
def test_a_valley_learns_where_to_turn_and_cannot_learn_a_peak(turn):
    x = torch.linspace(0, 1, 101)[:, None].repeat(1, 2)
    layer = Calibrator.from_data(x, keypoints=21, valley=[0], peak=[1])
    train(layer, x, (x - turn).abs(), 100)
    assert (layer(x) - (x - turn).abs())[:, 0].abs().max() < 0.03
    assert ("valley", 0, (0,)) in layer.guarantee().shapes
    assert ("peak", 0, (0,)) not in layer.guarantee().shapes
    assert ("peak", 1, (1,)) in layer.guarantee().shapes


def test_a_calibrator_states_convexity_between_its_keypoints_and_nothing_of_nan_weights():
    layer = scramble(Calibrator([[0, 1, 3], [2, 3, 4]], convexity=[-1, 0], bounds=None))
    assert ("concave", 0, (0,)) in layer.guarantee().shapes
    assert layer.guarantee().box.tolist() == [[0, -torch.inf], [3, torch.inf]]
    layer.weight.data[1, 0] = torch.nan
    assert not layer.guarantee().shapes


def shaped(**options):
    defaults = {"dominates": [(0, 1)], "complements": [(1, 2)], "size": [3, 2, 2, 3]}
    return Lattice(4, [1, -1, 0, 1], **defaults | options)


def slopes(layer, x):
    x = x.clone().requires_grad_()
    return torch.stack([torch.autograd.grad(y.sum(), x, retain_graph=True)[0] for y in layer(x).T])


@PATHS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": 2, "bounds": None, "dominates": [(0, 1), (3, 0)], "complements": [(0, 1), (3, 2)]},
        {"size": 2, "groups": [[1, 0, 2], [0, 2, 3], [3, 0, 1]]},
        {"interpolation": "simplex", "dominates": []},
    ],
)
def test_any_weights_keep_dominance_and_complements(options, dtype, path):
    layer, x = shaped(**options).to(dtype).eval(), torch.rand(300, 4, dtype=dtype)
    for scale in (0.3, 2):
        with path():
            found = slopes(scramble(layer, scale), x)
            tolerance = 100 * torch.finfo(dtype).eps * max(1, found.abs().max())
            assert (found * torch.tensor([1, -1, 0, 1])).min() >= -tolerance
            for a, b in layer.dominates:
                assert (found[..., a].abs() - found[..., b].abs()).min() >= -tolerance
            for a, b in layer.complements:
                higher = x.clone()
                higher[:, b] += torch.rand(300)
                assert (slopes(layer, higher) - found)[..., a].min() >= -tolerance
            pairs = len(layer.dominates + layer.complements)
            assert len(layer.guarantee().shapes) == pairs * layer.out_features
            projected = layer.state_dict()["weight"]
            assert torch.equal(layer._project(projected), projected)
            assert layer.bounds[0] <= projected.min() < projected.max() <= layer.bounds[1]


@pytest.mark.parametrize(("path", "error"), [(contextlib.nullcontext, 1e-8), (plain_torch, 5e-3)])
def test_the_projection_matches_a_qp_solver(path, error):
    layer = Lattice(3, [1, 1, 0], dominates=[(0, 1)], complements=[(0, 2)], lattices=8).double()
    v, rows = np.eye(8).reshape(2, 2, 2, 8), []
    for i, j in itertools.product(range(2), repeat=2):
        rows += [v[1, i, j] - v[0, i, j], v[i, 1, j] - v[i, 0, j]]
        rows += [v[1, i, k] - v[0, i, k] - v[j, 1, k] + v[j, 0, k] for k in range(2)]
        rows += [v[1, i, 1] - v[0, i, 1] - v[1, i, 0] + v[0, i, 0]]
    a, b = np.vstack([rows, np.eye(8), -np.eye(8)]), np.r_[np.zeros(len(rows) + 8), -np.ones(8)]
    with path():
        projected = scramble(layer, 0.6).vertex_values().flatten(1)
    for raw, found in zip(layer.weight.detach().numpy(), projected, strict=True):
        system, target = np.vstack([a.T, b - a @ raw]), np.eye(9)[-1]
        residual = system @ nnls(system, target)[0] - target
        np.testing.assert_allclose(found, raw - residual[:-1] / residual[-1], atol=error)


def test_a_lattice_learns_a_target_that_has_its_shapes():
    x = torch.rand(256, 4)
    y = 0.4 * x[:, :1] + 0.2 * (1 - x[:, 1:2]) * (1 - x[:, 2:3]) + 0.3 * x[:, 3:]
    assert train(shaped(), x, y, 120) < 0.002 * y.var()


def test_shapes_are_kept_without_reading_a_value():
    for layer in (shaped(), Calibrator([range(5)] * 4, valley=[1], peak=[2])):
        layer.to("meta")(torch.empty(5, 4, device="meta")).sum().backward()
        assert layer.weight.grad.is_meta


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Calibrator([[0, 1]], valley=[1]), "valley has 1, but the columns are 0 to 0"),
        (lambda: Calibrator([[0, 1]], peak=["age"]), "position in peak is 'age'"),
        (lambda: Calibrator([[0, 1]], valley=[0], peak=[0]), "Column 0 is a valley"),
        (lambda: Calibrator([[0, 1]], convexity=1, peak=[0]), "Column 0 is a valley or convex"),
        (lambda: shaped(dominates=(0, 1)), r"dominates has 0. Give pairs"),
        (lambda: shaped(complements=[(0, 4)]), "from 0 to 3"),
        (lambda: shaped(dominates=[(0, 2)]), "Input 2 is in `dominates`, so it needs a direction"),
        (lambda: shaped(dominates=[(0, 1), (1, 0)]), "dominates runs in a circle"),
        (lambda: shaped(interpolation="simplex"), "cannot keep `dominates`"),
        (lambda: shaped(size=2, groups=[[0, 1], [1, 2]]), r"\[1, 2\] cannot keep `dominates`"),
        (lambda: shaped(size=2, groups=[[0, 1], [2, 3]]), r"both inputs of \(1, 2\)"),
    ],
)
def test_bad_shapes_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch has removed TorchScript")
def test_a_valley_can_be_traced():
    layer, x = scramble(Calibrator([range(5)] * 2, valley=[1])).eval(), 4 * torch.rand(6, 2)
    torch.testing.assert_close(torch.jit.trace(layer, x, check_trace=False)(x), layer(x))
