"""The operations of which the members' kernels are made. Each takes contiguous matrices."""

import numpy as np

from monoreg.layers.kernels.jit import Array, helper, subroutine, subroutine_for
from monoreg.models.steered.kernels.products import add_product, transpose

_ZERO, _ONE = np.float32(0), np.float32(1)


@subroutine
def affine(out: Array, bias: Array, weight: Array, x: Array) -> None:
    for k in range(len(out)):
        value = bias[k, 0]
        for row in range(out.shape[1]):
            out[k, row] = value
    add_product(out, weight, x)


@subroutine
def add_outer(out: Array, a: Array, b: Array, scratch: Array) -> None:
    """`out += a @ b.T`. The padding of `out` gets what `scratch` held, and is never read."""
    transpose(scratch, b)
    add_product(out, a, scratch)


@subroutine
def order_pairs(out: Array, values: Array, sums: Array) -> None:
    """Exchange the halves of `values` where the second half of `sums` is the larger.

    For `sums` itself that gives the maxima and then the minima. It is also their gradient.
    """
    half = len(sums) // 2
    a, b, first, second = sums[:half], sums[half:], values[:half], values[half:]
    upper, lower = out[:half], out[half:]
    for i in range(a.size):
        one, other, is_exchanged = first.flat[i], second.flat[i], b.flat[i] > a.flat[i]
        upper.flat[i] = other if is_exchanged else one
        lower.flat[i] = one if is_exchanged else other


@helper
def relu(x: Array) -> None:
    for i in range(x.size):
        x.flat[i] = _ZERO if x.flat[i] < 0 else x.flat[i]


@helper
def where_positive(out: Array, values: Array, units: Array) -> None:
    for i in range(out.size):
        value = values.flat[i]
        out.flat[i] = value if units.flat[i] > 0 else _ZERO


@helper
def drop(units: Array, mask: Array, start: int) -> None:
    """Multiply by the columns of `mask` from `start` on."""
    for k in range(len(units)):
        own = mask[k, start:]
        for row in range(min(units.shape[1], len(own))):
            units[k, row] *= own[row]


@helper
def sigmoid(x: Array) -> None:
    """To within 2e-6, from exp(t) = exp(t / 32) ** 32. A call of `exp` would not be vectorised."""
    limit = np.float32(20)
    for i in range(x.size):
        t = min(max(x.flat[i], -limit), limit) * np.float32(-1 / 32)
        tail = np.float32(1 / 6) + t * (np.float32(1 / 24) + t * np.float32(1 / 120))
        power = _ONE + t * (_ONE + t * (np.float32(1 / 2) + t * tail))
        for _ in range(5):
            power *= power
        x.flat[i] = _ONE / (_ONE + power)


@subroutine
def sum_rows(out: Array, x: Array) -> None:
    for k in range(len(x)):
        total = _ZERO
        for row in range(x.shape[1]):
            total += x[k, row]
        out[k, 0] = total


@subroutine_for("f4[:, ::1](f4[:, ::1], intp, f4[::1], boolean)")
def scaled(weight: Array, start: int, factors: Array, absolute: bool) -> Array:
    """The columns of `weight` from `start` on, or their `absolute` values, times their factors."""
    out = np.empty((len(weight), len(factors)), np.float32)
    for i in range(len(weight)):
        row = weight[i, start:]
        for j in range(len(factors)):
            out[i, j] = (abs(row[j]) if absolute else row[j]) * factors[j]
    return out


@subroutine
def scaled_backward(
    weight: Array,
    start: int,
    factors: Array,
    absolute: bool,
    grad: Array,
    grad_weight: Array,
    grad_factors: Array,
) -> None:
    """Write the gradient of `scaled` in those columns, and add the one in the factors."""
    for i in range(len(weight)):
        row, grad_row = weight[i, start:], grad_weight[i, start:]
        for j in range(len(factors)):
            sign = np.float32(row[j] > 0) - np.float32(row[j] < 0) if absolute else _ONE
            grad_row[j] = grad[i, j] * sign * factors[j]
            grad_factors[j] += grad[i, j] * sign * row[j]
