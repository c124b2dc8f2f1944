"""Weighted isotonic regression on a partial order, such as that of one tree's leaves."""

import numpy as np

from monoreg.layers.kernels.jit import Array, helper, kernel

# The sweeps only have to find which values are pooled, as the pools' means are then exact. If they
# end too soon, the values are still in order, and only a little further from the target.
_SWEEPS_PER_ROUND = 20
_MOST_ROUNDS = 12


@kernel
def isotonic_regression(target: Array, weight: Array, lower: Array, upper: Array) -> Array:
    """The values near `target` for which `values[lower] <= values[upper]`, with no rounding error.

    It minimises the weighted squared distance by Hildreth's method, which moves mass along one
    pair at a time. A value that is in no violated pair, directly or through others, keeps its bits.
    The pairs may form cycles, whose values then become equal.
    """
    moving, values = target.copy(), target.copy()
    flow, inverse = np.zeros(len(lower)), 1 / weight
    is_active = np.zeros(len(lower), np.bool_)
    for _ in range(_MOST_ROUNDS):
        violated = values[lower] > values[upper]
        if not violated.any():
            break
        is_active |= violated
        active = np.flatnonzero(is_active)
        for _ in range(_SWEEPS_PER_ROUND):
            for pair in active:
                low, high = lower[pair], upper[pair]
                excess = moving[low] - moving[high]
                if excess > 0 or flow[pair] > 0:
                    moved = max(excess / (inverse[low] + inverse[high]), -flow[pair])
                    flow[pair] += moved
                    moving[low] -= moved * inverse[low]
                    moving[high] += moved * inverse[high]
        values = _pool_means(target, weight, lower[flow > 0], upper[flow > 0])
    _raise_upper_ends(values, lower, upper)
    return values


@helper
def _pool_means(target: Array, weight: Array, first: Array, second: Array) -> Array:
    """Each target replaced by the weighted mean of those that the pairs connect it with."""
    parent = np.arange(len(target))
    for pair in range(len(first)):
        parent[_root(parent, first[pair])] = _root(parent, second[pair])
    shift, total_weight = np.zeros(len(target)), np.zeros(len(target))
    for index in range(len(target)):
        root = _root(parent, index)
        shift[root] += weight[index] * (target[index] - target[root])
        total_weight[root] += weight[index]
    means = np.empty(len(target))
    for index in range(len(target)):
        root = _root(parent, index)
        means[index] = target[root] + shift[root] / total_weight[root]
    return means


@helper
def _root(parent: Array, index: int) -> int:
    while parent[index] != index:
        parent[index] = parent[parent[index]]
        index = parent[index]
    return index


@helper
def _raise_upper_ends(values: Array, lower: Array, upper: Array) -> None:
    """Removes the violations that are left, so that the order holds exactly."""
    raised = True
    while raised:
        raised = False
        for pair in range(len(lower)):
            if values[upper[pair]] < values[lower[pair]]:
                values[upper[pair]] = values[lower[pair]]
                raised = True
