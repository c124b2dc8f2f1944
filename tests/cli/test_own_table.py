from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monoreg.cli.main import main
from monoreg.data.io.formats import delimited
from monoreg.data.io.own import read_table
from monoreg.models import load

RNG = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "debt": RNG.normal(0, 2000, 300).round(2),
        "<script>$a_$": RNG.normal(size=300).round(2),
        "grade": RNG.choice(["A", "B", "C"], 300),
        "note": RNG.choice(["=1+1", "None", "fine"], 300),
    }
)
LOANS["status"] = np.where(LOANS.debt + RNG.normal(0, 1000, 300) > 0, "Charged Off", "Fully Paid")
TRAIN = [
    *(
        "train",
        "data=table",
        "data.target=status",
        "data.positive_class=Charged Off",
        "logger=none",
    ),
    *(
        "data.increasing=[debt,'<script>$a_$']",
        "data.ordered={grade:[A,B,C]}",
        "trainer.max_steps=40",
    ),
]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loans")
    LOANS.to_csv(folder / "loans.csv", index=False)
    assert main([*TRAIN, f"data.path={folder}/loans.csv", f"output_dir={folder}"]) == 0
    return folder


def predict(monoreg_cli, trained, source):
    return monoreg_cli(
        "predict", f"model_file={trained}/model.safetensors", f"input={source}", "output=out.csv"
    )


def test_the_report_has_what_a_reviewer_needs_and_names_stay_text(trained):
    page = (trained / "report.html").read_text()
    for part in (
        "proved",
        "Charged Off",
        "AUC",
        "log loss",
        "Calibration",
        "importance",
        "&lt;script&gt;",
    ):
        assert part in page
    assert "<script" not in page
    validation = (trained / "validation.html").read_text()
    assert all(part in validation for part in ("Gini", "GLM", "60 test"))
    assert "/validation.html" in page


def test_predict_adds_the_positive_class_probability(monoreg_cli, trained):
    assert predict(monoreg_cli, trained, trained / "loans.csv")[0] == 0
    written = pd.read_csv("out.csv", keep_default_na=False)
    expected = load(trained / "model.safetensors").predict_proba(LOANS)[:, 0]
    np.testing.assert_allclose(written.pop("prediction"), expected, atol=1e-12)
    pd.testing.assert_frame_equal(written, LOANS.replace("=1+1", "'=1+1"))


def test_other_ways_of_saving_give_the_same_output(monoreg_cli, trained, monkeypatch):
    predict(monoreg_cli, trained, trained / "loans.csv")
    clean = pd.read_csv("out.csv")
    monkeypatch.setattr(delimited, "_BLOCK", 3000)
    messy = LOANS.rename(columns={"debt": " DEBT"}).to_csv(index=False, sep=";", decimal=",")
    Path("messy.csv").write_text(f"Loans\n\n{messy}\n", encoding="utf-8-sig", newline="\r\n")
    LOANS.to_parquet("loans.parquet")
    for source in ("messy.csv", "loans.parquet"):
        predict(monoreg_cli, trained, source)
        pd.testing.assert_frame_equal(pd.read_csv("out.csv"), clean, atol=1e-12)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (LOANS.drop(columns="grade"), "'grade' is missing"),
        (LOANS.assign(debt=[*LOANS.debt[:-1], "lots"]), "'lots' in row 301"),
        (LOANS.assign(prediction=1), "'prediction' already"),
    ],
)
def test_a_failed_predict_leaves_the_old_output(monoreg_cli, trained, monkeypatch, frame, message):
    monkeypatch.setattr(delimited, "_BLOCK", 3000)
    frame.to_csv("bad.csv", index=False)
    Path("out.csv").write_text("old")
    status, _, err = predict(monoreg_cli, trained, "bad.csv")
    assert (status, Path("out.csv").read_text()) == (2, "old")
    assert message in err


def test_predict_does_not_write_over_its_input(monoreg_cli, trained):
    LOANS.to_csv("out.csv", index=False)
    assert predict(monoreg_cli, trained, "out.csv")[0] == 2
    assert "prediction" not in pd.read_csv("out.csv")


def test_columns_that_the_model_does_not_read_come_out_as_they_went_in(monoreg_cli, trained):
    others = {"account": ["12.345.678", "1.100", " 007"], "sum": ["-1,50", "NULL", "1e3"]}
    LOANS[:3].assign(**others).to_csv("a.csv", index=False, sep=";", decimal=",")
    assert predict(monoreg_cli, trained, "a.csv")[0] == 0
    written = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert written[list(others)].to_dict("list") == others
    LOANS[:2].assign(id=pd.array([2**53 + 1, None], "Int64"), share=np.float32(0.1)).to_parquet(
        "a.parquet"
    )
    assert predict(monoreg_cli, trained, "a.parquet")[0] == 0
    written = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert (written.id.tolist(), written.share[0]) == ([str(2**53 + 1), ""], "0.1")


