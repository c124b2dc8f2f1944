"""What a run's result depends on beside its config and data: the user's code, and the libraries."""

import ast
import importlib.metadata
import importlib.util
import platform
import site
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from monoreg import __version__
from monoreg.experiments.storing.record import checksum, digest

_LIBRARIES = ("torch", "numpy", "pandas", "scikit-learn", "hydra-core", "lightgbm")
# Their versions are recorded. An upgrade of one does not make a finished run a different run.
_OUR_PACKAGES = ("monoreg", "torch", "numpy", "pandas", "sklearn", "hydra", "omegaconf")
_GIT_SECONDS = 10


def named_code(node: Any) -> Iterator[str]:
    """The dotted paths of the classes and functions that a config has Hydra import."""
    if isinstance(node, list):
        for each in node:
            yield from named_code(each)
    elif isinstance(node, dict):
        keys = ["_target_", "run", "review"] if "run" in node else ["_target_"]
        if str(node.get("_target_")).startswith("hydra.utils.get_"):
            keys.append("path")
        yield from (node[key] for key in keys if isinstance(node.get(key), str))
        yield from named_code(list(node.values()))


def code_digests(names: Iterable[str]) -> dict[str, str]:
    """A digest of the module of each dotted name, and of the user's modules that those import.

    Comments and layout do not count. An installed package counts only if it is named, and then as
    a whole.
    """
    digests: dict[str, str] = {}
    pending = [(name, True) for name in names]
    while pending:
        name, is_named = pending.pop()
        for spec in _specs_along(name):
            if spec.name in digests or not spec.has_location:
                continue
            path = Path(str(spec.origin))
            if _is_installed(path):
                if is_named:
                    digests[spec.name] = _package_digest(spec)
                break
            try:
                tree = ast.parse(path.read_bytes())
            except (SyntaxError, ValueError):  # compiled, or broken and imported only in some case
                digests[spec.name] = digest(checksum(path.read_bytes()))
                continue
            digests[spec.name] = digest(ast.unparse(tree))
            pending += [(imported, False) for imported in _imports(tree, spec.parent or "")]
    return dict(sorted(digests.items()))


def versions() -> dict[str, str]:
    """Of Python, of monoreg, and of each library that bears on a result and is installed."""
    found = {"python": platform.python_version(), "monoreg": __version__}
    for library in _LIBRARIES:
        with suppress(importlib.metadata.PackageNotFoundError):
            found[library] = importlib.metadata.version(library)
    return found


def git_state(modules: Iterable[str]) -> dict[str, Any] | None:
    """The state of the repository that holds the user's modules, or else the current folder."""
    paths = (Path(str(spec.origin)) for name in modules for spec in _specs_along(name))
    folders = [path.parent for path in paths if path.is_file() and not _is_installed(path)]
    for folder in dict.fromkeys([*folders, Path.cwd()]):
        if commit := _git(folder, "rev-parse", "HEAD"):
            changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
            return {"commit": commit, "modified": bool(changes)}
    return None


def _git(folder: Path, *arguments: str) -> str | None:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, check=True, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):  # no git, or no repository
        return None
    return done.stdout.decode(errors="replace").strip()


def _specs_along(dotted: str) -> Iterator[ModuleSpec]:
    """The packages and the module on the way to a dotted name. None of them is imported."""
    top, *rest = dotted.split(".")
    if not top or top in _OUR_PACKAGES or top in sys.stdlib_module_names:
        return
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # a module that was made in memory
        return
    while spec is not None:
        yield spec
        if not rest or spec.submodule_search_locations is None:
            return
        name, folders = f"{spec.name}.{rest.pop(0)}", list(spec.submodule_search_locations)
        try:
            spec = PathFinder.find_spec(name, folders)
        except KeyError:  # a folder with no __init__.py, in a package that nothing has imported
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = [f"{f}/{name.rpartition('.')[2]}" for f in folders]


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """The dotted names that a module imports anywhere, also inside its functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import that leads nowhere
                relative = "." * node.level + (node.module or "")
                module = importlib.util.resolve_name(relative, package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def _is_installed(path: Path) -> bool:
    folders = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return "site-packages" in path.parts or any(map(path.is_relative_to, folders))


def _package_digest(spec: ModuleSpec) -> str:
    folders = spec.submodule_search_locations or []
    paths = [path for folder in folders for path in sorted(Path(folder).rglob("*.py"))]
    return digest([checksum(path.read_bytes()) for path in paths or [Path(str(spec.origin))]])
