"""What commit e437701 saved still opens, and what was written against it still runs."""

import inspect
import json
import pkgutil
import shutil
from importlib.resources import files
from pathlib import Path

import hydra.utils
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from released import program
from safetensors.torch import load_file
from sklearn.datasets import load_diabetes

from monoreg import AdversarialSampler, Constraints, Domain, GradientPenalty, Regularized, audit
from monoreg.models import load, save

FORMAT_1 = Path(__file__).parent / "format_1"
API = json.loads((FORMAT_1 / "api.json").read_text())


def each_file(folder):
    paths = sorted((FORMAT_1 / folder).iterdir())
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.stem)


@pytest.mark.parametrize("part", program.PARTS, ids=lambda part: part.__name__)
def test_the_program_runs(part, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    part()


@each_file("estimators")
def test_an_estimator_predicts_as_it_did_and_can_be_saved_again(path, tmp_path):
    expected = pd.read_csv(FORMAT_1 / "predictions.csv")[path.stem]
    rows = pd.read_csv(FORMAT_1 / "rows.csv").head(len(expected))
    save(load(path), tmp_path / "again")
    for model in (load(path), load(tmp_path / "again")):
        np.testing.assert_allclose(model.response(rows), expected, rtol=1e-9)
    assert path.stem == "BoostedTrees" or audit(model).status == "proved"


@each_file("estimators")
def test_the_command_predicts_as_the_estimator_did(path, monoreg_cli):
    expected = pd.read_csv(FORMAT_1 / "predictions.csv")[path.stem]
    words = f"model_file={path}", f"input={FORMAT_1 / 'rows.csv'}", "output=scores.csv"
    assert monoreg_cli("predict", *words)[0] == 0
    predicted = pd.read_csv("scores.csv").prediction.head(len(expected))
    np.testing.assert_allclose(predicted, expected, rtol=1e-9)


@each_file("networks")
def test_a_network_gives_the_outputs_that_it_did(path):
    tensors, network = load_file(FORMAT_1 / "outputs.safetensors"), load(path)
    assert type(network).__name__ == path.stem
    outputs = network(tensors[f"{path.stem} input"])
    torch.testing.assert_close(outputs, tensors[f"{path.stem} output"])


def test_the_state_of_a_regularized_module_loads():
    sampler = AdversarialSampler(Domain([0, 0], [1, 1]), pool=4)
    model = Regularized(torch.nn.Linear(2, 1), GradientPenalty(Constraints([0]), sampler))
    state = load_file(FORMAT_1 / "regularized_state.safetensors")
    model.load_state_dict(state)
    assert float(model.weight) == 10
    assert torch.equal(sampler.pool, state["penalty.sampler.pool"])


@pytest.mark.parametrize("name", API["commands"])
def test_compare_on_a_run_folder_trains_nothing_again(name, monoreg_cli):
    def stored(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.glob("runs/*/*")}

    ltg = load_diabetes(as_frame=True, scaled=False).data["s5"]
    if name == "diabetes" and not ltg.equals(ltg.round(4)):
        pytest.skip("this scikit-learn has other last digits in the table than the runs had")
    shutil.copytree(FORMAT_1 / name, name)
    shutil.copy(FORMAT_1 / "rows.csv", ".")
    status, _, errors = monoreg_cli("compare", *API["commands"][name])
    assert status == 0, errors
    assert stored(Path(name)) == stored(FORMAT_1 / name)
    expected = pd.read_csv(FORMAT_1 / name / "results.csv")
    pd.testing.assert_frame_equal(pd.read_csv(f"{name}/results.csv")[expected.columns], expected)


def test_every_argument_keeps_its_name_and_its_position():
    for path, released in API["signatures"].items():
        value = pkgutil.resolve_name(path)
        now = inspect.signature(value).parameters if released else {}
        for position, (name, kind) in enumerate(map(str.split, released)):
            if kind == "POSITIONAL_OR_KEYWORD":
                assert list(now)[position] == name, path
            elif kind == "KEYWORD_ONLY":
                assert name in now, path


def test_every_target_of_a_config_resolves():
    for target in API["targets"]:
        assert callable(hydra.utils.get_object(target)), target


def test_every_config_keeps_its_keys():
    for name, keys in API["keys"].items():
        now = yaml.safe_load(files("monoreg.conf").joinpath(name).read_text()) or {}
        assert set(keys) <= set(now), name
