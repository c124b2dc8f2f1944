"""The verb `predict`, which applies a saved model to a file."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.arguments import check_choice, check_integer
from monoreg.cli.inputs import FILE_KEYS, ModelInput, load_estimator, settings
from monoreg.data.io.files import PARQUET, WORKBOOKS
from monoreg.data.io.spreadsheet import write_csv
from monoreg.encoding.cells import label_of
from monoreg.encoding.columns import DriftWarning
from monoreg.errors import InputError
from monoreg.models.explain.outputs import choose_output, subject

_NOT_CSV = (*PARQUET, *WORKBOOKS, ".gz", ".zip", ".xz", ".bz2")
_SIGNS = {"high": 1, "low": -1}
_DRIFT_ROWS = 5_000
_ROUNDING = 1e-12  # of a contribution that is 0


def predict(overrides: Sequence[str]) -> int:
    """Write the input's rows with predictions added, a chunk at a time."""
    paths = dict.fromkeys(("model_file", "input", "output"), ...)
    given = settings("predict", overrides, **paths, reasons="0", adverse=None, **FILE_KEYS)
    count = given["reasons"]
    count = check_integer("reasons", int(count) if count.isdecimal() else count, least=0)
    adverse = check_choice("adverse", given["adverse"] or "high", _SIGNS)
    if given["adverse"] and not count:
        raise InputError("adverse says which way the reasons point. Add reasons=4.")
    output, model = _output(given), load_estimator(given["model_file"])
    source = ModelInput(model, given)
    with _each_warning_once():
        rows = write_csv(_scored(source, count, _SIGNS[adverse]), output)
    print(f"Wrote {rows:,} rows to {output}.")
    if count:
        scored = subject(model.fitted_, choose_output(model.fitted_))
        verb, other = ("raise", "low") if adverse == "high" else ("lower", "high")
        print(f"The reasons {verb} {scored}. If that is the good way, add adverse={other}.")
    return 0


def _output(given: dict[str, Any]) -> Path:
    output = Path(given["output"]).expanduser()
    for key in ("input", "model_file"):
        source = Path(given[key]).expanduser()
        if output.exists() and source.exists() and output.samefile(source):
            raise InputError(
                f"output is the same file as {key}, which would be lost. Name another."
            )
    if output.is_dir() or output.suffix.lower() in _NOT_CSV:
        raise InputError(f"predict writes one plain CSV file, so output cannot be {output}.")
    return output


def _scored(source: ModelInput, reasons: int, sign: int) -> Iterator[pd.DataFrame]:
    """The output's chunks. Drift is judged last, on rows from all over the file."""
    model, sample, stride, seen = source.model, [], 1, 0
    for chunk, features in source.chunks():
        with warnings.catch_warnings(action="ignore", category=DriftWarning):
            added = _predictions(model, features)
            if reasons:
                added = added.join(_reasons(model, features, reasons, sign))
        if taken := [name for name in added if name in source.file.columns]:
            raise InputError(f"{source.file.path} has a column {taken[0]!r} already. Rename it.")
        yield pd.concat([source.as_written(chunk), added], axis=1)
        sample.append(features[-seen % stride :: stride].copy())  # a view would keep the chunk
        seen += len(features)
        while seen > 2 * _DRIFT_ROWS * stride:
            sample, stride = [pd.concat(sample)[::2].copy()], 2 * stride
    model.fitted_.read(pd.concat(sample))


def _predictions(model: Any, features: pd.DataFrame) -> pd.DataFrame:
    """The response and, for ordered classes, the likeliest one."""
    response = model.response(features).reshape(len(features), -1)
    added = pd.DataFrame(response, features.index, model.fitted_.output_names)
    classes = model.fitted_.classes
    if classes is not None and len(classes) > 2:
        likeliest = np.diff(response, prepend=1, append=0).argmin(axis=1)
        added.insert(0, "prediction", np.array(list(map(label_of, classes)))[likeliest])
    return added


def _reasons(model: Any, features: pd.DataFrame, count: int, sign: int) -> pd.DataFrame:
    """The columns that contribute most in the adverse direction. A favourable one is no reason."""
    fitted = model.fitted_
    names = [name for place, name in enumerate(fitted.encoding.names) if place != fitted.exposure]
    adverse = sign * model.explain(features)[names].to_numpy()
    order = np.argsort(-adverse, axis=1, kind="stable")[:, :count]
    found = np.take_along_axis(adverse, order, axis=1) > _ROUNDING
    reasons = pd.DataFrame(np.where(found, np.array(names)[order], ""), features.index)
    labels = [f"reason_{place}" for place in range(1, count + 1)]
    return reasons.reindex(columns=range(count), fill_value="").set_axis(labels, axis=1)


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
