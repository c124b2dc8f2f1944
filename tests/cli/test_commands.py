import inspect
import json
import re
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_module

from monoreg.experiments.reporting.charts import wrong_steps
from monoreg.experiments.reporting.summary import Group
from monoreg.experiments.running.job import build
from monoreg.experiments.running.preparing import prepare
from monoreg.experiments.storing.record import Run
from monoreg.experiments.studies import supervised
from monoreg.models import AutoLatticeNetwork, SteeredEnsemble

METHODS = sorted((Path(__file__).parents[2] / "conf/method").glob("*.yaml"))
QUICK = ("trainer.max_steps=10", "logger=none", "experiment.audit_seconds=0.3")
COLUMNS = """data method seed metric validation test rho_random rho_train rho_test status parameters
    seconds model penalty overrides run error best_step"""


def results():
    return pd.read_csv("outputs/results.csv")


def test_compare_sets_soft_beside_hard(monoreg_cli):
    status, out, _ = monoreg_cli("compare", "seeds=2", *QUICK)
    rows = results()
    assert status == 0
    assert list(rows) == COLUMNS.split()
    assert (
        rows.method.tolist()
        == np.repeat(["unconstrained", "random", "train", "mixup", "dln"], 2).tolist()
    )
    assert (rows.query("method == 'dln'").filter(like="rho") == 0).all(axis=None)
    assert set(rows.best_step) == {10}
    assert set(rows.query("method == 'dln'").status) == {"proved"}
    assert set(rows.query("method == 'unconstrained'").status) == {"refuted"}
    assert re.search(r"^dln +2 +[\d.]+ ± [\d.]+ +0 +0 +0 +proved", out, re.MULTILINE)
    assert "Worst counterexamples\n  unconstrained, seed" in out
    page = Path("outputs/report.html").read_text()
    assert page.count('src="data:image/svg') == page.count("src=") == 6  # trade-off, five features
    assert "href" not in page

    Path("outputs/report.html").unlink()
    assert monoreg_cli("report", "output_dir=outputs")[1] == out
    assert Path("outputs/report.html").read_text() == page


@pytest.mark.slow
def test_an_override_reaches_each_method_that_has_the_key(monoreg_cli):
    monoreg_cli(
        "compare", "methods=[unconstrained,train]", "seeds=1", "penalty.weight=1,10", *QUICK
    )
    weights = results().overrides.str.extract(r"weight=(\d+)")[0].fillna("none")
    assert list(zip(results().method, weights, strict=True)) == [
        ("unconstrained", "none"),
        ("train", "1"),
        ("train", "10"),
    ]


@pytest.mark.slow
def test_a_run_never_overwrites_another(monoreg_cli):
    monoreg_cli("train", "method=train", *QUICK)
    first = Path("outputs/model.safetensors").read_bytes()
    monoreg_cli("train", "method=train", "trainer.lr=0.1", *QUICK)
    kept = [path.read_bytes() for path in Path("outputs/runs").glob("*/model.safetensors")]
    assert len(results()) == 2
    assert sorted(kept) == sorted([first, Path("outputs/model.safetensors").read_bytes()])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train data=compass", "Did you mean 'compas'"),
        ("train trainer.epoch=3", "Did you mean 'trainer.epochs'"),
        ("train trainer.min_steps=many", "trainer.min_steps takes a value such as"),
        ("train trainer.epochs=0", "trainer.epochs is 0"),
        ("train epochs", "Write key=value"),
        ("train seed=-1", "seed is -1"),
        ("train seed=0,1", "Add -m"),
        ("train seeds=5", "compare"),
        ("train +model.colour=red", "colour"),
        ("train +loss=poisson", "Nothing reads the setting 'loss'"),
        ("compare baseline=mixpu", "Unknown baseline 'mixpu'"),
        ("compare +lr=0.1", "Did you mean 'trainer.lr'"),
        ("train -m ++experiment.beta=1,2", "Nothing reads the setting 'experiment.beta'"),
        ("train experiment=vae +experiment.audit_seconds=1", "Nothing reads"),
        ("train logger=none +logger.mode=online", "'mode'"),
        ("train -m trainer.epochs=1,0", "trainer.epochs is 0"),
        ("train data.increasing=bmi", "'data.increasing=[bmi]'"),
        ("train data.increasing=[bmx]", "Unknown feature 'bmx'. Did you mean 'bmi'"),
        ("compare data.decreasing=[bmi]", "both increasing and decreasing"),
        ("compare methods=[mixpu]", "Did you mean 'mixup'"),
        ("compare methods=[dln,unconstrained] penalty.weight=10", "None of dln, unconstrained has"),
        ("compare seeds=0", "seeds is 0"),
        ("compare data=compas", "train_compas.csv is missing"),
        ("train data=table", "data.path"),
        ("train method=unconstrained trainer.lr=1e30 logger=none", "loss became"),
        ("report output_dir=nowhere", "nowhere. Give the output_dir"),
        ("predict input=a.csv", "needs model_file="),
        ("audit model=a", "Did you mean 'model_file'"),
    ],
)
def test_bad_input_exits_2_with_the_cause(monoreg_cli, monkeypatch, tmp_path, words, message):
    monkeypatch.setenv("MONOREG_DATA", str(tmp_path))
    status, _, err = monoreg_cli(*words.split())
    assert status == 2
    assert message in err
    assert "Traceback" not in err
    assert not list(tmp_path.glob("outputs/runs/*"))


