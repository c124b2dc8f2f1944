"""Lets a forward pass use the number of rows to size a tensor, and for nothing else."""

import builtins
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode

from monoreg.graph.tracing.tracer import BatchSize, Recording, Tracer

Namespace = dict[str, Any]


class BatchSizedCalls(TorchFunctionMode):
    """Sends a call such as `torch.zeros(x.shape[0], 3)`, which has no tracer, to the recording."""

    def __init__(self, recording: Recording) -> None:
        super().__init__()
        self.recording = recording

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _has_batch_size(args) or _has_batch_size(list(kwargs.values())):
            return self.recording.follow(self.recording, func, args, kwargs)
        return func(*args, **kwargs)


@contextmanager
def symbolic_len(namespaces: Sequence[Namespace]) -> Iterator[None]:
    """Makes `len(x)` mean `x.shape[0]` in the Python modules that have these globals.

    Python's own `len` can only return a plain number, whose uses could not be followed.
    """
    for namespace in namespaces:
        namespace["len"] = _len
    try:
        yield
    finally:
        for namespace in namespaces:
            namespace.pop("len", None)


def _len(value: Any) -> Any:
    return value.shape[0] if isinstance(value, Tracer) else builtins.len(value)


def _has_batch_size(values: Sequence[Any]) -> bool:
    for value in values:
        if isinstance(value, BatchSize):
            return True
        if isinstance(value, tuple | list) and _has_batch_size(value):
            return True
    return False
