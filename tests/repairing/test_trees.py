"""Repaired trees keep their class, are monotone by their own library's word, and move little."""

import copy
import json
import pickle

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.optimize import nnls
from sklearn import ensemble
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from monoreg import Constraints, InputError, audit, repair
from monoreg.repairing.trees import joint, leaves
from monoreg.repairing.trees.isotonic import isotonic_regression

CONSTRAINTS = Constraints(increasing=["debt"], decreasing=["income"])
LIGHTGBM = {"n_estimators": 12, "num_leaves": 8, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}
XGBOOST = {"n_estimators": 8, "max_depth": 3, "enable_categorical": True, "n_jobs": 1}
FOREST = {"n_estimators": 5, "min_samples_leaf": 4, "random_state": 0}


@pytest.fixture(autouse=True)
def less_work(monkeypatch):
    monkeypatch.setattr(joint, "_MOST_PROVER_STEPS", 10_000)
    monkeypatch.setattr(leaves, "_MOST_ROWS", 2_000)


def loans(n=300, noise=1.0):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "debt": random.uniform(0, 4, n),
            "income": random.uniform(0, 3, n),
            "age": random.integers(18, 80, n),
            "home": pd.Categorical(random.choice(["own", "rent", "other"], n)),
        }
    )
    y = rows.debt - rows.income + (rows.home == "rent") + noise * random.normal(size=n)
    return rows.assign(income=rows.income.mask(random.random(n) < 0.1)), y


def encoded(final):
    income = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    steps = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["home"]),
        (income, ["income"]),
        (FunctionTransformer(np.log1p), ["debt"]),
        remainder="passthrough",
    )
    return make_pipeline(steps, final)


def scores(model, rows):
    if isinstance(model, xgboost.Booster):
        return model.predict(xgboost.DMatrix(rows, enable_categorical=True))
    return model.predict_proba(rows)[:, -1] if hasattr(model, "classes_") else model.predict(rows)


def largest_fall(model, rows, score=scores):
    """On a dense sweep, which also goes beyond the rows."""
    falls = []
    for column, sign in (("debt", 1), ("income", -1)):
        swept = rows.iloc[np.repeat(np.arange(25), 200)]
        swept = swept.assign(**{column: np.tile(np.linspace(-0.5, 5, 200), 25)})
        falls.append(-np.diff(sign * score(model, swept).reshape(25, 200, -1), axis=1).min())
    return max(falls)


REGRESSORS = {
    "lightgbm": lambda: lightgbm.LGBMRegressor(**LIGHTGBM),
    "lightgbm quantile": lambda: lightgbm.LGBMRegressor(objective="quantile", **LIGHTGBM),
    "lightgbm forest": lambda: lightgbm.LGBMRegressor(
        boosting_type="rf", subsample=0.6, subsample_freq=1, **LIGHTGBM
    ),
    "xgboost": lambda: xgboost.XGBRegressor(**XGBOOST),
    "xgboost dart": lambda: xgboost.XGBRegressor(booster="dart", rate_drop=0.3, **XGBOOST),
    "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=10, min_samples_leaf=5),
    "boosting": lambda: encoded(ensemble.GradientBoostingRegressor(**FOREST)),
    "forest": lambda: encoded(ensemble.RandomForestRegressor(**FOREST)),
    "tree": lambda: encoded(DecisionTreeRegressor(random_state=0)),
    "vote": lambda: encoded(
        ensemble.VotingRegressor([("a", Ridge()), ("b", ensemble.ExtraTreesRegressor(**FOREST))])
    ),
}
CLASSIFIERS = {
    "lightgbm classifier": lambda: lightgbm.LGBMClassifier(**LIGHTGBM),
    "xgboost classifier": lambda: xgboost.XGBClassifier(**XGBOOST),
    "forest classifier": lambda: encoded(ensemble.RandomForestClassifier(**FOREST)),
    "adaboost": lambda: encoded(
        ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=3), n_estimators=8)
    ),
}


QUICK = ["lightgbm", "xgboost classifier", "histogram", "forest"]
SLOW = [pytest.param(n, marks=pytest.mark.slow) for n in REGRESSORS | CLASSIFIERS if n not in QUICK]


