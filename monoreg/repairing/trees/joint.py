"""Repairs an ensemble with few falls by closing just those, which leaves its other leaves alone.

Each fall that the audit's prover finds becomes a linear inequality on the leaves that its two
rows reach. The least move of the leaves that meets all the inequalities so far is made, and the
prover looks again, as in the cutting-plane method. One tree may still fall where the others rise.
"""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from monoreg.checks.provers.trees.falls import Fall, Falls
from monoreg.ir.trees import Ensemble
from monoreg.repairing.trees.backfitting import PRIOR_ROWS
from monoreg.repairing.trees.libraries import LeafFormat
from monoreg.repairing.trees.requirements import Requirement

# A model that falls in many places would need an inequality for each combination of leaves. These
# limits give it up within a few seconds. They count work, so the result is the same on any machine.
_MOST_INEQUALITIES = 400
_MOST_PROVER_STEPS = 300_000
_MOST_NODES = 100_000


class _TooManyFalls(Exception):
    pass


def with_falls_closed(
    ensemble: Ensemble,
    requirements: Sequence[Requirement],
    leaves: np.ndarray,
    leaf_format: LeafFormat,
) -> np.ndarray | None:
    """Leaf values (nodes, scores) under which the sum is monotone, or None if it takes too long.

    Args:
        leaves: The node (trees, rows) at which each row ends in each tree.
    """
    if len(ensemble.value) > _MOST_NODES:
        return None
    counts = np.bincount(leaves.ravel(), minlength=len(ensemble.value))
    weight = np.repeat(counts + PRIOR_ROWS, len(ensemble.base))
    values, steps = ensemble.value, count()
    rises: list[sparse.csr_matrix] = []

    def check_work() -> None:
        if next(steps) > _MOST_PROVER_STEPS or len(rises) > _MOST_INEQUALITIES:
            raise _TooManyFalls

    try:
        while True:
            known = len(rises)
            for each in requirements:
                falls = Falls(ensemble, values @ each.weights, each.cells, each.column, check_work)
                for fall in falls:
                    rises.append(_rise(ensemble, each, fall, leaf_format))
            if len(rises) == known:
                return values
            moved = _least_move(ensemble.value.ravel(), weight, sparse.vstack(rises), leaf_format)
            closer = _allowed(moved.reshape(values.shape), ensemble, leaf_format)
            if np.array_equal(closer, values):
                return None
            values = closer
    except _TooManyFalls:
        return None


def _rise(
    ensemble: Ensemble, requirement: Requirement, fall: Fall, leaf_format: LeafFormat
) -> sparse.csr_matrix:
    """The row that, times the flattened leaf values, gives the rise over the step of a fall."""
    cells, points = requirement.cells, np.zeros((2, ensemble.as_missing.shape[1]))
    for feature, column in cells.column.items():
        allowed = fall.region.get(column, 1)
        lowest_cell = (allowed & -allowed).bit_length() - 1
        chosen = [fall.step, fall.step + 1] if column == requirement.column else lowest_cell
        points[:, feature] = cells.values[feature][chosen]
    before, after = ensemble.leaves_of(points)
    places, coefficients = [], []
    for tree in np.flatnonzero(before != after).tolist():
        for score in _scores_of(ensemble, tree, requirement.weights, leaf_format):
            places += [leaf * len(ensemble.base) + score for leaf in (before[tree], after[tree])]
            coefficients += [-requirement.weights[score], requirement.weights[score]]
    return sparse.csr_matrix((coefficients, places, [0, len(places)]), (1, ensemble.value.size))


def _scores_of(
    ensemble: Ensemble, tree: int, weights: np.ndarray, leaf_format: LeafFormat
) -> Iterator[int]:
    """The weighted scores that a tree adds to."""
    for score in np.flatnonzero(weights).tolist():
        if leaf_format.has_vector_leaves or ensemble.value[ensemble.tree_slices[tree], score].any():
            yield score


def _least_move(
    values: np.ndarray, weight: np.ndarray, rises: sparse.csr_matrix, leaf_format: LeafFormat
) -> np.ndarray:
    """The nearest values for which no rise is negative, even after they have been rounded.

    This is a least distance problem, which non-negative least squares solves through its dual.
    """
    used = np.unique(rises.indices)
    rows, size = rises[:, used].toarray(), np.abs(values).max()
    lacking = leaf_format.rounding * np.abs(rows).sum(1) - rows @ values[used] / size
    system = np.vstack([(rows / np.sqrt(weight[used])).T, lacking / lacking.max()])
    wanted = np.append(np.zeros(len(used)), 1.0)
    try:
        residual = system @ nnls(system, wanted)[0] - wanted
    except RuntimeError as error:  # The solver has run out of iterations.
        raise _TooManyFalls from error
    if residual[-1] > -1e-12:  # The inequalities contradict each other.
        raise _TooManyFalls
    moved = values.copy()
    moved[used] -= size * lacking.max() * residual[:-1] / residual[-1] / np.sqrt(weight[used])
    return moved


def _allowed(values: np.ndarray, ensemble: Ensemble, leaf_format: LeafFormat) -> np.ndarray:
    for tree, nodes in enumerate(ensemble.tree_slices):
        is_moved = values[nodes] != ensemble.value[nodes]
        values[nodes][is_moved] = leaf_format.allowed(values[nodes][is_moved], tree)
    return values
