"""The part of an ONNX graph that treats each column by itself."""

import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from monoreg.checks.external.files.onnx_model import OnnxModel, open_session
from monoreg.checks.external.reading.inputs import Feature, Form, Inputs, Unreadable, unknown
from monoreg.checks.external.reading.steps import as_levels, filled_in
from monoreg.errors import require

RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_MONOTONE = ("Clip", "Exp", "Tanh", "Sigmoid", "Relu", "Binarizer")
_FLOATS = (1, 11)  # ONNX's codes for float32 and float64.
_TRIAL_ROWS = 7


class Graph:
    """The nodes of a graph, and the value of each of its tensors on a few rows."""

    def __init__(self, model: OnnxModel, inputs: Inputs) -> None:
        self.onnx, self.model, self.inputs = require("onnx", extra="onnx"), model, inputs
        proto = copy.deepcopy(model.proto)
        graph = proto.graph
        self.producer = {name: node for node in graph.node for name in node.output if name}
        outputs = {each.name for each in graph.output}
        graph.output.extend(
            self.onnx.ValueInfoProto(name=n) for n in self.producer.keys() - outputs
        )
        self.session, fixed = open_session(proto), model.inputs[0].shape[0]
        self.rows = fixed if isinstance(fixed, int) and fixed > 0 else _TRIAL_ROWS
        sample = np.resize(inputs.schema.rows, (self.rows, len(inputs.schema.columns)))
        feeds = model.feeds(pd.DataFrame(inputs.compute(sample)))
        self.value = {t.name: self.onnx.numpy_helper.to_array(t) for t in graph.initializer} | feeds
        self.value |= zip(self.producer, self.session.run([*self.producer], feeds), strict=True)
        self.variable = set(feeds)
        for node in graph.node:
            if any(each.type in (each.GRAPH, each.GRAPHS) for each in node.attribute):
                raise Unreadable(f"{describe(node)} is not understood")
            if self.variable.intersection(node.input) or node.op_type.startswith("Random"):
                self.variable.update(filter(None, node.output))
        self.features = cache(self._features)

    def operation(self, name: str) -> str:
        """The standard operation that gives a tensor, or "". A cast to floats is an identity."""
        node = self.producer.get(name)
        if node is None or node.domain not in ("", "ai.onnx", "ai.onnx.ml"):
            return ""
        is_cast = node.op_type == "Cast" and self.attributes(name)["to"] in _FLOATS
        if node.op_type in RESHAPING or is_cast:
            source = np.asarray(self.value[node.input[0]])
            return "Identity" if source.dtype.kind != "O" or not is_cast else ""
        return node.op_type

    def attributes(self, name: str) -> dict[str, Any]:
        """The attributes of the node that gives a tensor. Those held as tensors become arrays."""
        read, arrays = self.onnx.helper.get_attribute_value, self.onnx.numpy_helper.to_array
        return {
            a.name.removesuffix("_as_tensor"): arrays(a.t) if a.type == a.TENSOR else read(a)
            for a in self.producer[name].attribute
        }

    def source(self, name: str) -> str:
        """The one input of a tensor's node that depends on the rows."""
        node = self.producer[name]
        inputs = node.input[:1] if node.op_type in RESHAPING else node.input
        if len(found := [each for each in inputs if each in self.variable]) != 1:
            raise Unreadable(f"{describe(node)} is not understood")
        return found[0]

    def width(self, name: str) -> int:
        """How many entries a tensor has for each row."""
        if np.shape(self.value[name])[:1] != (self.rows,) or name not in self.variable:
            raise Unreadable(f"the ONNX tensor {name!r} has no row for each row of the input")
        return np.size(self.value[name]) // self.rows

    def along_last_axis(self, name: str, axis: int) -> bool:
        """Whether all of a row's entries lie along `axis`, so that their order is kept."""
        shape = np.shape(self.value[name])
        return axis % len(shape) > 0 and shape[axis] == self.width(name)

    def affine(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The factor and the offset of each entry, for arithmetic with a constant."""
        node, source = self.producer[name], self.source(name)
        first, kind = node.input[0] == source, node.op_type
        constant, result = self.value[node.input[int(first)]], self.value[name]
        if (kind == "Div" and not first) or result.dtype.kind != "f":
            raise Unreadable(f"{describe(node)} is not understood")
        each = np.broadcast_to(constant, result.shape).reshape(self.rows, -1).astype(float)
        if self.width(source) != self.width(name) or (each != each[0]).any():
            raise Unreadable(f"{describe(node)} is not understood")
        one, constant = np.ones(each.shape[1]), each[0]
        if kind in ("Mul", "Div"):
            return constant if kind == "Mul" else 1 / constant, 0 * one
        return (one, constant) if kind == "Add" else (one, -constant) if first else (-one, constant)

    def inputs_at(self, name: str) -> Inputs:
        """A tensor as the features of a final model."""
        if name not in self.producer:
            return self.inputs.then(lambda rows: self._fed(name, rows), self.features(name))
        run, session = self.model.run, self.session
        return self.inputs.then(lambda rows: run(session, [name], rows)[0], self.features(name))

    def _fed(self, name: str, rows: Any) -> np.ndarray:
        return self.model.feeds(pd.DataFrame(rows))[name].reshape(len(rows), -1)

    def _features(self, name: str) -> list[Feature]:
        if name not in self.producer:
            place = [each.name for each in self.model.inputs].index(name)
            start = sum(self.model.widths[:place])
            return list(self.inputs.features[start : start + self.model.widths[place]])
        width = self.width(name)
        try:
            features = self._read(name)
        except Unreadable:
            features = None
        if features is None or len(features) != width:
            return [unknown(self.inputs.features, describe(self.producer[name]))] * width
        return features

    def _read(self, name: str) -> list[Feature] | None:
        node, operation, given = self.producer[name], self.operation(name), self.attributes(name)
        schema, step = self.inputs.schema, describe(node)
        if operation == "Concat" and self.along_last_axis(name, given["axis"]):
            return [feature for each in node.input for feature in self.features(each)]
        source = self.source(name)
        features = self.features(source)
        if operation in ARITHMETIC:
            self.affine(name)
        if operation in (*ARITHMETIC, "Scaler"):
            return [feature.then(Form.AFFINE) for feature in features]
        if source != node.input[0]:
            return None
        if operation == "Identity":
            return features
        if operation in _MONOTONE:
            return [feature.then(Form.MONOTONE) for feature in features]
        if operation == "Imputer":
            mark = given.get("replaced_value_int64", given.get("replaced_value_float", 0))
            features = features if pd.isna(mark) else [_rounded(each) for each in features]
            return [filled_in(feature, mark, schema, step) for feature in features]
        if operation in ("OneHotEncoder", "LabelEncoder", "CategoryMapper", "Cast"):
            read = [as_levels(feature, schema, step) for feature in features]
            return [f for f in read for _ in range(self.width(name) // len(features))]
        axis = {"ArrayFeatureExtractor": -1, "Gather": given.get("axis", 0)}.get(operation)
        if axis is not None and self.along_last_axis(source, axis):
            return [features[k] for k in np.ravel(self.value[node.input[1]])]
        return None


def describe(node: Any) -> str:
    """A node as a verdict names it."""
    return f"the ONNX operation {node.op_type}" + f" (node {node.name!r})" * bool(node.name)


def _rounded(feature: Feature) -> Feature:
    """In float32, more than one raw number equals a mark."""
    return replace(feature, form=max(feature.form, Form.AFFINE))
