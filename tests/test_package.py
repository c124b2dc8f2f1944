import ast
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = {
    path: ".".join(["monoreg", *path.relative_to(ROOT).with_suffix("").parts]).replace(
        "monoreg.monoreg", "monoreg"
    )
    for folder in ("monoreg", "models", "conf")
    for path in (ROOT / folder).rglob("*.py")
    if path.resolve() == path
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def tier(name):
    if name.startswith(
        ("monoreg.experiments", "monoreg.cli", "monoreg.__main__", "hydra", "omegaconf", "wandb")
    ):
        return 2
    return 1 if name.startswith("monoreg.models") else 0


def test_imports_go_from_experiments_to_models_to_parts():
    wrong = [
        (module, name)
        for path, module in SOURCES.items()
        for name in imported(path)
        if tier(name) > tier(module) or name.startswith((".", "models.", "conf."))
    ]
    assert len(SOURCES) > 20
    assert not wrong


def test_importing_monoreg_loads_nothing_heavy():
    code = "import sys; from monoreg import *; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {
        "hydra",
        "wandb",
        "numba",
        "pandas",
        "sklearn",
        "scipy",
        "matplotlib",
        "monoreg.models",
    }
    assert not heavy.intersection(loaded.stdout.split())


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {module.rpartition(".")[0] for module in SOURCES.values()}


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "monoreg", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compare" in done.stdout
    assert "torch" not in [line.split("|")[-1].strip() for line in done.stderr.splitlines()]
