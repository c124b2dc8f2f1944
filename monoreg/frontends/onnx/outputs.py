"""Reads an ONNX graph from its output back to linear models, trees and networks.

Only the nodes and their constants are read. A proof never relies on the file's metadata.
"""

from functools import cache

import numpy as np

from monoreg.frontends.onnx.features import Entries
from monoreg.frontends.onnx.graph import OneRowGraph
from monoreg.frontends.onnx.network import ACTIVATIONS, network_part, never_falls
from monoreg.frontends.onnx.trees import tree_part
from monoreg.frontends.registry import Call, Model, frontend, require_known
from monoreg.ir.features import Features, NotUnderstood
from monoreg.ir.links import class_probabilities, linked, product
from monoreg.ir.parts import LinearPart
from monoreg.ir.terms import Affine, Link, Stack, Sum, Term

_TREES = ("TreeEnsemble", "TreeEnsembleRegressor", "TreeEnsembleClassifier")
_LINEAR_MODELS = ("LinearRegressor", "LinearClassifier")
_LINEAR_ATTRIBUTES = (
    "coefficients intercepts post_transform targets multi_class classlabels_ints "
    "classlabels_strings"
)
# The older operators name what follows their scores, and `TreeEnsemble` numbers it.
_LINKS = {b"NONE": "identity", b"SOFTMAX": "softmax", b"LOGISTIC": "sigmoid"}
_NUMBERED_LINKS = {0: "identity", 1: "softmax", 2: "sigmoid"}


@frontend("monoreg", "OnnxModel", "OnnxClassifier")
def _describe(model: Model, call: Call) -> Term:
    graph = OneRowGraph(model, call.features.example)
    if model.output not in graph.variable:
        raise NotUnderstood("the ONNX graph's output does not depend on its input")
    return _Reader(Entries(graph, call.features)).term(model.output)


