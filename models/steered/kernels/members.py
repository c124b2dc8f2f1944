"""`MemberNetworks` and its gradient, one member and one block of rows at a time.

Both kernels take these arguments:

    parameters: The weight and the bias of `first`, `residual` and `steering`, then the head's
        weight, `free_linear` and `constrained_linear`.
    factors: All of `Factors`, end to end.
    dropout: (members, width, rows), or empty.

The features have one group of rows for all members, or one for each.
"""

import numpy as np

from monoreg.layers.kernels.jit import Array, helper, kernel, subroutine
from monoreg.models.steered.kernels import blocks
from monoreg.models.steered.kernels.products import add_product, fill_with_zeros, padded_zeros

BLOCK = 64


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


@helper
def _split_factors(factors: Array, free: int) -> tuple[Array, Array, Array, Array]:
    """Those of the free and the constrained features into the layers, and into the linear term."""
    count = (len(factors) - 3) // 2
    return (
        factors[:free],
        factors[free:count],
        factors[count : count + free],
        factors[count + free : -3],
    )


@subroutine
def _inner_weights(parameters: tuple[Array, ...], m: int, factors: Array) -> tuple[Array, ...]:
    """Of the residual, the steering, the head's second layer and its readout."""
    _, _, w2, _, w3, _, head, _, constrained_linear = parameters
    (_, outputs, constrained), width, units = constrained_linear.shape, w2.shape[1], head.shape[1]
    return (
        blocks.scaled(w2[m], 0, np.full(width, factors[-3]), False),
        blocks.scaled(w3[m], 0, np.full(width, factors[-2]), False),
        blocks.scaled(head[m], constrained, np.full(units, np.float32(1)), True),
        blocks.scaled(head[m], constrained + units, np.full(outputs, np.float32(1)), True),
    )


@kernel
def forward(
    first_member: int,
    last_member: int,
    features: Array,
    parameters: tuple[Array, ...],
    factors: Array,
    dropout: Array,
    saved: Array,
    out: Array,
) -> None:
    """Write the outputs to `out` (members, outputs, rows), whose rows fill whole blocks.

    Args:
        saved: (members, blocks, `saved_units`, `BLOCK`) for `backward`, or one block to reuse.
    """
    first_weight, b1, _, b2, _, b3, head, free_linear, constrained_linear = parameters
    (_, width, free), units = first_weight.shape, head.shape[1]
    into_first, into_head, into_free_term, into_constrained_term = _split_factors(factors, free)
    for m in range(first_member, last_member):
        w1 = blocks.scaled(first_weight[m], 0, into_first, False)
        head_first = blocks.scaled(head[m], 0, into_head, True)
        free_term = blocks.scaled(free_linear[m], 0, into_free_term, False)
        constrained_term = blocks.scaled(constrained_linear[m], 0, into_constrained_term, True)
        w2, w3, head_second, readout = _inner_weights(parameters, m, factors)
        for block in range(features.shape[1]):
            x, start = features[m % len(features), block], block * BLOCK
            own = saved[m, block % saved.shape[1]]
            first, residual, hidden, lower, gated, steering = _split(own, width, units)
            blocks.affine(first, b1[m], w1, x)
            blocks.relu(first)
            if len(dropout):
                blocks.drop(first, dropout[m], start)
            blocks.affine(residual, b2[m], w2, first)
            blocks.relu(residual)
            for i in range(hidden.size):
                hidden.flat[i] = first.flat[i] + residual.flat[i]
            blocks.affine(steering, b3[m], w3, hidden)

            # The steering's rows become the head's two sums, its gates and its outputs.
            sums, second_sums = steering[:units], steering[units : 2 * units]
            gates, of_head = steering[2 * units : 3 * units], steering[3 * units :]
            add_product(sums, head_first, x[free:])
            blocks.order_pairs(lower, sums, sums)
            add_product(second_sums, head_second, lower)
            blocks.order_pairs(gated, second_sums, second_sums)
            blocks.sigmoid(gates)
            for i in range(gated.size):
                gated.flat[i] = (gated.flat[i] + lower.flat[i]) * gates.flat[i]
            add_product(of_head, readout.T, gated)

            outputs = out[m, :, start : start + BLOCK]
            for k in range(len(outputs)):
                for row in range(BLOCK):
                    outputs[k, row] = of_head[k, row] * factors[-1]
            add_product(outputs, free_term, x)
            add_product(outputs, constrained_term, x[free:])


