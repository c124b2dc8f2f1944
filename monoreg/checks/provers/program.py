"""A piecewise linear graph as a mixed-integer program.

Each kink that the box can reach gets a binary switch. A unit's value and its slope along one
direction pass through the same switches. Both are kept as affine forms in the program's
variables: (1 + variables, units) matrices whose first row is the constant term.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monoreg.graph import nodes
from monoreg.graph.bounds.linear import LINEAR, linear_part
from monoreg.graph.bounds.values import NodeBounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph, Node

MOST_VARIABLES = 1024  # Each form is dense, with a row for each.


class NotEncodable(Exception):
    """The graph is not piecewise linear, or it is too large."""


class Units(NamedTuple):
    """The forms of some units' values and slopes."""

    value: Tensor
    slope: Tensor


class Kinks(NamedTuple):
    """The inputs of some ReLUs, their switches, and the variables `switch * slope / size`."""

    inputs: Units
    switches: Tensor
    products: Tensor
    size: Tensor


class Program:
    """The constraints `form >= 0` that tie the variables to the graph on one box.

    Args:
        values, tangents: bounds on each node's units, of shape (width,).
        steps: for each input, how many equal steps join its levels, or 0 if it is continuous.
    """

    def __init__(
        self, graph: Graph, values: NodeBounds, tangents: NodeBounds, steps: Tensor
    ) -> None:
        self.low, self.high, self.is_integer = [1.0], [1.0], [False]
        self.rows: list[Tensor] = []
        self.kinks: list[Kinks] = []
        self.one = torch.eye(1 + MOST_VARIABLES, 1, dtype=torch.float64)
        x = self._anything(values[graph.input], steps)
        units = {graph.input: Units(x, self.one * tangents[graph.input].low)}
        for node in graph.nodes[1:]:
            given = [units[source] for source in node.sources]
            units[node] = self._encode(node, given, values, tangents)
        self.input, self.scores = units[graph.input], units[graph.scores]
        self.switches = torch.cat([torch.arange(0), *(each.switches for each in self.kinks)])

    def solve(
        self, objective: Tensor, rows: list[Tensor], seconds: float, fixed: Tensor | None = None
    ) -> tuple[bool, Tensor | None]:
        """Whether the program with these further rows is infeasible, and a solution if any.

        It takes the first solution that it finds, or the best with the switches `fixed`.
        """
        from scipy import optimize, sparse

        count = len(self.low)
        forms = torch.cat([*self.rows, *rows], 1)[:count].T
        matrix = (forms / forms[:, 1:].abs().amax(1, keepdim=True).clamp(min=1e-12)).numpy()
        low, high = np.array(self.low), np.array(self.high)
        if fixed is not None:
            low[self.switches.numpy()] = high[self.switches.numpy()] = fixed.numpy()
        # Presolve gains no time here, and a proof should rest on as few steps as it can.
        result = optimize.milp(
            (objective[1:count] / objective[1:].abs().max().clamp(min=1e-300)).numpy(),
            constraints=optimize.LinearConstraint(sparse.csr_array(matrix[:, 1:]), -matrix[:, 0]),
            integrality=self.is_integer[1:],
            bounds=optimize.Bounds(low[1:], high[1:]),
            options={
                "time_limit": seconds,
                "presolve": False,
                "mip_rel_gap": 1e9 if fixed is None else 1e-4,
            },
        )
        if result.x is None:
            # SciPy gives a program that HiGHS cannot load the status of an infeasible one.
            return result.status == 2 and "is infeasible" in result.message, None
        return False, torch.tensor([1, *result.x, *[0] * (len(self.one) - count)]).double()

    def slope_bounds(self, switches: Interval, slope: Tensor) -> Interval:
        """Bounds on a form of slopes, for each row of bounds on the switches."""
        start = self.one.T.repeat(len(switches.low), 1)
        known = Interval(start, start.clone())
        for side, given in zip(known, switches, strict=True):
            side[:, self.switches] = given
        for inputs, own, products, size in self.kinks:
            varies = products != own
            on = known.map(lambda side, own=own: side[:, own])  # type: ignore[misc]
            bounds = known.matmul(inputs.slope, SLACK).scaled(1 / size, SLACK).times(on, 0)
            for side, found in zip(known, bounds, strict=True):
                side[:, products[varies]] = found[:, varies]
        return known.matmul(slope, SLACK)

    def variables(self, low: Tensor, high: Tensor, is_integer: Tensor | bool = False) -> Tensor:
        """The numbers of some new variables."""
        first = len(self.low)
        if first + len(low) > len(self.one):
            raise NotEncodable
        self.low += low.tolist()
        self.high += high.tolist()
        self.is_integer += torch.as_tensor(is_integer).expand(len(low)).tolist()
        return torch.arange(first, len(self.low))

    def form(self, variables: Tensor) -> Tensor:
        return torch.nn.functional.one_hot(variables, len(self.one)).double().T

    def _anything(self, bounds: Interval, steps: Tensor | None = None) -> Tensor:
        """Units that may take any value within their bounds."""
        low, high = bounds
        if not (high - low).isfinite().all():
            raise NotEncodable
        steps = torch.zeros_like(low) if steps is None else steps
        ends = steps.clamp(min=1)
        return (
            self.one * low
            + self.form(self.variables(0 * ends, ends, steps > 0)) * (high - low) / ends
        )

    def _encode(
        self, node: Node, given: list[Units], values: NodeBounds, tangents: NodeBounds
    ) -> Units:
        x, bounds, tangent = given[0], values[node.sources[0]], tangents[node.sources[0]]

        def relu(kink: Tensor) -> Units:
            kink = kink.double()
            finite = kink.nan_to_num(0, 0, 0)
            shifted = Interval(*(side - kink for side in bounds))
            return self._relu(Units(x.value - self.one * finite, x.slope), shifted, tangent)

        match node:
            case nodes.Shift():
                return Units(x.value + self.one * node.offset.to(self.one), x.slope)
            case _ if isinstance(node, LINEAR):
                return Units(*(linear_part(node, list(each)) for each in zip(*given, strict=True)))
            case nodes.Clamp():
                up, down = relu(node.floor), relu(node.ceiling)
                floor = self.one * node.floor.to(self.one).nan_to_num(0, 0, 0)
                return Units(floor + up.value - down.value, up.slope - down.slope)
            case nodes.Leaky():
                leak, up = node.leak.to(self.one), relu(torch.zeros(()))
                return Units(*(leak * a + (1 - leak) * b for a, b in zip(x, up, strict=True)))
            case nodes.Maximum(rank=None) if not isinstance(node, nodes.LogSumExp):
                return self._maximum(node, x, bounds, tangent)
            case _ if tangents[node].is_zero().all():
                value = self._anything(values[node])
                return Units(value, torch.zeros_like(value))
        raise NotEncodable

    def _maximum(self, node: nodes.Maximum, x: Units, bounds: Interval, tangent: Interval) -> Units:
        """`best + relu(next - best)`, member by member."""
        members = map(Units, *(node.grouped(form).unbind(-1) for form in x))
        (low, high), (least, most) = bounds.map(node.grouped), tangent.map(node.grouped)
        best, slopes = next(members), Interval.around(most.amax(1) - least.amin(1))
        for k, member in enumerate(members, 1):
            gap = Interval(low[:, k] - high[:, :k].amax(1), high[:, k] - low[:, :k].amax(1))
            gain = self._relu(
                Units(member.value - best.value, member.slope - best.slope), gap, slopes
            )
            best = Units(best.value + gain.value, best.slope + gain.slope)
        return best

    def _relu(self, x: Units, bounds: Interval, tangent: Interval) -> Units:
        on = (bounds.low >= 0) & (bounds.high > 0)
        result = Units(x.value * on, x.slope * on)
        either = ~on & ~(bounds.high <= 0)
        if not either.any():
            return result
        low, high, least, most = (side[either] for side in (*bounds, *tangent))
        if not (high - low + most - least).isfinite().all():
            raise NotEncodable
        value, slope = inputs = Units(x.value[:, either], x.slope[:, either])
        zeros, ones = torch.zeros_like(low), torch.ones_like(low)
        switches = self.variables(zeros, ones, True)
        z, y = self.form(switches), self.form(self.variables(zeros, ones)) * high
        self.rows += [y - value, high * z - y, value - low * (self.one - z) - y]
        # A slope that is the same all over the box needs no variable of its own.
        varies, products = slope[1:].any(0), switches.clone()
        size = torch.maximum(least.abs(), most.abs()).clamp(min=1e-300).where(varies, slope[0])
        ends = (least / size).clamp(max=0)[varies], (most / size).clamp(min=0)[varies]
        products[varies] = self.variables(*ends)
        t, off = self.form(products) * size, self.one - z
        rows = most * z - t, t - least * z, slope - least * off - t, t - slope + most * off
        self.rows += [row[:, varies] for row in rows]
        self.kinks.append(Kinks(inputs, switches, products, size))
        result.value[:, either], result.slope[:, either] = y, t
        return result
