"""What the verbs that train nothing take: a saved model, and a file of rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from monoreg.data.io.options import FileOptions
from monoreg.data.io.reading import Reader
from monoreg.errors import InputError
from monoreg.models import MonotoneClassifier, MonotoneRegressor, load

Estimator = MonotoneClassifier | MonotoneRegressor

# The defaults of the keys of `FileOptions`, as `settings` takes them.
FILE_KEYS: dict[str, Any] = {"missing": [], "skip_rows": [], "keep_rows": []}
FILE_KEYS |= dict.fromkeys(("decimal", "dates", "first_year", "percent", "encoding", "sheet"))


def whole_number(text: str | None) -> Any:
    """A setting's digits as an integer. Other text is left for the check of that setting."""
    return int(text) if text is not None and text.isdecimal() else text


def file_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The `FILE_KEYS` among the settings, as `FileOptions` and `read_rows` take them."""
    options = {key: given.get(key, default) for key, default in FILE_KEYS.items()}
    options["first_year"] = whole_number(options["first_year"])
    for key in ("skip_rows", "keep_rows"):
        options[key] = [whole_number(row) for row in options[key]]
    return options


class ModelInput:
    """The file `input`, with each column read as an estimator's schema has it."""

    def __init__(self, model: Estimator, given: Mapping[str, Any]) -> None:
        options = FileOptions(**file_options(given))
        self.reader = Reader.for_model(given["input"], model.fitted_.encoding.schema, options)

    def features(self) -> pd.DataFrame:
        """All the rows that are data, as the model takes them."""
        chunks = [chunk.features for chunk in self.reader.chunks() if len(chunk.features)]
        if not chunks:
            raise InputError(f"No row of {self.reader.file.path} holds data.")
        return pd.concat(chunks)


def load_estimator(model_file: str) -> Estimator:
    """The estimator in a model file of ours."""
    model = load(Path(model_file).expanduser())
    if not isinstance(model, Estimator):
        raise InputError(
            f"{model_file} holds a {type(model).__name__}, which does not take tables. "
            "Open it in Python with monoreg.models.load."
        )
    return model