@pytest.mark.parametrize("name", QUICK + SLOW)
def test_a_refuted_model_comes_out_monotone_in_its_own_class(name):
    rows, y = loans(noise=1.5)
    model = (REGRESSORS | CLASSIFIERS)[name]().fit(rows, y > 1 if name in CLASSIFIERS else y)
    before = scores(model, rows)
    result = repair(model, CONSTRAINTS, data=rows)
    assert (result.method, result.audit.status) == ("leaves", "proved")
    assert type(result.model) is type(model)
    assert np.array_equal(scores(model, rows), before)
    stored = pickle.dumps(result.model)
    assert b"monoreg" not in stored
    assert largest_fall(pickle.loads(stored), rows) < 1e-6
    assert np.corrcoef(scores(result.model, rows), before)[0, 1] > 0.7
    assert 0 <= result.change <= result.largest_change


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMClassifier(**LIGHTGBM),
        xgboost.XGBClassifier(**XGBOOST),
        encoded(ensemble.RandomForestClassifier(**FOREST)),
    ],
    ids=["lightgbm", "xgboost", "forest"],
)
def test_the_lowest_and_the_highest_of_three_classes(model):
    rows, y = loans()
    model.fit(rows, np.digitize(y, [0, 1.5]))
    reversed_ = Constraints(increasing=["income"], decreasing=["debt"])
    repaired = repair(model, {0: reversed_, 2: CONSTRAINTS}, data=rows).model
    assert largest_fall(repaired, rows, lambda m, x: m.predict_proba(x)[:, ::2] * [-1, 1]) < 1e-6
    probabilities = repaired.predict_proba(rows)
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)


def test_trees_with_a_vector_in_each_leaf():
    rows, y = loans()
    rows, both = rows.drop(columns="home"), np.c_[y, rows.age]
    model = xgboost.XGBRegressor(multi_strategy="multi_output_tree", **XGBOOST).fit(rows, both)
    repaired = repair(model, {0: CONSTRAINTS}, data=rows).model
    assert largest_fall(repaired, rows, lambda m, x: m.predict(x)[:, 0]) < 1e-6
    assert np.array_equal(repaired.predict(rows)[:, 1], model.predict(rows)[:, 1])


def test_a_model_that_is_proved_is_copied_as_it_is():
    rows, y = loans()
    model = lightgbm.LGBMRegressor(monotone_constraints=[1, -1, 0, 0], **LIGHTGBM).fit(rows, y)
    result = repair(model, CONSTRAINTS, data=rows)
    assert (result.method, result.change) == ("none", 0)
    assert result.model is not model
    assert np.array_equal(result.model.predict(rows), model.predict(rows))


def test_one_small_fall_moves_nothing_but_its_own_leaves():
    """The second tree falls by 0.5 along x where the first rises by 1, which must be left."""
    x = np.array([[a, b] for a in range(3) for b in range(2)] * 20, float)
    first = DecisionTreeRegressor().fit(x, x[:, 0] >= 1)
    second = DecisionTreeRegressor().fit(
        x, x[:, 1] * np.array([0, -0.5, -0.51])[x[:, 0].astype(int)]
    )
    model = ensemble.RandomForestRegressor(2).fit(x, x[:, 0])
    model.estimators_ = [first, second]
    result = repair(model, Constraints(increasing=[0]), data=x)
    assert result.method == "leaves"
    assert np.abs(result.model.predict(x) - model.predict(x)).max() < 0.005


def test_the_proof_reaches_beyond_the_few_rows_that_are_given():
    rows, y = loans()
    model = lightgbm.LGBMRegressor(**LIGHTGBM).fit(rows, y + 2 * np.sin(5 * rows.debt))
    result = repair(model, CONSTRAINTS, data=rows[rows.debt < 2].dropna())
    assert result.audit.everywhere
    assert audit(result.model, CONSTRAINTS, data=rows).status == "proved"


def test_a_where_leaves_the_rest_of_the_domain_free():
    x = np.arange(100.0)[:, None]
    model = DecisionTreeRegressor().fit(x, -np.abs(x[:, 0] - 50) + 5 * (x[:, 0] == 10))
    repaired = repair(model, Constraints(increasing=[0], where={0: (None, 40)}), data=x).model
    assert (np.diff(repaired.predict(x[:41])) >= 0).all()
    assert np.array_equal(repaired.predict(x[41:]), model.predict(x[41:]))


