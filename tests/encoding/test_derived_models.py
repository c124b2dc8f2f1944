"""With derived columns, the estimators keep their constraints along the raw columns."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from monoreg import Constraints, audit
from monoreg.models import (
    BoostedTrees,
    MonotoneRegressor,
    SteeredEnsemble,
    export_onnx,
    load,
    save,
)
from monoreg.models.additive.model import AdditiveModel

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "loan": RNG.integers(0, 30, 400) * 1000.0,
        "income": RNG.integers(0, 40, 400) * 2500.0,
        "people": RNG.integers(0, 5, 400).astype(float),
    }
)
ROWS.loc[::10, "loan"] = np.nan
# The data rise and fall with the burden, so a free model would follow them both ways.
TARGET = np.sin(4 * ROWS.loan / (ROWS.income + 5000)).fillna(0) + ROWS.people / 4
DERIVED = {"burden": "loan / income", "per_head": "income / people", "spread": "loan * people"}
MODELS = {
    "default": SteeredEnsemble,
    "additive": partial(AdditiveModel, pairs=2),
    "trees": partial(BoostedTrees, trials=1),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    if request.param == "trees":
        pytest.importorskip("lightgbm")
    trainer = replace(SteeredEnsemble.trainer, max_steps=20) if request.param == "default" else None
    arguments = {"decreasing": ["income"], "derived": DERIVED, "trainer": trainer}
    return MonotoneRegressor(model=MODELS[request.param], random_state=0, **arguments).fit(
        ROWS, TARGET
    )


pytestmark = pytest.mark.filterwarnings("ignore:Most of column", "ignore:The data go strongly")


def test_no_pay_rise_raises_the_score_and_the_audit_proves_it(model):
    incomes = [-1, 0, 1, *np.geomspace(100, 1e6, 30)]
    scores = np.array([model.predict(ROWS.assign(income=income)) for income in incomes])
    assert (np.diff(scores, axis=0) <= 1e-12).all()
    assert (scores[0] > scores[-1]).any()
    assert audit(model).status == "proved"


def test_a_column_that_moves_a_derived_one_freely_is_not_proved(model):
    for constraints in (Constraints(increasing=["people"]), Constraints(decreasing=["people"])):
        assert audit(model, constraints, data=ROWS, budget=1).status != "proved"


def test_contributions_are_those_of_the_raw_columns(model):
    contributions = model.explain(ROWS[:12])
    assert list(contributions) == [*ROWS, "base"]
    np.testing.assert_allclose(contributions.sum(axis=1), model.predict(ROWS[:12]), atol=1e-9)


def test_a_saved_model_derives_its_columns(model, tmp_path):
    save(model, tmp_path / "model.safetensors")
    assert (
        load(tmp_path / "model.safetensors").predict(ROWS).tolist() == model.predict(ROWS).tolist()
    )


@pytest.mark.slow
def test_an_export_derives_its_columns(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    export_onnx(model, tmp_path / "model.onnx", contributions=True)
    rows = ROWS[:40]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    cells = {name: rows[name].to_numpy() for name in rows}
    predictions, contributions = session.run(["prediction", "contributions"], cells)
    np.testing.assert_allclose(predictions, model.predict(rows), atol=1e-5)
    np.testing.assert_allclose(contributions, model.explain(rows), atol=1e-5)
