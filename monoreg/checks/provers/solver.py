"""Decides small piecewise linear networks with a mixed-integer solver, SciPy's HiGHS.

The solver looks for a pattern of switches whose slope is below a small margin. If there is none,
the claim is proved. A pattern within the margin, such as one that is flat, is checked by interval
arithmetic and ruled out. Any other gives the search its longest falling segment.
"""

import math
import time
from contextlib import suppress

import torch
from torch import Tensor

from monoreg.checks.findings import Cause, Obstacle
from monoreg.checks.provers.base import Attempt, Problem
from monoreg.checks.provers.program import MOST_VARIABLES, NotEncodable, Program
from monoreg.checks.search.monotone import OutOfTime
from monoreg.checks.wording import counted
from monoreg.graph import nodes
from monoreg.graph.bounds.gradients import local_slopes
from monoreg.graph.bounds.linear import linear_bounds
from monoreg.graph.bounds.tangents import tangent_bounds
from monoreg.graph.bounds.targets import Targets
from monoreg.graph.bounds.values import NodeBounds
from monoreg.graph.intervals import SLACK, Interval
from monoreg.graph.nodes import Graph

_MARGIN = 1e-5  # Of the slope's largest term. Ten times the solver's own tolerances.
_MOST_UNITS = 8192  # Each is a dense column of the program while that is built.
_MOST_PATTERNS = 64  # To rule out one by one. A net that needs more is flat in many places.


def by_solver(problem: Problem, unproved: Tensor, time_share: float) -> Attempt | None:
    """Takes at most `time_share` of the time that is left."""
    graph, search, now = problem.graph, problem.search, time.monotonic()
    units = sum(node.width for node in graph.nodes)
    if graph.leaf is not None or graph.input.width >= MOST_VARIABLES or units > _MOST_UNITS:
        return None
    deadline = now + time_share * (search.deadline - now)
    # Twice the budget allows ten more switches, as the time to solve grows exponentially.
    most_switches = 32 + 10 * math.log2(1 + problem.budget)
    proved, groups = torch.zeros_like(unproved), Targets.groups(search.claims, unproved)
    first_obstacle, largest_program = None, 0
    for targets in groups:
        values = linear_bounds(graph, problem.box(targets))[0]
        for place in range(len(targets)):
            if search.counterexamples or time.monotonic() >= deadline:
                break
            target = targets[place : place + 1]
            with suppress(NotEncodable, OutOfTime):
                program, slope = _encode(problem, target, values)
                if len(program.switches) <= most_switches:
                    largest_program = max(largest_program, len(program.switches), 1)
                    obstacle = _decide(problem, target, program, slope, deadline)
                    proved[target.number] = obstacle is None
                    first_obstacle = first_obstacle or obstacle
    if not largest_program:
        return None
    domain = search.claims.domain
    covered = torch.stack([problem.covered(targets) for targets in groups]).all(0)
    return Attempt(
        "solver",
        f"a mixed-integer program with {counted(largest_program, 'binary variable')}",
        proved,
        everywhere=bool(covered[: len(domain)].all()) and not domain.discrete,
        any_arguments=bool(covered[len(domain) :].all()),
        obstacle=first_obstacle,
    )


def _encode(problem: Problem, target: Targets, values: NodeBounds) -> tuple[Program, Tensor]:
    """The program, and the (1 + variables, 1) form that must not be below 0."""
    graph, unit, sign = problem.graph, int(target.score), 1
    if target.bound == 0:
        graph, unit, sign = _without_link(graph, values, unit)
    box = values[graph.input]
    tangents = tangent_bounds(graph, values, target.directions(box.low))
    steps = torch.zeros(graph.input.width, dtype=torch.float64)
    for column, levels in target.domain.discrete.items():
        even = torch.linspace(
            box.low[0, column], box.high[0, column], len(levels), dtype=steps.dtype
        )
        if column not in target.columns and torch.equal(even, levels):
            steps[column] = len(levels) - 1
    flat = [{n: each[n].map(Tensor.flatten) for n in graph.nodes} for each in (values, tangents)]
    program = Program(graph, flat[0], flat[1], steps)
    return program, sign * program.scores.slope[:, unit, None] - program.one * target.bound


