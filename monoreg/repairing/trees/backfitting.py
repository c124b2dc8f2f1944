"""Repairs an ensemble by making each of its trees monotone by itself.

That always succeeds, and is quick to prove. It asks for more than the sum of the trees needs, so
the trees take turns in making up for what the others have lost, as in backfitting.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from monoreg.checks.provers.trees.adjacent import adjacent_leaves
from monoreg.ir.trees import Ensemble
from monoreg.repairing.trees.isotonic import isotonic_regression
from monoreg.repairing.trees.libraries import LeafFormat
from monoreg.repairing.trees.requirements import Requirement

# Each leaf is drawn to its original value as if by this many rows. It keeps a leaf that few rows
# reach from moving far, which would change the predictions for rows unlike those given.
PRIOR_ROWS = 1.0


def ordered_leaves(ensemble: Ensemble, requirements: Sequence[Requirement]) -> list[np.ndarray]:
    """For each score, pairs of leaves (2, n) of which the first may not be above the second."""
    pairs = [[np.zeros((2, 0), np.int32)] for _ in ensemble.base]
    for cells, column, weights in requirements:
        for before, after in adjacent_leaves(ensemble, cells, column):
            for score in np.flatnonzero(weights):
                ends = (before, after) if weights[score] > 0 else (after, before)
                pairs[score].append(np.array(ends, np.int32))
    joined = [np.concatenate(each, axis=1) for each in pairs]
    return [each[:, np.argsort(each[0], kind="stable")] for each in joined]


def monotone_trees(
    ensemble: Ensemble, order: Sequence[np.ndarray], leaves: np.ndarray, leaf_format: LeafFormat
) -> Iterator[np.ndarray]:
    """Yields leaf values (nodes, scores) under which every tree is monotone, without end.

    In the first, each tree stays as near as it can to its own original. Each later one is a pass
    in which the trees, one by one, also close the gap to the original's scores.

    Args:
        order: As `ordered_leaves` gives it.
        leaves: The node (trees, rows) at which each row ends in each tree.
    """
    original, values = ensemble.value, ensemble.value.copy()
    counts = np.bincount(leaves.ravel(), minlength=len(values))
    gap = np.zeros((len(order), leaves.shape[1]))
    # A booster's tree adds to only one score, and its zeros for the others must stay.
    steps = [
        (tree, nodes, score)
        for tree, nodes in enumerate(ensemble.tree_slices)
        for score, pairs in enumerate(order)
        if pairs.size and (leaf_format.has_vector_leaves or original[nodes, score].any())
    ]
    closes_gap = False
    while True:
        for tree, nodes, score in steps:
            reached, before = leaves[tree] - nodes.start, values[nodes, score].copy()
            weight, target = counts[nodes] + PRIOR_ROWS, original[nodes, score].copy()
            if closes_gap:
                wanted = np.bincount(reached, gap[score], len(before))
                target += (wanted + counts[nodes] * (before - target)) / weight
            ends = np.array([nodes.start, nodes.stop], np.int32)
            first, last = np.searchsorted(order[score][0], ends)
            lower, upper = order[score][:, first:last] - np.int32(nodes.start)
            ordered = isotonic_regression(target, weight, lower, upper)
            values[nodes, score] = leaf_format.allowed(ordered, tree)
            gap[score] -= (values[nodes, score] - before)[reached]
        closes_gap = True
        yield values.copy()