def test_drift_is_judged_on_the_whole_file_and_told_once(monoreg_cli, trained, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 2000)
    for rows, warned in ((100, 0), (200, 1)):
        far = LOANS.debt.mask(LOANS.index < rows, 1e9 + LOANS.debt)
        LOANS.assign(debt=far, note=["new", "fine", "fine"] * 100).to_csv("a.csv", index=False)
        err = predict(monoreg_cli, trained, "a.csv")[2]
        assert err.count("Most of column 'debt' lies outside") == warned
        assert err.count("did not see") == 1


def test_the_exit_status_of_audit_gates_a_release(monoreg_cli, trained):
    source = f"input={trained}/loans.csv"
    status, out, _ = monoreg_cli("audit", f"model_file={trained}/model.safetensors", source)
    assert status == 0
    assert "Charged Off" in out
    backwards = ("data.increasing=[]", "data.decreasing=[debt]", "method=unconstrained")
    monoreg_cli(*TRAIN, f"data.path={trained}/loans.csv", *backwards)
    assert monoreg_cli("audit", "model_file=outputs/model.safetensors", source)[0] == 1
    Path("cut.safetensors").write_bytes((trained / "model.safetensors").read_bytes()[:-50])
    assert monoreg_cli("audit", "model_file=cut.safetensors")[0] == 2


@pytest.mark.slow
def test_a_run_is_named_for_its_cells_and_not_their_path(monoreg_cli):
    words = ("-m", "method=unconstrained", "experiment.audit_seconds=0.3")
    for path, rows, runs in (("a.csv", 300, 1), ("b.csv", 300, 1), ("a.csv", 299, 2)):
        LOANS[:rows].to_csv(path, index=False)
        monoreg_cli(*TRAIN, f"data.path={path}", *words)
        assert len(pd.read_csv("outputs/results.csv")) == runs


@pytest.mark.parametrize("name", ["out.tsv", "out.parquet"])
def test_predict_writes_a_row_for_each_row_that_it_read(monoreg_cli, trained, monkeypatch, name):
    monkeypatch.setattr(delimited, "_BLOCK", 8)  # some chunks then hold no data at all
    header, *lines = LOANS[:3].to_csv(index=False).splitlines()
    rows = [header, ",,,,", lines[0], "Total,,,,", lines[1], "(3 rows)", lines[2]]
    Path("a.csv").write_text("\n".join(rows))
    model = trained / "model.safetensors"
    words = f"model_file={model}", "input=a.csv", f"output={name}", "reasons=1"
    assert "6 rows to out." in monoreg_cli("predict", *words)[1]
    written = pd.read_csv(name, sep="\t") if name == "out.tsv" else pd.read_parquet(name)
    assert written.prediction[::2].isna().all()
    np.testing.assert_allclose(written.prediction[1::2], load(model).response(LOANS[:3]))


def test_a_file_of_empty_rows_gives_as_many_empty_predictions(monoreg_cli, trained):
    pd.DataFrame(index=[0, 1], columns=LOANS.columns).to_csv("a.csv", index=False)
    assert predict(monoreg_cli, trained, "a.csv")[0] == 0
    assert pd.read_csv("out.csv").prediction.isna().tolist() == [True, True]


def test_a_stream_gets_the_table_alone(monoreg_cli, trained):
    Path("log").write_text("earlier\n")
    words = f"model_file={trained}/model.safetensors", f"input={trained}/loans.csv"
    with Path("log").open("a") as log:
        _, out, err = monoreg_cli("predict", *words, f"output=/dev/fd/{log.fileno()}")
    lines = Path("log").read_text().splitlines()
    assert (out, "Wrote 300 rows" in err, lines[0], len(lines)) == ("", True, "earlier", 302)


def test_more_reasons_than_any_use_has_are_refused(monoreg_cli, trained):
    words = f"model_file={trained}/model.safetensors", f"input={trained}/loans.csv", "output=o.csv"
    assert "has 4 columns" in monoreg_cli("predict", *words, "reasons=100000000")[2]


def test_a_class_may_be_named_none(monoreg_cli):
    LOANS.replace("Fully Paid", "None").to_csv("a.csv", index=False)
    keys = {"positive_class": "Charged Off"}
    assert set(read_table("a.csv", "status", **keys).train.status) == {"Charged Off", "None"}
