import numpy as np
import pandas as pd
import pytest
import xgboost
from loans import NUMBERS, RULES, assert_confirmed, loans
from sklearn import ensemble, linear_model, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from monoreg import Constraints, InputError, audit

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = loans(text="str")
POSITIVE, HIGH = np.exp(Y / 3), np.where(np.median(Y) < Y, "yes", "no")
AGAINST = Constraints(increasing=["debt", "net income"])


def pipeline(last, scaler=None, encoder=None, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), scaler or StandardScaler())
    columns = make_column_transformer(
        (numbers, NUMBERS),
        (encoder or OneHotEncoder(), ["region"]),
        remainder="passthrough",
        **options,
    )
    return make_pipeline(columns, last)


def scores(model):
    if hasattr(model, "predict_proba"):
        return lambda rows: model.predict_proba(rows)[:, 1]
    return getattr(model, "decision_function", None) or model.predict


def boosted(width):
    signs = [1, -1] + [0] * (width - 2)
    return ensemble.HistGradientBoostingRegressor(monotonic_cst=signs, max_iter=8)


LOGISTIC = linear_model.LogisticRegression()
ORDINAL = preprocessing.OrdinalEncoder(encoded_missing_value=-1)
MODELS = [
    (pipeline(LOGISTIC), HIGH),
    (pipeline(linear_model.Ridge(), preprocessing.MinMaxScaler(clip=True), ORDINAL), Y),
    (pipeline(linear_model.PoissonRegressor(), FunctionTransformer(np.log1p)), POSITIVE),
    (pipeline(linear_model.TweedieRegressor(power=1.5), preprocessing.RobustScaler()), POSITIVE),
    (pipeline(LinearSVC(), encoder=OneHotEncoder(drop="first", max_categories=3)), HIGH),
    (pipeline(boosted(10), preprocessing.QuantileTransformer(n_quantiles=20)), Y),
    (pipeline(boosted(6), encoder=preprocessing.TargetEncoder()).set_output(transform="pandas"), Y),
]
WRAPPED = [
    (CalibratedClassifierCV(pipeline(LinearSVC()), cv=2), HIGH),
    (pipeline(CalibratedClassifierCV(LOGISTIC, method="isotonic", cv=2)), HIGH),
    (GridSearchCV(pipeline(linear_model.Ridge()), {"ridge__alpha": [1]}, cv=2), Y),
    (pipeline(ensemble.VotingRegressor([("a", boosted(10)), ("b", linear_model.Ridge())])), Y),
    (pipeline(ensemble.BaggingClassifier(LOGISTIC, 2, random_state=0)), HIGH),
    (pipeline(make_pipeline(VarianceThreshold(0.1), linear_model.Lasso(0.01))), Y),
    (
        TransformedTargetRegressor(pipeline(boosted(10)), func=np.log1p, inverse_func=np.expm1),
        POSITIVE,
    ),
]


@pytest.mark.parametrize(
    ("model", "y"), [*MODELS, *(pytest.param(*each, marks=pytest.mark.slow) for each in WRAPPED)]
)
def test_pipelines_are_proved_and_refuted(model, y):
    model.fit(X, y)
    verdict = audit(model, RULES, data=X)
    assert verdict.status == "proved", str(verdict)
    against = audit(model, AGAINST, data=X)
    assert_confirmed(against, scores(model), X)
    assert against.by_feature == {"debt": "proved", "net income": "refuted"}


@pytest.mark.parametrize(
    ("kind", "members", "y"),
    [
        (ensemble.StackingRegressor, [boosted(10), linear_model.Ridge()], Y),
        (ensemble.StackingClassifier, [LinearSVC(), LOGISTIC], HIGH),
    ],
)
def test_stacking_follows_the_signs_of_its_final_model(kind, members, y):
    stack = kind([("unused", "drop"), *zip("ab", members, strict=True)], cv=2)
    model = pipeline(stack).fit(X, y)
    stack.final_estimator_.coef_[:] = 0.5
    assert audit(model, RULES, data=X).status == "proved"
    if y is HIGH:
        assert audit(model, {"no": RULES}, data=X).status == "refuted"
    stack.final_estimator_.coef_[..., 0] = -2
    assert_confirmed(audit(model, RULES, data=X), scores(model), X)


