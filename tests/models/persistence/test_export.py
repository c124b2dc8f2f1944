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
    DeepLatticeNetwork,
    MonotoneClassifier,
    MonotoneRegressor,
    export_onnx,
)

FRAME, RISK = loans()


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


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize(
    ("model", "y"),
    [
        (MonotoneRegressor(**CONSTRAINTS, trainer=quick(20)), RISK * 1e5),
        (MonotoneClassifier(**CONSTRAINTS, trainer=quick(20), model=MLP), RISK > 0),
    ],
)
def test_onnxruntime_agrees_on_raw_columns(model, y, tmp_path):
    export_onnx(model.set_params(random_state=0).fit(FRAME, y), tmp_path / "m.onnx")
    new = loans(seed=1)[0].assign(debt=np.linspace(-20, 90, 400))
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
