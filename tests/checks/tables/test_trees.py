import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from loans import NUMBERS, RULES, SIGNS, assert_confirmed, loans
from sklearn import ensemble, tree
from sklearn.linear_model import LogisticRegression

from monoreg import Constraints, Domain, audit

X, Y = loans()
POSITIVE, HIGH = np.exp(Y / 3), np.median(Y) < Y
GRADES = np.array(["low", "mid", "high"])[np.digitize(Y, np.quantile(Y, [0.3, 0.7]))]


def light(kind=lightgbm.LGBMRegressor, signs=SIGNS, **settings):
    shared = {"n_estimators": 15, "min_data_per_group": 5, "verbose": -1, "n_jobs": 1}
    return kind(monotone_constraints=signs, **shared | settings)


def xgb(kind=xgboost.XGBRegressor, signs=SIGNS, **settings):
    shared = {"n_estimators": 10, "enable_categorical": True, "max_cat_to_onehot": 1, "n_jobs": 1}
    return kind(monotone_constraints=signs and tuple(signs), **shared | settings)


def hist(kind=ensemble.HistGradientBoostingRegressor, signs=SIGNS, **settings):
    return kind(monotonic_cst=signs, max_iter=10, **settings)


def scores(model):
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(rows)[:, 1]
    return model.predict


BOOSTERS = [
    (light, {}, Y),
    (light, {"objective": "poisson", "monotone_constraints_method": "intermediate"}, POSITIVE),
    (light, {"kind": lightgbm.LGBMClassifier, "sigmoid": 0.7}, HIGH),
    (light, {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}, Y),
    (light, {"boosting_type": "dart", "use_missing": False}, Y),
    (xgb, {}, Y),
    (xgb, {"kind": xgboost.XGBClassifier}, HIGH),
    (xgb, {"objective": "reg:tweedie", "booster": "dart", "rate_drop": 0.3}, POSITIVE),
    (xgb, {"kind": xgboost.XGBRFRegressor}, Y),
    (hist, {}, Y),
    (hist, {"loss": "gamma"}, POSITIVE),
    (hist, {"kind": ensemble.HistGradientBoostingClassifier}, HIGH),
]


@pytest.mark.parametrize(("build", "settings", "y"), BOOSTERS)
def test_boosters_are_proved_with_constraints_and_refuted_against_them(build, settings, y):
    model = build(**settings).fit(X, y)
    verdict = audit(model, RULES, data=X)
    assert (verdict.status, verdict.method, verdict.everywhere) == ("proved", "trees", True)
    assert "missing values of 'debt' and 'region'" in str(verdict)
    against = audit(model, Constraints(increasing=["debt", "net income"]), data=X)
    assert_confirmed(against, scores(model), X)
    assert against.by_feature == {"debt": "proved", "net income": "refuted"}


@pytest.mark.parametrize(
    "kind",
    [
        tree.DecisionTreeRegressor,
        tree.DecisionTreeClassifier,
        ensemble.RandomForestClassifier,
        ensemble.ExtraTreesRegressor,
    ],
)
def test_trees_and_forests(kind):
    x = X[NUMBERS].fillna(0.5)
    size = {"n_estimators": 5} if "Decision" not in kind.__name__ else {}
    model = kind(monotonic_cst=SIGNS[:3], random_state=0, **size).fit(x, HIGH)
    assert audit(model, RULES, data=x).status == "proved"
    model.set_params(monotonic_cst=None).fit(X[NUMBERS], HIGH)
    verdict = audit(model, RULES, data=X[NUMBERS])
    assert_confirmed(verdict, scores(model), X[NUMBERS])
    assert verdict.tried == ("the leaves of the trees",)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(max_depth=1),
        ensemble.GradientBoostingClassifier(max_depth=1, loss="exponential"),
        ensemble.AdaBoostClassifier(),
        ensemble.AdaBoostRegressor(tree.DecisionTreeRegressor(max_depth=1)),
    ],
)
def test_boosted_stumps_that_are_monotone_without_constraints(model):
    x = X[NUMBERS].fillna(0.5)
    model.set_params(n_estimators=4, random_state=0).fit(x, HIGH)
    assert audit(model, RULES, data=x).status == "proved"


def test_boosters_take_text_other_column_orders_and_further_columns():
    rows = X.astype({"region": "str"}).assign(target=Y).iloc[:, ::-1]
    for booster in (light().fit(X, Y).booster_, xgb().fit(X, Y).get_booster()):
        if hasattr(booster, "feature_types") and not hasattr(booster, "get_categories"):
            rows = rows.assign(region=X.region)  # XGBoost keeps the categories since 3.1.
        assert audit(booster, RULES, data=rows).status == "proved"
        assert audit(booster, Constraints(["age"]), data=rows).status == "refuted"


