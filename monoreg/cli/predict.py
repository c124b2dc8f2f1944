"""The verb `predict`, which applies a saved model to a file."""

from collections.abc import Sequence
from pathlib import Path

from monoreg.cli.inputs import FILE_KEYS, ModelInput, load_estimator, settings
from monoreg.data.io.spreadsheet import write_csv
from monoreg.errors import InputError

_PREDICTION = "prediction"
_NOT_CSV = (".parquet", ".xlsx", ".gz", ".zip", ".xz", ".bz2")


def predict(overrides: Sequence[str]) -> int:
    """Write the input's rows with a prediction added, a chunk at a time."""
    given = settings("predict", overrides, model_file=..., input=..., output=..., **FILE_KEYS)
    source = ModelInput(load_estimator(given["model_file"]), given)
    output = Path(given["output"]).expanduser()
    for key in ("input", "model_file"):
        if output.exists() and output.samefile(Path(given[key]).expanduser()):
            raise InputError(
                f"output is the same file as {key}, which would be lost. Name another."
            )
    if output.is_dir() or output.suffix.lower() in _NOT_CSV:
        raise InputError(f"predict writes one plain CSV file, so output cannot be {output}.")
    if _PREDICTION in source.file.columns:
        raise InputError(f"{source.file.path} has a column {_PREDICTION!r} already. Rename it.")
    scored = (
        source.as_written(chunk).assign(**{_PREDICTION: source.model.response(features)})
        for chunk, features in source.chunks()
    )
    print(f"Wrote {write_csv(scored, output):,} rows to {output}.")
    return 0
