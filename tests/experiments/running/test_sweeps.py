import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

QUICK = (
    "logger=none",
    "experiment.audit_seconds=0.3",
    "data.increasing=[bmi]",
    "data.decreasing=[]",
)
SWEEP = ("compare", "methods=[unconstrained,mixup]", "seeds=2", "trainer.epochs=60", *QUICK)


def table(folder):
    return pd.read_csv(Path(folder, "results.csv")).drop(columns=["seconds", "status"])


def stop_midway(folder, number):
    """Start the sweep, and signal it once a run is stored and a later one has a checkpoint."""
    words = [*SWEEP, f"output_dir={folder}", "trainer.checkpoint_seconds=0"]
    with subprocess.Popen(
        [sys.executable, "-m", "monoreg", *words],
        stderr=subprocess.PIPE,
        text=True,
        # A test run in a shell's background would hand down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        while not list(Path(folder).glob("work/*mixup*/checkpoint.pt")):
            assert child.poll() is None
            time.sleep(0.01)
        child.send_signal(number)
        return child.communicate()[1], child.returncode


@pytest.mark.slow
def test_a_killed_sweep_and_a_parallel_one_give_the_table_of_one_left_alone(monoreg_cli):
    monoreg_cli(*SWEEP, "output_dir=alone")

    stop_midway("killed", signal.SIGKILL)
    stored = {path: path.stat().st_mtime_ns for path in Path("killed").glob("runs/*/run.json")}
    assert 2 <= len(stored) < 4
    assert monoreg_cli(*SWEEP, "output_dir=killed")[0] == 0
    assert stored == {path: path.stat().st_mtime_ns for path in stored}
    pd.testing.assert_frame_equal(table("killed"), table("alone"), check_exact=True)

    monoreg_cli(*SWEEP, "output_dir=parallel", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    pd.testing.assert_frame_equal(table("parallel"), table("alone"))


@pytest.mark.slow
def test_ctrl_c_leaves_a_partial_report(tmp_path):
    err, status = stop_midway(tmp_path, signal.SIGINT)
    assert status == 130
    assert "Traceback" not in err
    assert 2 <= len(table(tmp_path)) < 4
    assert "unconstrained" in (tmp_path / "report.html").read_text()


def test_one_failed_run_does_not_sink_the_sweep(monoreg_cli):
    words = (
        "train",
        "-m",
        "method=unconstrained",
        "trainer.lr=1e30,0.01",
        "trainer.epochs=5",
        *QUICK,
    )
    status, out, _ = monoreg_cli(*words)
    rows = table("outputs")
    (failed,) = rows[rows.error.notna()].itertuples()
    assert status == 1
    assert "loss became" in failed.error
    assert rows.test.notna().sum() == 1
    assert failed.run in out
    assert failed.run in Path("outputs/report.html").read_text()


def test_a_sampler_from_outside_the_package(monoreg_cli, tmp_path, monkeypatch):
    (tmp_path / "own_sampler.py").write_text(
        "calls = []\n"
        "from monoreg import Sampler\n"
        "class Centre(Sampler):\n"
        "    def forward(self, x):\n"
        "        calls.append(self.n)\n"
        "        return ((self.domain.low + self.domain.high) / 2).to(x)[None]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine/method").mkdir(parents=True)
    (tmp_path / "mine/method/centre.yaml").write_text(
        "# @package _global_\n"
        "defaults: [override /penalty: mixup]\n"
        "penalty: {sampler: {_target_: own_sampler.Centre, n: 7}}\n"
    )
    words = (
        "compare",
        "--config-dir",
        "mine",
        "methods=[centre]",
        "seeds=1",
        "trainer.max_steps=5",
    )
    assert monoreg_cli(*words, *QUICK)[0] == 0
    assert table("outputs").method.tolist() == ["centre"]
    assert sys.modules["own_sampler"].calls.count(7) >= 5


def test_a_missing_launcher_says_what_to_install(monoreg_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "hydra_plugins.hydra_submitit_launcher", None)
    status, _, err = monoreg_cli("compare", "hydra/launcher=submitit_slurm")
    assert status == 2
    assert "'.[submitit]'" in err


@pytest.mark.slow
@pytest.mark.parametrize(("change", "message"), [('"format": 4', "newer monoreg"), ("", "damaged")])
def test_an_unreadable_record_is_named(monoreg_cli, change, message):
    monoreg_cli("train", "-m", "method=unconstrained", "trainer.max_steps=1", *QUICK)
    (record,) = Path("outputs").glob("runs/*/run.json")
    record.write_text(record.read_text().replace('"format": 3', change))
    status, _, err = monoreg_cli("report")
    assert status == 2
    assert message in err


def test_runs_of_format_1_still_make_their_report(monoreg_cli):
    """Never regenerate these files: users hold folders like them."""
    kept = Path(__file__).parent / "format_1"
    shutil.copytree(kept / "runs", "outputs/runs")
    assert monoreg_cli("report")[0] == 0
    expected = pd.read_csv(kept / "results.csv")
    pd.testing.assert_frame_equal(pd.read_csv("outputs/results.csv")[expected.columns], expected)