def test_arrays_give_arrays_and_a_domain_may_be_given():
    x = X[NUMBERS].to_numpy()
    model = light(signs=SIGNS[:3]).fit(x, Y)
    assert audit(model, Constraints.from_directions(SIGNS[:3]), data=x).status == "proved"
    assert audit(model, Constraints([0]), Domain([0, 0, 0], [1, 1e5, 90])).status == "proved"
    found = audit(model, Constraints([2]), data=x).counterexamples[0]
    assert tuple(model.predict(np.stack([found.before, found.after]))) == found.outputs


def test_the_classes_of_a_multiclass_model_are_named_by_their_labels():
    x = pd.DataFrame({"score": Y})
    model = light(lightgbm.LGBMClassifier, None, num_leaves=2, n_estimators=1).fit(x, GRADES)
    linear = LogisticRegression().fit(x, GRADES)
    for each in (linear, tree.DecisionTreeClassifier().fit(x, GRADES)):
        rules = {"low": Constraints([], ["score"]), "high": Constraints(["score"])}
        assert audit(each, rules, data=x).status == "proved"
    assert audit(linear, {"mid": Constraints(["score"])}, data=x).status == "refuted"
    verdict = audit(model, {"mid": Constraints(["score"])}, data=x)
    assert_confirmed(verdict, lambda rows: model.predict_proba(rows)[:, 2], x)
    assert "probability of class 'mid'" in str(verdict)
    with pytest.raises(ValueError, match="3 classes"):
        audit(model, Constraints(["score"]), data=x)


def test_only_the_trees_up_to_the_best_iteration_count():
    x = X[NUMBERS]
    model = xgb(signs=SIGNS[:3]).fit(x, Y)
    longer = xgb(signs=[0, 0, 0]).fit(x, -Y, xgb_model=model.get_booster())
    assert audit(longer, RULES, data=x).status == "refuted"
    longer.get_booster().set_attr(best_iteration="9")
    assert audit(longer, RULES, data=x).status == "proved"


@pytest.mark.parametrize(
    "model", [light(signs=[1], zero_as_missing=True), xgb(signs=[1], missing=0.0)]
)
def test_a_number_that_stands_for_a_missing_value_is_found_though_no_row_has_it(model):
    x = pd.DataFrame({"change": np.r_[np.linspace(-1, 1, 200), np.zeros(50)]})
    model.fit(x, np.where(x["change"] == 0, 5, x["change"]))
    verdict = audit(model, Constraints(["change"]), data=x[:200])
    assert_confirmed(verdict, model.predict, x)
    assert verdict.counterexamples[0].values[0] == 0


def test_a_fall_outside_the_rows_limits_the_proof_to_their_domain():
    x = pd.DataFrame(
        {"a": np.tile(np.arange(20.0), 10), "b": np.r_[np.arange(100), [np.nan] * 100]}
    )
    model = light(signs=None).fit(x, np.where(x["b"].isna(), -x["a"], x["a"] + 100))
    verdict = audit(model, Constraints(["a"]), data=x.dropna())
    assert (verdict.status, verdict.everywhere) == ("proved", False)
    assert "does not cover other numbers" in str(verdict)
    assert_confirmed(audit(model, Constraints(["a"]), data=x), model.predict, x)


def test_a_tiny_fall_in_one_leaf_is_refuted_unless_it_is_within_the_tolerance():
    x = pd.DataFrame({"a": np.arange(100.0)})
    booster = light(signs=[1], n_estimators=1, num_leaves=2).fit(x, x["a"]).booster_
    booster.set_leaf_output(0, 1, booster.get_leaf_output(0, 0) - 1e-12)
    assert_confirmed(audit(booster, Constraints(["a"]), data=x), booster.predict, x)
    verdict = audit(booster, Constraints(["a"]), data=x, tolerance=1e-9, budget=0.3)
    assert verdict.status != "proved" and not verdict.counterexamples


def test_a_reading_that_differs_from_the_predictions_proves_nothing(monkeypatch):
    model = light().fit(X, Y)
    monkeypatch.setattr(
        model.booster_, "model_to_string", light().fit(X, 2 * Y).booster_.model_to_string
    )
    verdict = audit(model, RULES, data=X, budget=0.5)
    assert verdict.status == "unknown"
    assert "differs from its own predictions" in str(verdict)


def test_a_budget_that_runs_out_gives_unknown_and_says_so():
    verdict = audit(light().fit(X, Y), RULES, data=X, budget=1e-9)
    assert verdict.status == "unknown"
    assert "A larger budget" in str(verdict)


class Shifted(lightgbm.LGBMRegressor):
    def predict(self, rows):
        return super().predict(rows) - 1e-9 * (rows["debt"] > 0.5)


def test_what_is_not_plain_trees_is_never_proved():
    patched = light().fit(X, Y)
    patched.predict = patched.booster_.predict
    models = {
        "Shifted": light(Shifted).fit(X, Y),
        "replaced method": patched,
        "linear leaves": light(linear_tree=True, n_estimators=1).fit(X, Y),
    }
    for cause, model in models.items():
        verdict = audit(model, RULES, data=X, budget=0.2)
        assert verdict.status == "unknown"
        assert cause in str(verdict)
