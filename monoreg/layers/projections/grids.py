"""Isotonic regression on a lattice's grid, in two operator calls an iteration.

The dual problem has a flow on each edge. A step of the heavy-ball method is linear in the flows,
the flows before them and the values, and the matrix is the same for all lattices of one shape. So
a step is one sparse product, which `embedding_bag` computes, and one clamp, which gives each
lattice its own directions.
"""

import functools
import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from monoreg.layers.fusion import has_kernels, holds_values
from monoreg.layers.projections.inequalities import project_order

MOST_VERTICES = 2**14  # The matrix has 2 * axes entries for each edge.
# Iterations, step over the largest curvature, and momentum. The last phase damps the oscillation.
PHASES = ((24, 3.2, 0.67), (12, 2.3, 0.3))


def grid_edges(sizes: tuple[int, ...]) -> Tensor:
    """The start, end and axis of every edge of the grid: (3, edges)."""
    vertices = torch.arange(math.prod(sizes)).reshape(sizes)
    edges = []
    for axis, size in enumerate(sizes):
        start, end = (vertices.narrow(axis, first, size - 1).flatten() for first in (0, 1))
        edges.append(torch.stack([start, end, torch.full_like(start, axis)]))
    return torch.cat(edges, 1)


def project_grid(
    values: Tensor, sizes: tuple[int, ...], edges: Tensor, directions: Tensor
) -> Tensor:
    """`project_order` on the `edges` of a grid."""
    if has_kernels(values) or not holds_values(values) or values.shape[1] > MOST_VERTICES:
        return project_order(values, edges, directions, sum(sizes) - len(sizes))
    plan, by_axis = _plan(sizes, values.device, values.dtype), directions.t()
    reach = (by_axis * plan.largest).index_select(0, plan.axis)
    low, high = reach.minimum(plan.low), reach.maximum(plan.high)
    state = functional.pad(values.t(), (0, 0, 2 * edges.shape[1], 0)).contiguous()
    for iterations, matrix in plan.phases:
        for _ in range(iterations):
            state = matrix.times(state).clamp_(low, high)
    point = plan.primal.times(state).t()
    for size, upper in zip(sizes, plan.upper[plan.axes, by_axis], strict=True):
        for _ in range(size - 1):  # Raising each edge's upper end leaves none violated.
            point = point.scatter_reduce(1, upper, point, "amax")
    return point.contiguous()


@dataclass(frozen=True)
class _SparseMatrix:
    columns: Tensor
    row_starts: Tensor
    entries: Tensor

    def times(self, dense: Tensor) -> Tensor:
        return functional.embedding_bag(
            self.columns, dense, self.row_starts, mode="sum", per_sample_weights=self.entries
        )


@dataclass(frozen=True)
class _Plan:
    """The state is a column for each lattice: the flows, the flows before them, and the values.

    Attributes:
        phases: how many steps to take with each matrix.
        primal: from the state to the values that the flows have moved.
        axis, low, high: for each row of the state, its axis and the range that it always has.
        upper: (axes, direction, vertices), the neighbour that must not be below each vertex.
    """

    phases: list[tuple[int, _SparseMatrix]]
    primal: _SparseMatrix
    axis: Tensor
    low: Tensor
    high: Tensor
    largest: Tensor
    axes: Tensor
    upper: Tensor


@functools.lru_cache(32)
def _plan(sizes: tuple[int, ...], device: torch.device, dtype: torch.dtype) -> _Plan:
    from scipy import sparse

    def real(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=dtype, device=device)

    def whole(array: np.ndarray) -> Tensor:
        return torch.tensor(array, dtype=torch.int64, device=device)

    def stored(blocks: list[list[object]]) -> _SparseMatrix:
        matrix = sparse.bmat(blocks, "csr")
        return _SparseMatrix(whole(matrix.indices), whole(matrix.indptr[:-1]), real(matrix.data))

    with torch.device("cpu"):
        start, end, axis = grid_edges(sizes).numpy()
    vertices, same = (sparse.identity(n, format="csr") for n in (math.prod(sizes), len(axis)))
    rise = vertices[end] - vertices[start]
    curvature = rise @ rise.T
    scale = sparse.diags(1 / (abs(curvature) @ np.ones(len(axis))))
    phases = []
    for iterations, step, momentum in PHASES:
        flows = (1 + momentum) * same - step * scale @ curvature
        first = [flows, -momentum * same, -step * scale @ rise]
        matrix = stored([first, [same, None, None], [None, None, vertices]])
        phases.append((iterations * min(max(sizes) - 1, 3), matrix))
    upper = np.tile(np.arange(math.prod(sizes)), (len(sizes), 3, 1))
    upper[axis, 1, start], upper[axis, -1, end] = end, start
    carried = (0, len(axis) + math.prod(sizes))
    high = np.pad(np.zeros(len(axis)), carried, constant_values=np.inf)[:, None]
    return _Plan(
        phases=phases,
        primal=stored([[rise.T, sparse.csr_matrix(rise.T.shape), vertices]]),
        axis=whole(np.pad(axis, carried)),
        low=real(-high),
        high=real(high),
        largest=real(np.array([torch.finfo(dtype).max])),
        axes=whole(np.arange(len(sizes))[:, None]),
        upper=whole(upper),
    )
