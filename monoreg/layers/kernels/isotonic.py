"""Projections in place, onto chains, partial orders and other cones. Sums are in float64."""

import numpy as np

from monoreg.layers.kernels.jit import Array, helper, kernel

OVER_RELAXATION = 1.25
SWEEPS_A_ROUND = 24
MOST_ROUNDS = 10_000


@kernel
def project_chains(values: Array, directions: Array, counts: Array) -> None:
    """Pool adjacent violators: grow a pool from each fall, both ways, until it is in order."""
    one = np.uint64(1)
    for u in range(len(values)):
        row, sign = values[u], values.dtype.type(directions[u])
        count, end = np.uint64(max(min(counts[u], len(row)), 0)), one
        while end < count:
            if sign * row[end] < sign * row[end - one]:
                start, size = end - one, 1.0
                mean = total = np.float64(sign * row[start])
                while True:
                    if end < count and sign * row[end] < mean:
                        total, end = total + sign * row[end], end + one
                    elif start and sign * row[start - one] > mean:
                        total, start = total + sign * row[start - one], start - one
                    else:
                        break
                    size += 1
                    mean = total / size
                for k in range(start, end):
                    row[k] = sign * mean
            end += one


@helper
def _list_violated(
    point: Array, edges: Array, runs: Array, signs: Array, seen: Array, ends: Array, listed: int
) -> int:
    """Add the lower and upper end of each newly violated edge to `ends`, and count them all."""
    for axis in range(len(signs)):
        lower, upper = (edges[0], edges[1]) if signs[axis] > 0 else (edges[1], edges[0])
        for edge in range(runs[axis], runs[axis + 1] if signs[axis] else runs[axis]):
            low, high = np.uint64(lower[np.uint64(edge)]), np.uint64(upper[np.uint64(edge)])
            if point[low] > point[high] and not seen[edge]:
                seen[edge], ends[listed, 0], ends[listed, 1] = True, low, high
                listed += 1
    return listed


@helper
def _relax(point: Array, ends: Array, flow: Array, listed: int, tolerance: float) -> bool:
    """Sweep the listed edges a few times, and say whether they have settled."""
    for _ in range(SWEEPS_A_ROUND):
        moving = False
        for edge in range(listed):
            low, high = ends[edge, 0], ends[edge, 1]
            pull = OVER_RELAXATION / 2 * (point[low] - point[high])
            change = pull if pull > -flow[edge] else -flow[edge]
            point[low], point[high] = point[low] - change, point[high] + change
            flow[edge] += change
            moving |= abs(change) > tolerance
        if not moving:
            return True
    return False


@helper
def _repair(point: Array, ends: Array, listed: int) -> None:
    """Raise upper ends until no listed edge is violated."""
    raised = True
    while raised:
        raised = False
        for edge in range(listed):
            low, high = point[ends[edge, 0]], point[ends[edge, 1]]
            point[ends[edge, 1]] = low if low > high else high
            raised |= low > high


@kernel
def project_order(values: Array, edges: Array, directions: Array) -> None:
    """Hildreth's method: move flow along one edge at a time, from its lower end to its upper.

    Only edges that have been violated are swept. A row is done when they have settled and been
    repaired, and no other edge is violated. Edges come sorted by axis.
    """
    vertices, total = values.shape[1], edges.shape[1]
    point, repaired, flow = np.empty(vertices), np.empty(vertices), np.empty(total)
    ends, seen = np.empty((total, 2), np.uint32), np.empty(total, np.bool_)
    runs = np.zeros(directions.shape[1] + 1, np.int64)
    for edge in range(total):
        runs[edges[2, edge] + 1] = edge + 1
    precision = max(np.finfo(values.dtype).eps / 4, 1e-13)
    for u in range(len(values)):
        largest, listed, settled = 0.0, 0, True
        for vertex in range(vertices):
            point[vertex] = repaired[vertex] = values[u, vertex]
            largest = max(largest, abs(point[vertex]))
        for edge in range(total):
            seen[edge] = False
        for rounds in range(MOST_ROUNDS + total):
            before = listed
            listed = _list_violated(repaired, edges, runs, directions[u], seen, ends, listed)
            if settled and listed == before:
                break
            for edge in range(before, listed):
                flow[edge] = 0.0
            settled = rounds >= MOST_ROUNDS or _relax(
                point, ends, flow, listed, precision * largest
            )
            for vertex in range(vertices):
                repaired[vertex] = point[vertex]
            if settled:
                _repair(repaired, ends, listed)
        for vertex in range(vertices):
            values[u, vertex] = repaired[vertex]


@helper
def _sweep(
    moved: Array, multipliers: Array, rows: Array, index: Array, terms: Array, steps: Array
) -> float:
    """Meet each inequality of `rows` in turn, and return the largest move."""
    largest = 0.0
    for m in rows:
        slack = 0.0
        for t in range(len(index)):
            slack += terms[t, m] * moved[index[t, m]]
        change = max(-slack * steps[m], -multipliers[m])
        if change:
            multipliers[m] += change
            for t in range(len(index)):
                moved[index[t, m]] += terms[t, m] * change
            largest = max(largest, abs(change))
    return largest


@kernel
def project_inequalities(values: Array, index: Array, coefficients: Array, bounds: Array) -> None:
    """Hildreth's method again. Between two full sweeps, only the active inequalities are swept."""
    total, precision = index.shape[2], max(np.finfo(values.dtype).eps / 4, 1e-13)
    every, active = np.arange(total), np.empty(total, np.int64)
    point, clipped = np.empty(values.shape[1]), np.empty(values.shape[1])
    multipliers, steps = np.empty(total), np.empty(total)
    for u in range(len(values)):
        ends, terms, tolerance = index[u], coefficients[u], 0.0
        for vertex in range(len(point)):
            point[vertex], clipped[vertex] = values[u, vertex], 0.0
            tolerance = max(tolerance, precision * abs(point[vertex]))
        for m in range(total):
            norm = 0.0
            for t in range(len(ends)):
                for other in range(len(ends)):
                    norm += terms[t, m] * terms[other, m] * (ends[t, m] == ends[other, m])
            multipliers[m], steps[m] = 0.0, OVER_RELAXATION / norm if norm else 0.0
        listed, full = 0, True
        for sweep in range(MOST_ROUNDS):
            rows = every if full else active[:listed]
            largest = _sweep(point, multipliers, rows, ends, terms, steps)
            for vertex in range(len(point)):
                free = point[vertex] + clipped[vertex]
                inside = min(max(free, bounds[0]), bounds[1])
                largest = max(largest, abs(inside - point[vertex]))
                point[vertex], clipped[vertex] = inside, free - inside
            if full:
                if not largest > tolerance:
                    break
                listed = 0
                for m in range(total):
                    active[listed] = m
                    listed += multipliers[m] > 0
            full = largest <= tolerance or sweep % SWEEPS_A_ROUND == SWEEPS_A_ROUND - 1
        for vertex in range(len(point)):
            values[u, vertex] = point[vertex]
