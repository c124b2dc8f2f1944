"""Keeping a graph to what onnxruntime can run, which in float64 is not everything."""

import re
from typing import Any

import onnx
from onnx import ModelProto, TensorProto, helper

from monoreg.errors import InputError
from monoreg.frontends.onnx.model import open_session

_NO_KERNEL = re.compile(r"Could not find an implementation for (\w+)")


def make_runnable(model: ModelProto) -> ModelProto:
    """Load the graph in onnxruntime, moving to float32 each operator that has no float64 kernel."""
    while True:
        try:
            open_session(model)
            return model
        except Exception as error:  # onnxruntime's errors share no other base
            lacking = _NO_KERNEL.search(str(error))
            changed = _with_float32_operator(model, lacking[1]) if lacking else None
            if changed is None:
                raise InputError(f"onnxruntime cannot run this model's graph: {error}") from error
            model = changed


def _with_float32_operator(model: ModelProto, operator: str) -> ModelProto | None:
    """The graph with casts around each float64 node of this operator; None if there is none."""
    model = onnx.shape_inference.infer_shapes(model)
    graph = model.graph
    values = (*graph.input, *graph.value_info, *graph.output)
    doubles = {
        each.name for each in values if each.type.tensor_type.elem_type == TensorProto.DOUBLE
    }
    doubles |= {each.name for each in graph.initializer if each.data_type == TensorProto.DOUBLE}
    present = {node.op_type for node in graph.node if not node.domain}
    # An operator that is not in the graph comes from one that the runtime expands, such as Gelu.
    moved = {operator} if operator in present else set(filter(_is_expanded, present))
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        nodes += _between_casts(node, doubles) if node.op_type in moved else [node]
    if len(nodes) == len(graph.node):
        return None
    del graph.node[:]
    graph.node.extend(nodes)
    return model


def _is_expanded(operator: str) -> bool:
    schema: Any = onnx.defs.get_schema(operator)  # onnx's type stubs lack these two fields
    return schema.has_function or schema.has_context_dependent_function


def _between_casts(node: onnx.NodeProto, doubles: set[str]) -> list[onnx.NodeProto]:
    stem = f"{node.output[0]} float32"
    before, after = [], []
    for place, name in enumerate(node.input):
        if name in doubles:
            node.input[place] = f"{stem} input {place}"
            before.append(
                helper.make_node("Cast", [name], [node.input[place]], to=TensorProto.FLOAT)
            )
    for place, name in enumerate(node.output):
        if name in doubles:
            node.output[place] = f"{stem} output {place}"
            after.append(
                helper.make_node("Cast", [node.output[place]], [name], to=TensorProto.DOUBLE)
            )
    return [*before, node, *after]
