"""An ONNX graph as an estimator that takes a table."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from monoreg.errors import InputError, require

_TYPES = {"float": np.float32, "double": np.float64, "string": object}


class OnnxModel:
    """A graph with one matrix as its input, or with one named input for each column.

    `predict` gives the first output that is not a label.

    Attributes:
        feature_names_in_: the inputs' names, if each is one column.
        dtypes: the type of each column.
        properties: the file's metadata.
    """

    def __init__(self, proto: Any) -> None:
        self.proto, self.session = proto, open_session(proto)
        self.properties = {entry.key: entry.value for entry in proto.metadata_props}
        self.inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        self.widths = [_width(each) for each in self.inputs]
        if len(self.inputs) > 1 or self.widths == [1]:
            if max(self.widths) > 1:
                raise InputError("An ONNX graph with several inputs must have one column in each.")
            if len(self.inputs) > 1 or "directions" in self.properties:
                self.feature_names_in_ = [each.name for each in self.inputs]
        self.n_features_in_ = sum(self.widths)
        kinds = [each.type.removeprefix("tensor(").removesuffix(")") for each in self.inputs]
        self.dtypes = [np.dtype(_TYPES.get(kind, kind)) for kind in np.repeat(kinds, self.widths)]
        scores = (each for each in outputs if "float" in each.type or "double" in each.type)
        self.output = next(scores, outputs[0]).name

    @staticmethod
    def load(path: Path) -> "OnnxModel":
        """The model in a file, as an `OnnxClassifier` if the graph lists its classes."""
        proto = require("onnx", extra="onnx").load(path, format="protobuf")
        labels = (
            list(attribute.ints) or [label.decode() for label in attribute.strings]
            for node in proto.graph.node
            for attribute in node.attribute
            if attribute.name.startswith("classlabels_")
        )
        classes = next(labels, None)
        return OnnxClassifier(proto, classes) if classes else OnnxModel(proto)

    @property
    def directions(self) -> dict[str, int]:
        """The constraints that monoreg's own export notes."""
        return json.loads(self.properties.get("directions", "{}"))

    def levels(self, name: str) -> list[str]:
        """The levels of a text input, in the order of the graph's codes for them."""
        nodes = (
            n for n in self.proto.graph.node if n.op_type == "LabelEncoder" and name in n.input
        )
        keys = (a.strings for node in nodes for a in node.attribute if a.name == "keys_strings")
        return [key.decode() for key in next(keys, ()) if key]

    def predict(self, rows: Any) -> np.ndarray:
        """The scores of a DataFrame or an array."""
        return self.run(self.session, [self.output], rows)[0]

    def run(self, session: Any, names: Sequence[str], rows: Any) -> list[np.ndarray]:
        """Some tensors that have one entry, or one row of entries, for each row."""
        frame, fixed = pd.DataFrame(rows), self.inputs[0].shape[0]
        feeds, count = self.feeds(frame), len(frame)
        size = fixed if isinstance(fixed, int) and fixed > 0 else count
        batches = np.arange(math.ceil(count / size) * size).reshape(-1, size) % count
        results = [session.run(names, {k: x[each] for k, x in feeds.items()}) for each in batches]
        return [
            np.concatenate([_as_matrix(part, size) for part in parts])[:count]
            for parts in zip(*results, strict=True)
        ]

    def feeds(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """The graph's inputs. A missing text is an empty one."""
        feeds, start = {}, 0
        for each, width in zip(self.inputs, self.widths, strict=True):
            cells, dtype = frame.iloc[:, start : start + width], self.dtypes[start]
            if dtype.kind == "O":
                values = cells.astype(object).fillna("").astype(str).to_numpy(object)
            else:
                values = cells.to_numpy(float, na_value=np.nan).astype(dtype)
            shape = [size if isinstance(size, int) else 1 for size in each.shape[1:]]
            feeds[each.name], start = values.reshape(len(frame), *shape), start + width
        return feeds


class OnnxClassifier(OnnxModel):
    """A graph that lists its classes, and gives a score for each."""

    def __init__(self, proto: Any, classes: list[Any]) -> None:
        super().__init__(proto)
        self.classes_ = classes

    def predict_proba(self, rows: Any) -> np.ndarray:
        """(rows, classes)."""
        return self.predict(rows)


def open_session(proto: Any) -> Any:
    """A quiet session of ONNX Runtime on the CPU."""
    runtime = require("onnxruntime", extra="onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    providers = ["CPUExecutionProvider"]
    return runtime.InferenceSession(proto.SerializeToString(), options, providers=providers)


def _width(given: Any) -> int:
    sizes = given.shape[1:]
    if not given.shape or not all(isinstance(size, int) for size in sizes):
        raise InputError(
            f"The ONNX input {given.name!r} has shape {given.shape}. The audit needs rows along "
            "the first axis, and a fixed size for each other axis."
        )
    return math.prod(sizes)


def _as_matrix(result: Any, rows: int) -> np.ndarray:
    if isinstance(result, list):  # One dict from class to probability for each row.
        return np.array([list(each.values()) for each in result], np.float32)
    return result.reshape(rows, -1)