class _Reader:
    """Takes off what keeps the order of its input, node by node, until a part is left."""

    def __init__(self, entries: Entries) -> None:
        self.entries, self.graph = entries, entries.graph
        self.term = cache(self._term)
        # The tensors that come after trees or a linear model, and so cannot be part of a network.
        self.after_models: set[str] = set()
        for name, node in self.graph.producer.items():
            is_model = self.graph.operation(name) in (*_TREES, *_LINEAR_MODELS)
            if is_model or self.after_models.intersection(node.input):
                self.after_models.add(name)

    def _term(self, name: str) -> Term:
        if not self.entries.are_by_column(name) and (term := self._taken_off(name)) is not None:
            return term
        if name in self.after_models:
            raise NotUnderstood(f"{self.graph.describe(name)} is not understood")
        return network_part(self.entries, name)

    def _taken_off(self, name: str) -> Term | None:
        graph, operation = self.graph, self.graph.operation(name)
        given, sources = graph.attributes(name), graph.sources(graph.producer[name])
        if operation in (*_TREES, *_LINEAR_MODELS):
            return self._model(name, sources[0])
        if moved := graph.rearrangement(name):
            return self._moved(*moved)
        if operation == "Where":
            return self._unless_refused(name)
        if operation in ("Add", "Sub", "Mul", "Div", "Neg"):
            return self._arithmetic(name) if len(sources) == 1 else self._of_two(name)
        if len(sources) != 1 or np.asarray(graph.value[sources[0]]).dtype.kind != "f":
            return None
        if operation == "Cast" and graph.value[name].dtype.kind == "f":
            return self.term(sources[0])
        if operation in ACTIVATIONS and never_falls(given):
            function = ACTIVATIONS[operation]
            return Link(self.term(sources[0]), operation, lambda x: function(x, given))
        if operation == "Softmax" and self._is_along_entries(name, given.get("axis", -1)):
            return linked(self.term(sources[0]), "softmax")
        if operation == "TopK" and name == graph.producer[name].output[0]:
            return self._sorted(name, sources[0])
        if operation == "Normalizer" and self._sums_to_one(name, sources[0]):
            return self.term(sources[0])
        return None

    def _model(self, name: str, source: str) -> Term:
        graph, given = self.graph, self.graph.attributes(name)
        if graph.value[name].dtype.kind != "f":
            raise NotUnderstood(f"{graph.describe(name)} gives labels, not scores")
        links, transform = _LINKS | _NUMBERED_LINKS, given.get("post_transform", b"NONE")
        require_known("ONNX's post_transform", [transform], links)
        scores: Term
        if graph.operation(name) in _TREES:
            scores = tree_part(given, self._features(source), graph.size(name))
        else:
            require_known("ONNX's attribute", given, _LINEAR_ATTRIBUTES.split())
            coefficients = np.reshape(given["coefficients"], (-1, graph.size(source))).T
            intercept = np.array(given.get("intercepts", 0.0))
            scores = LinearPart(self._features(source), coefficients, intercept)
        predictions = linked(scores, links[transform])
        if predictions.width == graph.size(name):
            return predictions
        # One score for two classes. The runtime gives the first class 1 - s, or else -s.
        if links[transform] == "identity" and abs(graph.value[name].sum()) < 0.5:
            return Affine(predictions, np.array([[-1.0, 1.0]]))
        return class_probabilities(predictions)

    def _features(self, name: str) -> Features:
        if self.graph.row_axis(name) is None:
            raise NotUnderstood(f"the ONNX tensor {name!r} has no row for each row of the input")
        return self.entries.features([name])

    def _moved(self, sources: list[str], index: np.ndarray) -> Term | None:
        if not self.graph.variable.issuperset(sources):
            return None
        terms = [self.term(each) for each in sources]
        whole = terms[0] if len(terms) == 1 else Stack(terms)
        if np.array_equal(index, np.arange(whole.width)):
            return whole
        return Affine(whole, np.eye(whole.width)[:, index])

    def _unless_refused(self, name: str) -> Term | None:
        """A node that gives NaN for some rows changes no other row's score."""
        graph = self.graph
        _, refused, scores = graph.producer[name].input
        if refused in graph.variable or not np.isnan(graph.value[refused]).all():
            return None
        return self._operand(scores, name)

    def _operand(self, operand: str, result: str) -> Term | None:
        return self._moved([operand], self.graph.broadcast(operand, result))

    def _arithmetic(self, name: str) -> Term | None:
        """Arithmetic with a constant."""
        graph, operation = self.graph, self.graph.operation(name)
        operands = list(graph.producer[name].input)
        (source,) = graph.sources(graph.producer[name])
        is_first, constants = operands[0] == source, [each for each in operands if each != source]
        if graph.value[name].dtype.kind != "f" or (operation == "Div" and not is_first):
            return None
        if operation != "Neg" and not constants:
            return None
        ones = np.ones(graph.size(name))
        constant = graph.constant(constants[0], name).astype(float) if constants else ones
        if operation in ("Add", "Sub"):
            factor = -ones if operation == "Sub" and not is_first else ones
            offset = -constant if operation == "Sub" and is_first else constant
        else:
            factor = {"Mul": constant, "Div": 1 / constant, "Neg": -ones}[operation]
            offset = 0 * ones
        term = self._operand(source, name)
        return term and Affine(term, np.diag(factor), offset)

    def _of_two(self, name: str) -> Term | None:
        """A sum that has trees in it, or a rate times an exposure."""
        operation, operands = self.graph.operation(name), list(self.graph.producer[name].input)
        is_sum = operation in ("Add", "Sub") and name in self.after_models
        by_column = any(map(self.entries.are_by_column, operands))
        if not (is_sum or (operation == "Mul" and by_column and self.graph.size(name) == 1)):
            return None
        first, second = (self._operand(each, name) for each in operands)
        assert first is not None and second is not None
        if is_sum:
            return Sum([first, second], [1.0, 1.0 if operation == "Add" else -1.0])
        return product(first, second)

    def _sorted(self, name: str, source: str) -> Term | None:
        """No number in a sorted list falls as any number that was sorted rises."""
        given, count = self.graph.attributes(name), self.graph.size(name)
        if not (self._is_along_entries(source, given.get("axis", -1)) and given.get("sorted", 1)):
            return None
        is_largest = bool(given.get("largest", 1))
        return Link(
            self.term(source), "sort", lambda x: x.topk(count, 1, is_largest).values, "joint", count
        )

    def _is_along_entries(self, name: str, axis: int) -> bool:
        """Whether all the entries of a row lie along an axis."""
        shape = self.graph.value[name].shape
        return axis % len(shape) != self.graph.row_axis(name) and shape[axis] == self.graph.size(
            name
        )

    def _sums_to_one(self, name: str, source: str) -> bool:
        """Whether a Normalizer gets the probabilities of a classifier, which it leaves alone."""
        graph = self.graph
        if (
            graph.attributes(name).get("norm") != b"L1"
            or graph.operation(source) != "LinearClassifier"
        ):
            return False
        given = graph.attributes(source)
        link = _LINKS.get(given.get("post_transform", b"NONE"))
        if link != "sigmoid" or graph.size(source) != 2:
            return link == "softmax"
        rows = [np.reshape(given[key], (2, -1)) for key in ("coefficients", "intercepts")]
        return not any(each.sum(0).any() for each in rows)
