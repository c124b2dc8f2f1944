import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from messy_table import CONSTRAINTS, loans, quick
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from sklearn.exceptions import NotFittedError

from monoreg import Constraints, Domain, audit
from monoreg.errors import InputError
from monoreg.models import (
    MLP,
    Assembled,
    BoostedTrees,
    ConvVAE,
    DeepLatticeNetwork,
    MonotoneClassifier,
    MonotoneRegressor,
    load,
    save,
)
from monoreg.models.persistence import model_file
from monoreg.models.persistence.saving import checksum_of

FRAME, RISK = loans()
FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def model():
    return MonotoneRegressor(**CONSTRAINTS, trainer=quick(20), random_state=0).fit(FRAME, RISK)


@pytest.fixture
def path(model, tmp_path):
    save(model, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite(path, **changes):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {key: value.clone() for key, value in load_file(path).items()}
    if "network" in changes:
        description = json.loads(metadata["description"])
        description["network"] |= changes.pop("network")
        text = json.dumps(description)
        changes |= {"description": text, "checksum": model_file.checksum(text, tensors)}
    save_file(tensors, path, metadata | changes)


def test_a_file_of_format_1_keeps_its_predictions():
    """Never regenerate these files: users hold files like them."""
    rows = pd.read_csv(FORMAT_1 / "predictions.csv")
    model = load(FORMAT_1 / "model.safetensors")
    np.testing.assert_allclose(model.response(rows), rows.prediction, atol=1e-9)
    assert audit(model).status == "proved"


@pytest.mark.slow
def test_a_new_process_predicts_the_same_and_a_kill_in_a_save_spares_the_old_file(model, path):
    FRAME.to_parquet(path.with_name("rows.parquet"))
    program = """
import os, pathlib, signal, numpy, pandas
from monoreg.models import load, save
model = load("model.safetensors")
numpy.save("scores.npy", model.predict(pandas.read_parquet("rows.parquet")))

def die_half_way(path, content):
    with open(path, "wb") as file:
        file.write(content[: len(content) // 2])
    os.kill(os.getpid(), signal.SIGKILL)

pathlib.Path.write_bytes = die_half_way
save(model, "model.safetensors")
"""
    before = path.read_bytes()
    assert subprocess.run([sys.executable, "-c", program], cwd=path.parent).returncode == -9
    np.testing.assert_array_equal(np.load(path.with_name("scores.npy")), model.predict(FRAME))
    assert path.read_bytes() == before


@pytest.mark.parametrize("labels", [["bad", "good"], [True, False], [0, 7]])
@pytest.mark.parametrize(
    "factory", [MLP, partial(MLP, activation="elu"), partial(BoostedTrees, trials=1)]
)
def test_classifiers_round_trip(tmp_path, labels, factory):
    model = MonotoneClassifier(
        **CONSTRAINTS, model=factory, trainer=quick(5), positive_class=labels[0]
    ).fit(FRAME, np.where(RISK > 0, *labels))
    save(model, tmp_path / "m")
    again = load(tmp_path / "m")
    np.testing.assert_array_equal(again.predict_proba(FRAME), model.predict_proba(FRAME))
    assert again.predict(FRAME).tolist() == model.predict(FRAME).tolist()
    assert (again.positive_class_, again.ordered) == (labels[0], CONSTRAINTS["ordered"])


class Mine(Assembled):
    def __init__(self, sizes):
        super().__init__(sizes=sizes)
        self.layer = torch.nn.Linear(sizes["in"], sizes["out"])

    def forward(self, x):
        return self.layer(x)


def test_bare_models_round_trip(tmp_path):
    torch.manual_seed(0)
    rows = torch.rand(50, 3)
    domain = Domain.from_data(rows)
    for network, x in [
        (DeepLatticeNetwork(Constraints([0], [2]), domain, data=rows, lattices=np.int64(3)), rows),
        (ConvVAE(16, width=2), torch.rand(2, 3, 16, 16)),
        (Mine({"in": 3, "out": 2}), rows),
    ]:
        save(network, tmp_path / "m")
        assert torch.equal(load(tmp_path / "m")(x), network.eval()(x))


@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.999])
def test_a_truncated_file_is_named(path, kept):
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="model.safetensors is truncated"):
        load(path)


