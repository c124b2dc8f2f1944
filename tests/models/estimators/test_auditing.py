from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, GRADES, loans, quick

from monoreg import audit
from monoreg.models import MLP, BoostedTrees, MonotoneClassifier, MonotoneRegressor
from monoreg.training import Trainer

FRAME, RISK = loans()


def fitted(kind=MonotoneRegressor, frame=FRAME, y=RISK, **options):
    return kind(**{**CONSTRAINTS, "trainer": quick(40), "random_state": 0} | options).fit(frame, y)


def assert_real(model, result):
    assert result.status == "refuted"
    for each in result.counterexamples:
        assert list(each.before.compare(each.after).index) == [each.feature]
        before, after = model.predict(pd.DataFrame([each.before, each.after]))
        assert (before, after) == pytest.approx(each.outputs)
        assert (after > before) == (each.feature == "income")


def test_the_default_is_proved_in_the_users_names_and_units():
    y = np.where(RISK > 0, "Charged Off", "Fully Paid")
    model = fitted(MonotoneClassifier, y=y, positive_class="Charged Off")
    result = audit(model, data=FRAME.head(7).assign(debt=[1e6] * 3 + [20] * 4))
    assert (result.status, result.everywhere, result.outside) == ("proved", True, 3)
    assert "the probability of 'Charged Off' never falls as 'debt' or 'grade' rises" in str(result)
    assert "never rises as 'income' rises" in str(result)
    assert result.box["grade"] == ("A", "D")
    assert result.box["income"] == (FRAME.income.min(), FRAME.income.max())


def test_edited_weights_keep_the_proof():
    model = fitted()
    torch.manual_seed(0)
    for weight in model.network_.parameters():
        weight.data.normal_()
    assert audit(model).status == "proved"


def test_counterexamples_are_raw_rows():
    model = fitted(y=-RISK, model=MLP)
    result = audit(model, data=FRAME, budget=4)
    assert_real(model, result)
    assert all(each.before["grade"] in GRADES for each in result.counterexamples)


def test_counterexamples_on_a_table_of_numbers():
    frame = FRAME[["debt", "income"]].fillna(5e4)
    model = fitted(frame=frame, y=-RISK, model=MLP, ordered=None)
    assert_real(model, audit(model, budget=4))


def test_trees_are_proved():
    result = audit(fitted(model=partial(BoostedTrees, trials=1)), data=FRAME)
    assert (result.status, result.method) == ("proved", "trees")


class Reversed(MonotoneRegressor):
    def predict(self, X):
        return -super().predict(X)


def test_a_changed_predict_is_audited_as_it_is():
    model = fitted(Reversed)
    assert_real(model, audit(model, data=FRAME, budget=3))
    model = fitted()
    model.predict = model.response
    result = audit(model, budget=0.5)
    assert result.status == "unknown" and "predict has been replaced" in str(result)


def two_bumps(constraints, domain):
    """A network whose first input, over 0 to 1, falls in the middle and ends higher."""
    network = torch.nn.Sequential(
        torch.nn.Linear(len(domain), 2), torch.nn.ReLU(), torch.nn.Linear(2, 1)
    )
    for weight in network.parameters():
        weight.data.zero_()
    network[0].weight.data[:, 0] = 1
    network[0].bias.data[1] = -0.5
    network[2].weight.data[0] = torch.tensor([-1, 3])
    return network


def test_a_counterexample_has_values_that_its_column_can_hold():
    frame = pd.DataFrame({"late": [False, True] * 20})
    options = {"model": two_bumps, "trainer": Trainer(lr=0, epochs=1)}
    rising = MonotoneRegressor(increasing=["late"], **options).fit(frame, frame.late)
    assert audit(rising, budget=1).status == "unknown"
    falling = MonotoneRegressor(decreasing=["late"], **options).fit(frame, frame.late)
    assert "from False to True" in str(audit(falling, budget=1))


def test_a_broken_peak_is_refuted_by_three_raw_rows():
    frame = pd.DataFrame({"age": np.linspace(0, 1, 100)})
    model = MonotoneRegressor(peak=["age"], model=two_bumps, trainer=Trainer(lr=0, epochs=1))
    worst = audit(model.fit(frame, frame.age), budget=2).counterexamples[0]
    first, middle, last = model.predict(worst.rows)
    assert worst.shape.kind == "peak" and min(first, last) - middle == pytest.approx(worst.drop)
