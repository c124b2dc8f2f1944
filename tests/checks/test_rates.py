import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from awkward import Custom
from scipy import stats

from monoreg import Constraints, Domain, InputError, audit, violation_rates

BOX = Domain([0, 0], [1, 1])


def bowl(m, x):
    """Falls along feature 0 below 0.2, and along feature 1 below 0.5."""
    return (x[:, 0] - 0.2) ** 2 + (x[:, 1] - 0.5) ** 2


def test_rates_their_split_and_their_interval():
    train, test = torch.tensor([[0.1, 0.9], [0.9, 0.9]]), torch.tensor([[0.9, 0.9]])
    rates = violation_rates(Custom(bowl), Constraints([0, 1]), BOX, train=train, test=test)
    random = rates["random"]
    assert (rates["train"].value, rates["test"].value, random.method) == (0.5, 0, "gradient")
    assert random.value == pytest.approx(0.6, abs=0.02)
    assert random.by_feature == pytest.approx({0: 0.2, 1: 0.5}, abs=0.02)
    for rate in rates.values():
        wilson = stats.binomtest(rate.violations, rate.points).proportion_ci(method="wilson")
        assert rate.interval == pytest.approx(tuple(wilson), abs=1e-6)


def test_the_model_never_sees_more_than_a_chunk():
    sizes = []
    model = Custom(lambda m, x: sizes.append(len(x)) or bowl(m, x))
    violation_rates(model, Constraints([0]), BOX, train=torch.rand(100_000, 2), n=100_000)
    assert max(sizes) <= 2048


def test_a_callable_is_swept_and_gets_named_columns():
    frame = pd.DataFrame({"a": [0.0, 1.0], "b": [0.0, 1.0]})
    rates = violation_rates(
        lambda x: np.floor(4 * x["a"]) * np.where(x["b"] < 0.25, -1, 1),
        Constraints(["a"]),
        Domain.from_data(frame),
        test=frame[["b", "a"]],
    )
    assert rates["random"].by_feature == pytest.approx({"a": 0.25}, abs=0.02)
    assert (rates["test"].value, rates["test"].method) == (0.5, "sweep")


def test_rounding_is_no_violation_and_the_tolerance_can_be_set():
    flat = Custom(lambda m, x: (x[:, 0] * 3.3 + x[:, 1]) - x[:, 0] * 1.1 * 3)
    assert violation_rates(flat, Constraints([0]), BOX)["random"].value == 0
    assert violation_rates(Custom(bowl), Constraints([0]), BOX, tolerance=1)["random"].value == 0


def test_nan_in_the_points_or_the_outputs_is_named():
    with pytest.raises(InputError, match="NaN in the test rows"):
        violation_rates(Custom(bowl), Constraints([0]), BOX, test=[[0, np.nan]])
    with pytest.raises(InputError, match="model gives NaN"):
        violation_rates(Custom(lambda m, x: (x[:, 0] - 0.5).log()), Constraints([0]), BOX)


@pytest.mark.parametrize("fall", [0.87, 0.002])
@pytest.mark.parametrize("black_box", [False, True])
def test_a_jump_that_the_gradient_does_not_show_is_counted(fall, black_box):
    levels, edges = torch.tensor([0, 0.3, 0.3 - fall, 1]), torch.tensor([0.2, 0.6183, 0.9])
    model = Custom(lambda m, x: x[:, 0] + levels[torch.bucketize(x[:, 0].contiguous(), edges)])
    called = (lambda x: model(torch.tensor(x).float())) if black_box else model
    rate = violation_rates(called, Constraints([0]), BOX, n=200)["random"]
    assert (rate.value, rate.method) == (1, "sweep")
    levels[2] = 0.5
    assert violation_rates(called, Constraints([0]), BOX, n=200)["random"].value == 0


def test_sweeps_follow_the_quantiles_of_a_skewed_column():
    x = np.exp(3 * np.random.default_rng(0).normal(size=(500, 1)))

    def tree(x):
        return np.where((x > 1) & (x < 2), -1, np.floor(np.log(x)).clip(0))

    assert violation_rates(tree, Constraints([0]), Domain.from_data(x), train=x, n=9)["train"].value
    assert audit(tree, Constraints([0]), Domain.from_data(x), data=x).status == "refuted"


