"""Shows that no operation of a graph gives NaN or overflows on a box.

The other analyses reason about real numbers. Their proofs hold for the model only if each
logarithm and root gets a value that it is defined for, and each result fits its dtype. That goes
for branches that no constrained feature reaches too, since one NaN spoils the output.

Two things are taken on trust. A part that is not traced gives finite values, of about the size
that it gave while it was recorded. And on a box with no bounds, sums and products of floats do not
overflow, which any layer does at inputs near the largest float.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.activations import Activation
from monoreg.graph.bounds.boxes import halves, most_linear_boxes
from monoreg.graph.bounds.linear import linear_bounds
from monoreg.graph.bounds.values import NodeBounds, value_bounds
from monoreg.graph.intervals import Interval
from monoreg.graph.nodes import Graph, Node

_MOST_COEFFICIENTS, _MOST_BOXES = 1 << 22, 1024  # Of the linear bounds, over all halvings.
_MOST_HALVINGS = 24  # Beyond this, float32 cannot tell the halves of a side apart.


class Fault(NamedTuple):
    """A node that may be undefined or out of range, and what may happen there, as a predicate."""

    node: Node
    problem: str


def find_fault(graph: Graph, box: Interval, observed: NodeBounds | None = None) -> Fault | None:
    """A node that the bounds cannot show to be safe on the (1, inputs) box, or None.

    Pass `graph.with_untraced_inputs()`, so that what feeds a part that is not traced counts too.
    `observed` gives nodes that are taken to stay at the size of these (1, width) ranges.
    """
    checker = _Checker(graph, observed or {}, is_unbounded=not bool(box.size().isfinite().all()))
    fault, _, _ = checker.check(box, use_linear_bounds=False)
    if not most_linear_boxes(graph):
        return fault
    # This does not watch the clock, so it gets a fraction of a second's work, and one box at least.
    coefficients = graph.input.width * sum(node.width for node in graph.nodes)
    boxes, boxes_left = box, max(1, min(_MOST_BOXES, _MOST_COEFFICIENTS // coefficients))
    can_be_halved = bool((box.high - box.low).isfinite().any())
    for _ in range(_MOST_HALVINGS if can_be_halved else 1):
        if fault is None or len(boxes.low) > boxes_left:
            break
        boxes_left -= len(boxes.low)
        fault, is_unsafe, influence = checker.check(boxes, use_linear_bounds=True)
        unsafe = Interval(boxes.low[is_unsafe], boxes.high[is_unsafe])
        boxes = halves(unsafe, influence[is_unsafe], box)
    return fault


class _Checker:
    def __init__(self, graph: Graph, observed: NodeBounds, is_unbounded: bool) -> None:
        self.graph, self.is_unbounded, self.used = graph, is_unbounded, _used_units(graph)
        untraced = (node for node in graph.nodes if isinstance(node, nodes.Untraced))
        self.observed = {node: _recorded_range(node) for node in untraced} | observed

    def check(
        self, boxes: Interval, use_linear_bounds: bool
    ) -> tuple[Fault | None, Tensor, Tensor]:
        """The first fault, which boxes have one, and how much each input moves the faulty units."""
        as_observed = {
            node: bounds.map(lambda side: side.expand(len(boxes.low), -1))
            for node, bounds in self.observed.items()
        }
        likely, coefficients = self._bounds(boxes, as_observed, use_linear_bounds)
        possible = self._bounds(boxes, {}, use_linear_bounds)[0] if self.observed else likely
        first, influence = None, torch.zeros_like(boxes.low)
        is_unsafe = torch.zeros_like(boxes.low[:, 0], dtype=torch.bool)
        for node in self.graph.nodes[1:]:
            for problem, units in self._problems(node, likely, possible).items():
                # A box is charged to its first fault, as the bounds after that mean nothing.
                units = units & self.used[node] & ~is_unsafe[:, None]
                if units.any():
                    first, is_unsafe = first or Fault(node, problem), is_unsafe | units.any(1)
                    moved = node.sources[0] if isinstance(node, nodes.Elementwise) else node
                    if coefficients:
                        influence += (coefficients[moved].abs() * units[:, None]).sum(2)
        return first, is_unsafe, influence

    def _bounds(
        self, boxes: Interval, fixed: NodeBounds, use_linear_bounds: bool
    ) -> tuple[NodeBounds, dict[Node, Tensor]]:
        # With no slack, so that sqrt(1 - x) is defined up to x = 1.
        values = value_bounds(self.graph, boxes, 0, fixed=fixed)
        if not use_linear_bounds:
            return values, {}
        tighter, coefficients = linear_bounds(self.graph, boxes, fixed)
        return {node: values[node].intersection(tighter[node]) for node in values}, coefficients

    def _problems(self, node: Node, likely: NodeBounds, possible: NodeBounds) -> dict[str, Tensor]:
        """For each thing that may go wrong at the node, a (boxes, width) mask of its units."""
        problems = {}
        if isinstance(node, nodes.Elementwise) and node.activation.start > -torch.inf:
            source, activation = node.sources[0], node.activation
            floats = [dtype for dtype in source.dtypes if dtype.is_floating_point]
            least = max(torch.finfo(dtype).tiny for dtype in (torch.float64, *floats))
            is_defined = _is_defined(activation, possible[source], 0.0)
            if activation.has_pole:
                is_defined &= _is_defined(activation, likely[source], least)
            problems[_undefined(activation)] = ~is_defined
        if isinstance(node, nodes.Free) and node.defined_on is not None:
            argument, ranges = node.defined_on
            low, high = possible[argument]
            is_inside = torch.stack([(low >= least) & (high <= most) for least, most in ranges])
            is_outside = ~is_inside.any(0).all(1, keepdim=True)
            problem = "may call a function on values for which it is not defined"
            problems[problem] = is_outside.expand(-1, node.width)
        for dtype in sorted(node.dtypes - {torch.bool}, key=str):
            name = str(dtype).removeprefix("torch.")
            problems[f"may overflow {name}"] = self._overflows(node, dtype, likely, possible)
        return problems

    def _overflows(
        self, node: Node, dtype: torch.dtype, likely: NodeBounds, possible: NodeBounds
    ) -> Tensor:
        if not dtype.is_floating_point:
            (low, high), limits = possible[node], torch.iinfo(dtype)
            if isinstance(node, nodes.Gather | nodes.Untraced):  # These only pass integers on.
                return torch.zeros_like(low, dtype=torch.bool)
            if dtype == torch.int64 and self.observed:  # Sums of counts and indices stay far below.
                low, high = likely[node]
            return ~((low >= float(limits.min)) & (high <= float(limits.max)))
        size = likely[node].size()
        fits = size <= torch.finfo(dtype).max
        explodes = isinstance(node, nodes.Elementwise) and node.activation.is_exponential
        if self.is_unbounded and not explodes:
            fits |= size.isinf()
        return ~fits


def _is_defined(activation: Activation, x: Interval, margin: float) -> Tensor:
    is_above = x.low >= activation.start + margin
    if activation.is_defined_below:
        return is_above | (x.high <= activation.start - margin)
    return is_above


def _undefined(activation: Activation) -> str:
    if activation.is_defined_below:
        return "may divide by 0"
    limit = "0 or less" if activation.has_pole else "below 0"
    return f"takes {activation.name} of a value that may be {limit}"


def _recorded_range(node: nodes.Untraced) -> Interval:
    sample = node.sample.double().nan_to_num(0, 0, 0)
    return Interval(*sample.aminmax(dim=0, keepdim=True))


def _used_units(graph: Graph) -> dict[Node, Tensor]:
    """The units whose NaN would reach the graph's end. A factor of 0 does not stop one."""
    like = graph.arguments
    used = {node: like.new_zeros(node.width, dtype=torch.bool) for node in graph.nodes}
    used[graph.scores].fill_(True)
    for node in reversed(graph.nodes[1:]):
        widths = [source.width for source in node.sources]
        if isinstance(node, nodes.Gather):
            read = like.new_zeros(sum(widths), dtype=torch.bool)
            read[node.index[used[node]]] = True
        elif isinstance(node, nodes.Linear):
            groups = used[node].view(-1, len(node.weight)).any(1)
            read = groups.repeat_interleave(node.weight.shape[1])
        elif isinstance(node, nodes.Maximum):
            read = used[node].repeat_interleave(widths[0] // node.width)
        elif isinstance(node, nodes.Untraced):
            read = used[node].any().expand(sum(widths))
        else:
            read = used[node].repeat(len(widths))
        for source, part in zip(node.sources, read.split(widths), strict=True):
            used[source] |= part
    return used
