"""Models that describe themselves."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from monoreg import Constraints, audit
from monoreg.encoding.encoding import Encoding
from monoreg.frontends.onnx.model import load_onnx
from monoreg.frontends.own import encoded_features
from monoreg.frontends.registry import frontend
from monoreg.ir.links import linked
from monoreg.ir.model import TableModel
from monoreg.ir.parts import AdditivePart, LinearPart, LookupTable
from monoreg.models import MonotoneRegressor, PositiveMLP, export_onnx, load, save
from monoreg.models.assembled import Assembled
from monoreg.models.fitting.learner import FitResult, Learner
from monoreg.training import Trainer

QUICK = {"model": PositiveMLP, "trainer": Trainer(max_steps=20, lr=0.05), "random_state": 0}
RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"late": RANDOM.choice([0, 1, 2, 3, 98], 200), "b": RANDOM.random(200)})


def test_an_order_of_numbers_that_is_not_their_own_is_refuted():
    order = list(range(1, 121))
    order[20], order[21] = order[21], order[20]
    x = pd.DataFrame({"band": np.arange(1, 121)})
    model = MonotoneRegressor(ordered={"band": order}, **QUICK).fit(x, x["band"])
    verdict = audit(model, Constraints(["band"]), data=x.iloc[[0, -1]])
    assert verdict.counterexamples[0].values == (21, 22)


def test_a_special_code_stands_outside_the_order_unless_a_step_has_changed_it():
    y = X["late"].replace(98, -3)
    model = MonotoneRegressor(increasing=["late"], special={"late": [98]}, **QUICK).fit(X, y)
    verdict = audit(model, Constraints(["late"]), data=X)
    assert (verdict.status, verdict.box["late"]) == ("proved", (0, 3))
    assert "'late' is 98, it stands outside its order" in str(verdict)
    halved = StandardScaler(with_mean=False).fit(X)
    halved.scale_[:] = 2
    last = MonotoneRegressor(increasing=[0], special={0: [49]}, **QUICK)
    model = make_pipeline(halved, last.fit(halved.transform(X), y))
    assert audit(model, Constraints(["late"]), data=X).counterexamples[0].values[1] == 98


class Ratio:
    """A model that hands over its description, in which one input is made of two columns."""

    def __init__(self, weight):
        self.rows = X.assign(late=X["late"] + 1.0)
        stated = {"decreasing": ["late"], "derived": {"ratio": "b / late"}}
        self.encoding = Encoding.fit(self.rows, X["b"].to_numpy(), **stated)
        features = encoded_features(self.encoding, self.encoding.read)
        coefficients = np.array([[-1.0], [1.0], [weight]])
        self.part = LinearPart(features, coefficients, np.zeros(1))

    def predict(self, rows):
        return self.part.evaluate(rows)

    def table_model(self):
        return TableModel(self.encoding.schema, self.part, Constraints(decreasing=["late"]))


def test_an_input_of_several_columns_is_proved_by_the_direction_that_it_states():
    rule = Constraints(decreasing=["late"])
    for model, status in ((Ratio(1.0), "proved"), (Ratio(-99.0), "refuted")):
        assert audit(model, rule, data=model.rows).status == status


class Scorecard:
    """A kind of model that monoreg has never seen."""

    n_features_in_ = 1

    def __init__(self, points):
        self.points = np.array(points, float)

    def predict(self, rows):
        return np.exp(self.points[np.digitize(np.asarray(rows)[:, 0], [0.5, 0.5 + 1e-9])])


@frontend(__name__.partition(".")[0], "Scorecard")
def describe_scorecard(model, call):
    table = LookupTable((0,), (np.array([0.5, 0.5 + 1e-9]),), np.r_[0, model.points][:, None])
    return linked(AdditivePart(call.features, (table,), np.zeros(1)), "exp")


def test_a_new_kind_of_model_needs_only_a_frontend():
    x, rule = X[["b"]], Constraints(["b"])
    assert audit(Scorecard([0, 1, 2]), rule, data=x).status == "proved"
    assert audit(Scorecard([0, 3, 2]), rule, data=x).status == "refuted"


def test_a_description_that_is_not_the_model_proves_nothing():
    model = Ratio(-99.0)
    model.table_model = Ratio(1.0).table_model
    assert audit(model, Constraints(decreasing=["late"]), data=model.rows).status == "refuted"


class Staircase(Assembled, Learner):
    """A new predictor for our estimators. No prover or exporter could follow its `forward`."""

    def __init__(self, heights):
        super().__init__(heights=heights)
        self.table = LookupTable((0,), (np.array([0.3, 0.6]),), np.r_[0, heights][:, None])

    @classmethod
    def learn(cls, context):
        return FitResult(cls([-1.0, 0.0, 1.0]))

    def forward(self, x):
        return torch.tensor(self.table.scores(x.double().numpy()))

    def as_term(self, features, width):
        return AdditivePart(features, (self.table,), np.zeros(1))


@pytest.mark.slow
def test_a_new_predictor_is_audited_exported_and_saved_through_its_one_description(tmp_path):
    x = X[["b"]]
    model = MonotoneRegressor(increasing=["b"], model=Staircase).fit(x, x["b"])
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")
    assert (audit(loaded).status, audit(loaded).method) == ("proved", "trees")
    export_onnx(loaded, tmp_path / "model.onnx")
    exported = load_onnx(tmp_path / "model.onnx")
    np.testing.assert_allclose(exported.predict(x)[:, 0], model.predict(x))
    assert audit(exported, Constraints(["b"]), data=x).status == "proved"
