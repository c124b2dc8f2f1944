"""Paired differences, swept keys, LaTeX and SVG, from stored runs that were never trained."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from scipy import stats

from monoreg.experiments.reporting.summary import RATES, sections
from monoreg.experiments.reporting.swept import sweeps
from monoreg.experiments.storing.record import Run
from monoreg.experiments.storing.store import Store


def run(method, seed, score, **settings):
    config = {"data": {}, "penalty": {"weight": 1e4}, "model": {"hidden": [8]}}
    for key, value in settings.items():
        section, name = key.split("__")
        config[section][name] = value
    overrides = [f"{key.replace('__', '.')}={value}" for key, value in settings.items()]
    labels = {"data": "a&b", "method": method, "seed": seed, "model": "mlp", "penalty": "none"}
    metrics = {"metric": "rmse", "test": score, "status": "unknown", "parameters": 1, "seconds": 1}
    metrics |= dict.fromkeys(RATES, 0.1)
    details = {"curves": [], "not_drawn": [], "worst": [], "verdict": ""}
    return Run("", "", labels, overrides, config, True, {}, 0, metrics, details).with_new_name()


def stored(*runs):
    store = Store(Path("outputs"))
    store.claim([])
    for each in runs:
        store.write(each)


def test_differences_are_paired_by_seed_and_exported(monoreg_cli):
    first, second = [10, 20, 30], [9, 18.5, 29.2]
    stored(*(run("min_max", seed, score) for seed, score in enumerate([*second, 99])))
    stored(*(run("zero", seed, score) for seed, score in enumerate(first)))
    status, out, _ = monoreg_cli("report", "baseline=zero")
    (row,) = pd.read_csv("outputs/report/differences.csv").itertuples()
    interval = stats.ttest_rel(second, first).confidence_interval()
    assert (status, row.method, row.seeds) == (0, "min_max", 3)
    assert (row.difference, row.low, row.high) == pytest.approx((-1.1, *interval))
    assert "-2.00 to -0.20" in out
    assert "-2.00 to -0.20" in Path("outputs/report.html").read_text()
    latex = Path("outputs/report/results.tex").read_text("ascii")
    assert r"zero & 3 & 20.00 $\pm$ 24.84" in latex
    assert r"min\_max & 3 & $-$1.10 & $-$2.00 to $-$0.20 \\" in latex
    assert r"\caption{a\&b" in latex
    assert ElementTree.parse("outputs/report/a-b-trade-off.svg").getroot().tag.endswith("svg")
    assert "Did you mean 'zero'" in monoreg_cli("report", "baseline=zer")[2]


def test_each_swept_key_gives_lines_along_its_values():
    runs = [run("dln", 0, 1), run("mixup", 0, 1, data__noise=2)]
    for hidden in ([8], [64]):
        runs += [run("mixup", 0, 1, penalty__weight=w, model__hidden=hidden) for w in (10, 2.5)]
    found = {sweep.key: sweep.lines for sweep in sweeps(sections(runs))}
    assert list(found) == ["penalty.weight", "model.hidden"]
    assert {label: [x for x, _ in line] for label, line in found["penalty.weight"].items()} == {
        "mixup model.hidden=[8]": [2.5, 10],
        "mixup model.hidden=[64]": [2.5, 10],
    }
    runs = [run("mixup", 0, 1, data__noise=noise) for noise in (2, 1)]
    assert [sweep.key for sweep in sweeps(sections(runs))] == ["data.noise"]


def test_old_figures_go_and_other_files_stay(monoreg_cli):
    stored(run("mixup", 0, 1, penalty__weight=1), run("mixup", 0, 2))
    monoreg_cli("report")
    assert len(list(Path("outputs/report").glob("*by-penalty-weight.svg"))) == 1
    Path("outputs/report/mine.svg").touch()
    next(Path("outputs/runs").glob("*/run.json")).unlink()
    monoreg_cli("report")
    assert [path.name for path in Path("outputs/report").glob("*.svg")] == ["mine.svg"]
    Path("outputs/report/results.tex").write_text("mine")
    assert "did not write it" in monoreg_cli("report")[2]
    assert Path("outputs/report/results.tex").read_text() == "mine"
