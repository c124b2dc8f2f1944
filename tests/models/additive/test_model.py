from functools import partial

import numpy as np
import pandas as pd
import pytest
from messy_table import CONSTRAINTS, loans, worst_step

from monoreg import InputError
from monoreg.models import MonotoneClassifier, MonotoneRegressor, load, save
from monoreg.models.additive.model import AdditiveModel

pytestmark = pytest.mark.filterwarnings("ignore:(Most of c|C)olumn")
FRAME, RISK = loans()
NEW, NEW_RISK = loans(seed=1)
PAIRS = [("debt", "income"), ("purpose", "debt"), ("owner", "opened")]


def regressor(pairs=0, **options):
    return MonotoneRegressor(model=partial(AdditiveModel, pairs=pairs), **CONSTRAINTS | options)


@pytest.fixture(scope="module")
def model():
    return regressor(PAIRS).fit(FRAME, RISK + FRAME.debt * (FRAME.purpose == "car") / 20)


def test_it_is_proved_and_saved(model, tmp_path):
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(NEW), model.predict(NEW))
    assert list(loaded.tables()) == list(model.tables())
    assert loaded.audit().status == "proved"


@pytest.mark.filterwarnings("ignore:The data go strongly")
def test_pair_terms_keep_the_constraints_against_the_data():
    twisted = (FRAME.debt - 20) * np.log(FRAME.income.fillna(6e4) / 6e4)
    twisted += FRAME.debt * np.where(FRAME.purpose == "car", 1, -1)
    assert worst_step(regressor(PAIRS).fit(FRAME, twisted).predict, NEW) == 0


@pytest.mark.parametrize("loss", ["squared", "absolute", "poisson", "gamma", "tweedie"])
def test_every_loss_learns_a_sum(loss):
    link = np.exp if loss in ("poisson", "gamma", "tweedie") else np.asarray
    assert regressor(loss=loss).fit(FRAME, link(RISK / 3)).score(NEW, link(NEW_RISK / 3)) > 0.7


def test_several_outputs_have_a_model_each():
    quantiles = regressor(loss="quantile", quantile=[0.2, 0.8]).fit(FRAME, RISK)
    covered = NEW_RISK.to_numpy()[:, None] <= quantiles.predict(NEW)
    np.testing.assert_allclose(covered.mean(axis=0), [0.2, 0.8], atol=0.07)
    grades = MonotoneClassifier(model=AdditiveModel, classes=[0, 1, 2], **CONSTRAINTS)
    assert grades.fit(FRAME, np.digitize(RISK, [-1, 1])).audit().status == "proved"
    assert not grades.tables(1)["debt"].equals(grades.tables(2)["debt"])


def test_the_seed_changes_nothing():
    weight = np.linspace(1, 3, len(FRAME))
    first, second = (
        regressor(2, random_state=seed).fit(FRAME, RISK, weight).explain(NEW) for seed in (0, 1)
    )
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def test_the_pair_that_interacts_is_found_and_weights_count():
    x = pd.DataFrame(np.random.default_rng(0).random((1200, 5)), columns=list("abcde"))
    counts = x.index < 600
    y = np.where(counts, 3 * x.a + (x.b - 0.5) * (x.d - 0.5) * 8, 9 * x.c * x.e)
    model = MonotoneRegressor(model=partial(AdditiveModel, pairs=1), increasing=["a"])
    model.fit(x, y, np.where(counts, 1, 1e-6))
    assert list(model.tables())[-1] == "b & d" and model.score(x[counts], y[counts]) > 0.9


@pytest.mark.parametrize(
    ("options", "curve"),
    [
        ({"concave": ["size"], "increasing": ["size"]}, np.sqrt),
        ({"convex": ["size"]}, lambda size: (size - 4) ** 2),
        ({"convex": ["size"], "decreasing": ["size"]}, lambda size: 1 / (size + 1)),
        ({"valley": ["size"], "special": {"size": [99]}}, lambda size: abs(size - 4) % 90),
    ],
)
def test_shapes_are_kept_and_proved(options, curve):
    x = FRAME[["owner"]].assign(size=FRAME.debt / 4)
    if "special" in options:
        x["size"] = x["size"].mask(x.index % 4 == 0, 99)
    y = curve(x["size"]) + x.owner
    model = MonotoneRegressor(model=partial(AdditiveModel, pairs=1), **options).fit(x, y)
    assert model.score(x, y) > 0.98 and model.audit().status == "proved"
    np.testing.assert_allclose(model.explain(x).sum(axis=1), model.predict(x), atol=1e-12)


def test_contributions_are_exact_shapley_values_of_the_training_rows(model):
    found = model.explain(NEW)
    np.testing.assert_allclose(found.sum(axis=1), model.predict(NEW), atol=1e-12)
    row = NEW.iloc[[1]]
    # grade is in no pair, and owner in one with opened.
    with_grade = FRAME.assign(grade=row.grade.item())
    grade = model.predict(with_grade).mean() - model.predict(FRAME).mean()
    assert found.grade.iloc[1] == pytest.approx(grade)

    def gain(opened):
        own = FRAME.assign(opened=opened)
        others = [model.predict(own.assign(owner=each)).mean() for each in (False, True)]
        return others[row.owner.item()] - np.interp(FRAME.owner.mean(), [0, 1], others)

    owner = (gain(FRAME.opened) + gain(row.opened.item())) / 2
    assert found.owner.iloc[1] == pytest.approx(owner)
    swept = pd.concat([NEW.head(20).assign(debt=debt) for debt in range(0, 41, 2)])
    assert np.diff(model.explain(swept).debt.to_numpy().reshape(-1, 20), axis=0).min() > -1e-12


def test_derived_columns_get_a_table_and_raw_columns_the_reasons():
    model = regressor(
        [("burden", "income"), ("burden", "grade")], derived={"burden": "debt / income"}
    ).fit(FRAME, RISK)
    assert np.diff(model.tables()["burden"].dropna().value).min() > 0
    found = model.explain(NEW.head())
    assert "burden" not in found
    swept = pd.concat([NEW.head().assign(income=each) for each in np.geomspace(1e6, 1e3, 30)])
    assert np.diff(model.explain(swept).income.to_numpy().reshape(-1, 5), axis=0).min() > -1e-12
    np.testing.assert_allclose(found.sum(axis=1), model.predict(NEW.head()), atol=1e-12)


@pytest.mark.parametrize(
    ("rows", "columns", "y"),
    [(1, ["debt"], 1.0), (3, ["debt", "town"], None), (50, ["policy"], None), (50, ["debt"], 2.0)],
)
def test_tiny_and_constant_tables(rows, columns, y):
    x, y = FRAME[columns].head(rows), RISK.head(rows) if y is None else np.full(rows, y)
    model = MonotoneRegressor(model=partial(AdditiveModel, pairs=2)).fit(x, y)
    assert model.predict(x).mean() == pytest.approx(y.mean())
    assert model.tables()["base"].value.item() == pytest.approx(y.mean(), abs=0.1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (regressor(-1), "pairs is -1"),
        (regressor(("debt", "income")), "pairs has 'debt'. Give a number, or a list"),
        (regressor([("debt", "incme")]), "Did you mean 'income'"),
        (regressor([("debt", 0)]), "'debt' twice"),
        (regressor([("debt", "owner")], convex=["debt"]), "'debt' is convex or concave"),
        (regressor().set_params(model__bands=1), "bands is 1"),
    ],
)
def test_bad_input_is_named(model, message):
    with pytest.raises(InputError, match=message):
        model.fit(FRAME, RISK)
