import json
import pickle
import re
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
import xgboost
from loans import NUMBERS, SIGNS, loans
from onnx import helper, numpy_helper
from sklearn import ensemble, linear_model
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from monoreg.models import MLP, MonotoneRegressor, PositiveMLP, export_onnx, save
from monoreg.training import Trainer

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, Y = loans()
X["region"] = X["region"].cat.rename_categories(["007", "010", "12", "NA"])
X["term"] = pd.Categorical(np.resize([36, 60, 12], len(X)))
HIGH = np.median(Y) < Y
RULES = ("increasing=[debt]", "decreasing=[net income]")
AGAINST = ("increasing=[Debt,net_income]", "output=verdict.json")


@pytest.fixture
def run(monoreg_cli):
    X.assign(target=Y).iloc[:, ::-1].to_csv("rows.csv", index=False)
    return lambda file, *more: monoreg_cli("audit", f"model_file={file}", "input=rows.csv", *more)


def saved(library):
    """A model, and the name of its file."""
    signs = (*SIGNS, 0)
    if library == "lightgbm":
        settings = {"monotone_constraints": signs, "min_data_per_group": 5, "verbose": -1}
        model = lightgbm.LGBMRegressor(n_estimators=6, n_jobs=1, **settings).fit(X, Y)
        model.booster_.save_model("model.txt")
        return model, "model.txt"
    settings = {"monotone_constraints": signs, "enable_categorical": True}
    model = xgboost.XGBRegressor(n_estimators=4, n_jobs=1, **settings).fit(X, Y)
    model.get_booster().set_attr(best_iteration="2")
    model.save_model("model.json")
    return model, "model.json"


@pytest.mark.slow
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_the_json_verdict_has_a_pair_that_the_model_confirms(run, library):
    model, file = saved(library)
    assert run(file, *RULES, "output=proof.json")[0] == 0
    levels = json.loads(Path("proof.json").read_text())["levels"]
    assert levels["region"] == ["007", "010", "12", "NA"]
    assert run(file, *AGAINST)[0] == 1
    debt, income = json.loads(Path("verdict.json").read_text())["features"].values()
    assert (debt["status"], debt["rate"], debt["pair"]) == ("proved", 0, None)
    assert (income["status"], income["rate"]) == ("refuted", 1)
    pair = pd.DataFrame([income["pair"]["before"], income["pair"]["after"]])
    before, after = model.predict(pair.set_axis(X.columns, axis=1).astype(X.dtypes))
    assert before - after == pytest.approx(income["largest_fall"])


def test_an_edited_lightgbm_file_with_windows_line_ends_is_held_to_its_own_constraints(run):
    path = Path(saved("lightgbm")[1])
    assert run(path)[0] == 0
    text = re.sub("leaf_value=\\S+ \\S+", "leaf_value=90 -90", path.read_text(), count=1)
    path.write_text(text, newline="\r\n")
    assert run(path)[0] == 1


@pytest.mark.slow
def test_a_model_with_no_names_needs_its_columns_listed(run):
    xgboost.XGBRegressor(n_estimators=3, n_jobs=1).fit(X[NUMBERS].to_numpy(), Y).save_model(
        "m.json"
    )
    assert "features=[" in run("m.json", *RULES)[2]
    assert run("m.json", "features=[debt,net income,age]", *AGAINST)[0] == 1
    assert "states no constraints" in run("m.json", "features=[debt,net income,age]")[2]


