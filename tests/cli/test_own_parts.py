"""The commands with a module, a backbone or an optimiser of the user's."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

QUICK = ("trainer.max_steps=3", "logger=none", "experiment.audit_seconds=0.1")
ONE_CURVE = ("data.increasing=[bmi]", "data.decreasing=[]", "~experiment.review")
SOURCE = """
from torch import nn
def backbone(width):
    return nn.Sequential(nn.LazyLinear(width), nn.{}())
"""


@pytest.fixture
def own_backbone(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # the command adds its current folder
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine/backbone").mkdir(parents=True)
    (tmp_path / "mine/backbone/own.yaml").write_text("_target_: own_net.backbone\nwidth: 3\n")

    def write(activation):
        (tmp_path / "own_net.py").write_text(SOURCE.format(activation))
        sys.modules.pop("own_net", None)

    write("Tanh")
    yield write
    sys.modules.pop("own_net", None)


def results():
    return pd.read_csv("outputs/results.csv")


@pytest.mark.slow
def test_changed_code_is_trained_again_and_the_same_code_is_not(monoreg_cli, own_backbone):
    words = "train", "--config-dir", "mine", "backbone=own", *QUICK, *ONE_CURVE
    for activation in ("Tanh", "Sigmoid", "Tanh"):
        own_backbone(activation)
        status, _, err = monoreg_cli(*words)
        assert status == 0, err
    assert results().test.nunique() == len(results()) == 2
    assert set(results().status) == {"proved"}
    assert ", earlier)" in Path("outputs/report.html").read_text("utf-8")
    record = json.loads(next(Path("outputs").glob("runs/*/run.json")).read_text())
    assert (record["format"], list(record["code"])) == (3, ["own_net"])
    assert record["versions"]["numpy"] == np.__version__


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("methods=[mixup,dln] backbone=own", "With method dln: "),
        ("backbone=own +backbone.depth=2", "unexpected keyword argument 'depth'"),
        ("methods=[mixup] model._target_=own_net.backbone ~model.hidden", "goes under backbone"),
        ("data=table data.path=/dev/null data.target=y hydra/launcher=joblib", "read only once"),
        ("backbone=owm", "Did you mean 'own'"),
        ("metric=auc", "Unknown metric 'auc'. Choose from 'rmse', 'mae'"),
        ("trainer.optimizer.momentum=0.9", "has settings but no class"),
        ("methods=[mixup,default] trainer.optimizer=sgd", "brings its own optimiser"),
    ],
)
def test_nothing_trains_if_one_method_cannot(monoreg_cli, own_backbone, words, message):
    status, _, err = monoreg_cli("compare", "--config-dir", "mine", *words.split(), *QUICK)
    assert status == 2
    assert message in err
    assert not list(Path("outputs").glob("runs/*"))


@pytest.mark.slow
def test_each_way_to_name_an_optimizer_gives_the_same_run(monoreg_cli):
    words = "train", "method=unconstrained", *QUICK, *ONE_CURVE
    monoreg_cli(*words, "trainer.optimizer=sgd", "trainer.lr=0.1")
    monoreg_cli(*words, "trainer.optimizer._target_=torch.optim.SGD", "+trainer.optimizer.lr=0.1")
    monoreg_cli(*words, "trainer.lr=0.1")
    assert sorted(results().test.value_counts()) == [1, 2]


@pytest.mark.slow
def test_own_classes_are_ranked_by_log_loss_and_any_score_can_lead(monoreg_cli):
    random = np.random.default_rng(0)
    late = np.arange(500) % 5 == 0
    pd.DataFrame({"debt": random.random(500), "paid_late": late, "late": late * 1}).to_csv(
        "loans.csv", index=False
    )
    table = "data=table", "data.path=loans.csv", "data.target=late", "data.increasing=[debt]"
    words = "compare", *table, "methods=[constrained,positive_mlp]", "seeds=1", *QUICK

    _, out, err = monoreg_cli(*words)
    first = results()
    assert "'paid_late' gives the target away" in err
    assert (first.metric == "log_loss").all()
    assert first.test.equals(first.test_log_loss)
    entropy = -(0.2 * np.log(0.2) + 0.8 * np.log(0.8))
    (constant,) = (line.split() for line in out.splitlines() if line.startswith("constant"))
    assert list(map(float, constant[1:])) == pytest.approx([entropy, 0.5, 80], abs=1e-3)
    assert not list(Path("outputs/report").glob("*trade-off*"))  # every rate is 0
    assert ">debt</text>" in Path("outputs/report/table-curves-debt.svg").read_text("utf-8")

    assert monoreg_cli(*words, "metric=auc")[0] == 0
    assert results().test.equals(first.test_auc)
    assert results().seconds.equals(first.seconds)  # nothing was trained again


@pytest.mark.slow
def test_repaired_is_mixup_and_then_a_proof(monoreg_cli):
    words = "methods=[mixup,repaired]", "seeds=1", "model.hidden=[4]", "penalty.weight=0"
    status, _, err = monoreg_cli("compare", *words, *QUICK, "experiment.audit_seconds=5")
    assert status == 0, err
    assert results().status.tolist() == ["refuted", "proved"]
    assert results().rho_random.tolist()[1] == 0
    (path,) = Path("outputs/runs").glob("*repaired*/model.safetensors")
    assert monoreg_cli("audit", f"model_file={path}")[0] == 0