@kernel
def backward(
    first_member: int,
    last_member: int,
    transposed: Array,
    parameters: tuple[Array, ...],
    factors: Array,
    dropout: Array,
    saved: Array,
    grad: Array,
    grads: tuple[Array, ...],
    grad_factors: Array,
) -> None:
    """Write the parameters' gradients to `grads`, given `grad` for `forward`'s outputs.

    Args:
        transposed: The features, as (groups, blocks, `BLOCK`, features and `PADDING` or more).
        grad_factors: (members, factors), of zeros. Each member's part of that gradient is added.
    """
    (_, width, free), units = parameters[0].shape, parameters[6].shape[1]
    _, outputs, constrained = parameters[8].shape
    # Each `d_` is the gradient of the loss in the numbers of that name.
    d_saved, d_outputs = padded_zeros(saved.shape[2], BLOCK), padded_zeros(outputs, BLOCK)
    d_first, d_residual, d_hidden, d_lower, d_gated, d_steering = _split(d_saved, width, units)
    d_sums, d_second_sums = d_steering[:units], d_steering[units : 2 * units]
    d_gates, d_of_head = d_steering[2 * units : 3 * units], d_steering[3 * units :]
    scratch = padded_zeros(BLOCK, max(width, units, outputs))
    for m in range(first_member, last_member):
        w2, w3, head_second, readout = _inner_weights(parameters, m, factors)
        d_w1, d_w2 = padded_zeros(width, free), padded_zeros(width, width)
        d_w3, d_biases = padded_zeros(len(w3), width), padded_zeros(len(d_saved), BLOCK)
        d_head_first, d_head_second = padded_zeros(units, constrained), padded_zeros(units, units)
        d_readout, d_free_term = padded_zeros(units, outputs), padded_zeros(outputs, free)
        d_constrained_term = padded_zeros(outputs, constrained)
        for block in range(saved.shape[1]):
            x, start = transposed[m % len(transposed), block], block * BLOCK
            first, residual, hidden, lower, gated, steering = _split(saved[m, block], width, units)
            gates, of_head = steering[2 * units : 3 * units], steering[3 * units :]
            fill_with_zeros(d_saved)
            fill_with_zeros(d_outputs)
            for k in range(outputs):
                for row in range(min(BLOCK, grad.shape[2] - start)):
                    d_outputs[k, row] = grad[m, k, start + row]
                    d_of_head[k, row] = d_outputs[k, row] * factors[-1]
                    grad_factors[m, -1] += d_outputs[k, row] * of_head[k, row]
            add_product(d_free_term, d_outputs, x)
            add_product(d_constrained_term, d_outputs, x[:, free:])
            blocks.add_outer(d_readout, gated, d_of_head, scratch)
            add_product(d_gated, readout, d_of_head)
            for i in range(gated.size):
                d_gates.flat[i] = d_gated.flat[i] * gated.flat[i] * (np.float32(1) - gates.flat[i])
            for i in range(gated.size):
                d_lower.flat[i] = d_gated.flat[i] * gates.flat[i]
            blocks.order_pairs(d_second_sums, d_lower, steering[units : 2 * units])
            blocks.add_outer(d_head_second, d_second_sums, lower, scratch)
            add_product(d_lower, head_second.T, d_second_sums)
            blocks.order_pairs(d_sums, d_lower, steering[:units])
            add_product(d_head_first, d_sums, x[:, free:])

            blocks.add_outer(d_w3, d_steering, hidden, scratch)
            add_product(d_hidden, w3.T, d_steering)
            blocks.where_positive(d_residual, d_hidden, residual)
            blocks.add_outer(d_w2, d_residual, first, scratch)
            add_product(d_hidden, w2.T, d_residual)
            blocks.where_positive(d_first, d_hidden, first)
            if len(dropout):
                blocks.drop(d_first, dropout[m], start)
            add_product(d_w1, d_first, x)
            for i in range(d_saved.size):
                d_biases.flat[i] += d_saved.flat[i]

        d_b1, d_b2, _, _, _, d_b3 = _split(d_biases, width, units)
        for position, d_bias in ((1, d_b1), (3, d_b2), (5, d_b3)):
            blocks.sum_rows(grads[position][m], d_bias)
        of_features = d_w1, d_head_first, d_free_term, d_constrained_term
        inner = d_w2, d_w3, d_head_second, d_readout
        _scaling_backward(parameters, m, factors, of_features, inner, grads, grad_factors[m])


@helper
def _scaling_backward(
    parameters: tuple[Array, ...],
    m: int,
    factors: Array,
    of_features: tuple[Array, ...],
    inner: tuple[Array, ...],
    grads: tuple[Array, ...],
    grad_factors: Array,
) -> None:
    """From the gradients in the weights as `forward` scales them to those in its arguments."""
    (_, width, free), units = parameters[0].shape, parameters[6].shape[1]
    _, outputs, constrained = parameters[8].shape
    own, grad_own = _split_factors(factors, free), _split_factors(grad_factors, free)
    for k, (position, absolute) in enumerate(((0, False), (6, True), (7, False), (8, True))):
        weight, grad = parameters[position][m], grads[position][m]
        blocks.scaled_backward(weight, 0, own[k], absolute, of_features[k], grad, grad_own[k])
    for k, (position, place) in enumerate(((2, -3), (4, -2))):
        weight, grad = parameters[position][m], grads[position][m]
        same, grad_same = np.full(width, factors[place]), np.zeros(width, np.float32)
        blocks.scaled_backward(weight, 0, same, False, inner[k], grad, grad_same)
        grad_factors[place] += grad_same.sum()
    for k, start, count in ((2, constrained, units), (3, constrained + units, outputs)):
        ones, unused = np.full(count, np.float32(1)), np.zeros(count, np.float32)
        blocks.scaled_backward(parameters[6][m], start, ones, True, inner[k], grads[6][m], unused)
