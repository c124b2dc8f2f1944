"""The verb `predict`, which applies a saved model to a file."""

import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.arguments import check_choice, check_integer
from monoreg.atomic import is_stream
from monoreg.cli.inputs import FILE_KEYS, Estimator, ModelInput, load_estimator, whole_number
from monoreg.cli.overrides import settings
from monoreg.data.io.cells import TEXT
from monoreg.data.io.numbers import with_points
from monoreg.data.io.reading import Chunk, Reader
from monoreg.data.io.writing import output_format, write_folder, write_table
from monoreg.encoding.columns import DriftWarning
from monoreg.errors import InputError
from monoreg.models.explain.outputs import choose_output, subject
from monoreg.schema.levels import label_of

_ADVERSE_SIGNS = {"high": 1, "low": -1}
# A fixed layout may have more columns of reasons than a small model has features, but not many.
_MOST_SPARE_REASONS = 20
_DRIFT_ROWS = 5_000  # enough to know a share within two points
_ROUNDING = 1e-12  # of a contribution that is 0


def predict(overrides: Sequence[str]) -> int:
    """Write each row of the input with its predictions added, a chunk at a time."""
    paths = dict.fromkeys(("model_file", "input", "output"), ...)
    given = settings("predict", overrides, **paths, reasons="0", adverse=None, **FILE_KEYS)
    reasons = check_integer("reasons", whole_number(given["reasons"]), least=0)
    adverse = check_choice("adverse", given["adverse"] or "high", _ADVERSE_SIGNS)
    if given["adverse"] and not reasons:
        raise InputError("adverse says which way the reasons point. Add reasons=4.")
    output = _output_path(given)
    is_folder = _names_a_folder(given)
    keeps_types = is_folder or output_format(output) == "parquet"
    model = load_estimator(given["model_file"])
    if reasons > max(model.n_features_in_, _MOST_SPARE_REASONS):
        raise InputError(
            f"reasons is {reasons}, but the model has {model.n_features_in_} columns. Give fewer."
        )
    scorer = _Scorer(model, reasons, _ADVERSE_SIGNS[adverse], keeps_types)
    with _each_warning_once():
        write = write_folder if is_folder else write_table
        rows = write(scorer.output_chunks(ModelInput(model, given).reader), output)

    messages = sys.stderr if is_stream(output) else sys.stdout
    unscored = ""
    if scorer.rows_scored < rows:
        unscored = f" {rows - scorer.rows_scored:,} of them hold no data, and have no prediction."
    print(f"Wrote {rows:,} rows to {output}.{unscored}", file=messages)
    if reasons:
        scored = subject(model.fitted_, choose_output(model.fitted_))
        verb, other = ("raise", "low") if adverse == "high" else ("lower", "high")
        advice = f"If that is the good way, add adverse={other}."
        print(f"The reasons {verb} {scored}. {advice}", file=messages)
    return 0


def _output_path(given: Mapping[str, Any]) -> Path:
    output = Path(given["output"]).expanduser()
    for key in ("input", "model_file"):
        source = Path(given[key]).expanduser()
        if output.is_file() and source.exists() and output.samefile(source):
            raise InputError(
                f"output is the same file as {key}, which would be lost. Name another."
            )
        if source.is_dir() and output.resolve().is_relative_to(source.resolve()):
            raise InputError(f"output lies in the folder {key}, and would join it. Name another.")
    if output.is_dir() and any(output.iterdir()):
        raise InputError(
            f"output is a folder that has files in it. Name a new folder, or a file such as "
            f"{output / 'scored.csv'}."
        )
    if output.is_file() and _names_a_folder(given):
        raise InputError(f"output names a folder, but {output} is a file. Name another.")
    return output


def _names_a_folder(given: Mapping[str, Any]) -> bool:
    """A name with no extension is a folder if the input is one."""
    source, output = (Path(given[key]).expanduser() for key in ("input", "output"))
    follows_input = source.is_dir() and not output.suffix and not is_stream(output)
    return follows_input or output.is_dir() or given["output"].endswith("/")


