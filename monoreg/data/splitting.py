"""The one way to hold rows out."""

import numpy as np

from monoreg.errors import InputError


def held_out(
    strata: np.ndarray,
    share: float,
    seed: int,
    rounding: float = 0.5,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """A mask of a random `share` of the rows, spread evenly over the sorted `strata`.

    With `groups`, a group is held out whole or not at all, and at least one is on each side.
    """
    if groups is not None:
        return _groups_held_out(strata, share, seed, np.unique(groups, return_inverse=True)[1])
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    held = np.zeros(len(strata), dtype=bool)
    held[order] = np.diff(np.floor(np.arange(len(strata) + 1) * share + rounding)) > 0
    return held


def latest(times: np.ndarray, share: float) -> np.ndarray:
    """A mask of the last rows in time, as near to `share` as keeps equal times together."""
    values, counts = np.unique(times, return_counts=True)
    if len(values) < 2:
        raise InputError("All the rows have the same time, so none can be held out as later.")
    later = 1 - counts.cumsum()[:-1] / len(times)
    return times > values[np.abs(later - share).argmin()]


def _groups_held_out(strata: np.ndarray, share: float, seed: int, groups: np.ndarray) -> np.ndarray:
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        raise InputError("All the rows are in one group, so none can be held out. Add groups.")
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort((np.bincount(groups, strata) / sizes)[order], kind="stable")]
    held, owed = np.zeros(len(sizes), dtype=bool), 0.0
    for group, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        owed += share * size
        if owed > size / 2:
            held[group] = True
            owed -= size
    if held.all() or not held.any():
        held[order[sizes[order].argmin()]] ^= True
    return held[groups]
