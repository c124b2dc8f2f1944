import gc
import logging
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, loans, quick

from monoreg import Constraints, Domain
from monoreg.errors import InputError
from monoreg.models import (
    MLP,
    AdditiveModel,
    Assembled,
    Blend,
    BoostedTrees,
    MonotoneClassifier,
    MonotoneRegressor,
    SteeredEnsemble,
    export_onnx,
    load,
    save,
)

pytestmark = pytest.mark.filterwarnings("ignore:Column", "ignore:Most of column")

FRAME, RISK = loans()
QUICK = CONSTRAINTS | {"trainer": quick(20)}
SMALL = partial(MLP, hidden=[4])
ELU, SOFTPLUS = (partial(MLP, activation=name) for name in ("elu", "softplus"))
TREES = partial(BoostedTrees, trials=1, learning_rate=0.3)
BLEND = partial(Blend, members=[partial(SteeredEnsemble, members=2, width=8), TREES])


def run(path, frame):
    """The graph's outputs for a frame, which is fed as docs/guides/saving.md says."""
    session = onnxruntime.InferenceSession(path)
    if "opened" in frame:
        frame = frame.assign(opened=(frame.opened - pd.Timestamp(0)).dt.days)
    feed = {
        each.name: frame[each.name].astype(object).fillna("").to_numpy(object)
        if each.type == "tensor(string)"
        else frame[each.name].to_numpy(float)
        for each in session.get_inputs()
    }
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(names, feed), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (
            MonotoneClassifier(**QUICK, model=BLEND, valley=["opened"], special={"policy": [7]}),
            RISK > 0,
        ),
        (MonotoneClassifier(**QUICK, model=TREES, classes=[0, 1, 2]), np.digitize(RISK, [-1, 1])),
        (MonotoneRegressor(**QUICK, model=ELU, loss="quantile", quantile=[0.4, 0.5]), RISK * 1e5),
        (MonotoneRegressor(**QUICK, model=SOFTPLUS, loss="gamma", exposure="policy"), RISK**2),
        (
            MonotoneRegressor(**CONSTRAINTS, model=AdditiveModel, loss="gamma", exposure="policy"),
            RISK**2,
        ),
    ],
    ids=["blend", "ordered_classes", "quantiles", "exposure", "additive"],
)
def test_predictions_and_contributions_are_those_of_python(model, y, tmp_path):
    path, policy = tmp_path / "m.onnx", np.arange(400) % 9 + 1
    model.set_params(random_state=0).fit(FRAME.assign(policy=policy), y)
    export_onnx(model, path, contributions=True)
    new = loans(seed=1)[0].assign(debt=np.linspace(-20, 90, 400), policy=policy).iloc[1::10]
    new.loc[1001, ["town", "debt", "grade"]] = "Atlantis", np.nan, None
    for rows in (new, new.head(1)):
        found = run(path, rows)
        np.testing.assert_allclose(found["prediction"], model.response(rows), 1e-9, 1e-9)
        np.testing.assert_allclose(found["contributions"], model.explain(rows), 1e-9, 1e-9)
    refused = new.assign(policy=0) if model.get_params().get("exposure") else new.assign(grade="Z")
    assert all(np.isnan(each).all() for each in run(path, refused).values())


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A model with awkward levels, names and units, and the path of its export."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "prediction": random.choice([1, 2, 3, 99.9], 300).astype("float32"),
            "town": random.choice(["New York", "Zürich", "O'Hare", "St. Ives", "7", "a", "A"], 300),
            "grade": random.choice(["low", "very high", None], 300),
        }
    )
    y = 1e-9 * (rows.prediction % 9 + rows.town.str.len() + (rows.grade == "low"))
    model = MonotoneRegressor(
        ordered={"grade": ["low", "very high"]},
        special={"prediction": [99.9]},
        model=SMALL,
        trainer=quick(5),
        random_state=0,
    ).fit(rows, y)
    path = tmp_path_factory.mktemp("export") / "m.onnx"
    export_onnx(model, path)
    return model, rows, path


