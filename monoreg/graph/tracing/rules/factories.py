"""Rules for tensors that have the same values in every row, such as `torch.zeros(len(x), 3)`."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from monoreg.graph.nodes import Free, Gather, Scale, Shift
from monoreg.graph.tracing.rules.base import constant, rule, sizes_of
from monoreg.graph.tracing.tracer import BatchSize, Recording, Tracer

_FILLS = {"zeros": 0, "ones": 1, "empty": None}


def repeated_row(recording: Recording, row: Tensor) -> Tracer:
    """A batch in which each row is the ordinary tensor `row`."""
    width = row.numel()
    node = Gather((recording.input,), width, torch.zeros(width, dtype=torch.long))
    start = Tracer(recording, recording.add(node), row.shape, row.dtype, recording.model_device)
    values = constant(row, start).flatten()
    return start.apply(Scale, torch.zeros(width)).apply(Shift, values)


def as_batch(recording: Recording, x: Tensor) -> Tracer:
    """`x` as a tracer. An ordinary tensor must have one row, which stands for every row."""
    if isinstance(x, Tracer):
        return x
    if len(x) != 1:
        recording.refuse("treats the rows of a batch differently")
    return repeated_row(recording, x[0])


def _filled(
    sizes: Sequence[Any], fill: Any, dtype: torch.dtype | None = None, device: Any = None
) -> Tensor:
    """With no `fill`, the values are whatever the memory held."""
    batch, *row = sizes
    recording = next(size.recording for size in sizes if isinstance(size, BatchSize))
    if batch is not recording.batch or not all(type(size) is int for size in row):
        recording.refuse("mixes the rows of a batch")
    device = torch.empty(0, device=device or recording.default_device).device
    if fill is not None:
        return repeated_row(recording, torch.full(row, fill, dtype=dtype)).alias(device=device)
    sample = torch.zeros(len(recording.sample(recording.input)), math.prod(row))
    node = recording.add(Free((recording.input,), sample.shape[1], sample))
    return Tracer(recording, node, row, dtype or torch.get_default_dtype(), device)


def _made(fill: Any, *sizes: Any, size: Any = None, dtype: Any = None, device: Any = None) -> Any:
    sizes = sizes_of(sizes or (size,))
    return _filled(sizes, fill, dtype or torch.get_default_dtype(), device)


def _made_like(fill: Any, x: Tensor, *, dtype: Any = None, device: Any = None) -> Tensor:
    return _filled(x.shape, fill, dtype or x.dtype, device or x.device)


def _new(fill: Any, x: Tensor, *sizes: Any, dtype: Any = None, device: Any = None) -> Tensor:
    sizes, dtype, device = sizes_of(sizes), dtype or x.dtype, device or x.device
    batch = next((size for size in sizes if isinstance(size, BatchSize)), None)
    if batch is not None:  # As a call without `x`, which is free wherever the batch's axis is.
        function, args = (torch.empty, (sizes,)) if fill is None else (torch.full, (sizes, fill))
        options = {"dtype": dtype, "device": device}
        return batch.recording.follow(batch.recording, function, args, options)
    if fill is None:
        raise TypeError("Memory that is not filled would be recorded as a constant.")
    return torch.full(sizes, fill, dtype=dtype, device=device)


_rule = partial(rule, integers=True, in_place=False, reads_devices=True)
for _name, _fill in _FILLS.items():
    _rule(_name, spaces=[torch])(partial(_made, _fill))
    _rule(f"{_name}_like")(partial(_made_like, _fill))
    _rule(f"new_{_name}")(partial(_new, _fill))
_rule("full", spaces=[torch])(lambda size, fill_value, **rest: _filled(size, fill_value, **rest))
_rule("full_like")(lambda x, fill_value, **rest: _made_like(fill_value, x, **rest))
_rule("new_full")(lambda x, size, fill_value, **rest: _new(fill_value, x, size, **rest))
