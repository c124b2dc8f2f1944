import numpy as np
import pandas as pd
import pytest
from loans import NUMBERS, RULES, assert_confirmed, loans
from sklearn import preprocessing
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    OneHotEncoder,
    SplineTransformer,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

from monoreg import Constraints, Domain, audit

X, Y = loans(missing=False)
X = X[NUMBERS]
RISING = Constraints(["a"])


def line(low=0.0, high=100.0, dtype="float64", rows=200):
    return pd.DataFrame({"a": np.linspace(low, high, rows)}).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("before", [None, preprocessing.MaxAbsScaler()])
def test_an_imputers_mark_is_found_in_the_columns_own_precision(dtype, before):
    x = line(0, 128, dtype)  # Dividing by 128 is exact.
    mark = 99.9 / (128 if before else 1)
    model = make_pipeline(before or "passthrough", SimpleImputer(missing_values=mark), Ridge())
    verdict = audit(model.fit(x, x["a"]), RISING, data=x)
    assert_confirmed(verdict, model.predict, x)
    assert verdict.counterexamples[0].values[1] == pytest.approx(99.9)


def test_a_step_that_skips_the_zeros_of_a_sparse_matrix_is_cut_at_zero():
    x = pd.DataFrame({"a": np.linspace(-1.03, 2, 60), "kind": list("pq") * 30})
    steps = ("passthrough", ["a"]), (OneHotEncoder(), ["kind"])
    model = make_pipeline(
        make_column_transformer(*steps, sparse_threshold=1),
        preprocessing.QuantileTransformer(n_quantiles=9, output_distribution="normal"),
        Ridge(),
    )
    positive = x.assign(a=x["a"].abs())
    assert audit(model.fit(positive, positive["a"]), RISING, data=positive).status == "proved"
    verdict = audit(model, RISING, data=pd.concat([positive, positive[:1].assign(a=0.0)]))
    assert_confirmed(verdict, model.predict, x)


@pytest.mark.parametrize("unknown", ["ignore", "error"])
def test_bins_that_are_encoded_do_not_shrink_the_column_to_its_rows(unknown):
    x, bins = line(), KBinsDiscretizer(5, encode="ordinal", strategy="uniform")
    model = make_pipeline(StandardScaler(), bins, OneHotEncoder(handle_unknown=unknown), Ridge())
    model.fit(x, x["a"].mask(x["a"].between(40, 60), 0))
    assert_confirmed(audit(model, RISING, data=x.iloc[[0, -1]]), model.predict, x)


def test_a_column_that_the_model_refuses_in_part_is_not_proved_on_its_rows_alone():
    x, bins = line(), KBinsDiscretizer(5, encode="ordinal", strategy="uniform")
    x = x[~x["a"].between(59, 81)]
    model = make_pipeline(bins, OneHotEncoder(), Ridge())
    model.fit(x, x["a"].mask(x["a"].between(20, 40), -50))
    verdict = audit(model, RISING, data=x.iloc[[0, -1]], budget=0.1)
    assert (verdict.status, "refuses some values of 'a'" in str(verdict)) == ("unknown", True)


@pytest.mark.parametrize("before", ["passthrough", StandardScaler()])
def test_a_category_that_the_model_knows_counts_though_no_given_row_has_it(before):
    x = pd.DataFrame({"a": [12, 36, 60] * 9})
    model = make_pipeline(before, OneHotEncoder(), Ridge()).fit(x, [5, 9, 7] * 9)
    verdict = audit(model, RISING, data=x[x["a"] != 36])
    assert verdict.counterexamples[0].values == (36, 60)


def test_a_domain_of_whole_numbers_is_audited_at_whole_numbers():
    x = pd.DataFrame({"a": [1, 2, 3, 4] * 9})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()).fit(x, x["a"])
    assert audit(model, RISING, Domain.from_data(x), data=x).status == "proved"
    assert audit(model, RISING, Domain([1], [4], names=["a"])).status == "refuted"


@pytest.mark.parametrize("before", ["passthrough", FunctionTransformer(np.log)])
@pytest.mark.parametrize("extrapolation", ["constant", "linear"])
def test_a_spline_is_decided_between_its_knots(before, extrapolation):
    x = line(1, 100)
    spline = SplineTransformer(6, extrapolation=extrapolation)
    model = make_pipeline(before, spline, Ridge()).fit(x[20:-20], x["a"][20:-20])
    model[-1].coef_[:] = 0, 1, 2, 3, 2.9, 4, 5, 6  # The curve rises although a coefficient falls.
    assert audit(model, RISING, data=x).status == "proved"
    model[-1].coef_[4] = 2.5
    assert_confirmed(audit(model, RISING, data=x), model.predict, x)


