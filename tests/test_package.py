import ast
import graphlib
import subprocess
import sys
import tomllib
from collections import Counter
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

# Each imports only from those before it.
_ORDER = """errors arguments atomic torch_private spec probing layers constrained graph schema
    encoding data ir frontends penalties checks backends training repairing public reporting
    models.assembled models.fitting models.explain models.neural models.lattice models.steered
    models.trees models.additive models.vision models.estimators models.persistence models.report
    models experiments cli __main__"""
ORDER = _ORDER.split()
RUN_LIBRARIES = ("hydra", "omegaconf", "wandb")


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def folder(name):
    """The entry of ORDER that holds a module or a name. `monoreg.audit` is in "public"."""
    rest = name.removeprefix("monoreg.") + "."
    holders = [each for each in ORDER if rest.startswith(f"{each}.")]
    return max(holders, key=len, default="public")


def test_imports_run_one_way():
    wrong = [
        (module, name)
        for path, module in SOURCES.items()
        for name in imported(path)
        if name.startswith((".", "models.", "conf."))
        or (name.startswith("monoreg.") and ORDER.index(folder(name)) > ORDER.index(folder(module)))
        or (name.startswith(RUN_LIBRARIES) and folder(module) not in ("experiments", "cli"))
    ]
    assert not wrong


def test_no_files_import_each_other_in_a_circle():
    """Imports inside functions, and those that only the type checker reads, count too."""
    modules = {module.removesuffix(".__init__"): path for path, module in SOURCES.items()}

    def defining_module(name):
        while name and name not in modules:
            name = name.rpartition(".")[0]
        return name

    needs = {
        module: {defining_module(name) for name in imported(path)} - {"", module}
        for module, path in modules.items()
    }
    graphlib.TopologicalSorter(needs).prepare()  # Its CycleError names the files.


def test_every_folder_has_a_place_in_the_order_and_about_a_dozen_files():
    packages = Counter(module.rpartition(".")[0] for module in SOURCES.values())
    assert {name for name in packages if folder(name) == "public"} == {"monoreg", "monoreg.conf"}
    assert {name for name in packages if folder(name) == "models"} == {"monoreg.models"}
    assert max(packages.values()) <= 14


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
