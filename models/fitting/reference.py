"""The rows that contributions are measured from."""

import numpy as np

_ROWS = 16


def reference_rows(codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A Latin hypercube sample (16, columns) of the codes of the training rows.

    Each column holds its own weighted quantiles, missing cells included, in an order of its own.
    So the sample follows each column's distribution closely, and copies no training row.
    """
    random = np.random.default_rng(0)
    shares = (np.arange(_ROWS) + 0.5) / _ROWS
    columns = []
    for values in codes.T:
        order = np.argsort(values, kind="stable")
        total = np.cumsum(weight[order], dtype=np.float64)
        columns.append(
            random.permutation(values[order[np.searchsorted(total, shares * total[-1])]])
        )
    return np.stack(columns, axis=1).astype(np.float64)
