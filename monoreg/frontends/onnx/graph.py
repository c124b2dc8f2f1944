"""An ONNX graph run on one row, so that each tensor is a fixed list of entries.

Shapes are then constants, and an operation that only moves entries is a list of indices. The graph
is described as it scores one row. The audit checks that it scores a batch alike.
"""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from monoreg.errors import require
from monoreg.frontends.onnx.model import OnnxModel, Proto, open_session
from monoreg.ir.features import NotUnderstood, Rows

_STANDARD_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_RESHAPING = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_REORDERING = (
    "Transpose Slice Split Gather GatherElements GatherND Expand Tile ArrayFeatureExtractor"
)
_TRIAL_ROWS = 3  # In a second run, to find the axis along which a tensor has its rows.


class OneRowGraph:
    """The nodes of a graph in order, and the value of each tensor for one row.

    Attributes:
        variable: the tensors whose entries depend on the row.
    """

    def __init__(self, model: OnnxModel, example: Rows) -> None:
        if model.batch_size not in (None, 1):
            raise NotUnderstood("an ONNX graph for a fixed batch of several rows is not understood")
        self.onnx, self.model = require("onnx", extra="onnx"), model
        proto = copy.deepcopy(model.proto)
        self.nodes = list(proto.graph.node)
        self.producer = {name: node for node in self.nodes for name in node.output if name}
        inner = self.producer.keys() - {each.name for each in proto.graph.output}
        proto.graph.output.extend(self.onnx.ValueInfoProto(name=name) for name in inner)
        self.session = open_session(proto)
        to_array = self.onnx.numpy_helper.to_array
        self.value = {each.name: to_array(each) for each in proto.graph.initializer}
        frame = pd.DataFrame(example)
        self.value |= self._run_all(frame.iloc[:1])
        self._batch = self._run_all(frame.iloc[[0] * (model.batch_size or _TRIAL_ROWS)])
        self.variable = {each.name for each in model.inputs}
        for node in self.nodes:
            is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Dropout"))
            if is_random or (self.sources(node) and node.op_type not in ("Shape", "Size")):
                self.variable.update(filter(None, node.output))

    def sources(self, node: Proto) -> list[str]:
        """The tensors that a node or its subgraphs read, and that depend on the row."""
        return [name for name in dict.fromkeys(_names_read(node)) if name in self.variable]

    def operation(self, name: str) -> str:
        """The standard operation that gives a tensor, or "" if there is none."""
        node = self.producer.get(name)
        return node.op_type if node is not None and node.domain in _STANDARD_DOMAINS else ""

    def attributes(self, name: str) -> dict[str, Any]:
        """The attributes of the node that gives a tensor. Those held as tensors become arrays."""
        read, to_array = self.onnx.helper.get_attribute_value, self.onnx.numpy_helper.to_array
        return {
            each.name.removesuffix("_as_tensor"): to_array(each.t)
            if each.type == each.TENSOR
            else read(each)
            for each in self.producer[name].attribute
        }

    def describe(self, name: str) -> str:
        """The node that gives a tensor, as a verdict names it."""
        node = self.producer[name]
        label = f" (node {node.name!r})" if node.name else ""
        return f"the ONNX operation {node.op_type}{label}"

    def size(self, name: str) -> int:
        """How many entries a tensor has."""
        value = self.value[name]
        return len(value[0]) if self.operation(name) == "ZipMap" else int(np.size(value))

    def broadcast(self, operand: str, result: str) -> np.ndarray:
        """For each entry of an elementwise result, the entry of an operand that it reads."""
        entries = np.arange(self.size(operand)).reshape(np.shape(self.value[operand]))
        return np.broadcast_to(entries, np.shape(self.value[result])).ravel()

    def constant(self, operand: str, result: str) -> np.ndarray:
        """A constant operand, with an entry for each of an elementwise result."""
        return np.ravel(self.value[operand])[self.broadcast(operand, result)]

    def rearrangement(self, name: str) -> tuple[list[str], np.ndarray] | None:
        """If a node only moves entries: the tensors that it reads, and an index into them all."""
        operation, inputs = self.operation(name), list(self.producer[name].input)
        if operation in (*_RESHAPING, "ZipMap"):
            return inputs[:1], np.arange(self.size(name))
        moved = inputs if operation == "Concat" else inputs[:1]
        is_known = operation == "Concat" or operation in _REORDERING.split()
        if not is_known or self.variable.intersection(inputs[len(moved) :]):
            return None
        return moved, self._moved_entries(name, moved)

    def row_axis(self, name: str) -> int | None:
        """The axis along which a tensor grows with the batch, if it has a row for each row."""
        one, several = np.shape(self.value[name]), np.shape(self._batch[name])
        for axis in range(len(one)):
            grown = (*one[:axis], self.model.batch_size or _TRIAL_ROWS, *one[axis + 1 :])
            if one[axis] == 1 and several == grown:
                return axis
        return None

    def matrix(self, names: Sequence[str], rows: Rows) -> np.ndarray:
        """The entries (rows, entries) of some tensors of numbers that have a `row_axis`."""
        computed, parts = [name for name in names if name in self.producer], []
        for values in self.model.batches(pd.DataFrame(rows)):
            if computed:
                values |= zip(computed, self.session.run(computed, values), strict=True)
            by_row = [np.moveaxis(values[name], self.row_axis(name) or 0, 0) for name in names]
            parts.append(np.hstack([each.reshape(len(each), -1).astype(float) for each in by_row]))
        return np.concatenate(parts)

    def _run_all(self, frame: pd.DataFrame) -> dict[str, Any]:
        (feeds,) = self.model.batches(frame)
        names = list(self.producer)
        return feeds | dict(zip(names, self.session.run(names, feeds), strict=True))

    def _moved_entries(self, name: str, moved: list[str]) -> np.ndarray:
        """Runs the node alone, on tensors in which each entry holds its own number."""
        helper, node = self.onnx.helper, copy.deepcopy(self.producer[name])
        constants, start = [], 0
        for place, source in enumerate(list(node.input)):
            if not source:
                continue
            value = self.value[source]
            if place < len(moved):
                value = np.arange(start, start + np.size(value)).reshape(np.shape(value))
                start += value.size
            node.input[place] = f"{name} input {place}"
            constants.append(self.onnx.numpy_helper.from_array(value, node.input[place]))
        graph = helper.make_graph([node], "", [], [self.onnx.ValueInfoProto(name=name)], constants)
        graph.name, whole = "one node", self.model.proto
        alone = helper.make_model(graph, opset_imports=whole.opset_import)
        alone.ir_version = max(whole.ir_version, 4)  # From version 4, a constant is no input.
        return open_session(alone).run([name], {})[0].ravel()


def _names_read(node: Proto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for graph in (attribute.g, *attribute.graphs):
            yield from (each.name for each in graph.output)
            for inner in graph.node:
                yield from _names_read(inner)
