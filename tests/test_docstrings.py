"""Each public name is in the reference, and has an example in its docstring that runs."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

from monoreg.data import table

MODULES = ["monoreg", "monoreg.data", "monoreg.layers", "monoreg.models", "monoreg.training"]
PUBLIC = {"Table": table.Table, "split": table.split} | {
    name: getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
SLOW = {"export_onnx", "write_report"}


def test_the_reference_lists_each_public_name_once():
    pages = (Path(__file__).parents[1] / "docs/reference").glob("*.md")
    text = "".join(page.read_text() for page in pages)
    assert sorted(re.findall(r"^::: .*\.(\w+)$", text, re.MULTILINE)) == sorted(PUBLIC)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in PUBLIC]
)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    runner, output = doctest.DocTestRunner(optionflags=flags, verbose=False), []
    for test in doctest.DocTestFinder().find(PUBLIC[name], name):
        runner.run(test, out=output.append)
    assert runner.tries, "the docstring has no example"
    assert not runner.failures, "".join(output)