def test_the_checksum_of_a_model_is_that_of_its_file_and_survives_loading(model, path):
    with safe_open(path, "pt") as file:
        assert checksum_of(model) == checksum_of(load(path)) == file.metadata()["checksum"]


def test_a_flipped_bit_is_found(path):
    content = bytearray(path.read_bytes())
    content[-5] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="checksum is wrong"):
        load(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": "4"}, "format 4, which is newer.*Upgrade"),
        ({"format": "0"}, "save did not write it"),
        ({"format": "pt"}, "save did not write it"),
        ({"network": {"class": "this.Model"}}, "this.Model, which is not a model"),
        ({"network": {"class": "MLP"}}, "does not describe a valid model"),
    ],
)
def test_other_files_are_refused(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(InputError, match=message):
        load(path)
    assert "this" not in sys.modules


def test_the_size_limit_and_a_missing_file(path, monkeypatch):
    with pytest.raises(InputError, match="no model file"):
        load(path.with_name("other"))
    monkeypatch.setattr(model_file, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="the limit is 100"):
        load(path)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    before = path.read_bytes()
    with pytest.raises(InputError, match="Cannot save a Linear.*Assembled"):
        save(torch.nn.Linear(1, 1), path)
    with pytest.raises(NotFittedError):
        save(MonotoneRegressor(), path)
    assert path.read_bytes() == before


def test_a_subclass_of_the_same_name_is_not_taken_for_the_class(tmp_path):
    """The ONNX exporter leaves such a subclass behind."""

    class Local(Mine):
        pass

    sizes, box = {"in": 3, "out": 2}, (Constraints([0]), Domain([0], [1]))
    for network in (MLP(*box), Mine(sizes), Local(sizes)):
        original = type(network)
        names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
        namesake = type(original.__name__, (original,), names)
        save(network, tmp_path / "m")
        assert type(load(tmp_path / "m")) is original is not namesake


def test_a_class_that_was_defined_again_loads_as_the_new_one(tmp_path, monkeypatch):
    save(Mine({"in": 3, "out": 2}), tmp_path / "m")
    defined_again = type("Mine", (Assembled,), {"__module__": __name__})
    defined_again.__init__ = lambda self, sizes: (
        Assembled.__init__(self, sizes=sizes) or self.add_module("layer", torch.nn.Linear(3, 2))
    )
    monkeypatch.setattr(sys.modules[__name__], "Mine", defined_again)
    assert type(load(tmp_path / "m")) is defined_again


def test_a_name_that_two_classes_share_is_refused(tmp_path):
    def scaled_by(factor):
        class Scaled(Assembled):
            def forward(self, x):
                return factor * x

        return Scaled

    doubling, halving = scaled_by(2), scaled_by(0.5)
    save(doubling(), tmp_path / "m")
    with pytest.raises(InputError, match="2 classes now have that name.*top level"):
        load(tmp_path / "m")
    assert halving is not doubling


def test_a_mapping_with_tuples_for_keys_round_trips(tmp_path):
    sizes = {"in": 3, "out": 2, ("price", 0): 1}
    save(Mine(sizes), tmp_path / "m")
    assert load(tmp_path / "m").architecture == {"sizes": sizes}


def test_dates_and_durations_among_the_arguments_are_stored_as_text(tmp_path):
    times = {"since": pd.Timestamp("2024-01-31"), "wait": pd.Timedelta("999D")}
    save(Mine({"in": 3, "out": 2, **times}), tmp_path / "m")
    stored = load(tmp_path / "m").architecture["sizes"]
    assert [type(value)(stored[key]) for key, value in times.items()] == list(times.values())


def test_each_tensor_keeps_its_precision(tmp_path):
    network = Mine({"in": 3, "out": 2})
    network.layer.bias.data = torch.tensor([0.1, 1e-50], dtype=torch.float64)
    save(network, tmp_path / "m")
    again = load(tmp_path / "m")
    assert again.layer.weight.dtype == torch.float32
    assert again.layer.bias.tolist() == [0.1, 1e-50]
