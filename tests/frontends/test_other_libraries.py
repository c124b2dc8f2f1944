"""CatBoost, explainable boosting machines, statsmodels and glum."""

import numpy as np
import pytest
from loans import NUMBERS, RULES, assert_confirmed, loans

from monoreg import Constraints, audit

pytestmark = pytest.mark.slow

X, Y = loans(text="str", missing=False)
X = X.rename(columns={"net income": "income"}).assign(income=X["net income"] / 1e4)
HIGH, POSITIVE = np.median(Y) < Y, np.exp(Y / 3)
KEPT = Constraints(increasing=["debt"], decreasing=["income"])
AGAINST = Constraints(increasing=["debt", "income"])
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1, "iterations": 12}


def assert_decided(model, x, predict=None):
    verdict = audit(model, KEPT, data=x)
    assert verdict.status == "proved", str(verdict)
    against = audit(model, AGAINST, data=x)
    if predict is None and hasattr(model, "predict_proba"):
        assert_confirmed(against, lambda rows: model.predict_proba(rows)[:, 1], x)
    else:
        assert_confirmed(against, predict or model.predict, x)
    assert against.by_feature == {"debt": "proved", "income": "refuted"}


@pytest.mark.parametrize(
    ("kind", "settings", "y"),
    [
        ("CatBoostRegressor", {"nan_mode": "Max"}, Y),
        ("CatBoostRegressor", {"loss_function": "Poisson", "one_hot_max_size": 9}, POSITIVE),
        ("CatBoostClassifier", {}, HIGH),
    ],
)
def test_catboost(kind, settings, y):
    x = X.assign(debt=X["debt"].mask(X["age"] > 70))
    settings |= {"monotone_constraints": {"debt": 1, "income": -1}, "cat_features": ["region"]}
    assert_decided(getattr(pytest.importorskip("catboost"), kind)(**QUIET, **settings).fit(x, y), x)


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise", "Lossguide"])
def test_catboost_without_constraints_is_refuted_from_its_leaves(policy):
    x = loans()[0][NUMBERS]
    model = pytest.importorskip("catboost").CatBoostRegressor(grow_policy=policy, **QUIET).fit(x, Y)
    verdict = audit(model, RULES, data=x)
    assert_confirmed(verdict, model.predict, x)
    assert verdict.tried == ("the leaves of the trees",)


@pytest.mark.parametrize("kind", ["cbm", "json"])
def test_catboost_files(monoreg_cli, kind):
    settings = {"monotone_constraints": {"debt": 1, "income": -1}, "cat_features": ["region"]}
    model = pytest.importorskip("catboost").CatBoostClassifier(**QUIET, **settings)
    model.fit(X, np.where(HIGH, "yes", "no")).save_model("model", format=kind)
    X.to_csv("rows.csv", index=False)
    words = "audit", "model_file=model", "input=rows.csv"
    status, out, error = monoreg_cli(*words)
    assert (status, "class 'yes' never falls as 'debt'" in out) == (0, True), out + error
    assert monoreg_cli(*words, "class=no")[0] == 1


@pytest.mark.parametrize(("kind", "y"), [("Regressor", Y), ("Classifier", HIGH)])
def test_explainable_boosting_with_pairs(kind, y):
    build = getattr(pytest.importorskip("interpret.glassbox"), f"ExplainableBoosting{kind}")
    x = X.assign(debt=X["debt"].mask(X["age"] > 70), region=X["region"].mask(X["age"] < 25))
    quick = {"outer_bags": 1, "max_rounds": 30, "n_jobs": 1, "max_bins": 32, "smoothing_rounds": 0}
    model = build(interactions=[(2, 3)], **quick).fit(x, y)
    model.monotonize("debt", increasing=True).monotonize("income", increasing=False)
    assert_decided(model, x)
    paired = build(interactions=[(0, 2)], **quick).fit(x, y).monotonize("debt", increasing=True)
    paired.term_scores_[-1][-2, 5] -= 9
    assert audit(paired, Constraints(["debt"]), data=x).status == "refuted"


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [("Binomial", "CLogLog", HIGH), ("Poisson", "Log", POSITIVE), ("Gaussian", "Identity", Y)],
)
def test_statsmodels_glms(family, link, y):
    api = pytest.importorskip("statsmodels.api")
    x = api.add_constant(X[["debt", "income", "age"]])
    family = getattr(api.families, family)(getattr(api.families.links, link)())
    assert_decided(api.GLM(y * 1.0, x, family=family).fit(), x)


@pytest.mark.filterwarnings("ignore:The InversePower link")
def test_an_inverse_link_is_proved_only_while_its_score_is_above_zero():
    api = pytest.importorskip("statsmodels.api")
    x = api.add_constant(X[["debt", "income"]])
    model = api.GLM(POSITIVE + 5, x, family=api.families.Gamma()).fit()
    assert_decided(model, x)
    wide = x.assign(debt=x["debt"] * 100)
    assert_confirmed(audit(model, Constraints(["debt"]), data=wide), model.predict, wide)


@pytest.mark.parametrize("kind", ["logit", "probit", "ols"])
def test_statsmodels_formulas(kind):
    fit = getattr(pytest.importorskip("statsmodels.formula.api"), kind)
    formula = "y ~ debt + I(debt ** 2) + np.log(income) + bs(age, df=4) + C(region):owner"
    rows = X.assign(y=HIGH * 1.0)
    assert_decided(fit(formula, rows).fit(**{} if kind == "ols" else {"disp": 0}), X)


def test_a_product_with_the_constrained_column_is_named():
    fit = pytest.importorskip("statsmodels.formula.api").ols
    verdict = audit(
        fit("y ~ debt * owner", X.assign(y=Y)).fit(), Constraints(["debt"]), data=X, budget=0.1
    )
    assert (verdict.status, "term debt:owner is not" in str(verdict)) == ("unknown", True)


@pytest.mark.parametrize(
    "settings",
    [
        {"family": "poisson"},
        {"family": "gamma", "formula": "y ~ bs(debt, df=4) + I(income / 2) + region + C(age > 40)"},
    ],
)
def test_glum(settings):
    model = pytest.importorskip("glum").GeneralizedLinearRegressor(alpha=1e-3, **settings)
    x = X.astype({"region": "category"})
    if "formula" in settings:
        model.fit(x.assign(y=np.exp(x["debt"] - x["income"] / 9 + Y / 99)))
    else:
        model.fit(x, POSITIVE)
    assert_decided(model, x[["debt", "income", "age", "region"]] if "formula" in settings else x)
