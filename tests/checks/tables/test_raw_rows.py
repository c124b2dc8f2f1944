import numpy as np
import pandas as pd
import pytest
from loans import NUMBERS, RULES, assert_confirmed, loans
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from monoreg import Constraints, InputError, audit, violation_rates
from monoreg.models import MonotoneClassifier, PositiveMLP
from monoreg.training import Trainer

X, Y = loans()
FULL = X[NUMBERS].fillna(0.5)


def falls_in_the_south_without_debt(rows):
    return rows["age"] * np.where((rows["region"] == "south") & rows["debt"].isna(), -1.0, 1)


def test_a_function_of_raw_rows_is_searched_with_their_levels_and_missing_values():
    verdict = audit(falls_in_the_south_without_debt, Constraints(["age"]), data=X)
    assert_confirmed(verdict, falls_in_the_south_without_debt, X)
    found = verdict.counterexamples[0]
    assert (found.before["region"], type(found.before["age"])) == ("south", int)
    assert found.rows.dtypes.equals(X.dtypes)


def test_rates_count_the_rows_that_violate():
    rule, parts = Constraints(["age"]), {"train": X[:300], "test": X[300:]}
    rates = violation_rates(falls_in_the_south_without_debt, rule, n=2000, **parts)
    for key, rows in parts.items():
        assert rates[key].violations == (falls_in_the_south_without_debt(rows) < 0).sum()
    assert rates["random"].value == pytest.approx(1 / 16, abs=0.02)
    model = HistGradientBoostingRegressor(max_iter=3).fit(X, Y)
    rates = violation_rates(model, Constraints(decreasing=["debt"]), data=X, n=50)
    assert rates["random"].value > 0.9
    assert 0.85 < rates["data"].value <= X["debt"].notna().mean()


def test_other_shapes_are_refuted_or_unknown():
    model = HistGradientBoostingRegressor(max_iter=5, monotonic_cst={"debt": 1}).fit(X, Y)
    verdict = audit(model, Constraints(["debt"], convex=["age"]), data=X)
    (found, *_), features = verdict.counterexamples, verdict.by_feature
    assert (verdict.status, features["debt"], found.feature) == ("refuted", "proved", "age")
    np.testing.assert_allclose(model.predict(found.rows), found.outputs)
    line = Ridge().fit(FULL, Y)
    assert (
        audit(line, Constraints(slopes={"debt": (0, 9)}), data=FULL, budget=0.2).status == "unknown"
    )


def test_a_direction_on_part_of_the_domain_is_decided_there():
    x = pd.DataFrame({"age": np.tile(np.arange(18, 80), 4)})
    model = DecisionTreeRegressor().fit(x, abs(x["age"] - 40))
    rules = [Constraints([], ["age"], where={"age": (None, 40)})]
    rules.append(Constraints(["age"], where={"age": (39.5, None)}))
    assert audit(model, rules, data=x).status == "proved"
    verdict = audit(model, Constraints(["age"], where={"age": (39, None)}), data=x)
    assert [each.values for each in verdict.counterexamples] == [(39, 40)]


def test_a_transform_is_honoured_and_a_method_may_be_named():
    model = LogisticRegression().fit(FULL[["debt"]], Y > 1)
    rule = Constraints(["debt"])
    assert audit(model, rule, data=FULL, transform=lambda p: p[:, 0]).status == "refuted"
    assert audit(model.decision_function, rule, data=FULL).status == "proved"


@pytest.mark.slow
def test_our_estimator_is_proved_at_the_end_of_a_pipeline():
    quick = {"model": PositiveMLP, "trainer": Trainer(max_steps=20, lr=0.02), "random_state": 0}
    last = MonotoneClassifier(increasing=[0], decreasing=[1], **quick)
    model = make_pipeline(StandardScaler(), last).fit(FULL, Y > 1)
    assert audit(model, RULES, data=FULL).status == "proved"
    alone = MonotoneClassifier(increasing=["debt", "age"], positive_class=False, **quick).fit(
        X, Y > 1
    )
    assert audit(alone, Constraints(["debt"]), data=X).status == "proved"
    verdict = audit(model, Constraints(["net income"]), data=FULL)
    assert_confirmed(verdict, lambda rows: model.predict_proba(rows)[:, 1], FULL)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (None, "give rows as data="),
        (FULL[:0], "at least one row"),
        (FULL.rename(columns={"debt": "dept"}), "column 'debt', which the rows lack"),
        (FULL.to_numpy()[:, :2], "takes 3 columns"),
        (X[NUMBERS], "fails on the given rows: Input X contains NaN"),
        ("rows.csv", "Give a DataFrame"),
    ],
)
def test_rows_that_do_not_suit_the_model_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        audit(Ridge().fit(FULL, Y), RULES, data=rows)
