"""`train` and `predict` on a folder of Parquet files that is not held in memory."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monoreg.data.io.own import read_table
from monoreg.models import MLP, MonotoneClassifier, MonotoneRegressor, load
from monoreg.training import Trainer

ROWS = 6000
STREAMED = ("data=table", "data.path=rows", "data.sample_rows=300", "data.increasing=[income]")
QUICK = ("logger=none", "experiment.audit_seconds=1")


def write_folder(frame, path):
    path.mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), 3)):
        frame.iloc[rows].to_parquet(path / f"part-{number}.parquet", row_group_size=700)


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    x = pd.DataFrame({"income": random.random(ROWS), "age": random.random(ROWS)})
    x["town"] = random.choice(["a", "b", "c"], ROWS)
    x.loc[4321, ["age", "town"]] = np.nan, "unseen"  # The sample has neither.
    y = 2 * x["income"] + (x["town"] == "b") + random.normal(0, 0.5, ROWS)
    return x.assign(y=y).sort_values("y", ignore_index=True)


@pytest.mark.slow
def test_a_streamed_run_scores_all_its_test_rows_and_predicts_a_folder(
    monoreg_cli, frame, tmp_path
):
    write_folder(frame, tmp_path / "rows")
    status, _, err = monoreg_cli("train", *STREAMED, "data.target=y", *QUICK)
    assert status == 0, err
    (record,) = Path("outputs/runs").glob("*/run.json")
    metrics = json.loads(record.read_text())["metrics"]
    model = load(record.with_name("model.safetensors"))
    table = read_table("rows", "y", sample_rows=300)
    test = pd.concat([table.test, *(piece.whole() for piece in table.more_rows("test"))])
    with pytest.warns(UserWarning, match="Column"):
        predicted = model.predict(frame)
    errors = (predicted - frame["y"])[test.index - 1]
    assert len(test) > 1000
    assert metrics["test"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert metrics["test"] < 0.52  # The noise is 0.5.
    assert metrics["status"] == "proved"

    predict = ("predict", "model_file=outputs/model.safetensors", "input=rows")
    assert monoreg_cli(*predict, "output=scored")[0] == 0
    scored = pd.read_parquet("scored")
    np.testing.assert_allclose(scored["prediction"], predicted)
    pd.testing.assert_series_equal(scored["y"], frame["y"])
    assert "has files in it" in monoreg_cli(*predict, "output=scored")[2]
    assert "would join it" in monoreg_cli(*predict, "output=rows/scored.parquet")[2]


def test_what_would_see_the_sample_alone_or_spoil_the_folder_is_refused(
    monoreg_cli, frame, tmp_path
):
    write_folder(frame, tmp_path / "rows")
    train = ("train", *STREAMED, "data.target=y", *QUICK)
    assert "BoostedTrees needs all its rows in memory" in monoreg_cli(*train, "method=lightgbm")[2]
    assert "output_dir lies inside" in monoreg_cli(*train, "output_dir=rows/out")[2]
    assert len(list(Path("rows").iterdir())) == 3


def fitted(table, kind, **options):
    estimator = kind(**table.estimator_arguments(), **options, random_state=0)
    return estimator.fit(*table.xy("train"), **table.fit_arguments())


@pytest.mark.filterwarnings("ignore:Column")
def test_streamed_counts_with_weights_have_the_right_total(frame, tmp_path):
    random = np.random.default_rng(1)
    frame = frame.assign(years=random.uniform(0.5, 2, ROWS), weight=random.integers(4, size=ROWS))
    frame["y"] = random.poisson(0.2 * frame["years"] * np.exp(frame["income"]))
    write_folder(frame, tmp_path / "rows")
    keys = {"loss": "poisson", "exposure": "years", "weight": "weight", "sample_rows": 300}
    table = read_table(tmp_path / "rows", "y", increasing=["income"], **keys)
    model = fitted(table, MonotoneRegressor, model=MLP, trainer=Trainer(max_steps=50))
    train = pd.concat([table.train, *(piece.whole() for piece in table.more_rows("train"))])
    predicted = model.predict(train.drop(columns=["y", "weight"]))
    assert train["weight"] @ predicted == pytest.approx(train["weight"] @ train["y"], rel=1e-4)


@pytest.mark.filterwarnings("ignore:Column")
def test_a_network_with_one_output_learns_streamed_classes_one_at_a_time(frame, tmp_path):
    classes = ["low", "mid", "high"]
    frame["y"] = pd.qcut(frame["y"], [0, 0.5, 0.8, 1], classes).astype(str)
    write_folder(frame, tmp_path / "rows")
    table = read_table(tmp_path / "rows", "y", classes=classes, sample_rows=1000)
    model = fitted(table, MonotoneClassifier, model=MLP, trainer=Trainer(max_steps=200))
    assert model.response(frame.drop(columns="y")).mean(0) == pytest.approx([0.5, 0.2], abs=0.03)
