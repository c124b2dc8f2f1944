import itertools
import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from lattice_checks import scramble, train

from monoreg import InputError
from monoreg.layers import Calibrator, CategoricalCalibrator


def test_curve_is_in_the_users_units_and_is_what_the_layer_computes():
    layer = scramble(Calibrator([np.array([18, 30, 65, 90]), [-1e6, 0, 1e6]], [1, -1]), 0.3)
    x = torch.linspace(-50, 150, 401)[:, None] * torch.tensor([1, 3e4])
    for column in range(2):
        keypoints, values = layer.curve(column)
        expected = torch.tensor(np.interp(x[:, column], keypoints, values), dtype=torch.float32)
        torch.testing.assert_close(layer(x)[:, column], expected)
    assert layer.curve(0)[0].tolist() == [18, 30, 65, 90]


def test_many_columns_equal_separate_layers():
    keypoints, directions = torch.rand(350, 6).cumsum(1), torch.randint(-1, 2, (350,))
    wide, x = scramble(Calibrator(keypoints, directions)), 4 * torch.rand(9, 350)
    raw = wide.weight.detach().clone()
    wide(x).square().sum().backward()
    for column in range(0, 350, 50):
        single = Calibrator([keypoints[column]], [directions[column]])
        single.weight.data[0] = raw[column]
        single(x[:, [column]]).square().sum().backward()
        assert torch.equal(single(x[:, [column]]), wide(x)[:, [column]])
        assert torch.equal(single.weight[0], wide.weight[column])
        assert torch.equal(single.weight.grad[0], wide.weight.grad[column])


def test_quantile_keypoints_survive_ties_tails_constants_and_gaps():
    tail = torch.randn(5000).mul(3).exp()
    tied, binary = tail * (torch.rand(5000) < 0.05), (tail > 1).float()
    gaps = tail.masked_fill(tail < 1, math.nan)
    data = torch.stack([tail, tied, binary, 0 * tail + 7, gaps, math.nan * tail], 1)
    layer = Calibrator.from_data(data.numpy(), 1, keypoints=20)
    assert layer.counts.tolist() == [20, 20, 2, 1, 20, 1]
    assert layer.curve(0)[0][[0, -1]].tolist() == [tail.min(), tail.max()]
    assert torch.bucketize(tail, layer.curve(0)[0]).bincount().max() < 0.11 * len(tail)
    assert layer(data).isfinite().all()


@pytest.mark.parametrize("most", [2, 3, 4, 5])
def test_few_keypoints_still_span_the_column(most):
    keypoints = Calibrator.from_data(torch.arange(6.0)[:, None], keypoints=most).curve(0)[0]
    assert (len(keypoints), keypoints[0], keypoints[-1]) == (most, 0, 5)


@pytest.mark.parametrize("light", [0, 1e-6])
def test_rows_of_negligible_weight_place_no_keypoint(light):
    x = torch.rand(500, 2).round(decimals=2)
    mixed, weights = torch.cat([x, 50 * torch.randn(500, 2)]), [3] * 500 + [light] * 500
    expected = Calibrator.from_data(x).keypoints
    assert torch.equal(Calibrator.from_data(mixed, weights=weights).keypoints, expected)


def test_keypoints_follow_the_weights():
    x = torch.linspace(0, 1, 1001)[:, None]
    layer = Calibrator.from_data(x, keypoints=4, weights=torch.where(x < 0.2, 16, 1))
    assert (layer.keypoints - 0.125).abs().min() < 0.002  # the weighted median


@pytest.mark.parametrize("unit", [2.0**-140, 2.0**-126, 2.0**120])
@pytest.mark.parametrize("keypoints", [[0, 1, 2, 3, 4], [0, 1, 4]])
def test_the_fit_is_the_same_in_any_unit(keypoints, unit):
    x, outputs = torch.arange(17.0)[:, None].repeat(1, 2) / 4, []
    for scale in (1, unit):
        layer = Calibrator([scale * torch.tensor(keypoints)] * 2, 1, convexity=[0, 1])
        train(layer, scale * x, (x / 4).square(), 20)
        outputs.append(layer(scale * x))
    torch.testing.assert_close(*outputs)


@pytest.mark.parametrize("column", [[0, 1e-50], [0, 1e50], [1.7e9, 1.7e9 + 9]])
def test_a_column_that_float32_cannot_resolve_is_named(column):
    with pytest.warns(UserWarning, match="Column 1 runs from.*float64"):
        Calibrator.from_data(np.array([[0, 1], column]).T)


@pytest.mark.slow
def test_kernels_run_where_no_cache_can_be_written():
    # This locator needs NUMBA_CACHE_DIR, so numba finds no folder, as on a read-only install.
    settings = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    program = "from monoreg.layers import Calibrator; print(Calibrator([[0, 1]], 1).curve(0)[1])"
    printed = subprocess.check_output([sys.executable, "-c", program], env=os.environ | settings)
    assert b"[0., 1.]" in printed


def test_keypoints_travel_in_the_state_dict():
    trained = scramble(Calibrator([[0, 1, 5]], 1, width=4))
    fresh, x = Calibrator([range(4)], 1), torch.linspace(-1, 6, 30)[:, None]
    fresh.load_state_dict(trained.state_dict())
    assert torch.equal(fresh(x), trained(x))
    with pytest.raises(InputError, match="not in rising order"):
        fresh.load_state_dict(trained.state_dict() | {"keypoints": torch.tensor([[0.0, 2, 1, 3]])})
    fresh.keypoints[0, 1] = 9
    assert fresh.signs().isnan().all()


