"""The models and state dicts that earlier releases stored still open, and predict as they did."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from released.format_2.write import constrained_modules
from safetensors.torch import load_file

from monoreg import AdversarialSampler, Constraints, Domain, GradientPenalty, Regularized, audit
from monoreg.models import load, save

RELEASED = Path(__file__).parent
FORMAT_1, FORMAT_2 = RELEASED / "format_1", RELEASED / "format_2"
UNCONSTRAINED = {"MLP", "TwoTower", "ConvClassifier", "ConvVAE"}


def each_file(pattern):
    paths = sorted(RELEASED.glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parts[-3]}-{p.stem}")


def recorded(path):
    """The rows that an estimator's release scored, and what it gave for them."""
    release = path.parents[1]
    if release == FORMAT_1:
        results = {"response": pd.read_csv(release / "predictions.csv")[path.stem].tolist()}
    else:
        results = json.loads((release / "predictions.json").read_text())[path.stem]
    return pd.read_csv(release / "rows.csv").head(len(results["response"])), results


def loaded_and_saved_again(path, folder):
    model = load(path)
    save(model, folder / "again")
    return model, load(folder / "again")


@each_file("format_*/estimators/*")
def test_an_estimator_predicts_as_it_did_and_can_be_saved_again(path, tmp_path):
    rows, results = recorded(path)
    for model in loaded_and_saved_again(path, tmp_path):
        np.testing.assert_allclose(model.response(rows), results["response"], rtol=1e-9)
        if "probabilities" in results:
            assert model.predict(rows).tolist() == results["predict"]
            assert model.classes_.tolist() == sorted(results["probabilities"])
            expected = [results["probabilities"][label] for label in model.classes_]
            np.testing.assert_allclose(model.predict_proba(rows).T, expected, atol=1e-9)
        elif "predict" in results:
            np.testing.assert_allclose(model.predict(rows), results["predict"], rtol=1e-9)


@each_file("format_*/estimators/*")
def test_an_estimator_is_proved(path):
    verdict = audit(load(path))
    assert verdict.status == "proved", str(verdict)


def test_an_estimator_keeps_the_rows_that_explain_measures_from():
    path = FORMAT_2 / "estimators" / "squared.safetensors"
    rows, results = recorded(path)
    contributions = load(path).explain(rows.head(3))
    np.testing.assert_allclose(contributions.sum(axis=1), results["response"][:3], rtol=1e-6)


@each_file("format_1/estimators/*")
def test_the_command_predicts_as_the_estimator_did(path, monoreg_cli):
    _, results = recorded(path)
    words = f"model_file={path}", f"input={FORMAT_1 / 'rows.csv'}", "output=scores.csv"
    assert monoreg_cli("predict", *words)[0] == 0
    predicted = pd.read_csv("scores.csv").prediction.head(len(results["response"]))
    np.testing.assert_allclose(predicted, results["response"], rtol=1e-9)


def test_the_command_reads_a_file_in_the_spelling_that_the_model_stored(monoreg_cli):
    model, rows = FORMAT_2 / "table" / "model.safetensors", FORMAT_2 / "export.csv"
    save(load(model), "again.safetensors")
    expected = pd.read_csv(FORMAT_2 / "scored.csv")
    for file in (model, "again.safetensors"):
        output = f"{Path(file).stem}.csv"
        status, _, errors = monoreg_cli(
            "predict", f"model_file={file}", f"input={rows}", f"output={output}"
        )
        assert status == 0, errors
        scored = pd.read_csv(output)
        pd.testing.assert_frame_equal(scored[expected.columns], expected, rtol=1e-9)


@each_file("format_*/networks/*")
def test_a_network_gives_the_outputs_that_it_did_and_can_be_saved_again(path, tmp_path):
    tensors = load_file(path.parents[1] / "outputs.safetensors")
    for network in loaded_and_saved_again(path, tmp_path):
        assert type(network).__name__ == path.stem
        outputs = network(tensors[f"{path.stem} input"])
        torch.testing.assert_close(outputs, tensors[f"{path.stem} output"])
    if path.stem not in UNCONSTRAINED:
        constraints, domain = (network.architecture[key] for key in ("constraints", "domain"))
        assert audit(network, {0: constraints}, domain).status == "proved"


@each_file("format_2/constrained/*")
def test_the_state_of_a_constrained_module_loads(path):
    tensors = load_file(FORMAT_2 / "outputs.safetensors")
    module, second = (dict(constrained_modules())[path.stem].eval() for _ in range(2))
    module.load_state_dict(load_file(path))
    second.load_state_dict(module.state_dict())
    for each in (module, second):
        outputs = each(tensors[f"{path.stem} input"])
        torch.testing.assert_close(outputs, tensors[f"{path.stem} output"])
    constraints = module.constraints
    if isinstance(constraints, Constraints):
        constraints = dict.fromkeys(range(outputs.shape[1]), constraints)
    assert audit(module, constraints, module.domain).status == "proved"


@pytest.mark.parametrize(
    ("release", "options"),
    [(FORMAT_1, {}), (FORMAT_2, {"weight": "auto", "every": 2})],
    ids=["format_1", "format_2"],
)
def test_the_state_of_a_regularized_module_loads(release, options):
    sampler = AdversarialSampler(Domain([0, 0], [1, 1]), pool=4)
    penalty = GradientPenalty(Constraints([0]), sampler)
    model = Regularized(torch.nn.Linear(2, 1), penalty, **options)
    state = load_file(release / "regularized_state.safetensors")
    model.load_state_dict(state)
    assert float(model.weight) == float(state["weight"])
    assert torch.equal(model.model.weight, state["model.weight"])
    assert torch.equal(sampler.pool, state["penalty.sampler.pool"])
    for batch in torch.rand(2, 8, 2):
        (model(batch).square().mean() + model.regularization(batch)).backward()
    assert model.model.weight.grad.isfinite().all()
