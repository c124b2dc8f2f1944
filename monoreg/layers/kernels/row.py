"""Each layer for a single row. The inner loops run over units, as there is no batch."""

import numpy as np

from monoreg.layers.kernels.jit import Array, kernel, summing_kernel


@kernel
def piecewise_linear_row(x: Array, values: Array, keypoints: Array, counts: Array) -> Array:
    out, real = np.empty_like(x), x.dtype.type
    for u in range(len(x)):
        last = min(counts[u], keypoints.shape[1]) - 1
        point, low, high = x[u], keypoints[u, 0], keypoints[u, max(last, 0)]
        if point != point:
            out[u] = values[u, -1]
        elif point <= low or last < 1:
            out[u] = values[u, 0]
        elif point >= high:
            out[u] = values[u, last]
        else:  # Try the segment that even spacing would give, before a binary search.
            left = max(min(int((point - low) / (high - low) * real(last)), last - 1), 0)
            if not keypoints[u, left] <= point < keypoints[u, left + 1]:
                left, size = 0, last
                while size > 1:
                    left += (size // 2) * (keypoints[u, left + size // 2] <= point)
                    size -= size // 2
            start = keypoints[u, left]
            fraction = (point - start) / (keypoints[u, left + 1] - start)
            out[u] = values[u, left] + fraction * (values[u, left + 1] - values[u, left])
    return out


@summing_kernel
def linear_row(x: Array, transposed: Array, bias: Array) -> Array:
    out = np.zeros_like(bias)
    for i in range(len(x)):
        factor = x[i]
        for u in range(len(out)):
            out[u] += transposed[i, u] * factor
    for u in range(len(out)):
        out[u] += bias[u]
    return out


@kernel
def multilinear_row(x: Array, transposed: Array, groups: Array) -> Array:
    """Halves the (vertices, lattices) table once for each axis."""
    zero, one, units = x.dtype.type(0), x.dtype.type(1), len(groups)
    table, t = transposed, np.empty(units, x.dtype)
    for axis in range(groups.shape[1]):
        for u in range(units):
            raw = x[max(min(groups[u, axis], len(x) - 1), 0)]
            t[u] = zero if raw < zero else one if raw > one else raw
        half = len(table) // 2
        blended = np.empty((half, units), x.dtype)
        for vertex in range(half):
            for u in range(units):
                low = table[vertex, u]
                blended[vertex, u] = low + t[u] * (table[half + vertex, u] - low)
        table = blended
    return table[0]
