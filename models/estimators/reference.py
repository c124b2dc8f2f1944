"""The rows that contributions are measured from."""

import numpy as np

# `explain` scores a point for each cell of these rows, so a wide table gets fewer.
_ROWS, _ROWS_IF_WIDE = 16, 10
_WIDE = 16  # columns


def reference_rows(codes: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A Latin hypercube sample (rows, columns) of the codes of the training rows.

    Each column holds its own weighted quantiles, missing cells included, in an order of its own.
    So the sample follows each column's distribution closely, and copies no training row.
    """
    random = np.random.default_rng(0)
    rows = _ROWS_IF_WIDE if codes.shape[1] > _WIDE else _ROWS
    shares = (np.arange(rows) + 0.5) / rows
    columns = []
    for values in codes.T:
        order = np.argsort(values, kind="stable")
        total = np.cumsum(weight[order], dtype=np.float64)
        columns.append(
            random.permutation(values[order[np.searchsorted(total, shares * total[-1])]])
        )
    return np.stack(columns, axis=1).astype(np.float64)
