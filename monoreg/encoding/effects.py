"""Target encoding: what the rows of each level say about the target."""

import numpy as np

_PRIOR_ROWS = 20.0  # a level's effect is shrunk as if it had this many more average rows
_FOLDS = 10


def effective(weight: np.ndarray) -> np.ndarray:
    """Weights that add up to Kish's effective number of rows, whatever their scale."""
    weight = weight / weight.max()
    return weight * (weight.sum() / (weight @ weight))


def standardised(target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The target with a weighted mean of 0 and variance of 1."""
    centred = target - np.average(target, weights=weight)
    centred /= np.abs(centred).max() or 1.0  # so that no square underflows
    return centred / (np.average(centred**2, weights=weight) ** 0.5 or 1.0)


def level_effects(
    levels: np.ndarray, target: np.ndarray, weight: np.ndarray, count: int
) -> np.ndarray:
    """The shrunken mean of a standardised target for each of `count` levels."""
    totals = np.bincount(levels, weight * target, count)
    return totals / (np.bincount(levels, weight, count) + _PRIOR_ROWS)


def cross_fitted(
    levels: np.ndarray, target: np.ndarray, weight: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Each row's level effect, from rows of other folds. A group lies in one fold."""
    groups = np.arange(len(levels)) if groups is None else groups
    folds = (np.random.default_rng(0).permutation(groups.max() + 1) % _FOLDS)[groups]
    effects = np.empty(len(levels))
    for held in (folds == fold for fold in range(_FOLDS)):
        others = level_effects(levels, target, weight * ~held, levels.max() + 1)
        effects[held] = others[levels[held]]
    return effects
