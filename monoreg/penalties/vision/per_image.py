"""What the image penalties share: argument checks, and gradients taken image by image."""

from typing import Any

import torch
from torch import Tensor

from monoreg.errors import InputError


def one_per_row(name: str, values: Any, like: Tensor) -> Tensor:
    """`values` as a vector with an entry for each row of `like`. A single value serves for all."""
    vector = torch.as_tensor(values, device=like.device)
    if not len(like):
        raise InputError("The batch is empty. A penalty needs at least one row.")
    if vector.shape not in ((), (len(like),), (len(like), 1)):
        raise InputError(
            f"{name} has shape {tuple(vector.shape)}. Give one value for each of {len(like)} rows."
        )
    return vector.flatten().expand(len(like))


def checked_indices(name: str, values: Any, like: Tensor, count: int) -> Tensor:
    """One whole number in [0, count) for each row of `like`."""
    given = one_per_row(name, values, like)
    indices = given.long().clone()
    wrong = (indices != given) | (indices < 0) | (indices >= count)
    if wrong.any():
        raise InputError(
            f"{name} holds {given[wrong][0].item()}. Give whole numbers from 0 to {count - 1}."
        )
    return indices


def tracked(tensor: Tensor) -> Tensor:
    """A copy of `tensor` that autograd follows, still joined to whatever produced it."""
    return tensor.clone().requires_grad_()


def row_gradients(scores: Tensor, inputs: Tensor, *, create_graph: bool) -> Tensor | None:
    """d scores[i] / d inputs[i] in one backward pass, or None if the scores ignore the inputs.

    It is exact inside `probing`, where no row affects another.
    """
    if not scores.requires_grad:
        return None
    return torch.autograd.grad(scores.sum(), inputs, create_graph=create_graph, allow_unused=True)[
        0
    ]
