"""The pairs of leaves that a step joins, against a walk over every cell."""

import itertools

import numpy as np
import pytest

from monoreg.checks.provers.trees import adjacent
from monoreg.checks.provers.trees.cells import feature_cells
from monoreg.ir.trees import Ensemble, Tree


def random_tree(random, splits, thresholds):
    """Features 0 and 1 are numbers, and 2 is a category. Some nodes cannot be reached."""
    left, right = np.full((2, 2 * splits + 1), -1)
    for number in range(splits):
        node = random.choice(np.flatnonzero(left[: 2 * number + 1] < 0))
        left[node], right[node] = 2 * number + 1, 2 * number + 2
    feature = random.integers(3, size=len(left))
    categorical = np.flatnonzero((feature == 2) & (left >= 0))
    return Tree(
        left,
        right,
        feature,
        cut=np.where(feature == 0, thresholds, 4) * random.random(len(left)) // 1,
        missing_left=random.random(len(left)) < 0.5,
        value=np.zeros((len(left), 1)),
        categories={node: np.flatnonzero(random.random(4) < 0.5) for node in categorical},
    )


def walked_pairs(ensemble, cells, column):
    values = [cells.values.get(k, np.zeros(1)) for k in range(3)]
    values[column] = values[column][: cells.count(column)]
    leaves = ensemble.leaves_of(np.array(list(itertools.product(*values))))
    leaves = np.moveaxis(leaves.reshape(*map(len, values), -1), column, 0)
    steps = zip(leaves[:-1].ravel().tolist(), leaves[1:].ravel().tolist(), strict=True)
    return sorted((before, after) for before, after in set(steps) if before != after)


@pytest.mark.parametrize("seed", range(12))
def test_every_pair_is_listed_once(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(adjacent, "_NODES_AT_ONCE", 100)
        monkeypatch.setattr(adjacent, "_WORDS_AT_ONCE", 16)
    random = np.random.default_rng(seed)
    # With 500 thresholds, a set of cells takes several words.
    trees = [random_tree(random, size, 500 if seed % 3 else 5) for size in (0, 1, 9, 200, 30, 90)]
    ensemble = Ensemble.from_trees(trees, 0.0, 3)
    ensemble.as_missing[:, 1] = [2, 3]
    cells = feature_cells(ensemble, {k: k for k in range(3)})
    for column in range(3):
        found = np.concatenate(list(adjacent.adjacent_leaves(ensemble, cells, column)), axis=1)
        assert sorted(map(tuple, found.T.tolist())) == walked_pairs(ensemble, cells, column)
