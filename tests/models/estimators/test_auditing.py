from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, GRADES, loans, quick

from monoreg import audit
from monoreg.models import MLP, BoostedTrees, MonotoneClassifier, MonotoneRegressor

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
    assert result.status == "unknown" and "is not monoreg's own" in str(result)