def test_missing_values_learn_an_output_outside_the_order():
    layer, x = Calibrator([[0, 1]], 1), torch.tensor([[0], [1], [math.nan]])
    assert train(layer, x, torch.tensor([[0.4], [0.9], [0.1]]), 200) < 1e-6
    assert layer.missing_outputs().item() == pytest.approx(0.1, abs=1e-3)
    with pytest.raises(InputError, match="NaN in column 0"):
        Calibrator([[0, 1]], missing=False)(x)


@pytest.mark.parametrize("bounds", [None, (0, 1), (-math.inf, -2), (3, math.inf)])
def test_every_combination_of_direction_and_shape_keeps_its_promises(bounds):
    directions, convexity = zip(*itertools.product([1, -1, 0], repeat=2), strict=True)
    layer = Calibrator([[0, 0.1, 0.5, 0.6, 1]] * 9, directions, convexity=convexity, bounds=bounds)
    x = torch.linspace(0, 1, 41, dtype=torch.float64)[:, None].repeat(1, 9)
    with_gap = torch.cat([x, math.nan * x[:1]])
    for _ in range(10):
        train(scramble(layer.double(), 2), with_gap, 5 * torch.randn(42, 9), 2)
        y = layer(with_gap)
        low, high = bounds or (-math.inf, math.inf)
        assert low - 1e-12 <= y.min() <= y.max() <= high + 1e-12
        assert (y[:-1].diff(1, 0) * torch.tensor(directions)).min() > -1e-12
        assert (y[:-1].diff(2, 0) * torch.tensor(convexity)).min() > -1e-12


@pytest.mark.parametrize(
    ("convexity", "direction", "target"),
    [(1, 1, torch.square), (-1, 1, torch.sin), (1, 0, lambda x: 0.2 + 2 * (x - 0.4) ** 2)],
)
def test_a_curved_calibrator_fits_a_curve_of_its_kind(convexity, direction, target):
    layer = Calibrator([torch.linspace(0, 1, 15)], direction, convexity=convexity)
    x = torch.linspace(0, 1, 100)[:, None]
    assert train(layer, x, target(x), 400) < 1e-3


def test_regularizers_equal_hand_computed_values_and_ignore_padding():
    layer = Calibrator([[0, 1, 2, 3], [0, 1]], bounds=None)
    layer.weight.data = torch.tensor([[0.0, 1, 3, 2, 50], [1, 4, 70, -9, 50]])
    assert layer.laplacian().item() == (1 + 4 + 1) + 9
    assert layer.hessian().item() == 1 + 9
    assert layer.hessian().requires_grad


def test_categories_keep_their_order_and_unseen_levels_share_one_output():
    layer = CategoricalCalibrator(["A", "B", "C", "D"], [("A", "B", "C")])
    x = torch.tensor([[0], [1], [2], [3], [math.nan]])
    train(
        layer,
        x,
        torch.tensor([[0.6], [0.2], [0.9], [0.1], [0.7]]),
        300,
        torch.optim.SGD(layer.parameters(), 0.5),
    )
    assert layer.outputs() == pytest.approx({"A": 0.4, "B": 0.4, "C": 0.9, "D": 0.1}, abs=1e-4)
    assert layer.outputs()["A"] <= layer.outputs()["B"]
    assert (layer(torch.tensor([[-1], [4], [0.5], [math.inf]])) == layer.missing_outputs()).all()
    assert layer(torch.tensor([[2]])).item() == layer.outputs()["C"]
    assert layer.signs().isnan().all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Calibrator.from_data(torch.rand(5, 2), keypoints=0), "keypoints is 0"),
        (lambda: Calibrator.from_data(torch.rand(5)), r"\(rows, columns\)"),
        (lambda: Calibrator.from_data(torch.rand(5, 2), weights=[1, 2]), "weights must be 5"),
        (lambda: Calibrator.from_data(torch.rand(2, 2), weights=[1, -2]), "0 or more"),
        (lambda: Calibrator([[0]]), "keypoints needs room for 2"),
        (lambda: Calibrator(10), "from_data"),
        (lambda: Calibrator([0, 1, 2]), "for each column"),
        (lambda: Calibrator([[0, 1], [0, 1, 1]]), r"keypoints\[1\].*duplicates"),
        (lambda: Calibrator([[0, 1]] * 2, [1, math.nan]), r"directions\[1\] is nan"),
        (lambda: Calibrator([[0, 1]], "decreasing"), "must be 1, -1 or 0"),
        (lambda: Calibrator([[0, 1]], [1, 1]), "2 entries, but there are 1"),
        (lambda: Calibrator([[0, 1]], bounds=(1, 0)), "low below high"),
        (lambda: CategoricalCalibrator(["a", "a"]), "each level once"),
        (lambda: CategoricalCalibrator(["low", "high"], ["low", "high"]), "list of chains"),
        (lambda: CategoricalCalibrator(["low", "high"], [("low", "hihg")]), "mean 'high'"),
        (lambda: CategoricalCalibrator(3, [(0, 1, 2), (2, 0)]), r"circle: \d <= \d <= \d"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(InputError, match=message):
        build()
