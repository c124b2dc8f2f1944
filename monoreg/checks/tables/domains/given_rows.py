"""From the rows that a user gives to the domain on which a model is checked."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from monoreg.checks.tables.domains.pieces import whole_numbers
from monoreg.checks.tables.domains.table_domain import TableDomain, uniform
from monoreg.errors import InputError, suggest
from monoreg.frontends.registry import Inputs, Model, library_of
from monoreg.schema.schema import Schema
from monoreg.spec.domain import Domain

_TRIAL_ROWS = 64
# A model may refuse each of these values, and each refusal costs about two calls to find.
_MOST_VALUES_TO_TRY = 512


def domain_for(model: Model, box: Domain | None, tables: Sequence[Any]) -> TableDomain:
    """The caller's box, or else the smallest domain around some tables of rows."""
    library = library_of(model)
    inputs = library.inputs(model)
    if box is not None:
        _check_box(box, inputs.names)
        return TableDomain.of_box(box, tables[0] if tables else None)
    if not tables:
        raise InputError("Say where to check: give rows as data=, or a Domain.")
    tables = [_as_table(each) for each in tables]
    frames = [_model_columns(each, inputs) for each in tables]
    frame = pd.concat([each[frames[0].columns] for each in frames], ignore_index=True)
    if isinstance(tables[0], np.ndarray) and library.takes_arrays(model):
        return TableDomain.around(frame, tables[0].dtype)
    return TableDomain.around(library.typed(model, frame), None)


def own_domain(model: Model, schema: Schema, data: Any) -> TableDomain:
    """The domain that a model states for itself, with the user's rows if there are any."""
    if data is None:
        return TableDomain.of_schema(schema, None)
    table = _as_table(data)
    if isinstance(table, np.ndarray) or library_of(model).inputs(model).names is None:
        table = _model_columns(table, Inputs(None, len(schema))).set_axis(schema.names, axis=1)
    return TableDomain.of_schema(schema, schema.read(table))


def find_label(name: Hashable, labels: Iterable[Hashable]) -> Hashable | None:
    """The label that a name stands for, though a library or a converter may have respelled it.

    LightGBM turns spaces into underscores, and ONNX converters do so to all punctuation.
    """
    labels = list(labels)
    for spell in (str, _without_punctuation, lambda text: _without_punctuation(text).casefold()):
        found = [label for label in labels if spell(label) == spell(name)]
        if len(found) > 1:
            raise InputError(
                f"{name!r} could be the column {found[0]!r} or {found[1]!r}. Rename one."
            )
        if found:
            return found[0]
    return None


def find_labels(names: Iterable[str], labels: Iterable[Hashable]) -> list[Hashable]:
    """The label for each of a model's columns."""
    exact = {str(label): label for label in labels}
    found = []
    for name in names:
        label = exact[name] if name in exact else find_label(name, exact.values())
        if label is None:
            raise InputError(
                f"The model reads a column {name!r}, which the rows lack. {suggest(name, exact)}"
            )
        found.append(label)
    return found


def without_refused_values(
    domain: TableDomain, score: Callable[[np.ndarray], object]
) -> tuple[TableDomain, list[int]]:
    """The domain without the values on which the model raises an error, as an encoder does.

    Also gives the columns with too many values to try. They keep to the values in the rows, which
    may be fewer than the model takes.
    """
    random, columns = np.random.default_rng(0), domain.columns
    listed = [len(each.discrete_codes) for each in columns if each.discrete_codes is not None]
    count = min(max([_TRIAL_ROWS, *listed]), 4096)

    def error_with(codes: dict[int, np.ndarray]) -> Exception | None:
        rows = np.resize(domain.rows[:_TRIAL_ROWS], (max(map(len, codes.values())), len(columns)))
        for position, each in codes.items():
            rows[:, position] = each
        try:
            score(rows)
        except Exception as error:  # Each library has errors of its own.
            return error
        return None

    def accepted(position: int, codes: np.ndarray) -> list[float]:
        if not len(codes) or error_with({position: codes}) is None:
            return codes.tolist()
        halves = np.array_split(codes, 2) if len(codes) > 1 else []
        return [code for half in halves for code in accepted(position, half)]

    drawn = {position: uniform(column, count, random) for position, column in enumerate(columns)}
    if (error := error_with(drawn)) is None:
        return domain, []
    if domain.is_stated:
        raise InputError(
            f"The model fails on some rows of the domain: {str(error).strip()}\n"
            "Narrow the domain, or leave it out and give rows as data=."
        ) from error
    narrowed = []
    for position in [k for k in drawn if error_with({k: drawn[k]}) is not None]:
        values = columns[position].discrete_codes
        values = whole_numbers(columns[position]) if values is None else values
        untried = None if values is None else np.setdiff1d(values, domain.rows[:, position])
        if untried is None or len(untried) > _MOST_VALUES_TO_TRY:
            narrowed.append(position)
            untried = np.zeros(0)
        domain = domain.with_values(position, accepted(position, untried))
    return domain, narrowed


def _check_box(box: Domain, names: list[str] | None) -> None:
    if not isinstance(box, Domain) or box.layout:
        raise InputError("An estimator takes a table. Give its rows as data=, and no domain.")
    respelled = [list(map(_without_punctuation, each or ())) for each in (box.names, names)]
    if box.names and names and respelled[0] != respelled[1]:
        raise InputError(
            f"The domain has the columns {list(box.names)}, and the model {names}. "
            "Give the model's, in its order, or leave the domain out and give data=."
        )


def _as_table(data: Any) -> pd.DataFrame | np.ndarray:
    if sparse.issparse(data) or isinstance(data, str | dict):
        raise InputError(f"The rows are a {type(data).__name__}. Give a DataFrame or a 2-D array.")
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if hasattr(data, "detach"):
        data = data.detach().cpu()
    table = data if isinstance(data, pd.DataFrame) else np.asarray(data)
    if table.ndim != 2 or not table.size:
        raise InputError(f"The rows have shape {table.shape}. Give a table with at least one row.")
    is_text_array = isinstance(table, np.ndarray) and table.dtype.kind in "SU"
    return table.astype(object) if is_text_array else table


def _model_columns(table: pd.DataFrame | np.ndarray, inputs: Inputs) -> pd.DataFrame:
    """The model's columns, in its order."""
    frame = pd.DataFrame(table)
    if frame.columns.has_duplicates:
        raise InputError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    if inputs.names and isinstance(table, pd.DataFrame):
        return frame[find_labels(inputs.names, frame.columns)]
    if inputs.width not in (None, frame.shape[1]):
        raise InputError(
            f"The model takes {inputs.width} columns, but the rows have {frame.shape[1]}. "
            "Give its columns alone, in the order that it was trained on."
        )
    return frame.set_axis(inputs.names, axis=1) if inputs.names else frame


def _without_punctuation(name: Hashable) -> str:
    return re.sub(r"\W", "_", str(name)).lstrip("_")
