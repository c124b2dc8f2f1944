"""No command replaces a file that it cannot show to be its own."""

import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from monoreg.experiments.storing.migrations.format_2 import unlisted_files
from monoreg.experiments.storing.written import WrittenFiles

RELEASED = Path(__file__).parents[2] / "released/format_2"
PAGE = """<!doctype html>\n<html lang="en">\n<title>monoreg report</title>\n</body>\n</html>"""


@pytest.fixture
def files(tmp_path):
    return WrittenFiles(tmp_path, tmp_path / "work")


@pytest.mark.parametrize(
    ("verb", "name"),
    [
        ("train", "results.csv"),
        ("train", "model.safetensors"),
        ("train", "validation.html"),
        ("train", "metrics.json"),
        ("compare", "report.html"),
    ],
)
def test_a_users_file_beside_another_tools_runs_stops_the_command(monoreg_cli, verb, name):
    Path("runs/Jan01_12-00-00_host").mkdir(parents=True)
    Path(name).write_text("mine")
    status, _, err = monoreg_cli(verb, "output_dir=.", "logger=none")
    assert (status, Path(name).read_text()) == (2, "mine")
    assert f"{name} exists" in err
    assert {path.name for path in Path().iterdir()} == {"runs", name}


def test_our_file_is_replaced_until_someone_edits_it(files):
    assert files.write("results.csv", b"first")
    assert files.write("results.csv", b"second")
    (files.root / "results.csv").write_bytes(b"second, with a note")
    with pytest.warns(UserWarning, match="changed since"):
        assert not files.write("results.csv", b"third")
    assert (files.root / "results.csv").read_bytes() == b"second, with a note"


def test_an_edited_figure_is_not_removed(files):
    for name in ("stale", "edited", "current"):
        files.write(f"report/{name}.svg", b"ours")
    (files.root / "report/edited.svg").write_bytes(b"retouched")
    files.remove_others("report", keep=["report/current.svg"])
    assert {path.stem for path in files.root.glob("report/*")} == {"edited", "current"}


def test_our_own_results_are_not_replaced_while_they_are_the_data(monoreg_cli, files):
    files.write("results.csv", b"x,y\n" + b"".join(b"%d,%d\n" % (i, i * i) for i in range(30)))
    words = "data=table", "data.path=results.csv", "data.target=y", "output_dir=."
    status, _, err = monoreg_cli("train", *words)
    assert status == 2
    assert "which a report in this output_dir replaces" in err


def test_a_folder_of_format_2_is_ours_but_for_what_was_edited(files):
    root = shutil.copytree(RELEASED / "diabetes", files.root, dirs_exist_ok=True)
    shutil.copy(next(root.glob("runs/*/model.safetensors")), root)
    (root / "report.html").write_text(PAGE)
    Figure().savefig(root / "report/diabetes-trade-off.svg")
    Figure().savefig(root / "report/mine.svg")
    pages = {"report.html", "report/diabetes-trade-off.svg"}
    tables = {"report/results.tex", "report/differences.csv"}
    assert set(unlisted_files(root)) == {"model.safetensors", "results.csv", *pages, *tables}

    results = root / "results.csv"
    results.write_text(results.read_text().replace("refuted", "ask Ann"))
    (root / "model.safetensors").write_bytes(b"fine-tuned")
    (root / "report/diabetes-trade-off.svg").write_text("<svg/>")
    assert set(unlisted_files(root)) == {"report.html", *tables}

    assert files.write("report.html", b"new")
    assert (files.work / "before-upgrade/report.html").read_text() == PAGE
