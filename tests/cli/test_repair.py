"""`monoreg repair` writes a proved file in the original's format, or none at all."""

import json
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from monoreg.models import MLP, MonotoneRegressor, load, save
from monoreg.training import Trainer

KEYS = "input=rows.csv", "increasing=[debt]"


@pytest.fixture
def table(monoreg_cli):
    random = np.random.default_rng(0)
    home = pd.Categorical(random.choice(["own", "rent"], 200))
    rows = pd.DataFrame({"debt": random.uniform(0, 9, 200).round(2), "home": home})
    rows.to_csv("rows.csv", index=False)
    return rows, rows.debt + 3 * np.sin(2 * rows.debt) + (rows.home == "rent")


def steps(model, rows):
    line = rows.iloc[np.zeros(300, int)].assign(debt=np.linspace(0, 9, 300))
    return np.diff(model.predict(line))


def save_lightgbm(rows, y):
    model = lightgbm.LGBMRegressor(n_estimators=5, verbose=-1, n_jobs=1).fit(rows, y)
    model.booster_.save_model("model.txt")
    return Path("model.txt").read_bytes()


def test_a_lightgbm_file(table, monoreg_cli):
    original = save_lightgbm(*table)
    status, out, _ = monoreg_cli("repair", "model_file=model.txt", *KEYS, "output=repaired.txt")
    assert status == 0 and "Repaired" in out
    assert Path("model.txt").read_bytes() == original
    assert steps(lightgbm.Booster(model_file="model.txt"), table[0]).min() < 0
    assert steps(lightgbm.Booster(model_file="repaired.txt"), table[0]).min() >= 0
    assert monoreg_cli("repair", "model_file=repaired.txt", *KEYS, "output=again.txt")[0] == 0
    assert Path("again.txt").read_bytes() == Path("repaired.txt").read_bytes()


@pytest.mark.parametrize(("source", "output"), [("m.json", "r.json"), ("m.json", "r.ubj")])
def test_an_xgboost_file(table, monoreg_cli, source, output):
    model = xgboost.XGBRegressor(n_estimators=4, enable_categorical=True, n_jobs=1)
    model.fit(*table).save_model(source)
    assert monoreg_cli("repair", f"model_file={source}", *KEYS, f"output={output}")[0] == 0
    model.load_model(output)
    assert steps(model, table[0]).min() > -1e-6
    if output == "r.json":
        attributes = [
            json.loads(Path(f).read_text())["learner"]["attributes"] for f in (source, output)
        ]
        assert attributes[0] == attributes[1]


@pytest.mark.slow
def test_a_file_of_ours_is_repaired_for_its_own_constraints(table, monoreg_cli):
    rows, _ = table
    model = MonotoneRegressor(
        increasing=["debt"], model=partial(MLP, hidden=[8]), trainer=Trainer(max_steps=60, lr=0.05)
    )
    save(model.fit(rows, (rows.debt - 3) ** 2), "model.safetensors")
    assert steps(model, rows).min() < 0
    words = "model_file=model.safetensors", "input=rows.csv", "output=repaired.safetensors"
    assert monoreg_cli("repair", *words)[0] == 0
    assert steps(load("repaired.safetensors"), rows).min() > -1e-9


@pytest.mark.parametrize("output", ["model.txt", "rows.csv"])
def test_an_input_is_never_replaced(table, monoreg_cli, output):
    save_lightgbm(*table)
    before = Path(output).read_bytes()
    status, _, errors = monoreg_cli("repair", "model_file=model.txt", *KEYS, f"output={output}")
    assert status == 2 and "would replace" in errors
    assert Path(output).read_bytes() == before


def test_nothing_is_written_without_a_proof(table, monoreg_cli):
    rows, y = table
    model = lightgbm.LGBMRegressor(n_estimators=5, linear_tree=True, verbose=-1, n_jobs=1)
    model.fit(rows, y).booster_.save_model("model.txt")
    status, _, errors = monoreg_cli("repair", "model_file=model.txt", *KEYS, "output=repaired.txt")
    assert status == 2 and "linear leaves" in errors
    assert not Path("repaired.txt").exists()
