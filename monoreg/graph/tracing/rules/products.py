"""Rules for matrix products and `einsum`."""

import math
import string
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from monoreg.graph.tracing.rules.base import constant, require, rule
from monoreg.graph.tracing.rules.layers import linear
from monoreg.graph.tracing.tracer import WIDEST, Tracer


@rule("matmul", "mm", "mv", "bmm", "__matmul__")
def _matmul(x: Tracer, matrix: Tensor) -> Tensor:
    if not isinstance(matrix, Tracer):
        return linear(x, constant(matrix, x).t())
    require(len(x.row) == len(matrix.row) > 1, x, "mixes the rows of a batch")
    require(x.node.width * matrix.row[-1] <= WIDEST, x, "is too large to follow")
    return (x.unsqueeze(-1) * matrix.unsqueeze(-3)).sum(-2)


rule("addmm", in_place=False)(lambda bias, x, matrix: _matmul(x, matrix) + bias)


@rule("einsum", spaces=[torch])
def _einsum(equation: str, *operands: Any) -> Tensor:
    """The batch must be the first axis of each traced operand and of the result, and no other."""
    tensors = list(operands[0] if isinstance(operands[0], list | tuple) else operands)
    tracers = [each for each in tensors if isinstance(each, Tracer)]
    x = tracers[0]
    subscripts, result = _spelled_out(equation, [each.ndim for each in tensors])
    batch = result[:1]
    for tensor, letters in zip(tensors, subscripts, strict=True):
        places = [place for place, letter in enumerate(letters) if letter == batch]
        keeps_rows = places == ([0] if isinstance(tensor, Tracer) else [])
        require(batch and keeps_rows, x, "mixes the rows of a batch")
    if len(tracers) > 1:
        return _sum_of_products(tensors, subscripts, result)
    # The result is linear in x, so its matrix is the result for a batch of the unit vectors.
    width = x.node.width
    require(width**2 <= 4 * WIDEST, x, "is too large to follow")
    units = torch.eye(width, dtype=torch.float64).view(width, *x.row)
    given = [units if each is x else constant(each, x).double() for each in tensors]
    images = torch.einsum(f"{','.join(subscripts)}->{result}", *given)
    return linear(x.alias((width,)), images.reshape(width, -1).T).alias(images.shape[1:])


def _spelled_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with none left implicit."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    hidden = [rank - len(s.replace("...", "")) for s, rank in zip(subscripts, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)
    spare = spare[: max(hidden)]
    if not arrow:
        once = sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1)
        result = "..." + "".join(once)
    subscripts = [
        letters.replace("...", spare[len(spare) - count :])
        for letters, count in zip(subscripts, hidden, strict=True)
    ]
    return subscripts, result.replace("...", spare)


def _sum_of_products(tensors: list[Tensor], subscripts: list[str], result: str) -> Tensor:
    """Gives each operand an axis for every letter, the result's first, and sums over the rest."""
    x = next(each for each in tensors if isinstance(each, Tracer))
    order = list(dict.fromkeys(result + "".join(subscripts)))
    sizes = dict.fromkeys(order[1:], 1)
    factors = []
    for tensor, letters in zip(tensors, subscripts, strict=True):
        require(len(set(letters)) == len(letters), x, "takes a diagonal of a product")
        own = dict(zip(letters, tensor.shape, strict=True))
        sizes = {letter: max(size, own.get(letter, 1)) for letter, size in sizes.items()}
        moved = tensor.permute([letters.index(letter) for letter in order if letter in letters])
        row = [own.get(letter, 1) for letter in order[1:]]
        factors.append(moved.alias(row) if isinstance(moved, Tracer) else moved.reshape(row))
    require(math.prod(sizes.values()) <= WIDEST, x, "is too large to follow")
    product = reduce(torch.mul, factors)
    summed = list(range(len(result), len(order)))
    return product.sum(summed) if summed else product
