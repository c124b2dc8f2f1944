"""An ONNX graph as an estimator that takes a table."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.errors import InputError, require
from monoreg.frontends.registry import Library, Model, register_library, require_numbers
from monoreg.ir.features import Rows
from monoreg.schema.column import Column
from monoreg.schema.schema import Schema

# Objects of the packages onnx and onnxruntime, which are optional.
Proto = Any
Session = Any

_TYPES = {"float": np.float32, "double": np.float64, "string": object}


class OnnxModel:
    """A graph with one matrix as its input, or with one named input for each column.

    `predict` gives the first output that is not a label.

    Attributes:
        feature_names_in_: the inputs' names, if each is one column.
        dtypes: the type of each column.
        schema, directions, output_names: what monoreg's own export notes. They say what to
            check and where. No proof relies on them.
    """

    def __init__(self, proto: Proto) -> None:
        self.proto, self.session = proto, open_session(proto)
        notes = {entry.key: entry.value for entry in proto.metadata_props}
        self.directions: dict[str, int] = json.loads(notes.get("directions", "{}"))
        self.output_names: list[str] = json.loads(notes.get("output_names", "[]"))
        self.is_ours = "directions" in notes
        self.schema = Schema.from_json(json.loads(notes["schema"])) if "schema" in notes else None
        self.inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        self.widths = [_width(each) for each in self.inputs]
        if len(self.inputs) > 1 and max(self.widths) > 1:
            raise InputError("An ONNX graph with several inputs must have one column in each.")
        if len(self.inputs) > 1 or self.is_ours:
            self.feature_names_in_ = [each.name for each in self.inputs]
        self.n_features_in_ = sum(self.widths)
        kinds = [each.type.removeprefix("tensor(").removesuffix(")") for each in self.inputs]
        self.dtypes = [np.dtype(_TYPES.get(kind, kind)) for kind in np.repeat(kinds, self.widths)]
        scores = (each for each in outputs if "float" in each.type or "double" in each.type)
        self.output = next(scores, outputs[0]).name

    def stated_column(self, position: int) -> Column | None:
        """What our own export says of a column."""
        return None if self.schema is None else self.schema[position]

    def levels(self, position: int) -> list[str]:
        """The levels of a text input, in the order of the graph's codes for them."""
        if (column := self.stated_column(position)) is not None:
            return [str(level) for level in column.levels if level is not None]
        name = self.inputs[min(position, len(self.inputs) - 1)].name
        encoders = (node for node in self.proto.graph.node if node.op_type == "LabelEncoder")
        attributes = (each for node in encoders if name in node.input for each in node.attribute)
        keys = next((each.strings for each in attributes if each.name == "keys_strings"), ())
        return [key.decode() for key in keys if key]

    def predict(self, rows: Rows) -> np.ndarray:
        """The scores of a DataFrame or an array."""
        frame = pd.DataFrame(rows)
        batches = [
            self._as_matrix(self.session.run([self.output], feeds)[0])
            for feeds in self.batches(frame)
        ]
        size = self.batch_size or len(frame)
        return np.concatenate([each.reshape(size, -1) for each in batches])[: len(frame)]

    @property
    def batch_size(self) -> int | None:
        """The number of rows that the graph takes at a time, if it is fixed."""
        size = self.inputs[0].shape[0]
        return size if isinstance(size, int) and size > 0 else None

    def batches(self, frame: pd.DataFrame) -> list[dict[str, np.ndarray]]:
        """The graph's inputs, in batches of the size that it takes. The last is filled up."""
        feeds = {}
        tables = [cells for _, cells in frame.items()] if len(self.inputs) > 1 else [frame]
        for each, cells, dtype in zip(self.inputs, tables, self.dtypes, strict=False):
            if dtype.kind == "O":  # A missing text is an empty one.
                values = np.where(cells.isna(), "", cells.to_numpy(object)).astype(str)
            else:
                values = cells.to_numpy(float, na_value=np.nan)
            feeds[each.name] = values.astype(dtype).reshape(len(frame), *each.shape[1:])
        size = self.batch_size or len(frame)
        chosen = np.arange(math.ceil(len(frame) / size) * size).reshape(-1, size) % len(frame)
        return [{name: values[rows] for name, values in feeds.items()} for rows in chosen]

    def _as_matrix(self, result: Any) -> np.ndarray:
        return np.asarray(result)


