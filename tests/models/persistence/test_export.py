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
    BoostedTrees,
    DeepLatticeNetwork,
    MonotoneClassifier,
    MonotoneRegressor,
    export_onnx,
)

FRAME, RISK = loans()
QUICK = CONSTRAINTS | {"trainer": quick(20)}
ELU, SOFTPLUS = (partial(MLP, activation=name) for name in ("elu", "softplus"))
TREES = partial(BoostedTrees, trials=1)


def run(path, frame):
    session = onnxruntime.InferenceSession(path)
    frame = frame.assign(opened=(frame.opened - pd.Timestamp(0)).dt.days)
    feed = {
        each.name: frame[each.name].astype(object).fillna("").to_numpy(object)
        if each.type == "tensor(string)"
        else frame[each.name].to_numpy(float)
        for each in session.get_inputs()
    }
    return session.run(["prediction"], feed)[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column", "ignore:Most of column")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MonotoneRegressor(**QUICK, valley=["opened"], special={"policy": [7]}), RISK * 1e5),
        (MonotoneClassifier(**QUICK, model=TREES, classes=[0, 1, 2]), np.digitize(RISK, [-1, 1])),
        (MonotoneRegressor(**QUICK, model=ELU, loss="quantile", quantile=[0.4, 0.5]), RISK * 1e5),
        (MonotoneRegressor(**QUICK, model=SOFTPLUS, loss="gamma", exposure="policy"), RISK**2),
    ],
)
def test_onnxruntime_agrees_on_raw_columns(model, y, tmp_path):
    policy = np.arange(400) % 9 + 1
    model.set_params(random_state=0).fit(FRAME.assign(policy=policy), y)
    export_onnx(model, tmp_path / "m.onnx")
    new = loans(seed=1)[0].assign(debt=np.linspace(-20, 90, 400), policy=policy)
    new.loc[1001, ["town", "debt", "grade"]] = "Atlantis", np.nan, None
    for rows in (new, new.head(1)):
        np.testing.assert_allclose(run(tmp_path / "m.onnx", rows), model.response(rows), 0, 1e-5)
    assert np.isnan(run(tmp_path / "m.onnx", new.assign(grade="Z"))).all()


def test_a_bare_network_exports(tmp_path):
    torch.manual_seed(0)
    network = DeepLatticeNetwork(Constraints([0], [1]), Domain([0, 0], [1, 5]), lattices=3)
    export_onnx(network, tmp_path / "m.onnx")
    x = torch.randn(17, 2) * 3
    (output,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": x.numpy()})
    np.testing.assert_allclose(output, network(x).detach(), atol=1e-5)


def test_a_network_with_no_domain_needs_an_example(tmp_path):
    with pytest.raises(InputError, match="pass a batch"):
        export_onnx(torch.nn.Linear(2, 1), tmp_path / "m.onnx")


def test_every_float64_activation_runs(tmp_path):
    kinds = "ELU", "CELU", "SELU", "Softplus", "SiLU", "GELU", "Mish", "Softsign", "Hardswish"
    network = torch.nn.Sequential(*(getattr(torch.nn, kind)() for kind in kinds))
    x = torch.linspace(-30, 30, 60, dtype=torch.float64).reshape(-1, 2)
    export_onnx(network, tmp_path / "m.onnx", example=x)
    (output,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"input": x.numpy()})
    np.testing.assert_allclose(output, network(x), atol=1e-5)
