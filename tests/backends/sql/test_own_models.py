from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

from monoreg import InputError
from monoreg.models import (
    MLP,
    AdditiveModel,
    BoostedTrees,
    MonotoneClassifier,
    MonotoneRegressor,
    export_sql,
)
from monoreg.training import Trainer

pytestmark = pytest.mark.filterwarnings("ignore:Column", "ignore:Most of column")

TABLE = 'order"; DROP TABLE x; --'
TOWN = "select 'town', \"x\" \\ %s"
TOWNS = [
    "O'Hare",
    "Zürich",
    "New York",
    "a",
    "A",
    "7",
    "'); DROP TABLE x; --",
    "back\\slash",
    "NULL",
]
TREES = partial(BoostedTrees, trials=1, learning_rate=0.5)
PAIRS = partial(AdditiveModel, pairs=[("debt", TOWN), ("debt", "net income")])
GIVEN = {
    "increasing": ["debt", "late"],
    "ordered": {"grade": ["low", "very high", "top"]},
    "special": {"late": [98, -1]},
    "random_state": 0,
}


def loans(count=400):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "debt": np.where(random.random(count) < 0.1, np.nan, random.uniform(0, 40, count)),
            "net income": random.integers(1, 10**8, count),
            "late": random.choice([0, 1, 2, 3, 98], count),
            "grade": random.choice(["low", "very high", "top"], count),
            TOWN: random.choice([*TOWNS, None], count),
            "owner": random.random(count) < 0.5,
            "opened": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 9000, count), "h"),
            "years": random.uniform(0.5, 1, count),
        }
    )
    score = rows.debt.fillna(30) / 10 * (1 + (rows[TOWN] == "Zürich")) + rows.late % 7 / 2
    score += (
        rows.grade.map({"low": 0, "very high": 1, "top": 2})
        + rows[TOWN].fillna("xxxxx").str.len() % 3
        + rows.owner
    )
    score += rows.opened.dt.month / 6 + np.log(rows["net income"]) + random.normal(0, 0.3, count)
    return rows, score - score.mean()


ROWS, SCORE = loans()


@cache
def fitted(name):
    classes = np.digitize(SCORE, [-1, 1])
    model, target = {
        "pairs": (MonotoneClassifier(**GIVEN, model=PAIRS, valley=["opened"]), SCORE > 0),
        "exposure": (
            MonotoneRegressor(**GIVEN, model=AdditiveModel, loss="gamma", exposure="years"),
            np.exp(SCORE / 3),
        ),
        "concave": (
            MonotoneRegressor(**GIVEN, model=AdditiveModel, concave=["net income"]),
            SCORE,
        ),
        "quantiles": (
            MonotoneRegressor(
                **GIVEN, model=AdditiveModel, loss="quantile", quantile=[0.4, 0.5, 0.6]
            ),
            SCORE,
        ),
        "ordered_trees": (MonotoneClassifier(**GIVEN, model=TREES, classes=[0, 1, 2]), classes),
        "derived": (
            MonotoneRegressor(**GIVEN, model=TREES, derived={"burden": "debt / `net income`"}),
            SCORE + 1e6 * (ROWS.debt / ROWS["net income"]).fillna(0),
        ),
    }[name]
    return model.fit(ROWS, target)


def new_rows():
    """Training's rows, and some with cells that training did not have."""
    odd = ROWS.head(12).assign(debt=[-1e9, 1e9, np.nan] * 4, late=[98, -1, 2.5, np.nan] * 3)
    odd[TOWN] = ["o'hare", "ZÜRICH", " NEW\tYORK ", "A ", "7.0", "", None, "Atlantis"] + [
        "null"
    ] * 4
    odd["grade"] = ["LOW", "Very  High", None, " "] * 3
    odd["net income"] = [0, 1, 10**9] * 4
    return pd.concat([ROWS.head(150), odd], ignore_index=True)


@pytest.mark.parametrize(
    "name",
    [
        "pairs",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("exposure", "concave", "quantiles", "ordered_trees", "derived")
        ),
    ],
)
def test_the_query_gives_the_rows_with_the_predictions_of_python(name, database):
    model, rows = fitted(name), new_rows()
    found = database.run(export_sql(model, TABLE, database.dialect), rows, TABLE)
    names = model.fitted_.output_names
    assert list(found) == [*rows, *names]
    expected = model.response(rows).reshape(len(rows), -1)
    np.testing.assert_allclose(found[names], expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("name", "adverse"), [("pairs", "high"), ("exposure", "low")])
def test_the_reasons_are_the_largest_adverse_contributions(name, adverse, database):
    model, rows = fitted(name), new_rows()
    query = export_sql(model, dialect=database.dialect, reasons=4, adverse=adverse)
    found = database.run(query, rows).filter(like="reason_")
    worse = model.explain(rows).drop(columns=["base", "years"] if name == "exposure" else "base")
    worse *= 1 if adverse == "high" else -1
    for (_, reasons), (_, row) in zip(found.iterrows(), worse.iterrows(), strict=True):
        expected = row[row > 1e-12].sort_values(ascending=False, kind="stable").index[:4].tolist()
        assert reasons.fillna("").tolist() == expected + [""] * (4 - len(expected))


def test_a_row_that_python_refuses_gives_null(database):
    rows = ROWS.head(4).assign(grade=["low", "Z", "low", "low"], years=[1, 1, 0, np.nan])
    query = export_sql(fitted("exposure"), dialect=database.dialect, reasons=1)
    found = database.run(query, rows)
    assert found.prediction.isna().tolist() == [False, True, True, True]
    assert found.reason_1[1:].isna().all()


def test_dates_may_be_text(database):
    model, rows = fitted("pairs"), ROWS.head(50).astype({"opened": str})
    found = database.run(export_sql(model, dialect=database.dialect), rows)
    np.testing.assert_allclose(found.prediction, model.response(rows), rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dialect": "excel"}, "dialect is 'excel'"),
        ({"dialect": "snowflake"}, "'opened' holds dates"),
        ({"table": "a..b"}, "table is 'a..b'"),
        ({"reasons": 10**8}, "at most 20"),
        ({"reasons": 1, "adverse": "up"}, "adverse"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(InputError, match=message):
        export_sql(fitted("pairs"), **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("network", "columns", "options", "message"),
    [
        (None, ["a", "b"], {}, r"no SQL form, because it holds a network \(SteeredEnsemble\)"),
        (MLP, ["a", "b"], {}, r"no SQL form, because it holds a network \(MLP\)"),
        (TREES, ["a", "b"], {"reasons": 2}, "Reasons in SQL need exact contributions"),
        (TREES, ["a", "Prediction"], {}, "'Prediction' and 'prediction'"),
    ],
)
def test_what_has_no_query_is_refused_by_name(network, columns, options, message):
    rows = pd.DataFrame(np.random.default_rng(0).random((60, 2)), columns=columns)
    trainer = None if network is TREES else Trainer(max_steps=1)
    model = MonotoneRegressor(model=network, trainer=trainer).fit(rows, rows.a)
    with pytest.raises(InputError, match=message):
        export_sql(model, **options)