def test_the_verdict_names_the_class_and_the_other_class_goes_the_other_way():
    model = pipeline(LOGISTIC).fit(X, HIGH)
    assert "the probability of class 'yes' never falls" in str(audit(model, RULES, data=X))
    assert audit(model, {"no": Constraints(["net income"], ["debt"])}, data=X).status == "proved"
    assert audit(model, {"no": RULES}, data=X).status == "refuted"


@pytest.mark.parametrize(("kind", "y"), [(MLPRegressor, Y), (MLPClassifier, HIGH)])
def test_mlps(kind, y):
    model = pipeline(kind(hidden_layer_sizes=4, max_iter=3, random_state=0)).fit(X, y)
    first, second = model[-1].coefs_
    first[0], first[1], second[:] = abs(first[0]), -abs(first[1]), abs(second)
    assert audit(model, RULES, data=X).status == "proved"
    assert_confirmed(audit(model, AGAINST, data=X), scores(model), X)


def test_an_mlp_that_falls_only_between_two_levels_is_proved():
    x = pd.DataFrame({"size": np.linspace(0, 1, 20), "kind": ["a", "b"] * 10})
    columns = make_column_transformer(("passthrough", ["size"]), (OneHotEncoder(), ["kind"]))
    model = make_pipeline(columns, MLPRegressor(hidden_layer_sizes=2, max_iter=1)).fit(x, x["size"])
    model[-1].coefs_ = [np.array([[1.0, 1], [0, -9], [0, -9]]), np.array([[1.0], [-3]])]
    model[-1].intercepts_ = [np.array([1.0, 1]), np.zeros(1)]
    assert audit(model, Constraints(["size"]), data=x).status == "proved"


def test_the_bins_of_a_scorecard_are_decided_one_by_one():
    bins = preprocessing.KBinsDiscretizer(4, strategy="uniform")
    x = X[["debt"]].dropna()
    model = make_pipeline(bins, linear_model.Ridge()).fit(x, x["debt"])
    assert audit(model, Constraints(["debt"]), data=x).status == "proved"
    model[-1].coef_[2] = model[-1].coef_[1] - 1e-9
    assert_confirmed(audit(model, Constraints(["debt"]), data=x), model.predict, x)


def test_a_code_that_an_imputer_replaces_is_out_of_order():
    x = pd.DataFrame({"change": np.linspace(-3, 10, 50)})
    model = make_pipeline(SimpleImputer(missing_values=-1), linear_model.Ridge()).fit(
        x, x["change"]
    )
    assert_confirmed(audit(model, Constraints(["change"]), data=x), model.predict, x)


def test_a_logarithm_before_an_imputer_is_proved_only_where_it_is_defined():
    x, rule = pd.DataFrame({"a": np.linspace(-3, 10, 50)}), Constraints(["a"])
    model = make_pipeline(FunctionTransformer(np.log), SimpleImputer(), linear_model.Ridge())
    model.fit(positive := x[x["a"] > 0], positive["a"])
    assert audit(model, rule, data=positive).status == "proved"
    assert audit(model, rule, data=x).status == "refuted"


def test_terms_that_offset_one_another_are_proved_only_if_they_are_affine():
    x, rule = pd.DataFrame({"a": np.linspace(0.1, 3, 50)}), Constraints(["a"])
    for second, status in ((StandardScaler(), "proved"), (FunctionTransformer(np.log), "refuted")):
        model = make_pipeline(make_union("passthrough", second), linear_model.Ridge()).fit(
            x, x["a"]
        )
        model[-1].coef_[:] = 2, -1
        assert audit(model, rule, data=x).status == status


