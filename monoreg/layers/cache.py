"""Results that are kept for as long as the tensors that they came from do not change."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from monoreg.layers.fusion import has_kernels, holds_values

Result = TypeVar("Result")


class ContentCache:
    """One result, and a copy of its sources.

    Version counters miss fused optimisers, `.data` and NumPy views, so the contents are compared.
    On an accelerator that makes the host wait. There the cache serves only eager calls without
    gradients, and other calls compute the result again.
    """

    def __init__(self) -> None:
        self._entry: tuple[Any, list[Any], Any] | None = None

    def get(self, compute: Callable[[], Result], *sources: Tensor) -> Result:
        """`compute()`, or what it gave when `sources` last held these values."""
        if (result := self.peek(*sources)) is None:
            self.put(result := compute(), *sources)
        return result

    def peek(self, *sources: Tensor) -> Any:
        """The result that is kept for these values, or None."""
        entry = self._entry
        if entry and _can_compare(sources[0]) and entry[0] == _kind(sources[0]):
            return entry[2] if all(map(_same, entry[1], sources)) else None
        return None

    def put(self, result: Any, *sources: Tensor) -> None:
        """Keep `result` as that of `sources`."""
        if _can_compare(sources[0]):
            self._entry = _kind(sources[0]), list(map(_copy, sources)), result

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ContentCache, ()  # A copy starts empty.


def _can_compare(tensor: Tensor) -> bool:
    if not (holds_values(tensor) and tensor.data_ptr()):
        return False
    if tensor.is_cpu:
        return True
    capturing = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return not (capturing or torch.is_grad_enabled())


def _kind(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.device, tensor.dtype, tensor.shape, has_kernels(tensor)


def _copy(tensor: Tensor) -> bytearray | Tensor:
    return bytearray(_memory(tensor)) if tensor.is_cpu else tensor.detach().clone()


def _same(copy: Any, tensor: Tensor) -> bool:
    return copy == _memory(tensor) if tensor.is_cpu else torch.equal(copy, tensor)


def _memory(tensor: Tensor) -> Any:
    """A CPU tensor's bytes. NumPy would take four operator calls, and has no bfloat16."""
    dense = tensor.contiguous()
    memory = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
    return memory if dense is tensor else bytes(memory)
