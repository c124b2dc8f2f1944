import time

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from monoreg import Constraints, audit, violation_rates

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"a": RANDOM.uniform(0, 100, 300), "b": RANDOM.random(300)}, index=range(5, 305))


def dipping():
    """Rises with `a`, but where `b` is high it first dips by 3, over a hundredth of the range."""
    grid = pd.MultiIndex.from_product([np.arange(101.0), [0.0, 1.0]], names=["a", "b"]).to_frame()
    y = (grid["a"] > 70) * 5 - 3 * ((grid["a"] == 37) & (grid["b"] > 0.5))
    return DecisionTreeRegressor().fit(grid, y)


def test_falls_are_exact_for_trees_and_keep_the_rows_index():
    rows = X.assign(a=X["a"].mask(X.index == 7))
    falls = violation_rates(dipping(), Constraints(["a"]), data=rows, n=1)["data"].falls
    expected = 3.0 * ((rows["b"] > 0.5) & rows["a"].notna())
    pd.testing.assert_frame_equal(falls, expected.to_frame("a"))


def test_a_counterexample_starts_from_a_real_row():
    model = dipping()
    found = audit(model, Constraints(["a"]), data=X).from_data
    assert X.iloc[found.row].tolist() in (found.before.tolist(), found.after.tolist())
    assert model.predict(found.rows).tolist() == [0, -3]


def test_a_row_is_judged_by_its_own_outputs_behind_a_log_link():
    model = PoissonRegressor().fit(X, X["b"])
    model.coef_[:] = -0.002, 40
    assert violation_rates(model, Constraints(["a"]), data=X, n=1)["data"].value == 1


def test_a_log_link_that_overflows_in_a_corner_is_not_proved():
    x = np.eye(12)
    model = PoissonRegressor().fit(x, np.ones(12))
    model.coef_[:] = 60
    verdict = audit(model, Constraints([0]), data=x, budget=0.05)
    assert (verdict.status, "overflows" in str(verdict)) == ("unknown", True)


def test_a_feature_that_the_model_ignores_is_named():
    model = DecisionTreeRegressor().fit(X.assign(b=0.0), X["a"])
    verdict = audit(model, Constraints(["a", "b"]), data=X)
    assert (verdict.status, verdict.flat) == ("proved", ("b",))


def test_a_slow_function_is_still_searched_once():
    def slow(rows):
        time.sleep(0.01)
        return -rows["a"]

    assert audit(slow, Constraints(["a"]), data=X, budget=1e-6).status == "refuted"


def test_a_proof_by_structure_does_not_wait_on_the_clock():
    model = LinearRegression().fit(X, X["a"])
    assert audit(model, Constraints(["a"]), data=X, budget=1e-6).status == "proved"


def test_a_straight_line_in_coarse_numbers_is_convex():
    x = X.assign(a=(1.7e9 + 864 * X["a"]).astype("float32"))
    model = make_pipeline(StandardScaler(), LinearRegression()).fit(x, X["a"])
    assert audit(model, Constraints(convex=["a"]), data=x).status == "proved"
    assert (
        audit(
            lambda rows: model.predict(rows), Constraints(convex=["a"]), data=x, budget=0.3
        ).status
        == "unknown"
    )


def test_a_log_link_keeps_a_line_convex_and_not_concave():
    model = PoissonRegressor(alpha=0).fit(X / 100, np.exp(X["a"] / 50))
    assert audit(model, Constraints(convex=["a"]), data=X / 100).status == "proved"
    assert audit(model, Constraints(concave=["a"]), data=X / 100).status == "refuted"


@pytest.mark.parametrize(
    ("model", "kept", "broken"),
    [
        (dipping(), (-3, 5), (-2, None)),
        (LinearRegression().fit(X, X["a"] - 50 * X["b"]), (-50, 100), (None, 99)),
        (LogisticRegression().fit(X, X["a"] > 50), (0, 1), (0.01, 1)),
    ],
)
def test_bounds_on_the_output(model, kept, broken):
    assert audit(model, Constraints(bounds=kept), data=X).status == "proved"
    assert audit(model, Constraints(bounds=broken), data=X).status == "refuted"
