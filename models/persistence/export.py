"""Export to ONNX, so that a model runs with neither Python nor monoreg."""

import json
import math
import os
import warnings
from typing import Any

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from monoreg.atomic import replacing
from monoreg.encoding.columns import Category, Column, Ordered
from monoreg.errors import InputError, require
from monoreg.layers.base import for_export
from monoreg.models.estimators.base import MonotoneEstimator

_INNER = "monoreg::"
_UNLISTED = -1.0


def export_onnx(
    model: MonotoneEstimator | nn.Module,
    path: str | os.PathLike[str],
    example: Tensor | None = None,
) -> None:
    """Write an ONNX file that takes batches of any size.

    An estimator's graph holds its encoding. It has one input (rows,) for each raw column, under
    that column's name: float64 for numbers (NaN if missing) and dates (days since 1970), strings
    for text ("" if missing). Its one output is `estimator.response`. A level that is not in an
    ordered column's list gives NaN.

    A network's graph maps "input" to "output". One that has no domain needs an `example` batch.
    """
    onnx = require("onnx", extra="onnx")
    require("onnxscript", extra="onnx")
    if isinstance(model, MonotoneEstimator):
        check_is_fitted(model)
        if not isinstance(model.network_, nn.Module):
            raise InputError("Only torch networks export to ONNX. Fit the default model instead.")
        codes = torch.zeros(2, model.n_features_in_, dtype=torch.float64)
        proto = _with_raw_columns(onnx, _trace(_FromCodes(model), codes), model)
    else:
        proto = _trace(model, _example(model) if example is None else example)
    onnx.checker.check_model(proto)
    with replacing(path) as scratch:
        scratch.write_bytes(proto.SerializeToString())


class _FromCodes(nn.Module):
    def __init__(self, estimator: MonotoneEstimator) -> None:
        super().__init__()
        self.encoding, self.loss = estimator.encoding_, estimator.loss_
        self.network = estimator.network_

    def forward(self, codes: Tensor) -> Tensor:
        rows = self.encoding.expand(codes).to(next(self.network.parameters()).dtype)
        response = self.loss.link(self.network(rows).reshape(-1, 1).double())
        for position, column in enumerate(self.encoding.columns):
            if isinstance(column, Ordered):
                response = torch.where(codes[:, position] == _UNLISTED, math.nan, response)
        return response


def _example(network: nn.Module) -> Tensor:
    domain = getattr(network, "architecture", {}).get("domain")
    if domain is None:
        raise InputError(
            f"To export a {type(network).__name__}, pass a batch of inputs as example."
        )
    return domain.low.expand(2, -1).to(next(network.parameters()))


def _trace(module: nn.Module, example: Tensor) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's notes on its own internals
        program: Any = torch.onnx.export(
            for_export(module).cpu(),
            (torch.cat([example[:1]] * 3).cpu(),),
            input_names=["input"],
            output_names=["output"],
            dynamic_shapes=({0: torch.export.Dim("rows")},),
            dynamo=True,
            verbose=False,
        )
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths of the exporting machine
    return proto


def _with_raw_columns(onnx: Any, proto: Any, estimator: MonotoneEstimator) -> Any:
    """Put in front of the graph the nodes that turn raw columns into codes."""
    helper, types = onnx.helper, onnx.TensorProto
    proto = onnx.compose.add_prefix(proto, _INNER)
    graph, columns = proto.graph, estimator.encoding_.columns
    axis = f"{_INNER}column axis"
    graph.initializer.append(helper.make_tensor(axis, types.INT64, [1], [1]))
    del graph.input[:]
    nodes, coded = [], []
    for position, column in enumerate(columns):
        source, stem = column.name or f"column {position}", f"{_INNER}column {position}"
        is_text = isinstance(column, Category | Ordered)
        kind = types.STRING if is_text else types.DOUBLE
        graph.input.append(helper.make_tensor_value_info(source, kind, ["rows"]))
        if is_text:
            nodes.append(_level_codes(helper, column, source, f"{stem} level"))
            nodes.append(helper.make_node("Cast", [f"{stem} level"], [stem], to=types.DOUBLE))
        coded.append(f"{stem} code")
        nodes.append(helper.make_node("Unsqueeze", [stem if is_text else source, axis], coded[-1:]))
    nodes.append(helper.make_node("Concat", coded, [f"{_INNER}input"], axis=1))
    output = "prediction" if "prediction" not in estimator.columns_ else f"{_INNER}prediction"
    nodes += [*graph.node, helper.make_node("Identity", [graph.output[0].name], [output])]
    del graph.node[:], graph.output[:]
    graph.node.extend(nodes)
    graph.output.append(helper.make_tensor_value_info(output, types.DOUBLE, ["rows"]))
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    directions = {column.name: column.direction for column in columns if column.direction}
    helper.set_model_props(
        proto, {"output": estimator.fitted_.subject, "directions": json.dumps(directions)}
    )
    return proto


def _level_codes(helper: Any, column: Column, source: str, result: str) -> Any:
    assert isinstance(column, Category | Ordered)
    codes = {"": math.nan} | {level: float(code) for code, level in enumerate(column.levels)}
    return helper.make_node(
        "LabelEncoder",
        [source],
        [result],
        domain="ai.onnx.ml",
        keys_strings=list(codes),
        values_floats=list(codes.values()),
        default_float=_UNLISTED if isinstance(column, Ordered) else math.nan,
    )