def test_a_tiny_target_and_a_special_code_in_float32_score_as_in_python(exported):
    model, rows, path = exported
    (found,) = run(path, rows).values()
    np.testing.assert_allclose(found, model.predict(rows), rtol=1e-9)


def test_each_spelling_of_a_level_scores_as_in_python(exported):
    model, rows, path = exported
    towns = ["NEW YORK", "newyork", " New\tYork\r\n", "New\N{NO-BREAK SPACE}York" + " " * 300]
    towns += ["ZÜRICH", "Zu\N{COMBINING DIAERESIS}rich", "O\N{RIGHT SINGLE QUOTATION MARK}Hare"]
    towns += ["st. ives.", "7.0", "007", "a", " A", "Atlantis", "", "  ", None]
    grades = ["LOW", "Very  High ", "", " ", None]
    new = pd.DataFrame([(2.0, town, grade) for town in towns for grade in grades], columns=[*rows])
    expected = model.predict(new)
    assert expected[0] == model.predict(new.head(1).assign(town="New York", grade="low"))[0]
    assert expected[0] != model.predict(new.head(1).assign(town="Atlantis"))[0]
    for batch in (slice(None), slice(0, 1), slice(-1, None), slice(0, 0)):
        (found,) = run(path, new[batch]).values()
        np.testing.assert_allclose(found, expected[batch], rtol=1e-9)


def test_an_export_prints_nothing_and_the_model_still_loads(tmp_path, capfd, caplog):
    network = SMALL(Constraints([0]), Domain([0], [1]))
    save(network, tmp_path / "m")
    disabled_level = logging.root.manager.disable
    gc.disable()  # A collection would remove the subclass that the exporter leaves behind.
    try:
        export_onnx(network, tmp_path / "m.onnx")
        assert type(load(tmp_path / "m")) is MLP
    finally:
        gc.enable()
    assert capfd.readouterr() == ("", "")
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]
    assert logging.root.manager.disable == disabled_level


@pytest.mark.slow
def test_a_blend_of_trees_exports_as_a_bare_network(tmp_path):
    model = MonotoneRegressor(**QUICK, model=partial(Blend, members=[TREES]), random_state=0)
    inputs = model.fit(FRAME, RISK).encode(FRAME)
    export_onnx(model.network_, tmp_path / "m.onnx", example=inputs)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (found,) = session.run(["output"], {"input": inputs.numpy()})
    np.testing.assert_allclose(found, model.network_(inputs), atol=1e-12)


class TracedOtherwise(Assembled):
    def __init__(self, constraints, domain, data=None):
        super().__init__(constraints=constraints, domain=domain)
        self.linear = torch.nn.Linear(len(domain), 1)

    def forward(self, x):
        return self.linear(x) + torch.compiler.is_exporting()


class Rounding(MonotoneRegressor):
    def predict(self, X):
        return super().predict(X).round()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MonotoneRegressor(model=TracedOtherwise, trainer=quick(1)), "would differ from Python"),
        (Rounding(model=SMALL, trainer=quick(1)), "cannot be exported.*predict"),
    ],
    ids=["network", "subclass"],
)
def test_a_graph_that_would_score_otherwise_is_not_written(model, message, tmp_path):
    rows = np.random.default_rng(0).random((50, 2))
    with pytest.raises(InputError, match=message):
        export_onnx(model.fit(rows, rows[:, 0]), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (torch.nn.Linear(2, 1), {}, "pass a batch"),
        (torch.nn.Linear(2, 1), {"contributions": True}, "a Linear has none"),
        (torch.nn.Linear(2, 1), {"output": 0.5}, "Add contributions=True"),
        (torch.nn.Linear(2, 1), {"example": {"x": [1, 2]}}, "'x' is no batch"),
        (len, {}, "no torch module"),
    ],
)
def test_bad_arguments_are_named(model, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        export_onnx(model, tmp_path / "m.onnx", **options)
