"""Projections onto any sparse set of homogeneous linear inequalities.

The kernels iterate until they converge. The plain forms never look at a value, so that a GPU need
not wait: they take a fixed number of accelerated steps on the dual problem.
"""

import math

import torch
from torch import Tensor

from monoreg.layers.projections.operators import call_operator, has_operator

PLAIN_ITERATIONS = 50
UNBOUNDED = (-math.inf, math.inf)


def project_order(
    values: Tensor,
    edges: Tensor,
    directions: Tensor,
    depth: int,
    iterations: int = PLAIN_ITERATIONS,
) -> Tensor:
    """Make `directions[u, axis] * (values[u, end] - values[u, start]) >= 0` on every edge.

    `edges` has the rows start, end and axis, and no path has more than `depth` edges. A last
    repair leaves no edge violated. Clamping the result gives the projection with bounds added.
    """
    if has_operator(values):
        return call_operator("project_order", values, edges, directions)
    start, end, axis = edges
    sign = directions[:, axis]
    lower = torch.where(sign > 0, start, end)
    upper = torch.where(sign < 0, start, end)  # a free edge joins a vertex to itself
    index, coefficients = torch.stack([upper, lower], 1), torch.stack([sign.abs(), -sign.abs()], 1)
    point = _dual_ascent(values, index, coefficients.to(values.dtype), UNBOUNDED, iterations)
    for _ in range(depth):
        point = point.scatter_reduce(1, upper, point.gather(1, lower), "amax")
    return point


def project_inequalities(
    values: Tensor, index: Tensor, coefficients: Tensor, bounds: tuple[float, float]
) -> Tensor:
    """Approach the nearest point within `bounds` that meets the inequalities. It may fall short.

    `index` and `coefficients` are (rows, terms, inequalities). Inequality m of row u says that the
    sum over t of `coefficients[u, t, m] * values[u, index[u, t, m]]` is 0 or more.
    """
    if has_operator(values):
        limits = torch.tensor(bounds, dtype=torch.float64, device="cpu")
        return call_operator("project_inequalities", values, index, coefficients, limits)
    return _dual_ascent(values, index, coefficients, bounds, 4 * PLAIN_ITERATIONS)


def _dual_ascent(
    values: Tensor,
    index: Tensor,
    coefficients: Tensor,
    bounds: tuple[float, float],
    iterations: int,
) -> Tensor:
    index = index.flatten(1)

    def sums(point: Tensor, factors: Tensor) -> Tensor:
        return (point.gather(1, index).view_as(factors) * factors).sum(1, keepdim=True)

    def primal(multipliers: Tensor) -> Tensor:
        return values.scatter_add(1, index, (coefficients * multipliers).flatten(1)).clamp(*bounds)

    # Gershgorin's bound on the curvature of the dual problem gives each multiplier its step.
    load = torch.zeros_like(values).scatter_add(1, index, coefficients.abs().flatten(1))
    scaled = coefficients / sums(load, coefficients.abs()).clamp(min=1)
    multipliers = ahead = torch.zeros_like(coefficients[:, :1])
    for done in range(iterations):
        new = torch.relu(ahead - sums(primal(ahead), scaled))
        multipliers, ahead = new, torch.lerp(new, multipliers, -done / (done + 5))
    return primal(multipliers)