@pytest.mark.parametrize("verb", ["train", "compare", "report", "predict", "audit"])
def test_help_has_an_example(monoreg_cli, capsys, verb):
    with pytest.raises(SystemExit, match="0"):
        monoreg_cli(verb, "--help")
    assert f"\n  monoreg {verb} " in capsys.readouterr().out


def test_intervals_are_students():
    runs = [Run("", "", {}, [], {}, True, metrics={"test": value}) for value in (1, 2, 3)]
    assert Group("", runs).interval("test") == pytest.approx((2, 4.30265 / 3**0.5), rel=1e-5)


def test_wrong_way_stretches_follow_the_direction():
    curve = {"y": [[0, 1, 1 - 1e-9, 0.5]]}
    assert wrong_steps({**curve, "direction": 1}).tolist() == [[False, False, True]]
    assert wrong_steps({**curve, "direction": -1}).tolist() == [[True, False, False]]
    valley = {"y": [[3, 4, 1, 2, 1.5]], "direction": 0, "shape": "valley"}
    assert wrong_steps(valley).tolist() == [[True, False, False, True]]


def wandb_records(path):
    """Decode wandb's private log format: chunks with a 7-byte header, in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) < 7:
            at += left
        _, length, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


@pytest.mark.slow
def test_wandb_gets_config_losses_rates_and_the_table(monoreg_cli):
    monoreg_cli("train", "method=mixup", "trainer.max_steps=20", "experiment.audit_seconds=0.3")
    records = [
        record
        for path in Path("outputs/wandb").glob("offline*/*.wandb")
        for record in wandb_records(path)
    ]
    config = {
        item.key: json.loads(item.value_json) for r in records for item in r.run.config.update
    }
    logged = {
        item.key or ".".join(item.nested_key): json.loads(item.value_json)
        for record in records
        for item in record.history.item
    }
    assert config["penalty"]["weight"] == 1e4
    assert {"train/loss", "train/omega", "validation/loss", "validation/violation"} <= set(logged)
    for rate in ("rho_random", "rho_train", "rho_test"):
        assert logged[rate] == pytest.approx(results()[rate][0])
    (table,) = Path("outputs/wandb").glob("offline*/files/media/table/results*.json")
    assert json.loads(table.read_text())["columns"] == COLUMNS.split()


@pytest.mark.parametrize(
    ("method", "kind"), [("dln", AutoLatticeNetwork), ("default", SteeredEnsemble)]
)
def test_a_method_has_the_defaults_of_its_class(method, kind):
    with initialize_config_module("monoreg.conf", version_base="1.3"):
        config = compose("config", [f"method={method}"])
    defaults = inspect.signature(kind).parameters
    assert build(config.trainer) == kind.trainer
    assert all(defaults[k].default == v for k, v in build(config.model).keywords.items())


@pytest.mark.parametrize(
    ("words", "model"),
    [
        ("data=table", "SteeredEnsemble"),
        ("data=table method=blend", "Blend"),
        ("data=compas", "AutoLatticeNetwork"),
    ],
)
def test_the_model_that_train_chooses(monoreg_cli, words, model):
    assert (
        f"_target_: monoreg.models.{model}\n" in monoreg_cli("train", "--show", *words.split())[1]
    )


@pytest.mark.parametrize("path", METHODS, ids=lambda path: path.stem)
def test_every_method_passes_the_checks_before_training(path):
    with initialize_config_module("monoreg.conf", version_base="1.3"):
        config = compose("config", [f"method={path.stem}"], return_hydra_config=True)
    run, table = prepare(config, config.hydra, command="test")
    supervised.check(config, table)
    assert run.labels["method"] == path.stem