def test_a_polynomial_is_refuted_by_a_narrow_dip():
    x = line(-1, 1, rows=8)
    model = make_pipeline(preprocessing.PolynomialFeatures(3), LinearRegression())
    for slope, status in ((1e-4, "proved"), (-1e-4, "refuted")):
        assert audit(model.fit(x, x["a"] ** 3 + slope * x["a"]), RISING, data=x).status == status


@pytest.mark.parametrize("before", [StandardScaler(), FunctionTransformer(np.log1p)])
def test_principal_components_before_a_linear_model(before):
    model = make_pipeline(before, PCA(whiten=True), StandardScaler(), Ridge()).fit(X, Y)
    assert audit(model, RULES, data=X).status == "proved"
    assert_confirmed(audit(model, Constraints(["net income"]), data=X), model.predict, X)


def test_each_output_of_a_multi_output_regressor_is_decided_by_itself():
    model = MultiOutputRegressor(Ridge()).fit(X, np.c_[Y, -Y])
    assert audit(model, {0: RULES}, data=X).status == "proved"
    assert audit(model, {1: RULES}, data=X).status == "refuted"


class AddsColumns(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.usual_ = x["age"].median()
        return self

    def transform(self, x):
        x = x.copy()
        x["is old"] = (x.age > self.usual_).astype(int)
        x.loc[:, "log age"] = np.log(x.iloc[:, 2].clip(lower=20))
        return x


def squares_age(x):
    return np.column_stack([x[:, :2], x[:, 2] ** 2])


@pytest.mark.parametrize(
    "step",
    [
        AddsColumns(),
        FunctionTransformer(lambda x: x.assign(young=lambda t: 1 / t["age"]).drop(columns="age")),
        FunctionTransformer(squares_age, validate=True),
    ],
)
def test_a_step_that_leaves_the_constrained_columns_alone(step):
    model = make_pipeline(step, StandardScaler(), Ridge()).fit(X, Y)
    verdict = audit(model, RULES, data=X)
    assert (verdict.status, "does not depend on the step" in str(verdict)) == ("proved", True)
    assert audit(model, Constraints([], ["age"]), data=X, budget=0.05).status != "proved"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_such_a_step_may_come_before_a_network_that_is_monotone_on_any_input():
    model = make_pipeline(AddsColumns(), MLPRegressor(hidden_layer_sizes=3, max_iter=1)).fit(X, Y)
    first, second = model[-1].coefs_
    first[0], first[1], second[:] = abs(first[0]), -abs(first[1]), abs(second)
    assert audit(model, RULES, data=X).status == "proved"


def rarely_reversed(x):
    x = x.copy()
    x.loc[x["age"] == 1000, "debt"] *= -1
    return x


def reversed_if_any(x):
    return x.assign(debt=-x["debt"]) if (x["age"] == 1000).any() else x


def reversed_in_a_view(x):
    x = x.copy()
    debt = x[:, 0]
    debt *= np.where(x[:, 2] == 1000, -1, 1)
    return x


def hides_the_error(x):
    try:
        return reversed_if_any(x)
    except Exception:
        return x


@pytest.mark.parametrize(
    "function",
    [
        rarely_reversed,
        reversed_if_any,
        reversed_in_a_view,
        hides_the_error,
        lambda x: x.assign(age=x["age"] + 1e-9 * x["debt"]),
        lambda x: x.assign(age=x["age"].cumsum()),
    ],
)
def test_a_step_that_could_touch_the_constrained_column_is_not_proved(function):
    step = FunctionTransformer(function, validate=function is reversed_in_a_view)
    model = make_pipeline(step, Ridge()).fit(X, Y)
    assert audit(model, Constraints(["debt"]), data=X, budget=0.01).status != "proved"


class NewerTree:
    """A tree of a later scikit-learn, whose nodes have a field that we do not know."""

    def __init__(self, tree):
        self.tree = tree

    def __getattr__(self, name):
        return getattr(self.tree, name)

    def __getstate__(self):
        nodes = self.tree.__getstate__()["nodes"]
        names = list(nodes.dtype.names)
        newer = np.zeros(
            len(nodes), [*((name, nodes.dtype[name]) for name in names), ("slope", "f8")]
        )
        newer[names] = nodes
        return {"nodes": newer}


def test_a_field_of_a_tree_that_is_not_known_is_named():
    model = DecisionTreeRegressor(max_depth=2).fit(x := line(), x["a"])
    model.tree_ = NewerTree(model.tree_)
    verdict = audit(model, RISING, data=x, budget=0.05)
    assert (verdict.status, "'slope' is not understood" in str(verdict)) == ("unknown", True)


@pytest.mark.skipif(
    "categorical_features" not in DecisionTreeRegressor().get_params(), reason="needs 1.10"
)
def test_categorical_splits_of_a_tree_are_searched():
    x = pd.DataFrame({"a": [0, 1, 2, 3] * 9})
    model = DecisionTreeRegressor(categorical_features=[0]).fit(x, x["a"] % 2)
    assert_confirmed(audit(model, RISING, data=x), model.predict, x)
