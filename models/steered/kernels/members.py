"""`MemberNetworks` and its gradient, one member and one block of rows at a time.

Both kernels take `weights` in the order of `Weights`, with the members on the first axis.
`features` has one group of rows for all members, or one for each.
"""

import numpy as np

from monoreg.layers.kernels.jit import Array, helper, kernel, subroutine
from monoreg.models.steered.kernels.products import (
    add_product,
    fill_with_zeros,
    padded_zeros,
    transpose,
)

BLOCK = 64
_ZERO, _ONE = np.float32(0), np.float32(1)


def saved_units(width: int, units: int, outputs: int) -> int:
    """How many numbers `forward` saves for a row and a member."""
    return 3 * width + 5 * units + outputs


@helper
def _split(saved: Array, width: int, units: int) -> tuple[Array, Array, Array, Array, Array, Array]:
    """The first layer, the residual, their sum, the head's two layers, and the steering."""
    head = 3 * width
    return (
        saved[:width],
        saved[width : 2 * width],
        saved[2 * width : head],
        saved[head : head + units],
        saved[head + units : head + 2 * units],
        saved[head + 2 * units :],
    )


@kernel
def forward(
    first_member: int,
    last_member: int,
    features: Array,
    weights: tuple[Array, ...],
    dropout: Array,
    saved: Array,
    out: Array,
) -> None:
    """Write the outputs to `out` (members, outputs, rows), whose rows fill whole blocks.

    Args:
        dropout: (members, width, rows), or empty.
        saved: (members, blocks, `saved_units`, `BLOCK`) for `backward`, or one block to reuse.
    """
    w1, b1, w2, b2, w3, b3, head_first, head_second, readout, linear = weights
    (_, width, free), units = w1.shape, head_second.shape[1]
    for m in range(first_member, last_member):
        for block in range(features.shape[1]):
            x, start = features[m % len(features), block], block * BLOCK
            own = saved[m, block % saved.shape[1]]
            first, residual, hidden, lower, gated, steering = _split(own, width, units)
            _affine(first, b1[m], w1[m], x)
            _relu(first)
            if len(dropout):
                _drop(first, dropout[m], start)
            _affine(residual, b2[m], w2[m], first)
            _relu(residual)
            for i in range(hidden.size):
                hidden.flat[i] = first.flat[i] + residual.flat[i]
            _affine(steering, b3[m], w3[m], hidden)

            # The steering's rows become the head's two sums, its gates and its outputs.
            sums, second_sums = steering[:units], steering[units : 2 * units]
            gates, outputs = steering[2 * units : 3 * units], steering[3 * units :]
            add_product(sums, head_first[m], x[free:])
            _order_pairs(lower, sums, sums)
            add_product(second_sums, head_second[m], lower)
            _order_pairs(gated, second_sums, second_sums)
            _sigmoid(gates)
            for i in range(gated.size):
                gated.flat[i] = (gated.flat[i] + lower.flat[i]) * gates.flat[i]
            add_product(outputs, readout[m].T, gated)
            add_product(outputs, linear[m], x)
            for k in range(len(outputs)):
                for row in range(BLOCK):
                    out[m, k, start + row] = outputs[k, row]


