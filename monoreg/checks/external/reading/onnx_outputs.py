"""Reads an ONNX graph from its output back to a linear model, trees, or dense layers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from monoreg.checks.external.deciding.base import Final
from monoreg.checks.external.deciding.linear import Linear
from monoreg.checks.external.deciding.networks import Network, dense_layer
from monoreg.checks.external.deciding.trees import Trees
from monoreg.checks.external.files.onnx_model import OnnxModel
from monoreg.checks.external.reading.inputs import Inputs, Unreadable
from monoreg.checks.external.reading.onnx_features import ARITHMETIC, Graph, describe
from monoreg.checks.external.reading.outputs import Reading, Wanted, linked
from monoreg.checks.external.trees.ensemble import Ensemble

_PRODUCTS = ("Gemm", "MatMul")
_ACTIVATIONS: dict[str, Callable[[dict[str, Any]], nn.Module]] = {
    "Relu": lambda given: nn.ReLU(),
    "Tanh": lambda given: nn.Tanh(),
    "Sigmoid": lambda given: nn.Sigmoid(),
    "Softplus": lambda given: nn.Softplus(threshold=700),
    "Elu": lambda given: nn.ELU(given.get("alpha", 1.0)),
    "LeakyRelu": lambda given: nn.LeakyReLU(given.get("alpha", 0.01)),
}
_LINKS = {b"NONE": "identity", b"LOGISTIC": "sigmoid", b"SOFTMAX": "softmax"}


def read_onnx(model: OnnxModel, inputs: Inputs, wanted: Wanted) -> Reading:
    """The reading of one column of the graph's scores."""
    return _column(Graph(model, inputs), model.output, wanted.column)


def _column(graph: Graph, name: str, index: int) -> Reading:
    if name not in graph.producer:
        raise Unreadable("the ONNX graph passes an input on to its output")
    node, operation, given = graph.producer[name], graph.operation(name), graph.attributes(name)
    if operation == "Concat" and graph.along_last_axis(name, given["axis"]):
        columns = [(each, k) for each in node.input for k in range(graph.width(each))]
        return _column(graph, *columns[index])
    source, wanted = graph.source(name), Wanted("predict", index)
    if operation in ("Identity", "ZipMap") or (
        operation == "Normalizer" and _sum_to_1(graph, name)
    ):
        return _column(graph, source, index)
    if operation in ARITHMETIC:
        factor, offset = (each[index] for each in graph.affine(name))
        return _column(graph, source, index).then(lambda x: factor * x + offset, factor)
    if operation == "Exp":
        return _column(graph, source, index).then(np.exp)
    if operation in _ACTIVATIONS and given.get("alpha", 0) >= 0:
        layer = _ACTIVATIONS[operation](given)
        return _column(graph, source, index).then(lambda x: layer(torch.tensor(x)).numpy())
    if operation == "Softmax" and graph.along_last_axis(name, given.get("axis", -1)):
        return linked(_dense(graph, source), graph.width(name), "softmax", wanted)
    if operation in _PRODUCTS:
        return linked(_dense(graph, name), graph.width(name), "identity", wanted)
    link = _LINKS.get(given.get("post_transform", b"NONE"), "post_transform")
    if operation in ("LinearRegressor", "LinearClassifier"):
        coefficients = np.reshape(given["coefficients"], (-1, graph.width(source))).T
        final = Linear(graph.inputs_at(source), coefficients, np.array(given.get("intercepts", 0)))
        return linked(final, coefficients.shape[1], link, wanted)
    if operation in ("TreeEnsembleRegressor", "TreeEnsembleClassifier"):
        ensemble = _ensemble(given, graph.width(source), graph.width(name))
        width, trees = len(ensemble.base), Trees(graph.inputs_at(source), ensemble)
        binary = width < graph.width(name)
        return linked(trees, width, link, Wanted("predict_proba", index) if binary else wanted)
    raise Unreadable(f"{describe(node)} is not understood")


def _sum_to_1(graph: Graph, name: str) -> bool:
    """Whether a Normalizer gets the probabilities of a linear classifier, which it leaves alone."""
    source = graph.source(name)
    if graph.attributes(name).get("norm") != b"L1" or graph.operation(source) != "LinearClassifier":
        return False
    given = graph.attributes(source)
    opposite = graph.width(source) == 2 and not any(
        np.reshape(given[key], (2, -1)).sum(0).any() for key in ("coefficients", "intercepts")
    )
    link = _LINKS.get(given.get("post_transform", b"NONE"))
    return link == "softmax" or (link == "sigmoid" and opposite)


