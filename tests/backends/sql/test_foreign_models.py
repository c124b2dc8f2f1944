from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)
from sklearn.tree import DecisionTreeRegressor

from monoreg import InputError
from monoreg.models import export_sql

pytestmark = pytest.mark.filterwarnings("ignore:Missing values detected")

HOMES = ["own", "O'rent", "Zürich", "OWN"]
NUMBERS = ["debt", "rooms"]


def loans(count=300):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "debt": random.choice([np.nan, 9.9, *random.uniform(0, 40, 20).round(2)], count),
            "rooms": random.integers(1, 6, count),
            "home": pd.Categorical(random.choice([*HOMES, None], count)),
            "owner": random.random(count) < 0.5,
        }
    )
    score = rows.debt.fillna(5) / 20 * (1 + rows.owner) + rows.rooms % 3 + rows.home.cat.codes % 3
    return rows, score + random.normal(0, 0.2, count)


ROWS, SCORE = loans()
CLASSES = np.digitize(SCORE, np.quantile(SCORE, [0.3, 0.7]))
LIGHT = {"n_estimators": 5, "min_child_samples": 5, "min_data_per_group": 5, "verbose": -1}


def steps(*for_debt):
    return make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), *for_debt), ["debt"]),
        (OneHotEncoder(handle_unknown="ignore"), ["home", "rooms"]),
        remainder="passthrough",
        sparse_threshold=0,
    )


@cache
def fitted(name):
    if name == "ebm":
        from interpret.glassbox import ExplainableBoostingClassifier

        quick = {"outer_bags": 1, "max_rounds": 30, "smoothing_rounds": 0, "n_jobs": 1}
        return ExplainableBoostingClassifier(interactions=1, **quick).fit(ROWS, CLASSES > 0)
    marked = SimpleImputer(missing_values=9.9, strategy="constant", fill_value=70)
    model, target = {
        "lightgbm": (lightgbm.LGBMClassifier(**LIGHT), CLASSES > 0),
        "three_classes": (lightgbm.LGBMClassifier(**LIGHT), CLASSES),
        "xgboost": (xgboost.XGBRegressor(n_estimators=4, enable_categorical=True), SCORE),
        "histogram": (HistGradientBoostingClassifier(max_iter=4), CLASSES > 0),
        "forest": (make_pipeline(steps(marked, StandardScaler()), RandomForestRegressor(2)), SCORE),
        "glm": (
            make_pipeline(steps(marked, StandardScaler()), PoissonRegressor(alpha=0.1)),
            SCORE**2,
        ),
    }[name]
    return model.fit(ROWS, target)


def new_rows(homes=(*HOMES, None, "Atlantis")):
    odd = pd.DataFrame(
        [
            (debt, rooms, home, True)
            for debt in (-50, 9.9, 300, np.nan)
            for rooms in (2, 9)
            for home in homes
        ],
        columns=ROWS.columns,
    )
    return pd.concat([ROWS.astype({"home": object}), odd], ignore_index=True).astype(
        {"home": "category"}
    )


def predictions(model, rows):
    scores = model.predict_proba(rows) if hasattr(model, "predict_proba") else model.predict(rows)
    return scores[:, 1] if scores.shape[1:] == (2,) else scores


@pytest.mark.parametrize(
    "name",
    [
        "lightgbm",
        "forest",
        *(
            pytest.param(n, marks=pytest.mark.slow)
            for n in ("three_classes", "histogram", "glm", "ebm")
        ),
    ],
)
def test_the_query_gives_the_predictions_of_the_library(name, database):
    model, rows = fitted(name), new_rows()
    found = database.run(export_sql(model, dialect=database.dialect), rows)
    added = [f"P(class = {k})" for k in range(3)] if name == "three_classes" else ["prediction"]
    assert list(found) == [*rows, *added]
    np.testing.assert_allclose(found[added].squeeze(), predictions(model, rows), 1e-12, 1e-9)


def test_xgboost_agrees_to_float32_and_a_level_that_it_refuses_gives_null(database):
    model, rows = fitted("xgboost"), new_rows([*HOMES, None])
    query = export_sql(model, dialect=database.dialect, data=ROWS)  # XGBoost cuts "Zürich" short.
    np.testing.assert_allclose(database.run(query, rows).prediction, model.predict(rows), atol=1e-5)
    assert database.run(query, rows.head(1).assign(home="Atlantis")).prediction.isna().all()


@pytest.mark.slow
def test_the_reasons_of_an_ebm_are_its_terms(database):
    model = fitted("ebm")
    terms = pd.DataFrame(model.eval_terms(ROWS), columns=model.term_names_)
    shares = {
        name: sum(
            terms[term] / len(term.split(" & ")) for term in terms if name in term.split(" & ")
        )
        for name in ROWS
    }
    shares = pd.DataFrame(shares)
    found = database.run(export_sql(model, dialect=database.dialect, reasons=1), ROWS)
    expected = shares.idxmax(axis=1).where(shares.max(axis=1) > 0, "")
    assert found.reason_1.fillna("").tolist() == expected.tolist()


def test_a_deep_tree_on_a_logarithm_gives_null_where_python_fails(database):
    rows = pd.DataFrame({"x": np.arange(1.0, 61)})
    model = make_pipeline(FunctionTransformer(np.log), DecisionTreeRegressor()).fit(rows, 2**rows.x)
    assert model[-1].get_depth() > 25
    found = database.run(
        export_sql(model, dialect=database.dialect), pd.DataFrame({"x": [-1, *rows.x]})
    )
    np.testing.assert_allclose(found.prediction, [np.nan, *model.predict(rows)], rtol=1e-15)


def test_rows_give_the_names_and_the_categories_that_a_booster_lacks(database):
    rows = ROWS.rename(columns={"debt": "total debt"})
    rows["rooms"] = pd.Categorical(10 * rows.rooms, ordered=True)
    model = lightgbm.LGBMRegressor(**LIGHT).fit(rows, SCORE)
    with pytest.raises(InputError, match="does not say which columns were categories"):
        export_sql(model)
    query = export_sql(model, dialect=database.dialect, data=rows.head(2))
    np.testing.assert_allclose(database.run(query, rows).prediction, model.predict(rows), atol=1e-9)


def test_an_unknown_level_that_the_model_reads_as_a_number_gives_null(database):
    rows = ROWS[["rooms"]].astype("category")
    model = Ridge().fit(rows, SCORE)
    query = export_sql(model, dialect=database.dialect, data=rows)
    found = database.run(query, pd.DataFrame({"rooms": [2, 40]})).prediction
    np.testing.assert_allclose(found, [model.intercept_ + 2 * model.coef_[0], np.nan])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KNeighborsRegressor(), "the KNeighborsRegressor is not understood"),
        (make_pipeline(PolynomialFeatures(), Ridge()), "PolynomialFeatures"),
        (
            make_pipeline(FunctionTransformer(np.sin), DecisionTreeRegressor()),
            "FunctionTransformer",
        ),
    ],
)
def test_a_model_with_no_sql_form_is_refused_by_name(model, message):
    with pytest.raises(InputError, match=f"no SQL form, because .*{message}"):
        export_sql(model.fit(ROWS[NUMBERS].fillna(0), SCORE))


def test_a_model_with_no_names_asks_for_rows():
    with pytest.raises(InputError, match="does not name its columns"):
        export_sql(DecisionTreeRegressor().fit(ROWS[NUMBERS].to_numpy(), SCORE))