class OnnxClassifier(OnnxModel):
    """A graph that lists its classes, and gives a score for each."""

    def __init__(self, proto: Proto, classes: list[Any]) -> None:
        super().__init__(proto)
        self.classes_ = classes

    def predict_proba(self, rows: Rows) -> np.ndarray:
        """(rows, classes)."""
        return self.predict(rows)

    def _as_matrix(self, result: Any) -> np.ndarray:
        if not isinstance(result, list):
            return result
        # A ZipMap gives a dict for each row, whose keys ONNX Runtime has sorted.
        return np.array([[each[label] for label in self.classes_] for each in result], np.float32)


def load_onnx(path: Path) -> OnnxModel:
    """The model in a file, as an `OnnxClassifier` if the graph lists its classes."""
    proto = require("onnx", extra="onnx").load(path, format="protobuf")
    # A ZipMap names the scores that come out, whatever an earlier node has called them.
    nodes = sorted(proto.graph.node, key=lambda node: node.op_type != "ZipMap")
    for attribute in (each for node in nodes for each in node.attribute):
        if attribute.name.startswith("classlabels_") and (attribute.ints or attribute.strings):
            labels = list(attribute.ints) or [label.decode() for label in attribute.strings]
            return OnnxClassifier(proto, labels)
    return OnnxModel(proto)


def open_session(proto: Proto) -> Session:
    """A quiet session of ONNX Runtime on the CPU."""
    runtime = require("onnxruntime", extra="onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    providers = ["CPUExecutionProvider"]
    return runtime.InferenceSession(proto.SerializeToString(), options, providers=providers)


def _width(given: Proto) -> int:
    sizes = given.shape[1:]
    if not given.shape or not all(isinstance(size, int) for size in sizes):
        raise InputError(
            f"The ONNX input {given.name!r} has shape {given.shape}. The audit needs rows along "
            "the first axis, and a fixed size for each other axis."
        )
    return math.prod(sizes)


class _Onnx(Library):
    def text_columns(self, model: Model, frame: pd.DataFrame) -> dict[int, Sequence[str]]:
        return {k: model.levels(k) for k, dtype in enumerate(model.dtypes) if dtype.kind == "O"}

    def from_file(self, model: Model, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.copy()
        for position, (_, cells) in enumerate(list(frame.items())):
            if model.dtypes[position].kind == "O":
                frame.isetitem(position, _as_text(model, position, cells))
            else:
                frame.isetitem(position, _as_numbers(model, position, cells))
        return frame

    def stated_directions(self, model: Model) -> dict[int, int]:
        return {model.feature_names_in_.index(name): s for name, s in model.directions.items()}


def _as_text(model: OnnxModel, position: int, cells: pd.Series) -> pd.Series:
    """Our own export codes an ordered column's levels in their order."""
    levels = model.levels(position)
    if model.inputs[position].name in model.directions and cells.dropna().isin(levels).all():
        return cells.astype(object).astype(pd.CategoricalDtype(levels, ordered=True))
    return cells


def _as_numbers(model: OnnxModel, position: int, cells: pd.Series) -> pd.Series:
    dtype = model.dtypes[position]
    if model.is_ours and cells.dtype.kind in "OM":  # It takes a date as the days since 1970.
        dates = pd.to_datetime(cells.astype(object), format="ISO8601", errors="coerce", utc=True)
        if not (dates.isna() & cells.notna()).any():
            return (dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    cells = require_numbers(cells)
    if dtype.kind == "f":
        # Whole numbers stay so, for the graph was never asked about the numbers between them.
        return cells if cells.dtype.kind in "iub" else cells.astype(dtype)
    if (wrong := cells.isna() | (cells.astype(float) % 1 != 0)).any():
        raise InputError(
            f"The model takes whole numbers for {cells.name!r}, but row {wrong.idxmax()} holds "
            f"{cells[wrong].iloc[0]}. Correct it, or leave out the row."
        )
    return cells.astype(dtype)


register_library("monoreg.OnnxModel", _Onnx())
