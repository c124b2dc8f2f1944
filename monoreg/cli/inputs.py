"""What the verbs that train nothing take: plain settings, a saved model and a file of rows."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from monoreg.data.io.cells import TEXT
from monoreg.data.io.files import FileOptions
from monoreg.data.io.kinds import Kind
from monoreg.data.io.numbers import with_points
from monoreg.data.io.reading import Reader
from monoreg.errors import InputError, suggest
from monoreg.models import MonotoneClassifier, MonotoneRegressor, load

FILE_KEYS = dict.fromkeys(("decimal", "dates", "encoding", "sheet", "missing"))


def settings(verb: str, overrides: Sequence[str], **defaults: Any) -> dict[str, Any]:
    """The few plain settings of a verb that trains nothing. A default of `...` must be given."""
    chosen = dict(defaults)
    for override in overrides:
        key, _, value = override.partition("=")
        if key not in defaults:
            raise InputError(f"{verb} has no setting {key!r}. {suggest(key, defaults)}")
        chosen[key] = value.strip("'\"") or defaults[key]
    if missing := [key for key, value in chosen.items() if value is ...]:
        raise InputError(f"{verb} needs {missing[0]}=... See monoreg {verb} --help.")
    return chosen


def names(value: str | None) -> list[str]:
    """The items of a setting such as `[debt, 'rate (%)']`."""
    inner = (value or "").strip().removeprefix("[").removesuffix("]")
    quote = '"' if '"' in inner else "'"
    items = next(csv.reader([inner], quotechar=quote, skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def file_options(given: dict[str, Any]) -> dict[str, Any]:
    """The `FILE_KEYS` among the settings, as `read_rows` takes them."""
    return {key: given.get(key) for key in FILE_KEYS} | {"missing": names(given.get("missing"))}


class ModelInput:
    """A file, with each column read as the model read it in training."""

    def __init__(self, model: Any, given: dict[str, Any]) -> None:
        self.model, columns = model, model.encoding_.columns
        levels = {column.name: column.levels for column in columns if hasattr(column, "levels")}
        self.kinds: dict[str, Kind] = {
            each.name: "text"
            if each.name in levels
            else "date"
            if each.kind == "date"
            else "number"
            for each in columns
        }
        stored = model.fitted_.reading or {}
        options, verbatim = FileOptions(**file_options(given)), stored.get("verbatim", ())
        self.reader = Reader(given["input"], list(self.kinds), options, levels, verbatim, stored)
        self.file = self.reader.file

    def chunks(self) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Each chunk as it stands in the file, and as the model takes it."""
        return self.reader.chunks(self.kinds)

    def features(self) -> pd.DataFrame:
        """All the rows, as the model takes them."""
        return pd.concat(features for _, features in self.chunks())

    def as_written(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """The chunk for the output. Only the model's numbers change: they get decimal points."""
        chunk = chunk.copy(deep=False)
        for name, kind in self.kinds.items():
            if kind == "number" and chunk[name].dtype == TEXT:
                chunk[name] = with_points(chunk[name], self.reader.decimal or ".")
        return chunk


def load_estimator(model_file: str) -> Any:
    """The estimator in a model file of ours."""
    model = load(Path(model_file).expanduser())
    if not isinstance(model, MonotoneClassifier | MonotoneRegressor):
        raise InputError(
            f"{model_file} holds a {type(model).__name__}, which does not take tables. "
            "Open it in Python with monoreg.models.load."
        )
    return model
