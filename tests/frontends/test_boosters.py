import json
import re
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from loans import NUMBERS, RULES, SIGNS, assert_confirmed, loans
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline

from monoreg import Constraints, InputError, audit

X, Y = loans()
QUICK = {"n_estimators": 4, "n_jobs": 1}
names_categories = pytest.mark.skipif(
    not hasattr(xgboost.Booster, "get_categories"), reason="needs XGBoost 3.1"
)


@pytest.fixture
def run(monoreg_cli):
    return lambda file, *more: monoreg_cli("audit", f"model_file={file}", "input=rows.csv", *more)


def graded(other):
    """A model that falls from grade 1 to grade 2, and its rows as a file holds them."""
    rows = pd.DataFrame({"grade": np.repeat([1, 2, 3], 42), "other": np.resize(other, 126)})
    typed = rows.astype({"grade": pd.CategoricalDtype([1, 2, 3], ordered=True)})
    model = lightgbm.LGBMRegressor(min_child_samples=5, verbose=-1, **QUICK)
    return model.fit(typed, np.array([0, 9, 2, 3])[rows["grade"]]).booster_, rows


def test_a_list_of_categories_goes_to_the_one_column_that_the_rows_fit():
    booster, rows = graded([1, 2])
    with pytest.warns(UserWarning, match=r"Only with \['grade'\]"):
        assert audit(booster, Constraints(["grade"]), data=rows).status == "refuted"


def test_a_match_that_is_left_open_is_asked_for_and_a_key_settles_it(run):
    booster, rows = graded([1, 2])
    rows = rows[rows["grade"] < 3].assign(other=1)[::-1].reset_index(drop=True)
    rows.loc[0, "other"] = 7
    with pytest.raises(InputError, match=r"could be \['grade'\] or \['other'\]"):
        audit(booster, Constraints(["grade"]), data=rows)
    booster.save_model("model.txt")
    rows.to_csv("rows.csv", index=False)
    assert "categories=[" in run("model.txt", "increasing=[grade]")[2]
    assert run("model.txt", "increasing=[grade]", "categories=[grade]")[0] == 1


def test_a_file_of_lightgbm_2_0_has_no_line_after_its_trees(run):
    model = lightgbm.LGBMRegressor(monotone_constraints=SIGNS[:3], verbose=-1, **QUICK)
    text = model.fit(X[NUMBERS], Y).booster_.model_to_string().partition("end of trees")[0]
    text = re.sub("^(version|tree_sizes|is_linear|\\w+_weight)=.*\n", "", text, flags=re.M)
    X.to_csv("rows.csv", index=False)
    Path("model.txt").write_text(
        f"{text}\nfeature importances:\ndebt=1\n\npandas_categorical:null\n"
    )
    assert run("model.txt")[0] == 0


def test_a_field_or_a_value_that_a_newer_library_writes_is_named(monkeypatch):
    booster = (
        lightgbm.LGBMRegressor(monotone_constraints=SIGNS, verbose=-1, **QUICK).fit(X, Y).booster_
    )
    text = booster.model_to_string()
    for old, new in (("shrinkage=", "slope=1\nshrinkage="), ("=regression", "=rainfall")):
        monkeypatch.setattr(
            booster, "model_to_string", lambda old=old, new=new, **_: text.replace(old, new)
        )
        verdict = audit(booster, RULES, data=X, budget=0.05)
        assert re.search("'(slope|rainfall)' is not understood", str(verdict))


@pytest.mark.parametrize("name", ["model.ubj", "model.bin"])
@pytest.mark.filterwarnings("ignore:.*Saving model in the UBJSON")
def test_xgboosts_default_format_is_read_and_checked(run, name):
    model = xgboost.XGBRegressor(monotone_constraints=(1, -1, 0), **QUICK).fit(X[NUMBERS], Y)
    model.save_model(name)
    X.to_csv("rows.csv", index=False)
    assert run(name, "increasing=[debt]")[0] == 0
    Path(name).write_bytes(Path(name).read_bytes()[:-200])
    assert "is damaged" in run(name, "increasing=[debt]")[2]


