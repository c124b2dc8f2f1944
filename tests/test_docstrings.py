"""Each public name has an example in its docstring, and the example runs."""

import doctest
import importlib

import pytest

from monoreg.data import table

MODULES = ["monoreg", "monoreg.data", "monoreg.layers", "monoreg.models", "monoreg.training"]
PUBLIC = {"Table": table.Table, "split": table.split} | {
    name: getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
SLOW = {"export_onnx", "write_report"}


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
