"""Piecewise linear look-up and its gradient."""

import numpy as np

from monoreg.layers.kernels.jit import Array, helper, kernel


@helper
def _locate(x: Array, keys: Array, count: int, segment: Array, fraction: Array) -> None:
    """Each point's segment and its place in it. NaN gets the segment after all the keypoints."""
    real = x.dtype.type
    last = max(min(count, len(keys)) - 1, 0)
    low, high, top = keys[0], keys[last], max(last - 1, 0)
    width, rounding = (high - low) / real(last), real(2 * np.finfo(x.dtype).eps) * (high - low)
    uneven = int(last > 0 and not 0 < real(1) / width < np.inf)  # Tiny or huge units overflow.
    for k in range(last):
        uneven += abs(keys[k] - low - real(np.int32(k)) * width) > rounding
    if uneven:
        for b in range(len(x)):
            segment[b] = 0
        left = last
        while left > 1:  # One halving for the whole batch at a time: no branch to mispredict.
            half = np.uint32(left // 2)
            for b in range(len(x)):
                segment[b] += half * (keys[segment[b] + half] <= x[b])
            left -= left // 2
        for b in range(len(x)):
            start = keys[segment[b]]
            fraction[b] = (x[b] - start) / (keys[segment[b] + np.uint32(1)] - start)
    else:
        scale = real(1) / width if last else real(0)
        for b in range(len(x)):
            position = (x[b] - low) * scale
            inside = position if position > real(0) else real(0)
            whole = np.int32(inside if inside < real(top) else real(top))
            segment[b], fraction[b] = whole, position - real(whole)
    for b in range(len(x)):
        above_zero = fraction[b] if fraction[b] > real(0) else real(0)
        fraction[b] = above_zero if above_zero < real(1) else real(1)
        segment[b] = segment[b] if x[b] == x[b] else np.uint32(len(keys))


@kernel
def piecewise_linear(x: Array, values: Array, keypoints: Array, counts: Array, out: Array) -> None:
    batch, width = x.shape[1], keypoints.shape[1]
    segment, fraction = np.empty(batch, np.uint32), np.empty(batch, x.dtype)
    # Look-ups cost the most. A segment's value and rise lie side by side and are fetched as whole
    # 64-bit words, so that float32 takes one look-up a point.
    lines, found = np.zeros(2 * (width + 1), x.dtype), np.empty(2 * batch, x.dtype)
    source, target = lines.view(np.int64), found.view(np.int64)
    words = np.finfo(x.dtype).bits // 32
    for u in range(len(x)):
        _locate(x[u], keypoints[u], counts[u], segment, fraction)
        for k in range(width - 1):
            lines[2 * k], lines[2 * k + 1] = values[u, k], values[u, k + 1] - values[u, k]
        lines[2 * width] = values[u, width]
        for b in range(batch):
            for word in range(words):
                target[words * b + word] = source[np.uint32(words * segment[b] + word)]
        for b in range(batch):
            out[u, b] = found[2 * b] + fraction[b] * found[2 * b + 1]


@kernel
def piecewise_linear_backward(
    x: Array,
    values: Array,
    keypoints: Array,
    counts: Array,
    grad: Array,
    grad_x: Array,
    grad_values: Array,
) -> None:
    batch, width, zero = x.shape[1], keypoints.shape[1], x.dtype.type(0)
    segment, fraction = np.empty(batch, np.uint32), np.empty(batch, x.dtype)
    slope = np.zeros(width + 1, x.dtype)
    # Each segment's total, and the part of it that its end receives. Even and odd rows sum apart,
    # so that neighbours in one segment do not wait for each other.
    total, to_end = np.empty((2, width + 1), x.dtype), np.empty((2, width + 1), x.dtype)
    for u in range(len(x)):
        _locate(x[u], keypoints[u], counts[u], segment, fraction)
        for k in range(width - 1):
            run = keypoints[u, k + 1] - keypoints[u, k]
            steepness = (values[u, k + 1] - values[u, k]) / run
            slope[k] = steepness if run > zero else zero
        low, high = keypoints[u, 0], keypoints[u, width - 1]
        for b in range(batch):
            inside = grad[u, b] * slope[segment[b]]
            grad_x[u, b] = inside if (x[u, b] >= low) & (x[u, b] <= high) else zero
            fraction[b] *= grad[u, b]
        for k in range(width + 1):
            total[0, k] = total[1, k] = to_end[0, k] = to_end[1, k] = zero
        for b in range(batch):
            own = np.uint64(b & 1), segment[b]
            total[own] += grad[u, b]
            to_end[own] += fraction[b]
        for k in range(width + 1):
            grad_values[u, k] = total[0, k] - to_end[0, k] + (total[1, k] - to_end[1, k])
        for k in range(width):
            grad_values[u, k + 1] += to_end[0, k] + to_end[1, k]