@kernel
def backward(
    first_member: int,
    last_member: int,
    transposed: Array,
    weights: tuple[Array, ...],
    dropout: Array,
    saved: Array,
    grad: Array,
    grads: tuple[Array, ...],
) -> None:
    """Write the weights' gradients to `grads`, given `grad` for `forward`'s outputs.

    Args:
        transposed: The features, as (groups, blocks, `BLOCK`, features and at least `PADDING` 0s).
    """
    w1, _, w2, _, w3, _, head_first, head_second, readout, linear = weights
    (_, width, free), units = w1.shape, head_second.shape[1]
    # Each `d_` is the gradient of the loss in the numbers of that name.
    d_saved = padded_zeros(saved.shape[2], BLOCK)
    d_first, d_residual, d_hidden, d_lower, d_gated, d_steering = _split(d_saved, width, units)
    d_sums, d_second_sums = d_steering[:units], d_steering[units : 2 * units]
    d_gates, d_outputs = d_steering[2 * units : 3 * units], d_steering[3 * units :]
    scratch = padded_zeros(BLOCK, max(width, units))
    for m in range(first_member, last_member):
        d_w1, d_w2, d_w3 = _zeros_for(w1), _zeros_for(w2), _zeros_for(w3)
        d_head_first, d_head_second = _zeros_for(head_first), _zeros_for(head_second)
        d_readout, d_linear = _zeros_for(readout), _zeros_for(linear)
        d_biases = padded_zeros(len(d_saved), BLOCK)
        for block in range(saved.shape[1]):
            x, start = transposed[m % len(transposed), block], block * BLOCK
            first, residual, hidden, lower, gated, steering = _split(saved[m, block], width, units)
            gates = steering[2 * units : 3 * units]
            fill_with_zeros(d_saved)
            for k in range(len(d_outputs)):
                for row in range(min(BLOCK, grad.shape[2] - start)):
                    d_outputs[k, row] = grad[m, k, start + row]
            add_product(d_linear, d_outputs, x)
            _add_outer(d_readout, gated, d_outputs, scratch)
            add_product(d_gated, readout[m], d_outputs)
            for i in range(gated.size):
                d_gates.flat[i] = d_gated.flat[i] * gated.flat[i] * (_ONE - gates.flat[i])
            for i in range(gated.size):
                d_lower.flat[i] = d_gated.flat[i] * gates.flat[i]
            _order_pairs(d_second_sums, d_lower, steering[units : 2 * units])
            _add_outer(d_head_second, d_second_sums, lower, scratch)
            add_product(d_lower, head_second[m].T, d_second_sums)
            _order_pairs(d_sums, d_lower, steering[:units])
            add_product(d_head_first, d_sums, x[:, free:])

            _add_outer(d_w3, d_steering, hidden, scratch)
            add_product(d_hidden, w3[m].T, d_steering)
            _where_positive(d_residual, d_hidden, residual)
            _add_outer(d_w2, d_residual, first, scratch)
            add_product(d_hidden, w2[m].T, d_residual)
            _where_positive(d_first, d_hidden, first)
            if len(dropout):
                _drop(d_first, dropout[m], start)
            add_product(d_w1, d_first, x)
            for i in range(d_saved.size):
                d_biases.flat[i] += d_saved.flat[i]

        d_b1, d_b2, _, _, _, d_b3 = _split(d_biases, width, units)
        _unpad(grads[0][m], d_w1)
        _sum_rows(grads[1][m], d_b1)
        _unpad(grads[2][m], d_w2)
        _sum_rows(grads[3][m], d_b2)
        _unpad(grads[4][m], d_w3)
        _sum_rows(grads[5][m], d_b3)
        _unpad(grads[6][m], d_head_first)
        _unpad(grads[7][m], d_head_second)
        _unpad(grads[8][m], d_readout)
        _unpad(grads[9][m], d_linear)


@subroutine
def _affine(out: Array, bias: Array, weight: Array, x: Array) -> None:
    for k in range(len(out)):
        value = bias[k, 0]
        for row in range(out.shape[1]):
            out[k, row] = value
    add_product(out, weight, x)


@subroutine
def _add_outer(out: Array, a: Array, b: Array, scratch: Array) -> None:
    """`out += a @ b.T`. The padding of `out` gets what `scratch` held, and is never read."""
    transpose(scratch, b)
    add_product(out, a, scratch)


@subroutine
def _order_pairs(out: Array, values: Array, sums: Array) -> None:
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
def _relu(x: Array) -> None:
    for i in range(x.size):
        x.flat[i] = _ZERO if x.flat[i] < 0 else x.flat[i]


@helper
def _where_positive(out: Array, values: Array, units: Array) -> None:
    for i in range(out.size):
        value = values.flat[i]
        out.flat[i] = value if units.flat[i] > 0 else _ZERO


@helper
def _drop(units: Array, mask: Array, start: int) -> None:
    for k in range(len(units)):
        own = mask[k, start:]
        for row in range(min(units.shape[1], len(own))):
            units[k, row] *= own[row]


@helper
def _sigmoid(x: Array) -> None:
    """To within 2e-6, from exp(t) = exp(t / 32) ** 32. A call of `exp` would not be vectorised."""
    limit = np.float32(20)
    for i in range(x.size):
        t = min(max(x.flat[i], -limit), limit) * np.float32(-1 / 32)
        tail = np.float32(1 / 6) + t * (np.float32(1 / 24) + t * np.float32(1 / 120))
        power = _ONE + t * (_ONE + t * (np.float32(1 / 2) + t * tail))
        for _ in range(5):
            power *= power
        x.flat[i] = _ONE / (_ONE + power)


@helper
def _zeros_for(weight: Array) -> Array:
    return padded_zeros(weight.shape[1], weight.shape[2])


@subroutine
def _unpad(out: Array, padded: Array) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = padded[i, j]


@subroutine
def _sum_rows(out: Array, x: Array) -> None:
    for k in range(len(x)):
        total = _ZERO
        for row in range(x.shape[1]):
            total += x[k, row]
        out[k, 0] = total
