import base64
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from messy_table import CONSTRAINTS, loans, quick
from scipy.stats import ks_2samp
from sklearn import config_context, metrics
from sklearn.linear_model import LinearRegression

from monoreg.errors import InputError
from monoreg.models import MonotoneClassifier, MonotoneRegressor, write_report
from monoreg.models.explain.outcomes import ActualVsExpected, read_outcomes
from monoreg.models.report.baselines import baselines
from monoreg.models.report.scores import scores

ODD = r"<script>$\a$ 収入</script>"


def report(tmp_path, model, *rows, **options):
    return write_report(model, *rows, tmp_path / "report.html", **options).read_text("utf-8")


def claims(rows, seed, age=-1.0):
    """Risk rises with `bonus`. It follows `age` with the given slope, and `bonus` rises with it."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"age": random.random(rows), "years": random.uniform(0.1, 2, rows)})
    frame["bonus"] = frame.age + random.random(rows) / 2
    rate = np.exp(2 * frame.bonus + age * frame.age - 1)
    return frame, pd.Series(random.poisson(rate * frame.years), name="claims")


def counts_model(frame, y, **constraints):
    options = {"loss": "poisson", "exposure": "years", "trainer": quick(150), "random_state": 0}
    return MonotoneRegressor(**constraints, **options).fit(frame, y)


def test_the_page_is_whole_and_users_text_stays_text(tmp_path):
    frame, risk = loans()
    frame = frame.drop(columns="town").rename(columns={"purpose": ODD}).assign(owner=ODD)
    frame.loc[frame.index[::2], "owner"] = "no"
    y = (risk > 0).rename(ODD)
    model = MonotoneClassifier(**CONSTRAINTS, trainer=quick()).fit(frame[:300], y[:300])
    train, lines = (frame[:300], y[:300]), {"Split": ODD}
    page = report(tmp_path, model, frame[300:], y[300:], train=train, description=lines)
    assert "<script" not in page and "&lt;script&gt;" in page
    assert 'Monotonicity: <span class="proved">' in page
    auc = metrics.roc_auc_score(y[300:], model.response(frame[300:]))
    for text in (
        "GLM",
        "Constant",
        "KS",
        "Gini",
        "Log loss",
        "Training rows",
        "(missing)",
        f"{auc:.4g}",
    ):
        assert text in page
    sources = re.findall(r'(?:src|href)="([^#].*?)"', page)
    assert len(sources) == 1 + 6  # lift and calibration, and each column that varies
    for source in sources:
        kind, data = source.split(",")
        assert kind == "data:image/svg+xml;base64"
        tags = [each.tag for each in ElementTree.fromstring(base64.b64decode(data)).iter()]
        assert not any(tag.endswith("script") for tag in tags)


@pytest.mark.slow
@pytest.mark.parametrize(("age", "flagged"), [(-2.0, ["age"]), (0.0, []), (1.0, [])])
def test_a_contradicted_constraint_is_flagged_despite_confounding(tmp_path, age, flagged):
    model = counts_model(*claims(3000, 0, age), increasing=["age", "bonus"])
    page = report(tmp_path, model, *claims(6000, 1, age))
    found = set(re.findall(r"contradicts the constraint on (\w+)", page))
    assert sorted(found) == flagged


def test_the_glm_is_the_same_where_transformers_give_frames():
    frame, y = claims(200, 0)
    frame["kind"] = list("ab") * 100
    fitted = counts_model(frame, y).fitted_
    codes, (outcome,) = read_outcomes(fitted, frame, y)
    given = codes, outcome
    with config_context(transform_output="pandas"):
        glm = baselines(fitted, given, given)["GLM"].expected
    np.testing.assert_array_equal(glm, baselines(fitted, given, given)["GLM"].expected)


def test_scores_of_a_classifier_are_the_usual_ones():
    random = np.random.default_rng(0)
    chance, weight = random.uniform(0.1, 0.9, 500).round(1), random.uniform(0.5, 2, 500)
    y = (random.random(500) < chance).astype(float)
    outcome = ActualVsExpected("", y, chance, weight, None, None)
    auc = metrics.roc_auc_score(y, chance, sample_weight=weight)
    assert scores(outcome)["AUC"] == pytest.approx(auc)
    assert scores(outcome)["Gini"] == pytest.approx(2 * auc - 1)
    ks = ks_2samp(chance[y == 1], chance[y == 0]).statistic
    assert scores(replace(outcome, weight=np.ones(500)))["KS"] == pytest.approx(ks)
    assert np.isnan(scores(outcome[y == 1])["AUC"])


def test_the_glm_finds_a_log_linear_rate_over_exposure():
    frame, y = claims(3000, 0)
    fitted = counts_model(frame, y).fitted_
    codes, (outcome,) = read_outcomes(fitted, frame, y)
    for train in (None, (codes, outcome)):
        peers = baselines(fitted, (codes, outcome), train)
        np.testing.assert_allclose(
            peers["GLM"].expected, np.exp(2 * frame.bonus - frame.age - 1), rtol=0.15
        )
        assert peers["Constant"].expected[0] == pytest.approx(y.sum() / frame.years.sum())
    deviance = metrics.mean_poisson_deviance(y, outcome.expected * frame.years)
    assert scores(outcome)["Mean deviance"] == pytest.approx(deviance / frame.years.mean())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["quantiles", "classes", "gamma", "one row"])
def test_other_targets(tmp_path, kind):
    frame, risk = loans(200)
    frame = frame[["debt"]].assign(debt=frame.debt.mask(frame.index % 10 == 0, 99))
    options = {"valley": ["debt"], "special": {"debt": [99]}, "trainer": quick(5)}
    grades = pd.cut(risk, 3, labels=["low", "mid", "high"]).astype(str)
    model, y, text = {
        "quantiles": (MonotoneRegressor(loss="quantile", quantile=[0.1, 0.9]), risk, "Coverage"),
        "classes": (MonotoneClassifier(classes=["low", "mid", "high"]), grades, "AUC"),
        "gamma": (MonotoneRegressor(loss="gamma"), np.exp(risk), "Actual / expected"),
        "one row": (MonotoneRegressor(), risk, "n/a"),
    }[kind]
    model.set_params(**options).fit(frame, y)
    rows = 1 if kind == "one row" else 200
    page = report(tmp_path, model, frame[:rows], y[:rows], sample_weight=np.full(rows, 2.0))
    assert text in page and "valley at" in page and "also 99" in page and ">nan<" not in page


def test_bad_input_is_named_and_leaves_the_old_file(tmp_path):
    frame, y = claims(100, 0)
    model, path = counts_model(frame, y), tmp_path / "report.html"
    path.write_text("old")
    for arguments, message in [
        ((LinearRegression(), frame, y, path), "LinearRegression is not fitted"),
        (("model.txt", frame, y, path), "str has no predict"),
        ((model, frame, y[:50], path), "100 rows, but the target has 50"),
        ((model, frame.drop(columns="age"), y, path), "'age'"),
        ((model, frame, y, tmp_path), "is a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            write_report(*arguments)
    assert path.read_text() == "old"
