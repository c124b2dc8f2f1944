"""Results that are kept for as long as the tensors that they came from do not change."""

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
        """`compute()`, or what it gave when the detached `sources` last held these values."""
        if not _can_compare(sources[0]):
            return compute()
        entry = self._entry
        if entry and entry[0] == _kind(sources[0]) and all(map(_same, entry[1], sources)):
            return entry[2]
        return self.put(compute(), *sources)

    def put(self, result: Result, *sources: Tensor) -> Result:
        """Keep `result` as that of `sources`."""
        if _can_compare(sources[0]):
            copies = [bytearray(_memory(s)) if s.is_cpu else s.clone() for s in sources]
            self._entry = _kind(sources[0]), copies, result
        return result

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ContentCache, ()  # A copy starts empty.


def _can_compare(tensor: Tensor) -> bool:
    if not holds_values(tensor):
        return False
    if tensor.is_cpu:
        return True
    capturing = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return not (tensor.is_meta or capturing or torch.is_grad_enabled())


def _kind(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.device, tensor.dtype, tensor.shape, has_kernels(tensor)


def _same(copy: Any, tensor: Tensor) -> bool:
    return copy == _memory(tensor) if tensor.is_cpu else torch.equal(copy, tensor)


def _memory(tensor: Tensor) -> memoryview:
    readable = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    return readable.contiguous().numpy().data
