"""A `TableModel` as an ONNX graph that takes its raw columns."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from onnx import ModelProto, helper
from onnxscript import optimizer

from monoreg.backends.onnx.columns import as_exported, column_input, read_column
from monoreg.backends.onnx.contributions import Explanation, add_contributions
from monoreg.backends.onnx.graph import DOUBLE, PREFIX, GraphBuilder
from monoreg.backends.onnx.terms import trace_terms
from monoreg.frontends.onnx.model import open_session
from monoreg.ir.model import TableModel
from monoreg.ir.terms import Term
from monoreg.schema.levels import label_of
from monoreg.schema.schema import Schema
from monoreg.spec.constraints import Constraints


def table_model_to_onnx(
    model: TableModel, as_vector: bool, explanation: Explanation | Term | None = None
) -> ModelProto:
    """The graph from one input for each raw column to "prediction", and perhaps "contributions".

    The prediction is (rows,) if `as_vector`, and otherwise (rows, outputs). A graph cannot raise
    an error, so a level outside its column's order, or an exposure not above 0, gives NaN.
    `explanation` says how to measure the contributions, or is the term that gives them.
    """
    terms = [model.output]
    if explanation is not None:
        terms.append(explanation if isinstance(explanation, Term) else explanation.score)
    traced = trace_terms(terms, torch.ones(1, len(model.schema), dtype=torch.float64, device="cpu"))
    inputs = [column_input(column, position) for position, column in enumerate(model.schema)]
    input_names = [each.name for each in inputs]
    graph = GraphBuilder()
    codes, refused = _read_columns(graph, model, input_names)

    def unless_refused(values: str) -> str:
        if refused is None:
            return values
        return graph.add("Where", refused, graph.constant(math.nan), values)

    traced_outputs = graph.include(traced, codes)
    prediction = unless_refused(traced_outputs[0])
    results: dict[str, tuple[str, list[str | int]]] = {}
    if as_vector:
        results["prediction"] = graph.add("Squeeze", prediction, graph.integers([1])), ["rows"]
    else:
        results["prediction"] = prediction, ["rows", model.output.width]
    if explanation is not None:
        contributions = traced_outputs[-1]
        if isinstance(explanation, Explanation):
            contributions = add_contributions(graph, explanation, traced, codes)
        results["contributions"] = unless_refused(contributions), ["rows", len(model.schema) + 1]

    outputs = []
    for name, (tensor, shape) in results.items():
        free_name = f"{PREFIX}{name}" if name in input_names else name
        outputs.append((tensor, helper.make_tensor_value_info(free_name, DOUBLE, shape)))
    exported = graph.as_model(inputs, outputs)
    optimizer.remove_unused_nodes(exported)  # A copy of `traced` may have an unused output.
    helper.set_model_props(exported, _metadata(model))
    return exported


def run_on_codes(exported: ModelProto, schema: Schema, codes: np.ndarray) -> list[np.ndarray]:
    """The graph's outputs in onnxruntime, for the raw rows that these codes stand for."""
    feeds = {}
    for given, column, values in zip(exported.graph.input, schema, codes.T, strict=True):
        if column.has_levels:
            feeds[given.name] = np.array([label_of(cell) for cell in column.write(values)], object)
        else:
            feeds[given.name] = np.ascontiguousarray(values)
    return open_session(exported).run(None, feeds)


def _read_columns(
    graph: GraphBuilder, model: TableModel, inputs: Sequence[str]
) -> tuple[str, str | None]:
    """The codes (rows, columns), and the mask (rows, 1) of refused rows if any can be."""
    encodings = [part.features.encoding for part in model.parts()]
    exposures = {encoding.exposure for encoding in encodings if encoding is not None}
    second_axis = graph.integers([1])
    columns, masks = [], []
    for position, (column, cells) in enumerate(zip(model.schema, inputs, strict=True)):
        codes, refused = read_column(graph, column, cells)
        if position in exposures:
            refused = graph.add("Not", graph.add("Greater", codes, graph.constant(0.0)))
        columns.append(graph.add("Unsqueeze", codes, second_axis))
        if refused is not None:
            masks.append(graph.add("Unsqueeze", refused, second_axis))
    any_refused = reduce(lambda one, other: graph.add("Or", one, other), masks) if masks else None
    return graph.add("Concat", *columns, axis=1), any_refused


def _metadata(model: TableModel) -> dict[str, str]:
    """What the model is meant to keep, and on which rows. The audit checks that on the graph."""
    stated = model.constraints or Constraints()
    schema = replace(model.schema, columns=tuple(map(as_exported, model.schema)))
    properties = {
        "directions": dict.fromkeys(stated.increasing, 1) | dict.fromkeys(stated.decreasing, -1),
        "shapes": dict.fromkeys(stated.valley, "valley") | dict.fromkeys(stated.peak, "peak"),
        "output_names": model.output_names,
        "schema": schema.to_json(),
    }
    return {"output": model.subject} | {key: json.dumps(each) for key, each in properties.items()}
