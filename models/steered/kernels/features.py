"""`Features`, in blocks of rows."""

import numpy as np

from monoreg.layers.kernels.jit import Array, helper, kernel
from monoreg.models.steered.kernels.products import fill_with_zeros, padded_zeros, transpose


@kernel
def encode(
    x: Array, pieces: Array, places: Array, indicators: Array, out: Array, transposed: Array
) -> None:
    """Write the features of `x` (groups, rows, inputs) to `out` (groups, blocks, features, rows).

    Args:
        pieces: A row of `PIECE_BUFFERS` for each piece.
        places: For each piece, its input, its own feature, and that of its total or -1.
        indicators: For each one, its input, its feature, its code, the first code that is scored
            as the average level, and its share of the rows.
        transposed: Gets `out` with the last two axes swapped, unless it is empty.
    """
    size = out.shape[3]
    columns = padded_zeros(x.shape[2], size)
    for group in range(out.shape[0]):
        for block in range(out.shape[1]):
            features = out[group, block]
            transpose(columns, x[group, block * size : (block + 1) * size])
            fill_with_zeros(features)
            _ramps(features, columns, pieces, places)
            _indicators(features, columns, indicators)
            if len(transposed):
                transpose(transposed[group, block], features)


@helper
def _ramps(features: Array, columns: Array, pieces: Array, places: Array) -> None:
    for k in range(len(pieces)):
        low, high, centre, scale = pieces[k, 0], pieces[k, 1], pieces[k, 2], pieces[k, 3]
        column, own, total, share = places[k, 0], places[k, 1], places[k, 2], pieces[k, 4]
        for row in range(features.shape[1]):
            features[own, row] = (min(max(columns[column, row], low), high) - centre) * scale
        if total >= 0:
            for row in range(features.shape[1]):
                features[total, row] += share * features[own, row]


@helper
def _indicators(features: Array, columns: Array, indicators: Array) -> None:
    for k in range(len(indicators)):
        column, own = int(indicators[k, 0]), int(indicators[k, 1])
        code, first_average, share = indicators[k, 2], indicators[k, 3], indicators[k, 4]
        for row in range(features.shape[1]):
            value = columns[column, row]
            features[own, row] = np.float32(value == code) - share * (value < first_average)
