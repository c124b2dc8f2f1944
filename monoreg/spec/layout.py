"""How a tensor of any rank, or a dict of tensors, maps to flat columns and back."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError, suggest

Feature = int | str | tuple[int | str, ...]


class Entry(NamedTuple):
    """One tensor of the input. It fills the columns from `start` up to `stop`, in C order.

    `key` is None for an input that is no dict, and `shape` leaves out the axis of rows.
    """

    key: str | None
    shape: tuple[int, ...]
    dtype: torch.dtype
    start: int
    stop: int

    @property
    def is_id(self) -> bool:
        """Whether the tensor holds integers or booleans."""
        return not self.dtype.is_floating_point

    @property
    def name(self) -> str:
        """The tensor as messages name it."""
        return "the input" if self.key is None else f"key {self.key!r}"

    @property
    def batch_shape(self) -> str:
        """The shape as messages show it."""
        return f"({', '.join(['rows', *map(str, self.shape)])}{',' * (not self.shape)})"


class Layout:
    """The (key, shape, dtype) of each tensor of an input that is not a plain table."""

    def __init__(self, parts: Iterable[tuple[str | None, Iterable[int], torch.dtype]]) -> None:
        entries, start = [], 0
        for key, sizes, dtype in parts:
            shape = tuple(sizes)
            entries.append(Entry(key, shape, dtype, start, start + math.prod(shape)))
            start = entries[-1].stop
        self.entries, self.width = tuple(entries), start
        self.is_dict = self.entries[0].key is not None
        self.keys = [entry.key for entry in entries if entry.key is not None]
        # One float64 tensor among narrower ones, such as a timestamp, is meant to be so.
        floats = {entry.dtype for entry in entries if not entry.is_id}
        self.keeps_float64 = len(floats) > 1 and torch.float64 in floats

    @classmethod
    def of(cls, x: Any, what: str) -> "Layout | None":
        """The layout of a batch, or None if it is a (rows, features) table."""
        if not isinstance(x, Mapping):
            x = as_floats(x)
            return None if x.ndim in (0, 2) else cls([(None, x.shape[1:], x.dtype)])
        if not x or not all(isinstance(key, str) for key in x):
            raise InputError(f"The keys of {what} are {list(x)}. Give one or more strings.")
        tensors = {key: _as_tensor(value, key, what) for key, value in x.items()}
        return cls((key, tensor.shape[1:], tensor.dtype) for key, tensor in tensors.items())

    def tensors(self, x: Any, what: str = "the batch") -> list[Tensor]:
        """The tensor of each entry, with keys and shapes checked. No value is read."""
        if self.is_dict != isinstance(x, Mapping):
            given = f"shape {tuple(x.shape)}" if hasattr(x, "shape") else type(x).__name__
            raise InputError(f"Expected {what} as {self}, not {given}.")
        if missing := [key for key in self.keys if key not in x]:
            given = str({key: tuple(getattr(value, "shape", ())) for key, value in x.items()})
            raise InputError(
                f"Key {missing[0]!r} is missing from {what}, which has {given}. "
                f"The domain takes {self}."
            )
        tensors = [_as_tensor(x[key], key, what) for key in self.keys] or [as_floats(x)]
        for entry, tensor in zip(self.entries, tensors, strict=True):
            if not tensor.ndim or tuple(tensor.shape[1:]) != entry.shape:
                raise InputError(
                    f"In {what}, {entry.name} has shape {tuple(tensor.shape)}, but the domain "
                    f"takes {entry.batch_shape}. Reshape or pad it."
                )
            if tensor.shape[0] != tensors[0].shape[0]:
                raise InputError(
                    f"In {what}, {entry.name} has shape {tuple(tensor.shape)} and "
                    f"{self.entries[0].name} has {tuple(tensors[0].shape)}. "
                    "Give each the same number of rows."
                )
        return tensors

    def flatten(self, x: Any, what: str, largest_id: float) -> Tensor:
        """`x` as (rows, columns), in a dtype that holds ids up to `largest_id` exactly."""
        tensors = self.tensors(x, what)
        if self.is_dict and (unknown := [key for key in x if key not in self.keys]):
            raise InputError(
                f"There is a key {unknown[0]!r} in {what}, but the domain takes {self}. "
                "Leave it out, or build the domain with it."
            )
        floats = [tensor for tensor in tensors if tensor.is_floating_point()]
        like = max(floats, key=Tensor.element_size) if floats else tensors[0].float()
        dtype = dtype_holding(largest_id, like.dtype)
        pairs = zip(self.entries, tensors, strict=True)
        parts = [t.reshape(len(t), e.stop - e.start).to(like.device, dtype) for e, t in pairs]
        return torch.cat(parts, 1)

    def unflatten(self, rows: Tensor, dtype: torch.dtype | None = None) -> Any:
        """Flat rows in the input's structure. Floats get `dtype`, and ids their own."""
        parts = {}
        for entry in self.entries:
            part = rows[:, entry.start : entry.stop].reshape(rows.shape[0], *entry.shape)
            own = entry.is_id or (self.keeps_float64 and entry.dtype == torch.float64)
            parts[entry.key] = part.to(entry.dtype if own else dtype or rows.dtype).contiguous()
        return parts if self.is_dict else parts[None]

    def columns(self, feature: Feature) -> tuple[int, ...]:
        """The columns of a key, narrowed by any indices, which count along the last axes."""
        indices: list[Any] = list(feature) if isinstance(feature, tuple) else [feature]
        entry = self.entries[0]
        if self.is_dict:
            key = indices.pop(0)
            if key not in self.keys:
                hint = (
                    suggest(key, self.keys) if isinstance(key, str) else "Give [(key, position)]."
                )
                raise InputError(f"Unknown feature {feature!r}: the domain takes {self}. {hint}")
            entry = self.entries[self.keys.index(key)]
        shape = entry.shape or (1,)
        if len(indices) > len(shape) or not all(
            isinstance(index, int) and 0 <= index < size
            for index, size in zip(reversed(indices), reversed(shape), strict=False)
        ):
            raise InputError(
                f"Unknown feature {feature!r}: {entry.name} has shape {entry.batch_shape}, so "
                f"positions along its last axis run from 0 to {shape[-1] - 1}."
            )
        numbers = np.arange(entry.start, entry.stop).reshape(shape)
        return tuple(numbers[(..., *indices)].ravel().tolist())

    def entry(self, column: int) -> Entry:
        """The tensor that a column belongs to."""
        return next(entry for entry in self.entries if column < entry.stop)

    def feature(self, column: int) -> Feature:
        """The feature that means this column and no other."""
        entry = self.entry(column)
        if entry.stop - entry.start == 1:
            return 0 if entry.key is None else entry.key
        indices = tuple(map(int, np.unravel_index(column - entry.start, entry.shape)))
        return indices if entry.key is None else (entry.key, *indices)

    def to_list(self) -> list[list[Any]]:
        """The layout as plain data."""
        return [[e.key, list(e.shape), str(e.dtype).removeprefix("torch.")] for e in self.entries]

    @classmethod
    def from_list(cls, parts: Iterable[Any]) -> "Layout":
        """The inverse of `to_list`."""
        dtypes = {str(d): d for d in vars(torch).values() if isinstance(d, torch.dtype)}
        return cls((key, shape, dtypes[f"torch.{dtype}"]) for key, shape, dtype in parts)

    def __str__(self) -> str:
        if not self.is_dict:
            return f"a tensor of shape {self.entries[0].batch_shape}"
        return "{" + ", ".join(f"{e.key!r}: {e.batch_shape}" for e in self.entries) + "}"


def dtype_holding(largest_id: float, dtype: torch.dtype) -> torch.dtype:
    """`dtype`, or the first wider one that holds every whole number up to `largest_id`."""
    if largest_id <= 1 / torch.finfo(dtype).eps:
        return dtype
    return torch.float32 if largest_id <= 2**23 else torch.float64


def as_floats(values: Any) -> Tensor:
    """Anything numeric as a floating-point tensor. What is no tensor yet goes to the CPU."""
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            dtype = np.float32 if array.dtype == "f4" else np.float64
            values = torch.tensor(array.astype(dtype), device="cpu")
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Expected numbers only ({error}). Encode text columns first."
            ) from None
    return values if values.is_floating_point() else values.to(torch.get_default_dtype())


def _as_tensor(value: Any, key: str, what: str) -> Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        return torch.tensor(np.array(value), device="cpu")
    except (TypeError, ValueError):
        raise InputError(
            f"In {what}, key {key!r} holds a {type(value).__name__} that is no tensor of numbers. "
            "Encode it, or pass it to the model as a further argument."
        ) from None
