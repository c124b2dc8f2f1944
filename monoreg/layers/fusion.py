"""Choosing between an operation's plain torch form and its fused CPU kernels."""

import contextlib
import functools
import importlib
import math
from collections.abc import Iterator
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from monoreg import torch_private

PLAIN_TYPES = (Tensor, nn.Parameter)
_fusing = True


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Within this block, in every thread, layers use torch operations alone, as on a GPU.

    >>> from monoreg.layers import Lattice
    >>> with plain_torch():
    ...     Lattice(2, directions=1)(torch.ones(1, 2)).item()
    1.0
    """
    global _fusing
    before, _fusing = _fusing, False
    try:
        yield
    finally:
        _fusing = before


def is_eager(tensor: Tensor) -> bool:
    """Whether `tensor` holds real numbers, and nothing is tracing or transforming the code."""
    return not (
        torch.compiler.is_dynamo_compiling()
        or type(tensor) not in PLAIN_TYPES
        or torch_private.is_transforming()
    )


def holds_values(tensor: Tensor) -> bool:
    """As `is_eager`, but a user's dispatch mode, such as an operator counter, may be active."""
    return not (
        torch.compiler.is_dynamo_compiling()
        or type(tensor) not in PLAIN_TYPES
        or torch_private.is_transforming(user_modes=False)
    )


def has_kernels(tensor: Tensor) -> bool:
    """Whether the kernels are switched on, and serve this device and dtype."""
    return _fusing and tensor.is_cpu and tensor.dtype in (torch.float32, torch.float64)


def may_skip_calls(x: Tensor) -> bool:
    """Whether kernels may stand in for calls of layers on `x`, as nothing else must see them."""
    if not (is_eager(x) and x.ndim == 2 and has_kernels(x)):
        return False
    return not (torch.is_autocast_enabled("cpu") or torch_private.has_global_forward_hooks())


def has_nan(x: np.ndarray) -> bool:
    """NumPy stays on the core that holds the rows, where torch would wake the others."""
    return math.isnan(x.min(initial=0))


@functools.cache
def kernels() -> ModuleType:
    """The numba kernels, imported on first use."""
    return importlib.import_module("monoreg.layers.kernels")
