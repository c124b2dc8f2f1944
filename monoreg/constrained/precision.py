"""Keeps a head in float32 or wider, whatever precision its backbone has."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Self

import torch
from torch import Tensor, nn


class FullPrecision(nn.Module):
    """A module that follows moves and casts, except that half precision gives it float32.

    In half precision keypoints would move or overflow, and the output would rise in coarse steps.
    """

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every `to`, `half` and `bfloat16` comes here, also when it is called on a parent."""

        def convert(tensor: Tensor) -> Tensor:
            converted = fn(tensor)
            return tensor.to(converted.device, torch.float32) if is_half(converted) else converted

        return super()._apply(convert, recurse)


def is_half(tensor: Tensor) -> bool:
    """Whether it holds floats that are narrower than float32."""
    return tensor.is_floating_point() and tensor.element_size() < 4


def half_dtype_of(module: nn.Module) -> torch.dtype | None:
    """The half-precision dtype that all of a module's float weights have, if there is one."""
    dtype = None
    for weight in module.parameters():
        if weight.is_floating_point():
            if not is_half(weight) or dtype not in (None, weight.dtype):
                return None
            dtype = weight.dtype
    return dtype


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """A block in which products keep the precision of their inputs."""
    if torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()
