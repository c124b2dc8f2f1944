"""Damaged files, killed jobs and models that cannot be saved."""

import json
import os
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from joblib.externals.loky import get_reusable_executor
from safetensors.torch import load_file

from monoreg.models import load

QUICK = ("logger=none", "experiment.audit_seconds=0.1", "trainer.max_steps=3", "data.decreasing=[]")
TRAIN = ("train", "method=unconstrained", "data.increasing=[bmi]", "~experiment.review", *QUICK)
OWN = """
import os, signal
from torch import nn
from monoreg.experiments.running.job import Outcome

def plain(constraints, domain):
    return nn.Linear(len(domain), 1)

def run(job):
    if job.config.seed == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return Outcome(1.0, {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES")}, None)
"""


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    get_reusable_executor().shutdown()  # An earlier test's workers would keep their own path.


def records():
    return [json.loads(path.read_text()) for path in sorted(Path().glob("outputs/runs/*/run.json"))]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.safetensors", "run.json"])
def test_a_run_with_a_truncated_file_is_trained_again(monoreg_cli, name):
    monoreg_cli(*TRAIN)
    (path,) = Path("outputs/runs").glob(f"*/{name}")
    weights = load_file("outputs/model.safetensors")
    path.write_bytes(path.read_bytes()[:-40])
    status, _, err = monoreg_cli(*TRAIN)
    assert status == 0
    assert "damaged" in err
    assert list(path.parent.glob("model.safetensors.kept-*"))
    again = load_file("outputs/model.safetensors")
    assert all(again[key].equal(value) for key, value in weights.items())


def test_a_truncated_model_of_format_1_is_trained_again(monoreg_cli):
    released = Path(__file__).parents[2] / "released/format_1"
    shutil.copytree(released / "table", "table")
    shutil.copy(released / "rows.csv", ".")
    (path,) = Path("table/runs").glob("*/model.safetensors")
    path.write_bytes(path.read_bytes()[:-40])
    words = json.loads((released / "api.json").read_text())["commands"]["table"]
    assert monoreg_cli("compare", *words)[0] == 0
    assert load(path).positive_class_ == "yes"


def test_a_plain_module_keeps_its_results_and_its_weights(monoreg_cli, own_module):
    words = (*TRAIN, "model._target_=own_parts.plain", "~model.hidden")
    status, _, err = monoreg_cli(*words)
    (weights,) = Path("outputs/runs").glob("*/state_dict.safetensors")
    assert status == 0
    assert weights.name in err
    assert load_file(weights)["weight"].shape == (1, 10)
    assert pd.read_csv("outputs/results.csv").test.notna().all()
    written = weights.stat().st_mtime_ns
    assert monoreg_cli(*words)[0] == 0
    assert weights.stat().st_mtime_ns == written


def test_an_interpolated_key_counts_as_read(monoreg_cli):
    assert monoreg_cli(*TRAIN, "+width=3", "model.hidden=['${width}']")[0] == 0
    assert records()[0]["config"]["model"]["hidden"] == [3]


def test_a_search_goes_on_after_a_trial_diverges(monoreg_cli):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    search = ("hydra/sweeper=optuna", "hydra/sweeper/sampler=grid", "hydra.sweeper.n_jobs=1")
    storage = "hydra.sweeper.storage=sqlite:///study.db"
    status, _, err = monoreg_cli(*TRAIN, "-m", *search, storage, "trainer.lr=1e30,0.01,1e29")
    assert status == 1, err
    assert sorted(each["error"] is None for each in records()) == [False, False, True]
    assert "trainer.lr: 0.01" in Path("outputs/work/hydra/optimization_results.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plugin", "words"),
    [
        ("joblib", ["compare", "methods=[dln]", "seeds=2", "hydra/launcher=joblib"]),
        ("submitit", ["train", "-m", "seed=0,1", "hydra/launcher=submitit_local"]),
    ],
)
def test_a_sweep_goes_on_after_a_job_is_killed(monoreg_cli, own_module, monkeypatch, plugin, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    pytest.importorskip(f"hydra_plugins.hydra_{plugin}_launcher")
    own = ("data=digits", "experiment.run=own_parts.run", "logger=none")
    workers = ["hydra.launcher.n_jobs=2"] if plugin == "joblib" else []
    status, _, err = monoreg_cli(*words, *own, *workers)
    killed, finished = records()
    assert status == 1, err
    assert "killed" in killed["error"]
    assert (finished["error"], finished["validation"]) == (None, 1.0)
    assert finished["metrics"]["gpus"] == "3"  # each launcher's jobs see the command's GPUs
