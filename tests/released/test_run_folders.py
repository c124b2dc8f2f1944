"""A command finds the runs that an earlier release finished, and trains none of them again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.datasets import load_diabetes

from monoreg.models import load

FORMAT_1, FORMAT_2 = (Path(__file__).parent / name for name in ("format_1", "format_2"))
COMMANDS = {
    FORMAT_1: {
        name: ["compare", *words]
        for name, words in json.loads((FORMAT_1 / "api.json").read_text())["commands"].items()
    },
    FORMAT_2: json.loads((FORMAT_2 / "commands.json").read_text()),
}


def stored_runs(folder):
    """The files of each run. Pages are left out, as a command writes a missing one again."""
    paths = [path for path in folder.glob("runs/*/*") if path.suffix != ".html"]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["diabetes", "table"])
@pytest.mark.parametrize("release", COMMANDS, ids=lambda release: release.name)
def test_the_command_that_wrote_a_run_folder_trains_nothing_again(release, name, monoreg_cli):
    ltg = load_diabetes(as_frame=True, scaled=False).data["s5"]
    if name == "diabetes" and not ltg.equals(ltg.round(4)):
        pytest.skip("this scikit-learn has other last digits in the table than the runs had")
    shutil.copytree(release / name, name)
    for table in release.glob("*.csv"):
        shutil.copy(table, ".")

    status, _, errors = monoreg_cli(*COMMANDS[release][name])

    assert status == 0, errors
    assert stored_runs(Path(name)) == stored_runs(release / name)
    expected = pd.read_csv(release / name / "results.csv")
    pd.testing.assert_frame_equal(pd.read_csv(f"{name}/results.csv")[expected.columns], expected)


@pytest.mark.parametrize("release", COMMANDS, ids=lambda release: release.name)
def test_the_model_of_each_run_scores_rows(release):
    diabetes = load_diabetes(as_frame=True, scaled=False).data.head(5).to_numpy()
    paths = sorted(release.glob("diabetes/runs/*/model.safetensors"))
    assert paths
    for path in paths:
        assert pd.Series(load(path).predict(diabetes)).between(0, 400).all()