def _dense(graph: Graph, name: str) -> Final:
    """The layers from the first product of matrices up to a tensor."""
    chain: list[str] = []
    known = (*_PRODUCTS, *ARITHMETIC, *_ACTIVATIONS, "Identity")
    while graph.operation(name) in known:
        chain.insert(0, name)
        name = graph.source(name)
    products = [k for k, each in enumerate(chain) if graph.operation(each) in _PRODUCTS]
    if not products:
        raise Unreadable("what the ONNX graph gives to its softmax is not understood")
    inputs = graph.inputs_at(graph.source(chain[products[0]]))
    layers: list[nn.Module] = []
    weight, bias = np.eye(len(inputs.features)), np.zeros(len(inputs.features))
    for each in chain[products[0] :]:
        if (operation := graph.operation(each)) in _ACTIVATIONS:
            layers += [dense_layer(weight, bias), _ACTIVATIONS[operation](graph.attributes(each))]
            weight, bias = np.eye(len(bias)), np.zeros(len(bias))
        elif operation in ARITHMETIC:
            factor, offset = graph.affine(each)
            weight, bias = weight * factor, bias * factor + offset
        elif operation in _PRODUCTS:
            matrix, offset = _product(graph, each)
            weight, bias = weight @ matrix, bias @ matrix + offset
    if not layers:
        return Linear(inputs, weight, bias)
    return Network(inputs, [*layers, dense_layer(weight, bias)])


def _product(graph: Graph, name: str) -> tuple[np.ndarray, np.ndarray]:
    node, given, source = graph.producer[name], graph.attributes(name), graph.source(name)
    if source != node.input[0] or given.get("transA") or not graph.along_last_axis(source, -1):
        raise Unreadable(f"{describe(node)} is not understood")
    matrix, *offsets = (graph.value[each].astype(float) for each in node.input[1:] if each)
    matrix = (matrix.T if given.get("transB") else matrix).reshape(graph.width(source), -1)
    offset = np.broadcast_to(offsets[0] if offsets else 0, (1, matrix.shape[1]))[0]
    return given.get("alpha", 1) * matrix, given.get("beta", 1) * offset


def _ensemble(given: dict[str, Any], features: int, outputs: int) -> Ensemble:
    """Treelite does not read ONNX, whose attributes are already the arrays that are needed."""
    modes, trees = np.array(given["nodes_modes"]), given["nodes_treeids"]
    if not np.isin(modes, [b"LEAF", b"BRANCH_LEQ", b"BRANCH_LT"]).all():
        raise Unreadable("ONNX trees with other tests than < and <= are not understood")
    if (aggregate := given.get("aggregate_function", b"SUM")) not in (b"SUM", b"AVERAGE"):
        raise Unreadable(f"ONNX trees that take the {aggregate.decode()} are not understood")
    number = {key: k for k, key in enumerate(zip(trees, given["nodes_nodeids"], strict=True))}

    def nodes(tree_ids: list[int], node_ids: list[int]) -> np.ndarray:
        return np.array([number.get(key, -1) for key in zip(tree_ids, node_ids, strict=True)])

    inner, kind = modes != b"LEAF", "class" if "class_ids" in given else "target"
    left, right = (
        np.where(inner, nodes(trees, given[f"nodes_{side}nodeids"]), -1)
        for side in ("true", "false")
    )
    roots, children = np.unique(trees, return_index=True)[1], np.r_[left[inner], right[inner]]
    if sorted([*roots, *children]) != list(range(len(modes))):
        raise Unreadable("the nodes of the ONNX trees do not form trees")
    scores, base = np.array(given[f"{kind}_ids"]), np.array(given.get("base_values", [0]), float)
    if kind == "class" and outputs == 2 and len(set(scores)) == 1:  # One score for two classes.
        scores, base, outputs = 0 * scores, base[-1:], 1
    value = np.zeros((len(modes), outputs))
    leaves = nodes(given[f"{kind}_treeids"], given[f"{kind}_nodeids"])
    np.add.at(value, (leaves, scores), given[f"{kind}_weights"])
    cut, none = np.array(given["nodes_values"], float), np.zeros(len(modes), bool)
    return Ensemble(
        roots=roots,
        left=left,
        right=right,
        feature=np.where(inner, given["nodes_featureids"], -1),
        cut=np.where(modes == b"BRANCH_LT", cut, np.nextafter(cut, np.inf)),
        missing_left=np.array(given.get("nodes_missing_value_tracks_true", none), bool),
        categorical=none,
        listed=np.zeros(0, np.int64),
        listed_left=none,
        value=value / len(roots) if aggregate == b"AVERAGE" else value,
        base=np.broadcast_to(base, outputs),
        as_missing=np.full((2, features), np.nan),
    )