def _without_link(graph: Graph, values: NodeBounds, unit: int) -> tuple[Graph, int, int]:
    """The graph up to its last monotone steps, such as a sigmoid; the unit; and their sign."""
    node, sign = graph.scores, 1
    while True:
        if isinstance(node, nodes.Gather):
            node, unit = node.origin(unit)
            continue
        if isinstance(node, nodes.Elementwise):
            slopes = local_slopes(node, values[node.sources[0]], SLACK)
            low, high = (float(side[0, unit]) for side in slopes)
        elif isinstance(node, nodes.Scale | nodes.Shift):
            low = high = float(node.factor[unit]) if isinstance(node, nodes.Scale) else 1
        else:
            break
        if not (low >= 0 or high <= 0):
            break
        node, sign = node.sources[0], sign if low >= 0 else -sign
    return Graph(graph.nodes, node, graph.arguments, graph.has_constants), unit, sign


def _decide(
    problem: Problem, target: Targets, program: Program, slope: Tensor, deadline: float
) -> Obstacle | None:
    """What prevents a proof, or nothing."""
    rows = [program.one * _MARGIN * slope[1:].abs().max() - slope]
    obstacle: Obstacle | None = None
    label = target.domain.label(int(target.columns[0, 0]))
    length = program.form(program.variables(torch.zeros(1), torch.ones(1)))
    for _ in range(_MOST_PATTERNS):
        if (seconds := deadline - time.monotonic()) <= 0:
            break
        infeasible, solution = program.solve(slope[:, 0], rows, seconds)
        if infeasible:
            return obstacle
        if solution is None:
            break
        pattern = solution[program.switches].round()
        needed = _needed_switches(program, pattern, slope)
        if needed is None:
            obstacle = Obstacle(
                Cause.HIDDEN_FALL,
                f"the solver found places where the slope along feature {label} is out of bounds, "
                "but the model's outputs show no violation there that is beyond the tolerance",
            )
            needed = torch.ones_like(pattern)
            _search_pattern(problem, target, program, solution, length, seconds)
            if problem.search.counterexamples or not len(pattern):
                break
        elif not needed.any():
            return obstacle
        differs = program.one * pattern + program.form(program.switches) * (1 - 2 * pattern)
        rows.append((differs @ needed)[:, None] - program.one)
    return obstacle or Obstacle(Cause.OUT_OF_TIME, f"the solver did not finish for feature {label}")


def _needed_switches(program: Program, pattern: Tensor, slope: Tensor) -> Tensor | None:
    """A mask of few switches that keep `slope` at 0 or more by themselves. None if all do not."""

    def suffices(kept: Tensor) -> bool:
        switches = Interval(pattern * kept, pattern * kept + 1 - kept).map(lambda side: side[None])
        return bool(program.slope_bounds(switches, slope).low >= 0)

    kept = torch.ones_like(pattern)
    if not suffices(kept):
        return None
    for switch in range(len(kept)):
        kept[switch] = 0
        kept[switch] = not suffices(kept)
    return kept


def _search_pattern(
    problem: Problem,
    target: Targets,
    program: Program,
    solution: Tensor,
    length: Tensor,
    seconds: float,
) -> None:
    """Hands the search the longest segment along the target that keeps to one pattern."""
    search, claim, column = problem.search, int(target.number), int(target.columns[0, 0])
    if target.columns.shape[1] > 1:
        return
    low, high = (float(side[0, column]) for side in problem.box(target))
    move = length * (high - low) * float(target.weights)  # In units of the target's direction.
    start = program.input.value
    end = start + move * program.input.slope[0]
    rows = [program.one * high - end[:, column, None]]
    for inputs, switches, *_ in program.kinks:
        there = inputs.value + move * (solution @ inputs.slope)
        rows.append(there * (2 * solution[switches].round() - 1))
    pattern = solution[program.switches].round()
    best = program.solve(-length[:, 0], rows, seconds, fixed=pattern)[1]
    if best is not None:
        pair = torch.stack([best @ start, best @ end])
        search.check(claim, pair[None, :, : len(search.claims.domain)])
