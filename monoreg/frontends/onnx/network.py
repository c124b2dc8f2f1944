"""The part of an ONNX graph that mixes the columns, as a torch module for the usual provers.

Each tensor becomes (rows, entries), and each node a few plain torch operations on those.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from monoreg.frontends.onnx.features import Entries
from monoreg.frontends.onnx.graph import OneRowGraph
from monoreg.ir.features import FeatureForm, NotUnderstood
from monoreg.ir.parts import LinearPart, ModulePart, Part

TensorValues = Mapping[str, Tensor]
NetworkStep = Callable[[TensorValues], Tensor]

# Each takes a tensor and the node's attributes. None ever falls, given `never_falls(attributes)`.
ACTIVATIONS: dict[str, Callable[[Tensor, Mapping[str, Any]], Tensor]] = {
    "Relu": lambda x, _: x.relu(),
    "Tanh": lambda x, _: x.tanh(),
    "Sigmoid": lambda x, _: x.sigmoid(),
    "Exp": lambda x, _: x.exp(),
    "Softplus": lambda x, _: functional.softplus(x, threshold=700),
    "Elu": lambda x, given: functional.elu(x, given.get("alpha", 1.0)),
    "LeakyRelu": lambda x, given: functional.leaky_relu(x, given.get("alpha", 0.01)),
}
_OTHER_FUNCTIONS = {"Abs": torch.abs, "Log": torch.log, "Sqrt": torch.sqrt, "Neg": torch.neg}
_OF_SEVERAL: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Add": torch.add,
    "Sum": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "Max": torch.maximum,
    "Min": torch.minimum,
}
_REDUCTIONS: dict[str, Callable[[Tensor, int], Tensor]] = {
    "ReduceSum": torch.sum,
    "ReduceMean": torch.mean,
    "ReduceMax": torch.amax,
    "ReduceMin": torch.amin,
    "ReduceLogSumExp": torch.logsumexp,
}
_LINEAR = ("Add", "Sum", "Sub", "Neg", "Cast", "MatMul", "Gemm", "ReduceSum", "ReduceMean")
_LARGEST_MATRIX = 2**26  # Entries. Half a gigabyte in float64.


def never_falls(attributes: Mapping[str, Any]) -> bool:
    """Whether an activation keeps the order of its inputs."""
    return attributes.get("alpha", 0) >= 0


def network_part(entries: Entries, name: str) -> Part:
    """A tensor as a linear model or a network, over the last tensors that go column by column."""
    graph, builder = entries.graph, _Builder(entries.graph)
    needed, inputs, steps = {name}, [], {}
    for each in (*reversed(graph.producer), *(each.name for each in graph.model.inputs)):
        if each not in needed:
            continue
        step = None if entries.are_by_column(each) else builder.step(each)
        if step is not None:
            steps[each] = step
            needed.update(builder.reads[each])
        elif graph.row_axis(each) is None or graph.value[each].dtype.kind == "O":
            raise NotUnderstood(f"{graph.describe(each)} is not understood")
        else:
            inputs.append(each)
    features = entries.features(inputs)
    # The steps follow whatever else mixes the columns, so the node to name is the last one.
    nodes = [each for each in inputs for _ in range(graph.size(each))]
    described = [
        replace(feature, step=graph.describe(node))
        if feature.form == FeatureForm.OPAQUE
        else feature
        for feature, node in zip(features.described, nodes, strict=True)
    ]
    features = replace(features, described=described)
    network = _Network(
        {each: graph.size(each) for each in inputs}, dict(reversed(steps.items())), name
    )
    if not builder.is_linear(steps):
        return ModulePart(features, network, graph.size(name))
    origin = torch.zeros(1, len(features), dtype=torch.float64, device="cpu")
    slopes = torch.func.jacrev(network)(origin)[0, :, 0]
    return LinearPart(features, slopes.T.numpy(), network(origin)[0].numpy())


class _Network(nn.Module):
    def __init__(self, sizes: dict[str, int], steps: dict[str, NetworkStep], output: str) -> None:
        super().__init__()
        self.sizes, self.steps, self.output = sizes, steps, output
        # The audit calls a module in the type of its parameters.
        self.precision = nn.Parameter(torch.zeros((), dtype=torch.float64, device="cpu"))

    def forward(self, features: Tensor) -> Tensor:
        values = dict(zip(self.sizes, features.split(list(self.sizes.values()), 1), strict=True))
        for name, step in self.steps.items():
            values[name] = step(values)
        return values[self.output]


def _tensor(values: np.ndarray, dtype: type = float) -> Tensor:
    return torch.tensor(np.array(values, dtype), device="cpu")


class _Builder:
    """Turns nodes into steps. `reads` has the variable tensors that each step needs."""

    def __init__(self, graph: OneRowGraph) -> None:
        self.graph = graph
        self.reads: dict[str, list[str]] = {}
        self._linear: set[str] = set()

    def is_linear(self, names: Mapping[str, NetworkStep]) -> bool:
        """Whether all these steps are affine in their operands."""
        return self._linear.issuperset(names)

    def step(self, name: str) -> NetworkStep | None:
        """The step that computes a tensor, or None if its node is not understood."""
        graph, operation = self.graph, self.graph.operation(name)
        if not operation or np.asarray(graph.value[name]).dtype.kind != "f":
            return None
        operands = list(graph.producer[name].input)
        self.reads[name] = graph.sources(graph.producer[name])
        is_variable = [each in graph.variable for each in operands]
        is_scaling = (operation == "Mul" and sum(is_variable) == 1) or (
            operation == "Div" and not is_variable[1]
        )
        if moved := graph.rearrangement(name):
            self._linear.add(name)
            return self._moved(*moved)
        if operation in _LINEAR or is_scaling:
            self._linear.add(name)
        if operation in ("MatMul", "Gemm"):
            return self._product(name, operands)
        if operation in _REDUCTIONS:
            return self._reduction(name, operands)
        return self._elementwise(name, operands)

    def _moved(self, sources: list[str], index: np.ndarray) -> NetworkStep:
        graph = self.graph
        values = np.concatenate([np.ravel(graph.value[each]) for each in sources])
        is_variable = np.concatenate([[s in graph.variable] * graph.size(s) for s in sources])
        variable = [each for each in sources if each in graph.variable]
        chosen = is_variable.astype(bool)[index]
        places = _tensor(np.where(chosen, (np.cumsum(is_variable) - 1)[index], 0), int)
        keep, constants = _tensor(chosen), _tensor(np.where(chosen, 0, values[index]))

        def step(values: TensorValues) -> Tensor:
            moved = torch.cat([values[each] for each in variable], 1).index_select(1, places)
            return moved if chosen.all() else moved * keep + constants

        return step

    def _operand(self, operand: str, result: str) -> NetworkStep:
        """An operand of an elementwise node, with an entry for each of the result."""
        if operand not in self.graph.variable:
            constant = _tensor(self.graph.constant(operand, result))
            return lambda values: constant
        if self.graph.size(operand) == self.graph.size(result):
            return lambda values: values[operand]
        index = _tensor(self.graph.broadcast(operand, result), int)
        return lambda values: values[operand].index_select(1, index)

    def _elementwise(self, name: str, operands: list[str]) -> NetworkStep | None:
        graph, operation = self.graph, self.graph.operation(name)
        known = (*ACTIVATIONS, *_OTHER_FUNCTIONS, *_OF_SEVERAL, "Cast", "Clip")
        if operation not in known or any(
            np.asarray(graph.value[each]).dtype.kind != "f" for each in operands if each
        ):
            return None
        given = graph.attributes(name)
        first, *others = [self._operand(each, name) if each else None for each in operands]
        assert first is not None
        if operation == "Cast":
            return first
        if operation in ACTIVATIONS:
            return lambda values: ACTIVATIONS[operation](first(values), given)
        if operation in _OTHER_FUNCTIONS:
            return lambda values: _OTHER_FUNCTIONS[operation](first(values))
        if operation == "Clip":
            limits = [*others, None, None][:2]
            if given or not any(limits):  # Before opset 11, the limits were attributes.
                return None
            return lambda values: first(values).clamp(*(each and each(values) for each in limits))
        rest = [each for each in others if each]
        return lambda values: reduce(_OF_SEVERAL[operation], [f(values) for f in (first, *rest)])

    def _reduction(self, name: str, operands: list[str]) -> NetworkStep | None:
        graph, (source, *further) = self.graph, [each for each in operands if each]
        if self.reads[name] != [source]:
            return None
        shape = graph.value[source].shape
        listed = graph.value[further[0]].ravel() if further else graph.attributes(name).get("axes")
        if listed is None or not len(listed):
            return None  # It reduces over the rows too.
        axes = [int(axis) % len(shape) for axis in listed]
        entries = np.arange(graph.size(source)).reshape(shape)
        groups = _tensor(np.moveaxis(entries, axes, range(-len(axes), 0)).ravel(), int)
        function, count = _REDUCTIONS[graph.operation(name)], graph.size(name)
        return lambda values: function(
            values[source].index_select(1, groups).unflatten(1, (count, -1)), 2
        )

    def _product(self, name: str, operands: list[str]) -> NetworkStep | None:
        """A product of matrices, one of which is a constant, as one matrix on all the entries."""
        graph, given = self.graph, self.graph.attributes(name)
        variable = [each for each in operands[:2] if each in graph.variable]
        if len(variable) != 1:
            return None
        (source,), size = variable, graph.size(variable[0])
        factors = [np.array(graph.value[each], float) for each in operands[:2]]
        if size * max(size, graph.size(name)) > _LARGEST_MATRIX:
            return None
        # The product is run on each unit vector at once, along a new first axis.
        place = operands.index(source)
        if factors[0].ndim == 1:
            factors[0] = factors[0][None]
        if factors[1].ndim == 1:
            factors[1] = factors[1][:, None]
        padding = [1] * max(0, factors[1 - place].ndim - factors[place].ndim)
        factors[place] = np.eye(size).reshape(size, *padding, *factors[place].shape)
        for k, key in enumerate(("transA", "transB")):
            if given.get(key):
                factors[k] = factors[k].swapaxes(-1, -2)
        weight = _tensor(given.get("alpha", 1.0) * np.matmul(*factors).reshape(size, -1).T)
        if len(operands) < 3 or not operands[2]:
            return lambda values: functional.linear(values[source], weight)
        addend, beta = self._operand(operands[2], name), given.get("beta", 1.0)
        return lambda values: functional.linear(values[source], weight) + beta * addend(values)
