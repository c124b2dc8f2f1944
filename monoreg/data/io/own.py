"""The user's own file as a `Table`."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.data.io.reading import Reader
from monoreg.data.io.streaming import Periods, RestOfFolder, draw_sample
from monoreg.data.keys import TableKeys
from monoreg.data.stored import StoredRows
from monoreg.data.table import Table, check_amounts, split, times_of
from monoreg.data.tasks import choose_task
from monoreg.errors import InputError
from monoreg.schema.column import Column
from monoreg.schema.inference import merged_levels
from monoreg.schema.levels import Spellings, label_of
from monoreg.schema.schema import Schema
from monoreg.spec.domain import Feature

_KIND_NAMES = {"boolean": "true/false", "category": "text", "ordered": "text"}


@dataclass(frozen=True, kw_only=True)
class FileTable(Table):
    """A table, with what the reader found in its file.

    Attributes:
        schema: Each column that was read, with its unit, and the file's conventions.
        text_encoding: That of a text file.
        rows_left_out: How many rows were proved to be no data.
        rest: The other rows of a folder, if the frames are only a sample of it.
    """

    schema: Schema
    text_encoding: str | None = None
    rows_left_out: int = 0
    rest: RestOfFolder | None = None

    def more_rows(self, split: str, columns: Sequence[str] = ()) -> list[StoredRows[pd.DataFrame]]:
        return self.rest.pieces(split, columns or list(self.train)) if self.rest else []

    def fingerprint(self) -> str:
        """Also covers the units and the order of dates, since a model keeps them."""
        spellings = [(c.name, c.unit, c.date_order) for c in self.schema if c.unit or c.date_order]
        of_rest = self.rest.folder.fingerprint() if self.rest else ""
        return super().fingerprint() + of_rest + (repr(spellings) if spellings else "")

    def describe(self) -> str:
        """How the file was read: a line for the file, and one for each column."""
        rows = len(self.train) + len(self.validation) + len(self.test)
        facts, file = [f"{rows:,} rows"], self.schema.file
        if self.rest:
            facts[0] = f"a sample of {rows:,} of the {self.rest.folder.count:,} rows"
            train, test = self.count("train"), self.count("test")
            facts.append(f"which stream as {train:,} training rows and {test:,} test rows")
        if self.rows_left_out:
            facts.append(f"{self.rows_left_out:,} left out")
        if self.text_encoding:
            facts.append(self.text_encoding)
        if file and file.separator:
            facts.append(f"separator {file.separator!r}")
        if file and file.decimal:
            facts.append(f"decimal mark {file.decimal!r}")
        lines = [("column", "kind", "unit", "missing", "values")]
        lines += [_describe_column(column, rows) for column in self.schema]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        aligned = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return "\n".join([f"Read {', '.join(facts)}.", *aligned])


def read_table(path: str | Path, target: str, **keys: Any) -> FileTable:
    """Read a file, and split it. `TableKeys` has the further keys of `data=table`."""
    settings = TableKeys.from_flat({"target": target, **keys})
    constraints, roles = settings.constraints, settings.columns.roles()
    target, group, time = roles["target"], roles.get("groups"), roles.get("time")

    reader = Reader(path, _named_columns(settings), settings.file, _known_levels(settings))
    sample = draw_sample(reader, settings.split)
    if sample is not None and group and time and group != time:
        raise InputError(
            "A streamed table is split by data.groups or by data.time, but not by both. Keep one, "
            "or raise data.sample_rows until memory holds all the rows."
        )
    frame, schema = _read_columns(reader, settings, sample)
    if isinstance(frame[target].dtype, pd.CategoricalDtype):
        frame[target] = frame[target].astype(frame[target].cat.categories.dtype)
    for key in ("exposure", "weight"):
        if key in roles:
            check_amounts(key, frame[roles[key]])
    task = choose_task(frame[target], settings.target, has_exposure="exposure" in roles)
    stratify = target if task == "classification" else None
    shares = settings.split
    parts = split(frame, shares.validation, shares.test, shares.seed, stratify, group, time)
    periods = None
    if sample is not None and time is not None:
        periods = Periods(time, *(times_of(part[time]).min() for part in parts[1:]))

    # A time that is in `drop` orders the rows, and then goes. A group stays, and is no feature.
    if time in settings.columns.names("drop") and time != group:
        parts = tuple(part.drop(columns=time) for part in parts)
    features = [name for name in parts[0] if name not in (target, roles.get("weight"), group)]
    arguments: dict[str, Any] = asdict(settings.target) | {"task": task}
    for key, listed in constraints.lists().items():
        arguments[key] = [_feature_name(feature, features) for feature in listed]
    table = FileTable(
        *parts,
        target,
        **arguments,
        ordered=constraints.by_column("ordered"),
        special=constraints.by_column("special"),
        exposure=roles.get("exposure"),
        weight=roles.get("weight"),
        group=group,
        derived=dict(settings.columns.derived or {}),
        schema=schema,
        text_encoding=reader.file.encoding,
        rows_left_out=reader.rows.count,
    )
    if sample is None:
        return table
    return replace(table, rest=RestOfFolder.beside(table, reader, shares, periods))


def _named_columns(settings: TableKeys) -> list[str]:
    """Every column that some key names."""
    columns, constraints = settings.columns, settings.constraints
    named = [*columns.roles().values(), *chain(*constraints.lists().values())]
    named += [*constraints.by_column("ordered"), *constraints.by_column("special")]
    named += [*columns.names("drop"), *columns.names("text"), *columns.names("numbers")]
    return list(dict.fromkeys(name for name in named if isinstance(name, str)))


def _known_levels(settings: TableKeys) -> dict[str, list[str]]:
    """The levels of the columns for which the keys list them all."""
    orders = settings.constraints.by_column("ordered")
    if settings.target.classes:
        orders[str(settings.columns.target)] = settings.target.classes
    return {name: [label_of(level) for level in order] for name, order in orders.items()}


def _read_columns(
    reader: Reader, settings: TableKeys, sample: pd.DataFrame | None
) -> tuple[pd.DataFrame, Schema]:
    """The columns that are used, with one spelling for each level."""
    keys, roles = settings.columns, settings.columns.roles()
    dropped = set(keys.names("drop")) - set(roles.values())
    columns = [name for name in reader.file.columns if name and name not in dropped]
    verbatim = [*keys.names("text"), *([roles["groups"]] if "groups" in roles else [])]
    not_features = (roles["target"], roles.get("weight"), roles.get("groups"))
    features = [name for name in columns if name not in (*not_features, *keys.names("drop"))]
    constrained = [
        _feature_name(each, features) for each in chain(*settings.constraints.lists().values())
    ]
    quantities = [
        *constrained,
        *roles.values(),
        *keys.names("numbers"),
        *settings.constraints.by_column("special"),
    ]
    frame, schema = reader.whole(
        columns, [*verbatim, *settings.constraints.by_column("ordered")], quantities, sample
    )
    for name in columns:
        if name not in verbatim and name in reader.parser.text_columns:
            frame[name] = _with_one_spelling(frame[name], reader.parser.levels.get(name))
            merged = replace(schema[name], levels=tuple(frame[name].cat.categories))
            schema = schema.with_column(replace(merged, high=len(merged.levels) - 1.0))
    return frame, schema


def _with_one_spelling(cells: pd.Series, known: Collection[str] | None) -> pd.Series:
    """The cells, each spelled as the `known` level or else the commonest one that it stands for."""
    levels = merged_levels(cells) if known is None else list(known)
    spellings, respelled = Spellings(levels), []
    for cell in cells.cat.categories.tolist():
        code = spellings.find(cell)
        respelled.append(cell if code is None else levels[code])
    codes, distinct = pd.factorize(np.array(respelled, dtype=object))
    values = pd.Categorical.from_codes(np.append(codes, -1)[cells.cat.codes], distinct.tolist())
    return pd.Series(values, cells.index)


def _feature_name(feature: Feature, features: list[str]) -> str:
    if isinstance(feature, str):
        return feature
    if not (isinstance(feature, int) and 0 <= feature < len(features)):
        raise InputError(
            f"Unknown feature {feature}: positions run from 0 to {len(features) - 1}. "
            "Put a name that looks like a number in quotes."
        )
    return features[feature]


def _describe_column(column: Column, rows: int) -> tuple[str, str, str, str, str]:
    kind = _KIND_NAMES.get(column.kind, column.kind)
    if column.date_order:
        kind += ", " + column.date_order.replace("_", " ")
    if column.missing_share == 1 or column.kind == "boolean":
        values = ""
    elif column.has_levels:
        values = f"{len(column.levels):,} levels"
    elif column.kind == "number":
        values = f"{column.low:.7g} to {column.high:.7g}"
    else:
        values = f"{column.label(column.low)} to {column.label(column.high)}"
    missing = round((column.missing_share or 0) * rows)
    return column.name, kind, column.unit or "", f"{missing:,}", values
