"""The verb `repair`, which writes a copy of a saved model that keeps its constraints."""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import monoreg
from monoreg.atomic import is_stream, replacing
from monoreg.cli.audit import budget_of, output_path, question_of
from monoreg.cli.foreign import FOREIGN_KEYS
from monoreg.cli.inputs import FILE_KEYS, Estimator
from monoreg.cli.overrides import settings
from monoreg.errors import InputError
from monoreg.frontends.files.opening import open_foreign
from monoreg.frontends.registry import Model
from monoreg.models import load, save

_XGBOOST_SUFFIXES = (".json", ".ubj")


def repair(overrides: Sequence[str]) -> int:
    """Repair a model file. The output appears only after it has been read back and proved."""
    keys = {"model_file": ..., "input": ..., "output": ..., "budget": "60"}
    given = settings("repair", overrides, **keys, **FOREIGN_KEYS, **FILE_KEYS)
    source = Path(given["model_file"]).expanduser()
    budget, output = budget_of(given), output_path(given, f"repaired{source.suffix}")
    assert output is not None
    model, constraints, rows = question_of(given)
    try:
        result = monoreg.repair(model, constraints, data=rows, budget=budget)
    except InputError as error:
        raise InputError(f"Cannot repair {source}. {error}") from error

    content = _file_content(result, source, output)
    with replacing(output) as scratch:
        scratch.write_bytes(content)
        foreign = open_foreign(scratch)
        written = load(scratch) if foreign is None else foreign
        verdict = monoreg.audit(written, constraints, data=rows, budget=budget)
        if verdict.status != "proved":
            raise InputError(f"{output} was not written, as its content is not proved. {verdict}")
    print(f"{result}\nWrote {output}.", file=sys.stderr if is_stream(output) else sys.stdout)
    return 0


def _file_content(result: monoreg.Repair, source: Path, output: Path) -> bytes:
    """The repaired model in the format of `source`, or in XGBoost's that `output` is named for."""
    if result.method == "none" and not _converts(result.model, source, output):
        return source.read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        # XGBoost's estimators write only to a file, and tell its format from the name.
        path = Path(folder, f"model{_xgboost_suffix(source, output)}")
        if isinstance(result.model, Estimator):
            save(result.model, path)
        else:
            result.model.save_model(path)
        return path.read_bytes()


def _converts(model: Model, source: Path, output: Path) -> bool:
    is_xgboost = type(model).__module__.startswith("xgboost.")
    return is_xgboost and _xgboost_suffix(source, output) != source.suffix.lower()


def _xgboost_suffix(source: Path, output: Path) -> str:
    if output.suffix.lower() in _XGBOOST_SUFFIXES:
        return output.suffix.lower()
    return ".ubj" if source.read_bytes()[:2] in (b"{L", b"{i", b"{U", b"{I", b"{l") else ".json"
