"""The verbs `predict` and `audit`, which apply a saved model to a file."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import monoreg
from monoreg.data.io.files import TableFile
from monoreg.data.io.notation import Notation, without_missing
from monoreg.data.io.spreadsheet import write_csv
from monoreg.errors import InputError
from monoreg.experiments.running.configs import settings
from monoreg.models import MonotoneClassifier, MonotoneRegressor, load

_EXIT_STATUS = {"proved": 0, "refuted": 1, "unknown": 3}
_PREDICTION = "prediction"


def predict(overrides: Sequence[str]) -> int:
    """Write the input's rows with a prediction added, a chunk at a time."""
    given = settings("predict", overrides, model_file=..., input=..., output=..., decimal=None)
    source = _Input(given)
    output = Path(given["output"]).expanduser()
    for key in ("input", "model_file"):
        if output.exists() and output.samefile(Path(given[key]).expanduser()):
            raise InputError(
                f"output is the same file as {key}, which would be lost. Name another."
            )
    if output.is_dir() or output.suffix.lower() in (
        ".parquet",
        ".xlsx",
        ".gz",
        ".zip",
        ".xz",
        ".bz2",
    ):
        raise InputError(f"predict writes one plain CSV file, so output cannot be {output}.")
    if _PREDICTION in source.file.columns:
        raise InputError(f"{source.file.path} has a column {_PREDICTION!r} already. Rename it.")
    scored = (
        source.as_written(chunk).assign(**{_PREDICTION: source.model.response(features)})
        for chunk, features in source.chunks()
    )
    print(f"Wrote {write_csv(scored, output):,} rows to {output}.")
    return 0


def audit(overrides: Sequence[str]) -> int:
    """Print the verdict on a saved model, and return it as the exit status."""
    given = settings("audit", overrides, model_file=..., input=None, budget="10", decimal=None)
    budget = float(pd.to_numeric(given["budget"], errors="coerce"))
    if not 0 < budget < math.inf:
        raise InputError(f"budget is {given['budget']!r}. Give a number of seconds above 0.")
    if given["input"] is None:
        model, rows = _estimator(given["model_file"]), None
    else:
        source = _Input(given)
        model, rows = source.model, pd.concat(features for _, features in source.chunks())
    verdict = monoreg.audit(model, data=rows, budget=budget)
    print(verdict)
    return _EXIT_STATUS[verdict.status]


class _Input:
    """A file, read the way that a model needs its columns."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.model = _estimator(given["model_file"])
        kinds = self.model.columns_
        self.numbers = [name for name, kind in kinds.items() if kind == "number"]
        self.levels = {
            column.name: getattr(column, "levels", ())
            for column in self.model.encoding_.columns
            if kinds[column.name] == "text"
        }
        self.file = TableFile(given["input"], list(kinds))
        self.notation = Notation(self.file.separator, given["decimal"])

    def chunks(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each chunk as it stands in the file, and as the model takes it."""
        for chunk in self.file.chunks():
            if self.file.separator is None:
                yield chunk, chunk[[*self.numbers, *self.levels]]
                continue
            text = {name: without_missing(chunk[name], keep) for name, keep in self.levels.items()}
            yield (
                chunk,
                pd.concat([self.notation.numbers(chunk[self.numbers]), pd.DataFrame(text)], axis=1),
            )

    def as_written(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """The chunk for the output: its own cells, but numbers with decimal points."""
        if self.file.separator is None:
            return chunk
        columns = [
            cells if name in self.levels else self.notation.with_points(cells)
            for name, cells in chunk.items()
        ]
        return pd.concat(columns, axis=1)


def _estimator(model_file: str) -> Any:
    model = load(Path(model_file).expanduser())
    if not isinstance(model, MonotoneClassifier | MonotoneRegressor):
        raise InputError(
            f"{model_file} holds a {type(model).__name__}, which does not take tables. "
            "Open it in Python with monoreg.models.load."
        )
    return model
