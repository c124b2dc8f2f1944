"""The one way to hold rows out."""

import numpy as np


def held_out(strata: np.ndarray, share: float, seed: int, rounding: float = 0.5) -> np.ndarray:
    """A mask of a random `share` of the rows, spread evenly over the sorted `strata`."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    held = np.zeros(len(strata), dtype=bool)
    held[order] = np.diff(np.floor(np.arange(len(strata) + 1) * share + rounding)) > 0
    return held
