from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch

from monoreg import InputError
from monoreg.models import (
    MLP,
    AutoLatticeNetwork,
    Blend,
    BoostedTrees,
    MonotoneClassifier,
    MonotoneRegressor,
    SteeredEnsemble,
    export_onnx,
    load,
    save,
)
from monoreg.models.estimators.blend import blend_weights
from monoreg.models.fitting.learner import EncodedRows
from monoreg.models.fitting.objectives import Squared

pytest.importorskip("lightgbm")
BRIEF = replace(SteeredEnsemble.trainer, max_steps=30)
MEMBERS = [partial(SteeredEnsemble, members=2, width=8, head=4), partial(BoostedTrees, trials=1)]


def table(rows=200):
    random = np.random.default_rng(0)
    x = pd.DataFrame({"up": random.random(rows), "shop": random.choice(list("abc"), rows)})
    return x, x.up + (x.shop == "b") + random.normal(0, 0.2, rows)


def fitted(model, y=None, **options):
    x, target = table()
    estimator = MonotoneRegressor(increasing=["up"], model=model, trainer=BRIEF, random_state=0)
    return estimator.set_params(**options).fit(x, target if y is None else y)


def test_a_blend_is_the_weighted_mean_of_its_members_and_is_proved(tmp_path):
    x, model = table()[0], fitted(partial(Blend, members=MEMBERS))
    alone = [fitted(member).predict(x) for member in MEMBERS]
    np.testing.assert_allclose(model.predict(x), np.dot(model.network_.weights, alone))
    save(model, tmp_path / "blend.safetensors")
    loaded = load(tmp_path / "blend.safetensors")
    np.testing.assert_array_equal(loaded.predict(x), model.predict(x))
    assert loaded.audit().status == "proved"


def test_one_member_that_falls_refutes_the_blend():
    blend = partial(Blend, members=[MLP, MEMBERS[1]], weights=[3, 1])
    model = fitted(blend, y=-table()[0].up, trainer=replace(BRIEF, average=0))
    assert model.network_.weights == [0.75, 0.25]
    assert model.audit().status == "refuted"


def test_ordered_classes():
    x, y = table()
    grades = pd.cut(y, 3, labels=False)
    model = partial(Blend, members=MEMBERS)
    ordered = MonotoneClassifier(increasing=["up"], classes=[0, 1, 2], model=model, trainer=BRIEF)
    assert ordered.fit(x, grades).audit().status == "proved"


@pytest.mark.slow
def test_a_lattice_network_replaces_the_trees_under_a_quantile_loss():
    x = table()[0]
    quantiles = fitted(Blend, loss="quantile", quantile=[0.1, 0.9])
    assert type(quantiles.network_.members[1].members[0]) is AutoLatticeNetwork
    assert quantiles.predict(x).shape == (200, 2)
    assert quantiles.audit().status == "proved"


@pytest.mark.parametrize(("rows", "low", "high"), [(10, 0.35, 0.7), (5000, 0.85, 0.95)])
def test_weights_leave_equality_as_evidence_grows(rows, low, high):
    outputs = torch.randn(2, rows, 1).double()
    y = 0.9 * outputs[0, :, 0] + 0.1 * outputs[1, :, 0] + 2 * torch.randn(rows)
    weights = blend_weights(outputs, EncodedRows(y[:, None], y, torch.ones(rows)), Squared())
    assert low < weights[0] < high
    assert sum(weights) == pytest.approx(1)


@pytest.mark.parametrize("options", [{"weights": [1, -1]}, {"weights": [1]}, {"members": []}])
def test_bad_arguments_are_refused(options):
    with pytest.raises(InputError, match=r"weight|members"):
        fitted(partial(Blend, **options))


@pytest.mark.slow
def test_a_blend_with_trees_runs_in_onnx(tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    x, model = table()[0], fitted(partial(Blend, members=MEMBERS))
    export_onnx(model, tmp_path / "blend.onnx")
    session = runtime.InferenceSession(tmp_path / "blend.onnx")
    (y,) = session.run(None, {"up": x.up.to_numpy(), "shop": x.shop.to_numpy(object)})
    np.testing.assert_allclose(y, model.predict(x), atol=1e-5)
