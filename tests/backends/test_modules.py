import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from monoreg import Constrained, Constraints, Domain
from monoreg.models import DeepLatticeNetwork, export_onnx


def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_outputs()]
    feed = {name: tensor.numpy() for name, tensor in inputs.items()}
    return dict(zip(names, session.run(names, feed), strict=True))


def reviews(rows, words):
    return {
        "price": torch.rand(rows),
        "tokens": torch.randint(10, (rows, words)),
        "mask": torch.rand(rows, words) < 0.8,
    }


class Reviews(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)

    def forward(self, x):
        return (self.embedding(x["tokens"]) * x["mask"][..., None]).mean(1)


class Demand(Reviews):
    def forward(self, x):
        text = super().forward(x)
        return {"demand": text[:, 0] - x["price"], "price": 2 * x["price"]}


@pytest.mark.slow
def test_a_network_takes_its_example_from_its_domain(tmp_path):
    network = DeepLatticeNetwork(Constraints([0], [1]), Domain([0, 0], [1, 5]), lattices=3)
    export_onnx(network, tmp_path / "m.onnx")
    x = torch.randn(17, 2) * 3
    found = run(tmp_path / "m.onnx", {"input": x})["output"]
    np.testing.assert_allclose(found, network(x).detach(), atol=1e-5)


class Shifted(nn.Module):
    def forward(self, x):
        return 0.3 / (0.1 - (1.000001 * x + 1e-9) / 0.7) + (x > 0.1)


def test_float64_arithmetic_with_python_numbers_loses_no_digit(tmp_path):
    x = torch.tensor([[0.1000000001], [3.0]], dtype=torch.float64)
    export_onnx(Shifted(), tmp_path / "m.onnx", example=x)
    found = run(tmp_path / "m.onnx", {"input": x})["output"]
    np.testing.assert_allclose(found, Shifted()(x), rtol=1e-14)


@pytest.mark.slow
def test_every_float64_activation_runs(tmp_path):
    kinds = "ELU", "CELU", "SELU", "Softplus", "SiLU", "GELU", "Mish", "Softsign", "Hardswish"
    network = nn.Sequential(*(getattr(nn, kind)() for kind in kinds))
    x = torch.linspace(-30, 30, 60, dtype=torch.float64).reshape(-1, 2)
    export_onnx(network, tmp_path / "m.onnx", example=x)
    found = run(tmp_path / "m.onnx", {"input": x})["output"]
    np.testing.assert_allclose(found, network(x), atol=1e-5)


def test_dicts_are_named_by_their_keys_and_sequences_take_any_length(tmp_path):
    model = Demand()
    export_onnx(model, tmp_path / "m.onnx", example=reviews(rows=1, words=6))
    for batch in (reviews(rows=5, words=9), reviews(rows=1, words=2)):
        found, expected = run(tmp_path / "m.onnx", batch), model(batch)
        assert list(found) == ["demand", "price_output"]
        np.testing.assert_allclose(found["demand"], expected["demand"].detach(), atol=1e-6)
        np.testing.assert_allclose(found["price_output"], expected["price"])


@pytest.mark.slow
def test_a_constrained_module_over_a_dict_needs_no_example(tmp_path):
    x = reviews(rows=40, words=6)
    constraints = Constraints(decreasing=["price"])
    model = Constrained(Reviews(), constraints, Domain.from_data(x), width=4, data=x).eval()
    export_onnx(model, tmp_path / "m.onnx")
    found = run(tmp_path / "m.onnx", x)["output"]
    np.testing.assert_allclose(found, model(x).detach(), atol=1e-5)