def test_xgboost_takes_the_zeros_of_a_sparse_matrix_for_missing_values():
    x = pd.DataFrame({"change": np.tile(np.arange(-5.0, 6), 20), "kind": list("ab") * 110})
    steps = ("passthrough", ["change"]), (OneHotEncoder(), ["kind"])
    trees = xgboost.XGBRegressor(n_estimators=5, monotone_constraints=(1, 0, 0), n_jobs=1)
    model = make_pipeline(make_column_transformer(*steps, sparse_threshold=1), trees)
    model.fit(x, np.where(x["change"] == 0, 9, x["change"]))
    verdict = audit(model, Constraints(["change"]), data=x[x["change"] != 0])
    assert_confirmed(verdict, model.predict, x)


def test_a_step_that_breaks_its_rule_on_a_sparse_matrix_is_not_trusted():
    x = pd.DataFrame({"size": np.arange(40.0), "kind": list("ab") * 20})
    steps = ("passthrough", ["size"]), (OneHotEncoder(), ["kind"])
    normal = preprocessing.QuantileTransformer(n_quantiles=20, output_distribution="normal")
    columns = make_column_transformer(*steps, sparse_threshold=1)
    model = make_pipeline(columns, normal, linear_model.Ridge()).fit(x, x["size"])
    assert_confirmed(audit(model, Constraints(["size"]), data=x), model.predict, x)


@pytest.mark.slow
def test_a_step_that_is_not_understood_is_named_and_the_search_runs():
    model = pipeline(linear_model.Ridge(), FunctionTransformer(lambda x: x + 1)).fit(X, Y)
    verdict = audit(model, RULES, data=X, budget=3)
    assert verdict.status == "unknown"
    assert "the step 'functiontransformer' (FunctionTransformer) is not understood" in str(verdict)
    assert_confirmed(audit(model, AGAINST, data=X), model.predict, X)
    model = pipeline(KNeighborsRegressor()).fit(X, Y)
    verdict = audit(model, RULES, data=X)
    assert_confirmed(verdict, model.predict, X)
    assert verdict.by_feature == {"debt": "refuted", "net income": "refuted"}


@pytest.mark.parametrize("last", [linear_model.Ridge(), boosted(4)])
def test_a_branch_that_reads_only_free_columns_needs_no_rule(last):
    steps = (
        (SimpleImputer(), ["debt", "net income"]),
        (preprocessing.Normalizer(), ["age", "owner"]),
    )
    model = make_pipeline(make_column_transformer(*steps), last).fit(X, Y)
    verdict = audit(model, RULES, data=X)
    assert (verdict.status, "Normalizer" in str(verdict)) == ("proved", True)


def test_numbers_that_are_encoded_keep_to_the_values_in_the_rows():
    x = pd.DataFrame({"term": [12, 36, 60] * 9})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), linear_model.Ridge())
    verdict = audit(model.fit(x, [5, 6, 7] * 9), Constraints(["term"]), data=x)
    assert (verdict.status, verdict.levels) == ("proved", {"term": (12, 36, 60)})
    assert not verdict.everywhere
    found = audit(model.fit(x, [5, 7, 6] * 9), Constraints(["term"]), data=x).counterexamples
    assert found[0].values == (36, 60)
    function = audit(
        make_pipeline(OneHotEncoder(), KNeighborsRegressor()).fit(x, x["term"]),
        Constraints(["term"]),
        data=x,
        budget=0.3,
    )
    assert (function.status, function.levels) == ("unknown", verdict.levels)


def test_text_is_constrained_only_in_an_order_that_the_user_gave():
    grades = ["low", "mid", "high"]
    x, y, rule = pd.DataFrame({"grade": grades * 9}), [0, 1, 2] * 9, Constraints(["grade"])
    stated = make_pipeline(preprocessing.OrdinalEncoder(categories=[grades]), linear_model.Ridge())
    assert audit(stated.fit(x, y), rule, data=x).levels == {"grade": tuple(grades)}
    assert audit(stated, rule, data=x).status == "proved"
    alphabetical = make_pipeline(preprocessing.OrdinalEncoder(), linear_model.Ridge()).fit(x, y)
    with pytest.raises(InputError, match="'grade' holds .* no order"):
        audit(alphabetical, rule, data=x)
    ordered = x.astype(pd.CategoricalDtype(grades, ordered=True))
    assert_confirmed(audit(alphabetical, rule, data=ordered), alphabetical.predict, ordered)
