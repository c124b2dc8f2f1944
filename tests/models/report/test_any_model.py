import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from loans import RULES, loans
from safetensors import safe_open
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeRegressor

from monoreg import Constraints, InputError
from monoreg.models import AdditiveModel, MonotoneRegressor, save, write_report
from monoreg.models.explain.outcomes import ActualVsExpected
from monoreg.models.report import figures
from monoreg.models.report.scores import scores_with_margins
from monoreg.models.report.stability import population_stability
from monoreg.schema.column import Column

(X, Y), (NEW, NEW_Y) = loans(), loans(seed=1)
NUMBERS, NEW_NUMBERS = (each[["age", "net income"]].to_numpy() / [50, 2e4] for each in (X, NEW))


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Writes a report without its figures, which take most of the time, and gives its text."""
    for name in ("feature", "lift_and_calibration"):
        monkeypatch.setattr(figures, name, lambda *_: "")

    def write(model, *rows, **options):
        page = write_report(model, *rows, tmp_path / "page.html", **options).read_text("utf-8")
        return " ".join(re.sub("<[^>]*>", " ", page).split())

    return write


def test_another_librarys_classifier_is_audited_and_scored(report):
    y, new_y = (np.where(each > 2, "late", "current") for each in (Y, NEW_Y))
    signs = {"debt": 1, "net income": -1}
    model = HistGradientBoostingClassifier(max_iter=8, monotonic_cst=signs).fit(X, y)
    text = report(model, NEW, new_y, train=(X, y), constraints=RULES)
    auc = metrics.roc_auc_score(new_y, model.predict_proba(NEW)[:, 1])
    assert "Monotonicity: proved" in text and f" {auc:.4g} ± " in text
    assert "the probability of class &#39;late&#39;" in text
    assert re.search(r"debt increasing .* proved no evidence against it", text)
    assert re.search("Checksum [0-9a-f]{64}", text)


def test_overfitting_drift_and_rows_out_of_range_are_named(report):
    model = DecisionTreeRegressor(random_state=0).fit(NUMBERS, Y)
    moved = np.add(NEW_NUMBERS, [0.5, 0])
    text = report(model, moved, NEW_Y, train=(NUMBERS, Y), constraints=Constraints([0]))
    assert "Monotonicity: refuted" in text and "far apart: Mean deviance is 0 on the first" in text
    outside = (moved[:, 0] > NUMBERS[:, 0].max()).sum()
    assert f"0 ({outside} rows)" in text
    assert re.search(r"Shift 0 \d\.\d+ large 1 0\.0\d+ little", text)


def test_a_regression_is_scored_by_the_given_loss_and_a_class_by_its_name(report):
    counts = np.exp(Y / 3).round()
    model = PoissonRegressor().fit(NUMBERS, counts)
    text = report(model, NUMBERS, counts, loss="poisson", train=(NUMBERS, counts))
    assert "far apart" not in text and "No scored row lies outside" in text
    deviance = metrics.mean_poisson_deviance(counts, model.predict(NUMBERS))
    assert "Monotonicity: not checked" in text and f"Model {deviance:.4g} ± " in text
    grades = np.digitize(Y, [1, 3])
    model = LogisticRegression().fit(NUMBERS, grades)
    auc = metrics.roc_auc_score(grades == 0, model.predict_proba(NUMBERS)[:, 0])
    assert f" {auc:.4g} ± " in report(model, NUMBERS, grades, output=0)
    with pytest.raises(InputError, match="3 outputs.*output=2"):
        report(model, NUMBERS, grades)
    with pytest.raises(InputError, match="LinearSVC gives no probabilities"):
        report(LinearSVC().fit(NUMBERS, Y > 2), NUMBERS, Y > 2)


def test_a_boosters_probabilities_are_scored_as_such(report):
    lightgbm = pytest.importorskip("lightgbm")
    settings = {"objective": "binary", "verbosity": -1, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(X, Y > 2), 5)
    auc = metrics.roc_auc_score(NEW_Y > 2, booster.predict(NEW))
    assert f" {auc:.4g} ± " in report(booster, NEW, NEW_Y > 2)


def test_an_additive_models_tables_and_the_checksum_of_its_file_are_shown(report, tmp_path):
    model = MonotoneRegressor(model=partial(AdditiveModel, pairs=[("region", "owner")])).fit(X, Y)
    text, tables = report(model, NEW.assign(age=200), NEW_Y), model.tables()
    for name in ("region", "region & owner"):
        assert all(f" {value:.4g} " in text for value in tables[name].value)
    save(model, tmp_path / "model")
    with safe_open(tmp_path / "model", "pt") as file:
        assert file.metadata()["checksum"] in text
    assert "age (400 rows)" in text


def test_the_stability_index_is_the_usual_sum():
    train, scored = np.repeat([0, 1, np.nan], [5000, 4000, 1000]), np.repeat([0, 1, np.nan], 3000)
    p, q = np.array([0.5, 0.4, 0.1]), 1 / 3
    pairs = [(codes, np.ones(len(codes))) for codes in (train, scored)]
    found = population_stability(Column("x", "number", 0, 1), *pairs)
    assert found == pytest.approx((p - q) @ np.log(p / q), rel=1e-3)


@pytest.mark.parametrize("rows", [500, 20_000])
def test_the_margin_of_a_loss_is_that_of_a_mean(rows):
    errors = pd.Series(np.random.default_rng(0).normal(size=rows))
    outcome = ActualVsExpected("", errors.to_numpy(), np.zeros(rows), np.ones(rows), None, 0.0)
    margin = scores_with_margins(outcome)["Mean deviance"].margin
    assert margin == pytest.approx(1.96 * (errors**2).sem(), rel=0.25)
