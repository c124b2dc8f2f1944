"""Every example in the manual runs, page by page, in an empty folder."""

import importlib.util
import os
import re
import shlex
import subprocess
from pathlib import Path

import jupytext
import numpy as np
import pandas as pd
import pytest
from manual_data import write_stand_ins

from monoreg.data.datasets import benchmarks
from monoreg.data.datasets.sources import Source
from monoreg.data.table import Table, split
from monoreg.experiments.studies import tabular

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES_WITH_EXAMPLES = [page for page in PAGES if "\n```" in page.read_text()]
BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def stand_in(increasing, decreasing, ordered=None, **_):
    """A small table with the constrained columns of a benchmark set whose files are not here."""
    rng = np.random.default_rng(0)
    names = [*increasing, *decreasing, *"abcdefghi", "y"]
    frame = pd.DataFrame(rng.random((60, len(names))), columns=names)
    frame = frame.assign(
        **{name: np.resize(levels, 60) for name, levels in (ordered or {}).items()}
    )
    return Table(
        *split(frame, 0.2, 0.2, 0), "y", "regression", increasing, decreasing, ordered or {}
    )


def shortened(words):
    """The same command: one seed, two steps, few features. tests/images runs the image ones."""
    if words[0] not in ("train", "compare"):
        return words
    if any(word.startswith(("experiment=vae", "experiment=group_cnn")) for word in words):
        return [*words, "--show"]
    quick = ["trainer.max_steps=2", "experiment.audit_seconds=0.1", "logger=none"]
    if "experiment=shift" in words:
        quick.append("data.features=10,25")
    return [*words, *quick, *(["seeds=1"] if words[0] == "compare" else [])]


def commands(script):
    for line in script.replace("\\\n", "").splitlines():
        words = shlex.split(os.path.expandvars(line), comments=True)
        if words[:1] == ["gzip"]:
            subprocess.run(line, shell=True, check=True)
        elif "monoreg" in words:  # tests/training starts it under torchrun
            yield words[words.index("monoreg") + 1 :]


@pytest.mark.slow
@each_of(PAGES_WITH_EXAMPLES)
def test_examples_run(page, monoreg_cli, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(tabular, "MOST_CURVES", 1)  # each takes longer to draw than a run
    for name in ("standard", "adult", "loan_amount", "blog_monteiro"):
        monkeypatch.setattr(benchmarks, name, stand_in)
    write_stand_ins(tmp_path / "data")
    monkeypatch.setenv("MONOREG_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(Source, "_check", lambda *_: None)
    namespace = {"__name__": "manual"}
    for language, title, code in BLOCK.findall(page.read_text()):
        if title:
            Path(title).parent.mkdir(parents=True, exist_ok=True)
            Path(title).write_text(code)
        elif language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif language == "sh":
            for words in commands(code):
                status, _, err = monoreg_cli(*shortened(words))
                if "hydra/sweeper=optuna" in words and not importlib.util.find_spec("optuna"):
                    assert "'.[optuna]'" in err
                else:
                    assert status == 0, (words, err)


def test_the_notebook_is_made_from_its_page():
    page = ROOT / "docs/tutorials/soft-and-hard.md"
    in_page, in_notebook = (
        [(cell.cell_type, cell.source) for cell in jupytext.read(path).cells]
        for path in (page, page.with_suffix(".ipynb"))
    )
    assert in_page == in_notebook, "run `make notebook`"


@each_of([*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ]
