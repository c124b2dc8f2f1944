import numpy as np
import pandas as pd
import pytest
import torch
from awkward import Custom, mlp
from sklearn.ensemble import HistGradientBoostingRegressor
from torch import nn
from xgboost import XGBRegressor

from monoreg import Constraints, Domain, InputError, audit, violation_rates
from monoreg.layers import Calibrator

RISING = Constraints([0])


def box(width):
    return Domain([0] * width, [1] * width)


def assert_refuted(verdict, call):
    assert verdict.status == "refuted"
    drops = [each.drop for each in verdict.counterexamples]
    assert drops == sorted(drops, reverse=True)
    for each in verdict.counterexamples:
        assert (each.before != each.after).nonzero()[0].tolist() == [0]
        assert each.before[0] < each.after[0]
        assert call(each.before[None]) > call(each.after[None])


def narrow_dip(m, x):
    start = x[:, 0] - 0.6183
    return x[:, 0] - 50 * (start.relu() - (start - 5e-6).relu())


def far_corner(m, x):
    return x[:, 0] - 40 * (x[:, 0] + x[:, 1::2].sum(1) - x[:, 2::2].sum(1) - 6.8).relu() / 10


def needs_gradient(m, x):
    return x[:, 0] * (1 - 1.05 * torch.exp(-3 * (x[:, 1:] - 0.3).square().sum(1)))


@pytest.mark.parametrize("planted", [narrow_dip, far_corner, needs_gradient])
@pytest.mark.parametrize("black_box", [False, True])
def test_planted_violations_that_uniform_points_miss_are_found(planted, black_box):
    model = Custom(planted)
    assert violation_rates(model, RISING, box(12))["random"].value == 0

    def call(rows):
        return model(torch.from_numpy(rows)).numpy()

    assert_refuted(audit(call if black_box else model, RISING, box(12), budget=30), call)


def test_a_violation_that_sits_on_the_data_is_found_from_it():
    rows = np.random.default_rng(0).random((50, 20))

    def model(x):
        return x[:, 0] * np.where(np.abs(x[:, 1:] - rows[7, 1:]).max(1) < 0.01, -1, 1)

    assert_refuted(audit(model, RISING, box(20), data=rows), model)


@pytest.mark.parametrize(
    ("model", "status"),
    [
        (XGBRegressor(objective="reg:quantileerror", quantile_alpha=0.9), "refuted"),
        (HistGradientBoostingRegressor(loss="quantile", quantile=0.9), "refuted"),
        (HistGradientBoostingRegressor(max_iter=10), "unknown"),
    ],
)
def test_boosted_trees_break_their_constraints_under_quantile_loss(model, status):
    random = np.random.default_rng(0)
    x = random.random((1000, 3))
    y = x[:, 0] + np.sin(9 * x[:, 0]) * x[:, 1] + random.normal(0, 0.3, 1000)
    key = "monotone_constraints" if isinstance(model, XGBRegressor) else "monotonic_cst"
    model.set_params(**{key: (1, 0, 0)}).fit(x, y)
    if isinstance(model, XGBRegressor) and audit(model, RISING, data=x).status == "proved":
        pytest.skip("this XGBoost keeps its constraints under the quantile loss")
    verdict = audit(model.predict, RISING, Domain.from_data(x), data=x, budget=3)
    assert verdict.status == status
    if status == "refuted":
        assert_refuted(verdict, model.predict)
    else:
        assert "no violation was found" in str(verdict)
        assert "not a torch module" in str(verdict)


def test_monotone_calibrators_do_not_make_a_free_net_monotone():
    model = nn.Sequential(Calibrator([[0, 0.5, 1]] * 4, 1), mlp(nn.Tanh()))
    verdict = audit(model, Constraints(range(4)), box(4), budget=60)  # Kernels may compile.
    assert verdict.status == "refuted"
    assert verdict.counterexamples[0].before.dtype == np.float32
    assert "not guaranteed by the structure: layer '1.0'" in str(verdict)


def test_rising_logits_prove_nothing_about_probabilities():
    model = nn.Linear(1, 3)
    model.weight.data = torch.tensor([[1.0], [2], [3]])
    rules = dict.fromkeys(range(3), RISING)
    assert audit(model, rules, box(1)).status == "proved"
    verdict = audit(model, rules, box(1), transform=lambda y: y.softmax(-1))
    assert verdict.status == "refuted"
    assert 2 not in {each.output for each in verdict.counterexamples}


@pytest.mark.parametrize("column", [[False, True], [0, 7], pd.array([0, 7], dtype="UInt8")])
def test_counterexamples_hold_values_that_the_columns_can_hold(column):
    domain = Domain.from_data(pd.DataFrame({"a": column, "b": column}))

    def rises_between_whole_numbers(x):
        return x["a"] + np.sin(2 * np.pi * x["a"])

    assert audit(rises_between_whole_numbers, RISING, domain, budget=0.3).status == "unknown"
    found = audit(lambda x: np.sin(5 * x["a"]) * x["b"], RISING, domain).counterexamples
    assert found and not any((each.rows % 1).any() for each in found)


def test_noise_is_no_counterexample():
    assert audit(lambda x: np.random.rand(len(x)), RISING, box(2), budget=1).status == "unknown"


def test_a_spent_budget_ends_the_audit_and_is_named():
    verdict = audit(lambda x: x[:, 0], RISING, box(2), budget=1e-9)
    assert verdict.status == "unknown"
    assert "ran out" in str(verdict)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: audit(mlp()), "Say what to check"),
        (lambda: audit(mlp(), RISING, box(4), budget=0), "budget is 0"),
        (lambda: audit(XGBRegressor(), RISING, box(4)), "not fitted"),
        (lambda: audit(lambda x: np.full(len(x), "yes"), RISING, box(4)), "not labels"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