def test_an_ordered_category_that_the_trees_split_as_a_set():
    grade = pd.Categorical(np.repeat(list("abcd"), 40), ordered=True)
    rows = pd.DataFrame({"grade": grade})
    model = xgboost.XGBRegressor(**XGBOOST).fit(rows, np.repeat([0, 2, 1, 3], 40))
    repaired = repair(model, Constraints(increasing=["grade"]), data=rows).model
    low, second, third, high = repaired.predict(rows[::40])
    assert low + 1 < second <= third < high - 1


def test_xgboost_that_stopped_early_is_monotone_as_a_booster_too():
    rows, y = loans()
    model = xgboost.XGBRegressor(**XGBOOST | {"n_estimators": 40}, early_stopping_rounds=8)
    model.fit(rows[:200], y[:200], eval_set=[(rows[200:], y[200:])], verbose=False)
    repaired = repair(model, CONSTRAINTS, data=rows).model
    assert repaired.best_iteration == model.best_iteration < 39
    assert largest_fall(repaired.get_booster(), rows) < 1e-6


@pytest.mark.parametrize("constraints", [CONSTRAINTS, Constraints(increasing=[])])
def test_a_lightgbm_booster_keeps_its_best_iteration(constraints):
    rows, y = loans()
    booster = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(rows, y), 30)
    booster.best_iteration = 10
    repaired = repair(booster, constraints, data=rows).model
    assert np.array_equal(repaired.predict(rows), repaired.predict(rows, num_iteration=10))


def test_the_splits_stay():
    rows, y = loans()
    model = xgboost.XGBRegressor(**XGBOOST).fit(rows, y)
    repaired = repair(model, CONSTRAINTS, data=rows).model
    assert np.array_equal(repaired.apply(rows), model.apply(rows))
    assert (
        json.loads(repaired.get_booster().save_config())["learner"]["objective"]
        == json.loads(model.get_booster().save_config())["learner"]["objective"]
    )


@pytest.mark.parametrize(
    ("model", "constraints", "cause"),
    [
        (KNeighborsRegressor(), Constraints([0]), "KNeighborsRegressor"),
        (Ridge(), Constraints([1]), "no trees"),
        (make_pipeline(PCA(), DecisionTreeRegressor()), Constraints([0]), "PCA"),
        (DecisionTreeRegressor(), Constraints(convex=[0]), "convex"),
    ],
)
def test_what_cannot_be_repaired_is_refused_with_the_cause(model, constraints, cause):
    rows, y = loans(60)
    x = rows[["debt", "income"]].fillna(1).to_numpy()
    with pytest.raises(InputError, match=cause):
        repair(copy.deepcopy(model).fit(x, y), constraints, data=x, budget=1)


def test_rows_are_needed():
    with pytest.raises(InputError, match="needs rows"):
        repair(DecisionTreeRegressor(), CONSTRAINTS, data=None)


@pytest.mark.parametrize("seed", range(10))
def test_isotonic_regression_agrees_with_a_general_solver(seed):
    random = np.random.default_rng(seed)
    target, weight = random.normal(size=12), random.uniform(1, 10, 12)
    lower, upper = np.sort(random.integers(12, size=(2, 20), dtype=np.int32), axis=0)
    rises = np.eye(12)[upper] - np.eye(12)[lower]
    pushes, _ = nnls(rises.T / np.sqrt(weight)[:, None], -target * np.sqrt(weight))
    values = isotonic_regression(target, weight, lower, upper)
    assert (values[lower] <= values[upper]).all()
    np.testing.assert_allclose(values, target + rises.T @ pushes / weight, atol=1e-3)


def test_xgboost_keeps_names_and_categories_outside_ascii():
    rows, y = loans()
    rows = rows.rename(columns={"debt": "долг"})
    rows["home"] = rows.home.cat.rename_categories(["Genève", "Zürich", "Bern"])
    model = xgboost.XGBRegressor(**XGBOOST).fit(rows, y)
    repaired = repair(model, Constraints(increasing=["долг"]), data=rows).model
    assert np.array_equal(repaired.apply(rows), model.apply(rows))