@pytest.mark.parametrize(
    ("library", "damage"),
    [
        ("lightgbm", lambda text: text[: len(text) // 2]),
        ("lightgbm", lambda text: re.sub("left_child=\\S+", "left_child=0", text)),
        ("lightgbm", lambda text: re.sub("split_feature=\\S+", "split_feature=99999", text)),
        ("lightgbm", lambda text: re.sub("Tree=2.*?Tree=3", "Tree=3", text, flags=re.S)),
        ("xgboost", lambda text: text[: len(text) // 2]),
        ("xgboost", lambda text: text.replace('"left_children":[1', '"left_children":[99999')),
        ("xgboost", lambda text: text.replace('"split_type":[0', '"split_type":[1')),
        ("xgboost", lambda text: '{"name": "something else"}'),
        ("xgboost", lambda text: "\x08\x09 not a graph"),
        ("xgboost", lambda text: ""),
    ],
)
def test_a_damaged_or_foreign_file_is_named(run, library, damage):
    path = Path(saved(library)[1])
    path.write_text(damage(path.read_text()))
    status, _, error = run(path, *RULES)
    assert status == 2
    assert re.match(f"monoreg: {path} is (damaged|not a model file)", error)


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("protocol", [0, 5])
def test_a_pickle_is_never_loaded(run, protocol):
    Path("model.txt").write_bytes(pickle.dumps(Touch(), protocol))
    status, _, error = run("model.txt", *RULES)
    assert (status, "model.txt" in error, Path("ran").exists()) == (2, True, False)


def test_bad_settings_are_named_and_nothing_is_replaced(run):
    file = saved("xgboost")[1]
    assert "Did you mean 'debt'" in run(file, "increasing=[dept]")[2]
    assert "would replace input" in run(file, *RULES, "output=rows.csv")[2]


@pytest.mark.skipif(not hasattr(xgboost.Booster, "get_categories"), reason="needs XGBoost 3.1")
def test_categories_that_xgboost_names_are_checked(run):
    file = saved("xgboost")[1]
    assert "no order" in run(file, "increasing=[region]")[2]
    X.assign(region="12", term=np.resize([36, 48], len(X))).to_csv("rows.csv", index=False)
    assert "'term' holds 48" in run(file, *RULES)[2]


def test_categories_that_xgboost_does_not_name_are_codes(run):
    codes = X[["debt", "term"]].assign(term=X["term"].cat.codes)
    named = {"feature_names": list(codes), "feature_types": ["q", "c"], "enable_categorical": True}
    rows = xgboost.DMatrix(codes.to_numpy(float), Y, **named)
    xgboost.train({"monotone_constraints": "(1,0)", "nthread": 1}, rows, 2).save_model("model.json")
    assert "categories of ['term']" in run("model.json", "increasing=[debt]")[2]


def positive_mlp(model):
    first, second = model.coefs_
    first[0], first[1], second[:] = abs(first[0]), -abs(first[1]), abs(second)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("last", "y"),
    [
        (linear_model.LogisticRegression(), HIGH * 1),
        (linear_model.PoissonRegressor(), np.exp(Y / 3)),
        (ensemble.GradientBoostingClassifier(n_estimators=5, max_depth=1), HIGH * 1),
        (ensemble.RandomForestRegressor(3, max_depth=4, monotonic_cst=[1, -1, 0, 0, 0]), Y),
        (MLPClassifier(4, max_iter=2, random_state=0), HIGH * 1),
    ],
)
def test_onnx_pipelines_are_proved_and_refuted(run, last, y):
    # It fails to import beside a scikit-learn that is newer than it knows.
    to_onnx = pytest.importorskip("skl2onnx", exc_type=ImportError).to_onnx
    x = X[NUMBERS].astype("float32").assign(home=np.where(X["owner"], "own", "rent"))
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((numbers, NUMBERS), (OneHotEncoder(), ["home"]))
    model = make_pipeline(columns, last).fit(x, y)
    if hasattr(last, "coefs_"):
        positive_mlp(last)
    x.to_csv("rows.csv", index=False)
    onnx.save(to_onnx(model, x[:1]), "model.onnx")
    status, out, error = run("model.onnx", *RULES)
    assert status == 0, out + error
    assert run("model.onnx", *AGAINST)[0] == 1
    found = json.loads(Path("verdict.json").read_text())["features"]["net_income"]["pair"]
    pair = pd.DataFrame([found["before"], found["after"]]).set_axis(x.columns, axis=1)
    score = model.predict_proba(pair)[:, 1] if hasattr(last, "classes_") else model.predict(pair)
    np.testing.assert_allclose(score, found["outputs"], rtol=1e-4)


def test_an_onnx_network_for_one_row_at_a_time_and_an_operation_that_is_not_understood(run):
    X[["age"]].to_csv("rows.csv", index=False)
    weights = {"w": np.float32([[0.01], [0.005]]), "v": np.float32([[1, -0.5]])}
    for middle, expected in (("Relu", 0), ("Softsign", 3), ("Cos", 1)):
        nodes = [
            helper.make_node("Gemm", ["x", "w"], ["h"], transB=1),
            helper.make_node(middle, ["h"], ["a"]),
            helper.make_node("Gemm", ["a", "v"], ["y"], transB=1),
        ]
        ends = ([helper.make_tensor_value_info(name, 1, [1, 1])] for name in "xy")
        constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
        graph = helper.make_graph(nodes, "net", *ends, constants)
        versions = {"opset_imports": [helper.make_opsetid("", 17)], "ir_version": 8}
        onnx.save(helper.make_model(graph, **versions), "net.onnx")
        budget = 3 if middle == "Softsign" else 60  # Only an unknown verdict uses it up.
        status, out, _ = run("net.onnx", "increasing=[age]", f"budget={budget}")
        assert status == expected, out
        assert ("operation Softsign is not understood" in out) == (expected == 3)


@pytest.mark.slow
def test_our_own_model_gets_the_same_json(run):
    quick = {"model": MLP, "trainer": Trainer(max_steps=30, lr=0.02), "random_state": 0}
    save(MonotoneRegressor(decreasing=["debt"], **quick).fit(X[NUMBERS], Y), "own.safetensors")
    assert run("own.safetensors", "output=verdict.json")[0] == 1
    debt = json.loads(Path("verdict.json").read_text())["features"]["debt"]
    assert (debt["direction"], debt["rate"] > 0.5) == ("decreasing", True)
    assert debt["pair"]["before"]["debt"] < debt["pair"]["after"]["debt"]


@pytest.mark.slow
@pytest.mark.parametrize("write", [save, export_onnx])
def test_a_direction_that_is_asked_for_is_about_the_numbers_of_an_ordered_column(run, write):
    rows = pd.DataFrame({"band": np.resize([1, 3, 2, 10], 80)})
    quick = {"model": PositiveMLP, "trainer": Trainer(max_steps=30, lr=0.05), "random_state": 0}
    model = MonotoneRegressor(ordered={"band": [1, 3, 2, 10]}, **quick)
    write(model.fit(rows, np.arange(80) % 4), "model")
    rows.to_csv("rows.csv", index=False)
    assert run("model", "budget=60")[0] == 0
    status, out, _ = run("model", "increasing=[band]", "budget=60")
    assert (status, "from '2' to '3'" in out) == (1, True)