@dataclass
class _Scorer:
    """Adds a model's predictions and reasons to the rows of a file.

    Attributes:
        adverse_sign: 1 if a higher prediction is worse, and otherwise -1.
        keeps_types: Whether the output can hold numbers as numbers, and not only as text.
    """

    model: Estimator
    reasons: int
    adverse_sign: int
    keeps_types: bool
    rows_scored: int = 0

    def output_chunks(self, reader: Reader) -> Iterator[pd.DataFrame]:
        """One row for each row of the file. Drift is judged last, on rows from all over it."""
        types = self._added_types()
        if taken := [name for name in types if name in reader.file.columns]:
            raise InputError(f"{reader.file.path} has a column {taken[0]!r} already. Rename it.")
        sample, stride = [], 1
        for chunk in reader.chunks():
            features, added = chunk.features, pd.DataFrame(columns=list(types))
            if len(features):
                with warnings.catch_warnings(action="ignore", category=DriftWarning):
                    values = self._predictions(features) + self._reasons(features)
                added = pd.DataFrame(dict(zip(types, values, strict=True)), features.index)
                # A copy, because a view would keep the whole chunk in memory.
                sample.append(features.iloc[-self.rows_scored % stride :: stride].copy())
                self.rows_scored += len(features)
            added = added.astype(types).reindex(chunk.cells.index)
            yield pd.concat([self._input_columns(chunk, reader), added], axis=1)
            while self.rows_scored > 2 * _DRIFT_ROWS * stride:
                sample, stride = [pd.concat(sample).iloc[::2].copy()], 2 * stride
        if sample:
            self.model.fitted_.read(pd.concat(sample))

    @property
    def _ordered_classes(self) -> list[str]:
        """The classes from lowest to highest if there are more than two, and otherwise none."""
        classes = self.model.fitted_.classes or []
        return [label_of(each) for each in classes] if len(classes) > 2 else []

    def _added_types(self) -> dict[str, Any]:
        types: dict[str, Any] = {"prediction": TEXT} if self._ordered_classes else {}
        types |= dict.fromkeys(self.model.fitted_.output_names, np.float64)
        return types | {f"reason_{rank}": TEXT for rank in range(1, self.reasons + 1)}

    def _predictions(self, features: pd.DataFrame) -> list[np.ndarray]:
        """Each output of the response, after the likeliest class if the classes are ordered."""
        response = self.model.response(features).reshape(len(features), -1)
        if not self._ordered_classes:
            return list(response.T)
        chances = -np.diff(response, prepend=1, append=0)
        return [np.array(self._ordered_classes)[chances.argmax(axis=1)], *response.T]

    def _reasons(self, features: pd.DataFrame) -> list[np.ndarray]:
        """The columns that contribute most in the adverse direction. A favourable one is none."""
        if not self.reasons:
            return []
        encoding = self.model.fitted_.encoding
        names = [name for place, name in enumerate(encoding.names) if place != encoding.exposure]
        adverse = self.adverse_sign * self.model.explain(features)[names].to_numpy()
        order = np.argsort(-adverse, axis=1, kind="stable")[:, : self.reasons]
        is_adverse = np.take_along_axis(adverse, order, axis=1) > _ROUNDING
        reasons = np.full((len(features), self.reasons), None, dtype=object)
        reasons[:, : order.shape[1]][is_adverse] = np.array(names, dtype=object)[order][is_adverse]
        return list(reasons.T)

    def _input_columns(self, chunk: Chunk, reader: Reader) -> pd.DataFrame:
        """The cells as they came, but the model's numbers in a spelling that any tool reads."""
        cells = chunk.cells.copy(deep=False)
        for column in self.model.fitted_.encoding.schema:
            name = column.name
            if column.kind == "number" and cells[name].dtype == TEXT:
                if self.keeps_types:
                    cells[name] = chunk.features[name].astype(np.float64).reindex(cells.index)
                else:
                    cells[name] = with_points(cells[name], reader.parser.decimal or ".")
        return cells


@contextmanager
def _each_warning_once() -> Iterator[None]:
    """Of warnings that differ in their example alone, show the first."""
    show, shown = warnings.showwarning, set()

    def show_first(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        opening = re.split(", such as |: ", str(message))[0]
        if opening not in shown:
            shown.add(opening)
            show(message, *arguments, **keywords)

    with warnings.catch_warnings():
        warnings.showwarning = show_first
        yield