@names_categories
@pytest.mark.parametrize("towns", [["é", "z"], ["Киев", "Минск", "Рига", "Таллин"]])
def test_xgboost_categories_outside_ascii(run, towns):
    x = X[["debt"]].assign(town=pd.Categorical(np.resize(towns, len(X))))
    y = x["debt"].fillna(0) * np.where(x["town"] == towns[-1], -1, 1)
    model = xgboost.XGBRegressor(enable_categorical=True, max_depth=2, **QUICK).fit(x, y)
    assert_confirmed(audit(model, Constraints(["debt"]), data=x), model.predict, x)
    model.save_model("model.json")
    x.to_csv("rows.csv", index=False)
    assert run("model.json", "increasing=[debt]", "output=verdict.json")[0] == 1
    pair = json.loads(Path("verdict.json").read_text("utf-8"))["features"]["debt"]["pair"]
    assert pair["before"]["town"] == towns[-1]


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({"booster": "gblinear"}, Y),
        ({"objective": "binary:logitraw", "max_depth": 1}, Y > 1),
        ({"multi_strategy": "multi_output_tree", "max_depth": 1}, np.c_[Y, 2 * Y]),
    ],
)
def test_other_kinds_of_xgboost_model(settings, y):
    x = X[["debt"]]
    model = xgboost.XGBRegressor(**settings, **QUICK).fit(x, y)
    assert audit(model, {0: Constraints(["debt"])}, data=x).status == "proved"


def test_on_macos_every_booster_runs_on_one_thread_and_is_left_as_it_was(monkeypatch):
    inner = lightgbm.LGBMClassifier(n_estimators=2, n_jobs=2, verbose=-1)
    nested = make_pipeline(CalibratedClassifierCV(inner, cv=2)).fit(X[NUMBERS], Y > 1)
    booster = inner.fit(X[NUMBERS], Y > 1).booster_
    threads, start = [], lightgbm.basic._InnerPredictor.from_booster.__func__

    def spy(kind, booster, pred_parameter):
        threads.append(pred_parameter.get("num_threads"))
        return start(kind, booster, pred_parameter)

    monkeypatch.setattr(lightgbm.basic._InnerPredictor, "from_booster", classmethod(spy))
    monkeypatch.setattr(
        "monoreg.frontends.boosters.threads.sys", SimpleNamespace(platform="darwin")
    )
    for model in (nested, booster):
        audit(model, RULES, data=X[NUMBERS][:50], budget=0.2)
    assert set(threads) == {1}
    nested.predict_proba(X[NUMBERS])
    assert threads[-1] == 2


def test_a_code_that_training_saw_counts_though_no_split_and_no_given_row_has_it():
    x = pd.DataFrame({"a": [1, 2, 3] * 40})
    model = lightgbm.LGBMRegressor(min_data_per_group=1, num_leaves=2, verbose=-1, n_estimators=1)
    model.fit(x, x["a"] == 3, categorical_feature=["a"])
    assert audit(model, Constraints(["a"]), data=x[x["a"] != 2]).levels == {"a": (1, 2, 3)}


@pytest.mark.parametrize("first", [[0, 1], [0, 0.25, 0.5, 0.75, 1]])
@pytest.mark.filterwarnings("ignore:The model does not say")
def test_a_list_of_two_truth_values_does_not_spoil_an_earlier_column(first):
    rows = pd.DataFrame({"a": np.resize(first, 120), "flag": np.repeat([False, True], 60)})
    typed = rows.astype({"flag": pd.CategoricalDtype([False, True], ordered=True)})
    model = lightgbm.LGBMRegressor(min_child_samples=5, verbose=-1, **QUICK)
    model.fit(typed, rows["flag"] - rows["a"])
    found = audit(model, Constraints(["a"]), data=rows).counterexamples[0]
    assert found.drop == pytest.approx(
        np.ptp(model.predict(typed[typed["flag"] == found.before["flag"]]))
    )
