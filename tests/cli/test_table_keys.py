"""Each argument of the estimators as a key of `data=table`, and what `predict` writes for it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

from monoreg.data.io.own import read_table
from monoreg.models import load

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "age": RNG.integers(18, 80, 200),
        "late": RNG.choice([0, 1, 2, 98], 200),
        "years": RNG.uniform(0.1, 1, 200).round(2),
        "w": RNG.integers(1, 4, 200),
        "client": np.arange(200) // 4,
        "start": pd.date_range("2020-01-01", periods=200).strftime("%m/%d/%Y"),
        "claims": RNG.integers(0, 2, 200),
        "grade": RNG.choice(["None", "some", "much"], 200),
    }
)
TRAIN = (
    *("train", "data=table", "data.path=rows.csv", "method=dln", "model.lattices=2"),
    *("trainer.max_steps=10", "logger=none", "~experiment.review", "experiment.audit_seconds=1"),
)
PREDICT = ("predict", "model_file=outputs/model.safetensors", "input=rows.csv", "output=out.csv")


@pytest.fixture
def train(monoreg_cli):
    ROWS.to_csv("rows.csv", index=False)
    return lambda keys: monoreg_cli(*TRAIN, *(f"data.{key}" for key in keys.split()))


def test_claim_counts_with_exposure_weights_shapes_and_reasons(train, monoreg_cli):
    status, out, err = train(
        "target=claims loss=poisson exposure=years weight=w groups=client valley=[age] "
        "increasing=[late] special={late:[98]} drop=[grade]"
    )
    assert status == 0, err
    assert ["start", "date,", "month", "first", "0"] in [row.split()[:5] for row in out.split("\n")]
    model = load("outputs/model.safetensors")
    assert list(model.columns_) == ["age", "late", "years", "start"]
    assert (model.valley, model.special, model.exposure) == (["age"], {"late": [98]}, "years")

    table = read_table("rows.csv", "claims", groups="client", loss="poisson")
    assert not set(table.test.client) & {*table.train.client, *table.validation.client}
    test, (result,) = table.test, pd.read_csv("outputs/results.csv").itertuples()
    rates = test.claims / test.years, model.predict(test) / test.years
    assert result.metric == "deviance"
    assert result.test == pytest.approx(
        mean_poisson_deviance(*rates, sample_weight=test.w * test.years)
    )

    ROWS[:12].to_csv("rows.csv", index=False)  # no cell of these tells the day from the month
    rows = ROWS[:12].assign(start=pd.date_range("2020-01-01", periods=12))
    contributions = model.explain(rows)[["age", "late", "start"]]
    for adverse, sign in (("high", 1), ("low", -1)):
        assert monoreg_cli(*PREDICT, "reasons=4", f"adverse={adverse}")[0] == 0
        written = pd.read_csv("out.csv")
        np.testing.assert_allclose(written.prediction, model.predict(rows))
        for place, row in (sign * contributions).iterrows():
            reasons = written.filter(like="reason_").loc[place]
            expected = row[row > 1e-12].sort_values(ascending=False).index
            assert (len(reasons), reasons.dropna().tolist()) == (4, list(expected))


def test_several_quantiles_split_by_time(train, monoreg_cli):
    keys = "target=age loss=quantile quantile=[0.1,0.9] time=start drop=[start,client]"
    assert train(f"{keys} increasing=[years]")[0] == monoreg_cli(*PREDICT)[0] == 0
    latest = pd.read_csv("out.csv")[-40:]
    losses = [mean_pinball_loss(latest.age, latest[f"quantile {q}"], alpha=q) for q in (0.1, 0.9)]
    assert pd.read_csv("outputs/results.csv").test[0] == pytest.approx(np.mean(losses))
    assert "start" not in load("outputs/model.safetensors").columns_


def test_a_shape_reaches_the_estimator(train):
    table = read_table("rows.csv", "years", concave=[0], convex="late")
    arguments = table.estimator_arguments()
    assert (arguments["concave"], arguments["convex"]) == (["age"], ["late"])


def test_a_derived_column_is_computed_by_the_saved_model(train, monoreg_cli):
    keys = "target=years decreasing=[age] drop=[start,grade] derived={share:'late/age'}"
    assert train(keys)[0] == monoreg_cli(*PREDICT)[0] == 0
    model = load("outputs/model.safetensors")
    assert model.fitted_.encoding.derived[0].encoder.direction == 1
    assert pd.read_csv("outputs/results.csv").status[0] == "proved"
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, model.predict(ROWS))


@pytest.mark.slow
def test_a_blend_is_measured_and_proved(monoreg_cli):
    pytest.importorskip("lightgbm")
    ROWS[["age", "late", "years"]][:80].to_csv("rows.csv", index=False)
    words = [word.replace("=dln", "=blend") for word in TRAIN if not word.startswith("model.")]
    status, _, err = monoreg_cli(*words, "data.target=years", "data.increasing=[age]")
    assert status == 0, err
    (result,) = pd.read_csv("outputs/results.csv").itertuples()
    assert (result.status, result.rho_test) == ("proved", 0)


def test_numbered_classes_are_spelled_as_in_the_file(train, monoreg_cli):
    assert train("target=late classes=[0,1,2,98] drop=[start]")[0] == monoreg_cli(*PREDICT)[0] == 0
    assert set(pd.read_csv("out.csv", dtype=str).prediction) <= {"0", "1", "2", "98"}
    assert "class 1 never falls" in train("target=claims increasing=[age] drop=[start]")[1]


def test_a_folder_in_place_of_a_file_is_named(train, monoreg_cli):
    assert train("target=claims drop=[start]")[0] == 0
    verb, model, rows, output = PREDICT
    assert "mean outputs/model." in monoreg_cli(verb, "model_file=outputs", rows, output)[2]
    assert "outputs is a folder" in monoreg_cli(verb, model, "input=outputs", output)[2]


@pytest.mark.slow
def test_ordered_classes(train, monoreg_cli):
    keys = "target=grade classes=[None,some,much] peak=[age] drop=[start,client]"
    assert train(keys)[0] == monoreg_cli(*PREDICT)[0] == 0
    written, model = (
        pd.read_csv("out.csv", keep_default_na=False),
        load("outputs/model.safetensors"),
    )
    assert written.prediction.tolist() == model.predict(ROWS).tolist()
    assert (written["P(class >= some)"] >= written["P(class >= much)"]).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("target=age loss=poisson exposure=claims", "exposure 'claims' has 0.0 in row"),
        ("target=claims loss=gamma", f"'claims' has 0.0 in row {ROWS.claims.argmin() + 2},"),
        (
            "target=grade classes=[None,some]",
            f"'much' in row {ROWS.grade.eq('much').argmax() + 2},",
        ),
        ("target=start", "data.classes=["),
        ("target=age loss=poison", "Did you mean 'poisson'"),
        ("target=age power=1.2", "Only data.loss=tweedie reads data.power"),
        ("target=age weight=grade", "'grade' holds numbers"),
        ("target=age weight=age", "data.target and data.weight are both 'age'"),
        ("target=age special={late:98}", "data.special={column:[a,b]}"),
        ("target=age time=grade", "'grade' holds dates"),
    ],
)
def test_a_wrong_key_is_named_before_training(train, keys, message):
    status, _, err = train(keys)
    assert status == 2
    assert message in err
    assert not list(Path().glob("outputs/runs/*"))
