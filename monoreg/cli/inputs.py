"""What the verbs that train nothing take: plain settings, a saved model and a file of rows."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from monoreg.data.io.files import TableFile
from monoreg.data.io.notation import Notation, without_missing
from monoreg.errors import InputError, suggest
from monoreg.models import MonotoneClassifier, MonotoneRegressor, load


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


class ModelInput:
    """A file, read the way that a model needs its columns."""

    def __init__(self, model: Any, given: dict[str, Any]) -> None:
        self.model = model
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

    def features(self) -> pd.DataFrame:
        """All the rows, as the model takes them."""
        return pd.concat(features for _, features in self.chunks())

    def as_written(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """The chunk for the output: its own cells, but numbers with decimal points."""
        if self.file.separator is None:
            return chunk
        columns = [
            cells if name in self.levels else self.notation.with_points(cells)
            for name, cells in chunk.items()
        ]
        return pd.concat(columns, axis=1)


def load_estimator(model_file: str) -> Any:
    """The estimator in a model file of ours."""
    model = load(Path(model_file).expanduser())
    if not isinstance(model, MonotoneClassifier | MonotoneRegressor):
        raise InputError(
            f"{model_file} holds a {type(model).__name__}, which does not take tables. "
            "Open it in Python with monoreg.models.load."
        )
    return model
