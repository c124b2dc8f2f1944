"""Chooses new leaves for one ensemble: of several ways, the one that changes its scores least."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from monoreg.checks.provers.trees.adjacent import TreeTooLarge
from monoreg.errors import InputError
from monoreg.frontends.registry import Model
from monoreg.ir.parts import TreePart
from monoreg.ir.trees import Ensemble
from monoreg.repairing.result import split_rows
from monoreg.repairing.trees.backfitting import monotone_trees, ordered_leaves
from monoreg.repairing.trees.joint import with_falls_closed
from monoreg.repairing.trees.libraries import leaf_format_of
from monoreg.repairing.trees.requirements import Requirement

# Rows times trees, which sets the time and the memory: 500 trees are fitted to 20,000 rows.
_MOST_VISITS = 10_000_000
_FEWEST_ROWS, _MOST_ROWS = 2_000, 20_000
# A made-up row keeps most of a real one, so that it stays like the rows that the model will score.
_SWAPPED_SHARE = 0.15
# Each pass of backfitting gains less than the one before, and costs as much.
_MOST_PASSES, _LEAST_GAIN = 12, 0.01


def with_new_leaves(
    part: TreePart,
    requirements: Sequence[Requirement],
    features_of: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    seed: int,
) -> Model:
    """A copy of the part's own model that meets the requirements.

    Args:
        features_of: Turns `rows` into the features that the trees read.
    """
    ensemble, leaf_format = part.ensemble, leaf_format_of(part)
    try:
        order = ordered_leaves(ensemble, requirements)
    except TreeTooLarge:
        raise InputError(
            "A tree has too many leaves to be repaired. Fit smaller trees, as with "
            "min_samples_leaf=20 or max_leaf_nodes=5000."
        ) from None

    # The ways are compared on other rows than they are fitted to, as a forest can match those.
    fitting, comparing = split_rows(len(rows), seed) if len(rows) > 1 else ([0], [0])
    count = int(np.clip(_MOST_VISITS // len(ensemble.roots), _FEWEST_ROWS, _MOST_ROWS))
    random = np.random.default_rng(seed)
    sets = _filled_up(rows[fitting], count, random), _filled_up(rows[comparing], count // 4, random)
    leaves, others = np.hsplit(_leaves(ensemble, features_of(np.concatenate(sets))), [count])

    def change(values: np.ndarray) -> float:
        moves = values - ensemble.value
        return float(np.square(sum(moves[reached] for reached in others)).sum())

    passes = monotone_trees(ensemble, order, leaves, leaf_format)
    values = next(passes)
    for later in islice(passes, _MOST_PASSES):
        if change(later) >= (1 - _LEAST_GAIN) * change(values):
            break
        values = later
    joint = with_falls_closed(ensemble, requirements, leaves, leaf_format)
    if joint is not None and change(joint) < change(values):
        values = joint
    constrained = np.flatnonzero(np.any([each.weights for each in requirements], axis=0))
    return leaf_format.with_leaves(values, constrained.tolist())


def _filled_up(rows: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """`count` rows. If too few are given, the rest are copies with some cells from other rows.

    The original model labels them for free, and they reach leaves that the given rows miss.
    """
    if len(rows) >= count:
        return rows[random.choice(len(rows), count, replace=False)]
    copies = rows[random.integers(len(rows), size=count - len(rows))]
    donors = np.take_along_axis(rows, random.integers(len(rows), size=copies.shape), axis=0)
    return np.r_[rows, np.where(random.random(copies.shape) < _SWAPPED_SHARE, donors, copies)]


def _leaves(ensemble: Ensemble, matrix: np.ndarray) -> np.ndarray:
    """The node (trees, rows) at which each row of features ends in each tree.

    With this many rows, splitting them node by node is quicker than `Ensemble.leaves_of`.
    """
    columns = np.ascontiguousarray(matrix.T)
    leaves = np.empty((len(ensemble.roots), len(matrix)), np.int32)
    for tree, root in enumerate(ensemble.roots.tolist()):
        waiting = [(root, np.arange(len(matrix)))]
        while waiting:
            node, rows = waiting.pop()
            if ensemble.left[node] < 0:
                leaves[tree, rows] = node
            elif len(rows):
                goes_left = ensemble.goes_left(node, columns[ensemble.feature[node]].take(rows))
                waiting.append((ensemble.left[node], rows.compress(goes_left)))
                waiting.append((ensemble.right[node], rows.compress(~goes_left)))
    return leaves