def test_rows_outside_the_domain_are_counted_apart():
    rows = torch.tensor([[0.1, 0.5], [0.6, 0.5], [0.9, 0.5], [2, 0.5]])
    domain = Domain([0.5, 0], [1, 1])
    rates = violation_rates(Custom(bowl), Constraints([0]), domain, train=rows, test=rows[:1], n=9)
    assert (rates["train"].value, rates["train"].points, rates["train"].outside) == (0, 2, 2)
    assert "outside the domain: 2" in str(rates["train"])
    assert np.isnan(rates["test"].value) and rates["test"].interval == (0, 1)
    assert "None of the 1 rows" in str(rates["test"])


def mostly_zero():
    x = torch.rand(100, 2)
    x[:70, 0], x[70:75, 0] = 0, 1
    return x


@pytest.mark.parametrize(
    ("function", "feature", "share"),
    [
        (lambda a, b: (a * b).sqrt(), 1, 0),
        (lambda a, b: -(a * b).sqrt(), 0, 1),
        (lambda a, b: b - a.sign() * a.abs().log1p(), 0, 1),
        (lambda a, b: 1e3 + a - 2 * a.relu(), 0, 1),
        (lambda a, b: 2 * a.abs() - a, 0, 0),
        (lambda a, b: b + (1 - a).relu(), 0, 1),
        (lambda a, b: b + (a - 0.5).relu(), 0, 0),
    ],
)
def test_a_row_on_a_kink_is_judged_by_the_side_that_it_can_move_to(function, feature, share):
    model = Custom(lambda m, x: function(*x.unbind(1)))
    rates = violation_rates(model, Constraints([feature]), BOX, data=mostly_zero(), n=9)
    assert rates["data"].value == share


def test_a_column_of_integers_is_counted_at_whole_numbers():
    frame = pd.DataFrame({"rooms": [1, 2, 5], "floor": [0, 3, 1]})

    def rises_at_whole_numbers(x):
        return x["rooms"] * np.cos(2 * np.pi * x["floor"]) + np.sin(2 * np.pi * x["rooms"])

    rules, domain = Constraints(["rooms"]), Domain.from_data(frame)
    rates = violation_rates(rises_at_whole_numbers, rules, domain, data=frame, n=100)
    assert rates["random"].value == rates["data"].value == 0


@pytest.mark.parametrize("black_box", [False, True])
def test_falls_give_each_rows_largest_wrong_way_move(black_box):
    rows = pd.DataFrame({"a": [0.5, 0.9, 0.2, 2], "b": [0.0, 0.25, 1, 0]}, index=list("wxyz"))
    domain, module = (
        Domain([0, 0], [1, 1], names="ab"),
        Custom(lambda m, x: x[:, 0] * (x[:, 1] - 0.5)),
    )
    model = (lambda x: x["a"] * (x["b"] - 0.5)) if black_box else module
    rates = violation_rates(model, Constraints(["a", "b"]), domain, data=rows, n=9)
    expected = pd.DataFrame({"a": [0.5, 0.25, 0, np.nan], "b": [0, 0, 0, np.nan]}, index=rows.index)
    pd.testing.assert_frame_equal(rates["data"].falls, expected)
    assert rates["data"].fall_quantiles()["a"] == pytest.approx(
        {"0.5": 0.25, "0.9": 0.45, "0.99": 0.495, "1": 0.5}
    )
    assert rates["random"].falls is None
    assert pickle.loads(pickle.dumps(rates["data"])).falls.equals(rates["data"].falls)


def test_the_falls_of_a_module_that_has_changed_since_are_refused():
    model = torch.nn.Linear(2, 1)
    rate = violation_rates(model, Constraints([0]), BOX, data=torch.rand(4, 2), n=9)["data"]
    model.weight.data.neg_()
    with pytest.raises(InputError, match="has changed since"):
        _ = rate.falls
