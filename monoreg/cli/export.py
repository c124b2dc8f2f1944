"""The verb `export`, which writes a saved model as SQL or ONNX."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monoreg.arguments import check_choice
from monoreg.atomic import replacing
from monoreg.cli.foreign import foreign_rows
from monoreg.cli.inputs import FILE_KEYS, load_estimator, whole_number
from monoreg.cli.overrides import settings
from monoreg.errors import InputError
from monoreg.frontends.files.opening import open_foreign
from monoreg.models import export_onnx, export_sql, load

# The keys that only one of the formats takes, with their defaults.
_KEYS: dict[str, dict[str, Any]] = {
    ".sql": {
        "table": "input",
        "dialect": "duckdb",
        "reasons": "0",
        "adverse": "high",
        "input": None,
        "features": [],
        "categories": [],
        **FILE_KEYS,
    },
    ".onnx": {"contributions": "false"},
}


def export(overrides: Sequence[str]) -> int:
    """Write the model in the format that the extension of `output` names."""
    defaults = _KEYS[".sql"] | _KEYS[".onnx"]
    given = settings("export", overrides, model_file=..., output=..., **defaults)
    model_file, output = (Path(given[key]).expanduser() for key in ("model_file", "output"))
    extension = output.suffix.lower()
    if extension not in _KEYS:
        raise InputError(f"output is {output}. Give a name that ends in .sql or .onnx.")
    for key in defaults.keys() - _KEYS[extension].keys():
        if given[key] != defaults[key]:
            raise InputError(f"{key} does not apply to a {extension} file. Leave it out.")
    for key in ("model_file", "input"):
        source = Path(given[key] or "").expanduser()
        if output.is_file() and source.is_file() and output.samefile(source):
            raise InputError(f"output would replace {key}, {output}. Give another file.")
    if extension == ".sql":
        _write_sql(model_file, output, given)
    else:
        _write_onnx(model_file, output, given)
    print(f"Wrote {output}.")
    return 0


def _write_sql(model_file: Path, output: Path, given: Mapping[str, Any]) -> None:
    model, rows = open_foreign(model_file), None
    if model is None:
        model = load_estimator(given["model_file"])
    elif given["input"] is not None:
        rows = foreign_rows(model, given, under_model_names=False)
    options = {"reasons": whole_number(given["reasons"]), "adverse": given["adverse"]}
    query = export_sql(model, given["table"], given["dialect"], data=rows, **options)
    with replacing(output) as scratch:
        scratch.write_bytes(f"{query}\n".encode())


def _write_onnx(model_file: Path, output: Path, given: Mapping[str, Any]) -> None:
    if open_foreign(model_file) is not None:
        raise InputError(
            f"{model_file} is another library's model, and only monoreg's own are exported to "
            "ONNX. Use that library's converter, or write a .sql file."
        )
    wanted = check_choice("contributions", given["contributions"].lower(), ("true", "false"))
    export_onnx(load(model_file), output, contributions=wanted == "true")
