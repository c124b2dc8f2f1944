"""Building an ONNX graph node by node, and out of graphs that were traced."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

OPSET = 20  # the first with StringSplit and StringConcat
ML_DOMAIN, ML_OPSET = "ai.onnx.ml", 5  # the first with TreeEnsemble
# Inner tensors start with this, so that they cannot clash with the names of a user's columns.
PREFIX = "monoreg::"

DOUBLE, INT64 = onnx.TensorProto.DOUBLE, onnx.TensorProto.INT64
BOOL, STRING = onnx.TensorProto.BOOL, onnx.TensorProto.STRING


class GraphBuilder:
    """Collects nodes in the order in which they run. Tensors are known by their names.

    >>> graph = GraphBuilder()
    >>> doubled = graph.add("Mul", "x", graph.constant(2.0))
    >>> [node.op_type for node in graph.nodes], doubled == graph.nodes[0].output[0]
    (['Mul'], True)
    """

    def __init__(self, outer: "GraphBuilder | None" = None) -> None:
        self.nodes: list[NodeProto] = []
        # A graph inside an If or a Loop shares its names and its constants with the main one.
        self._numbers: Iterator[int] = outer._numbers if outer else itertools.count()
        self._constants: dict[bytes, onnx.TensorProto] = outer._constants if outer else {}

    def new_name(self, hint: str) -> str:
        """A name that no other tensor has."""
        return f"{PREFIX}{hint} {next(self._numbers)}"

    def constant(self, values: Any) -> str:
        """A constant of the values' NumPy type. Equal constants are stored once."""
        tensor = numpy_helper.from_array(np.asarray(values))
        content = tensor.SerializeToString()
        if content not in self._constants:
            tensor.name = self.new_name("constant")
            self._constants[content] = tensor
        return self._constants[content].name

    def integers(self, values: Any) -> str:
        """A constant of int64, the type that ONNX takes for axes, shapes and positions."""
        return self.constant(np.asarray(values, dtype=np.int64))

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node that has one output, and return that."""
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(
        self, count: int, operator: str, *inputs: str, **attributes: Any
    ) -> list[str]:
        """Add a node, and return its `count` outputs."""
        outputs = [self.new_name(operator) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return outputs

    def include(self, traced: ModelProto, *inputs: str) -> list[str]:
        """Add a copy of a traced graph that reads these tensors, and return its outputs."""
        graph = onnx.compose.add_prefix_graph(traced.graph, f"{self.new_name('traced')} ")
        sources = {each.name: given for each, given in zip(graph.input, inputs, strict=True)}
        for tensor in graph.initializer:
            sources[tensor.name] = self.constant(numpy_helper.to_array(tensor))
        for name, source in sources.items():
            self.nodes.append(helper.make_node("Identity", [source], [name]))
        self.nodes += graph.node
        return [each.name for each in graph.output]

    def add_if(self, condition: str, then: Callable[["GraphBuilder"], str], otherwise: str) -> str:
        """The float64 result of a branch if the condition holds, and else `otherwise`."""
        branches = {}
        for key, branch in (("then_branch", then), ("else_branch", lambda graph: otherwise)):
            body = GraphBuilder(self)
            branches[key] = body._as_subgraph([], [(branch(body), DOUBLE)])
        return self.add("If", condition, **branches)

    def add_map(self, count: str, step: Callable[["GraphBuilder", str], str]) -> str:
        """The float64 results of `step(graph, index)` for each index below `count`, stacked."""
        body = GraphBuilder(self)
        index, goes_on = body._loop_counters()
        results = [(goes_on.name, BOOL), (step(body, index.name), DOUBLE)]
        return self.add(
            "Loop", count, self.constant(True), body=body._as_subgraph([index, goes_on], results)
        )

    def add_fold(
        self, count: str, start: str, step: Callable[["GraphBuilder", str, str], str]
    ) -> str:
        """The strings that `step(graph, index, strings)` makes of `start`, in `count` rounds."""
        body = GraphBuilder(self)
        index, goes_on = body._loop_counters()
        state = helper.make_tensor_value_info(body.new_name("state"), STRING, None)
        results = [(goes_on.name, BOOL), (step(body, index.name, state.name), STRING)]
        subgraph = body._as_subgraph([index, goes_on, state], results)
        return self.add("Loop", count, self.constant(True), start, body=subgraph)

    def as_model(
        self, inputs: Sequence[ValueInfoProto], outputs: Sequence[tuple[str, ValueInfoProto]]
    ) -> ModelProto:
        """The whole model. Each output is a tensor, with the public name and type to give it."""
        renamings = [helper.make_node("Identity", [inner], [info.name]) for inner, info in outputs]
        graph = helper.make_graph(
            [*self.nodes, *renamings],
            "monoreg",
            inputs,
            [info for _, info in outputs],
            list(self._constants.values()),
        )
        opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)]
        # The oldest version of the format that holds these operators suits the most runtimes.
        version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=version, producer_name="monoreg"
        )

    def _loop_counters(self) -> tuple[ValueInfoProto, ValueInfoProto]:
        """The two inputs that the body of every Loop has: the round, and whether to go on."""
        index = helper.make_tensor_value_info(self.new_name("index"), INT64, [])
        return index, helper.make_tensor_value_info(self.new_name("goes on"), BOOL, [])

    def _as_subgraph(
        self, inputs: Sequence[ValueInfoProto], results: Sequence[tuple[str, int]]
    ) -> GraphProto:
        # An output must be made inside the body, even where it only passes a tensor on.
        outputs = [
            helper.make_tensor_value_info(self.add("Identity", name), element_type, None)
            for name, element_type in results
        ]
        return helper.make_graph(self.nodes, self.new_name("body"), inputs, outputs)
