"""The two kinds of step that `Muon` takes."""

import numpy as np

from monoreg.layers.kernels.jit import Array, kernel, subroutine, summing_kernel
from monoreg.models.steered.kernels.products import (
    add_product,
    fill_with_zeros,
    padded_zeros,
    transpose,
)


@kernel
def adam_step(
    weight: Array,
    gradient: Array,
    mean: Array,
    square: Array,
    step: Array,
    betas: tuple[float, float],
    eps: float,
    kept: float,
    lr: float,
) -> None:
    """One step of AdamW, which multiplies the weights by `kept`. `step` counts them."""
    step[()] += 1
    first, second = np.float32(betas[0]), np.float32(betas[1])
    rate = np.float32(lr / (1 - betas[0] ** step[()]))
    correction = np.float32(1 / (1 - betas[1] ** step[()]))
    for i in range(weight.size):
        grad = gradient.flat[i]
        mean.flat[i] = grad + first * (mean.flat[i] - grad)
        square.flat[i] = grad * grad + second * (square.flat[i] - grad * grad)
        size = np.sqrt(correction * square.flat[i]) + np.float32(eps)
        weight.flat[i] = np.float32(kept) * weight.flat[i] - rate * mean.flat[i] / size


@summing_kernel
def orthogonal_step(
    first_member: int,
    last_member: int,
    weight: Array,
    gradient: Array,
    momentum: Array,
    quintic: tuple[float, float, float],
    iterations: int,
    smallest_norm: float,
    beta: float,
    kept: float,
    rate: float,
) -> None:
    """Update `momentum`, and set `weight` to `kept * weight - rate * orthogonalised update`."""
    _, rows, columns = weight.shape
    side = min(rows, columns)
    x, transposed = padded_zeros(rows, columns), padded_zeros(columns, rows)
    update, gram = padded_zeros(rows, columns), padded_zeros(side, side)
    old, new = np.float32(beta), np.float32(1 - beta)
    for m in range(first_member, last_member):
        squares = np.float32(0)
        for i in range(rows):
            for j in range(columns):
                mean = old * momentum[m, i, j] + new * gradient[m, i, j]
                ahead = old * mean + new * gradient[m, i, j]
                momentum[m, i, j], x[i, j] = mean, ahead
                squares += ahead * ahead
        inverse_norm = np.float32(1 / (np.sqrt(squares) + smallest_norm))
        for i in range(x.size):
            x.flat[i] *= inverse_norm
        transpose(transposed, x)
        fill_with_zeros(gram)
        fill_with_zeros(update)
        if rows <= columns:
            add_product(gram, x[:, :columns], transposed)
            add_product(update, _newton_schulz(gram, quintic, iterations)[:, :side], x)
        else:
            add_product(gram, transposed[:, :rows], x)
            add_product(update, x[:, :columns], _newton_schulz(gram, quintic, iterations))
        for i in range(rows):
            for j in range(columns):
                weight[m, i, j] = (
                    np.float32(kept) * weight[m, i, j] - np.float32(rate) * update[i, j]
                )


@subroutine
def _newton_schulz(gram: Array, quintic: tuple[float, float, float], iterations: int) -> Array:
    """The product of all the iterations' factors, so that the longer side is multiplied once."""
    a, b, c = np.float32(quintic[0]), np.float32(quintic[1]), np.float32(quintic[2])
    product = gram
    for iteration in range(iterations):
        factor = _times(gram, gram)
        for i in range(factor.size):
            factor.flat[i] = b * gram.flat[i] + c * factor.flat[i]
        for i in range(len(factor)):
            factor[i, i] += a
        product = _times(factor, product) if iteration else factor
        if iteration + 1 < iterations:
            gram = _times(factor, _times(gram, factor))
    return product


@subroutine
def _times(a: Array, b: Array) -> Array:
    out = padded_zeros(len(a), len(a))
    add_product(out, a[:, : len(a)], b)
    return out
