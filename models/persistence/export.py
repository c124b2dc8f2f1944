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
from monoreg.models.persistence.onnx_kernels import WithPlainActivations, make_runnable
from monoreg.models.persistence.onnx_trees import fill_trees, with_tree_nodes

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
    ordered column's list gives NaN, as does an exposure that is not above 0.

    A network's graph maps "input" to "output". One that has no domain needs an `example` batch.

    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     export_onnx(nn.Linear(2, 1), f"{folder}/model.onnx", example=torch.zeros(1, 2))
    ...     os.listdir(folder)
    ['model.onnx']
    """
    onnx = require("onnx", extra="onnx")
    require("onnxscript", extra="onnx")
    if isinstance(model, MonotoneEstimator):
        check_is_fitted(model)
        codes = torch.ones(2, model.n_features_in_, dtype=torch.float64)
        network, trees = with_tree_nodes(model.network_)
        proto = _trace(_FromCodes(model, network), codes)
        fill_trees(proto, trees)
        proto = _with_raw_columns(onnx, proto, model)
    else:
        network, trees = with_tree_nodes(model)
        proto = _trace(network, _example(model) if example is None else example)
        fill_trees(proto, trees)
    onnx.checker.check_model(proto)
    content = make_runnable(proto).SerializeToString()
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    except OSError as error:
        raise InputError(f"Cannot write the ONNX file {path}: {error.strerror}.") from error


class _FromCodes(nn.Module):
    def __init__(self, estimator: MonotoneEstimator, network: nn.Module) -> None:
        super().__init__()
        self.network, self.objective = network, estimator.loss_
        self.expand, self.exposure = estimator.encoding_.expand, estimator.fitted_.exposure
        columns = enumerate(estimator.encoding_.columns)
        self.ordered = [position for position, column in columns if isinstance(column, Ordered)]

    def forward(self, codes: Tensor) -> Tensor:
        rows = self.expand(codes)
        outputs = self.network(rows.to(next(self.network.parameters(), rows).dtype))
        response = self.objective.link(outputs.reshape(-1, self.objective.width).double())
        refused = [codes[:, position] == _UNLISTED for position in self.ordered]
        if self.exposure is not None:
            response = response * codes[:, self.exposure]
            refused.append(codes[:, self.exposure] <= 0)
        for mask in refused:
            response = torch.where(
                mask if response.ndim == 1 else mask[:, None], math.nan, response
            )
        return response


def _example(network: nn.Module) -> Tensor:
    domain = getattr(network, "architecture", {}).get("domain")
    if domain is None:
        raise InputError(
            f"To export a {type(network).__name__}, pass a batch of inputs as example."
        )
    like = next(network.parameters(), None) if isinstance(network, nn.Module) else None
    return domain.low.expand(2, -1).to(torch.empty(0) if like is None else like)


def _trace(module: nn.Module, example: Tensor) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's notes on its own internals
        program: Any = torch.onnx.export(
            WithPlainActivations(for_export(module).cpu()).eval(),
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
    fitted = estimator.fitted_
    shape = ["rows", fitted.objective.width][: len(graph.output[0].type.tensor_type.shape.dim)]
    del graph.node[:], graph.output[:]
    graph.node.extend(nodes)
    graph.output.append(helper.make_tensor_value_info(output, types.DOUBLE, shape))
    if all(each.domain != "ai.onnx.ml" for each in proto.opset_import):
        proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    directions = {column.name: column.direction for column in columns if column.direction}
    properties = {
        "directions": directions,
        "shapes": {column.name: column.shape for column in columns if column.shape},
        "output_names": fitted.output_names,
    }
    encoded = {key: json.dumps(value) for key, value in properties.items()}
    helper.set_model_props(proto, {"output": fitted.subject} | encoded)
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
