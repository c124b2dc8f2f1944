"""Splits a batch into its constrained columns, for the heads, and the rest, for the backbone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.constrained.precision import FullPrecision
from monoreg.errors import InputError
from monoreg.spec.domain import Domain
from monoreg.spec.layout import Layout
from monoreg.torch_private import tree_map

Batch = Tensor | Mapping[str, Any]


class InputSplitter(FullPrecision):
    """Takes `columns` out of a batch, and puts a constant in the place of each.

    Args:
        constants: One for each of `columns`.
    """

    constants: Tensor
    selected: Tensor
    is_hidden: Tensor

    def __init__(self, domain: Domain, columns: Sequence[int], constants: np.ndarray) -> None:
        super().__init__()
        self.columns, self.is_table = tuple(columns), domain.layout is None
        self.layout = domain.layout or Layout([(None, [len(domain)], torch.float32)])
        # For each tensor that has constrained features: its position, and their range in `columns`.
        self.spans = [
            (position, *np.searchsorted(self.columns, [entry.start, entry.stop]).tolist())
            for position, entry in enumerate(self.layout.entries)
            if any(entry.start <= column < entry.stop for column in self.columns)
        ]
        for name, index in self._indices().items():
            self.register_buffer(name, index, persistent=False)
        dtype = torch.promote_types(torch.get_default_dtype(), torch.float32)
        self.register_buffer("constants", torch.zeros(len(domain), dtype=dtype))
        self.constants[list(columns)] = torch.from_numpy(constants).to(dtype)

    def forward(self, x: Batch) -> tuple[Tensor, Batch]:
        """The constrained features as (columns, rows), and the batch without them."""
        constants = self.constants
        # The usual table needs no reshaping, whose cost shows in a small model's step.
        if isinstance(x, Tensor) and self._is_usual_table(x, constants):
            return x.T.index_select(0, self.selected), constants.where(self.is_hidden, x)
        if not isinstance(x, Tensor | Mapping):
            raise InputError(f"Expected the batch as {self.layout}, not {type(x).__name__}.")
        tensors = self.layout.tensors(x)
        rest: dict[Any, Any] = dict(x) if isinstance(x, Mapping) else {None: tensors[0]}
        parts = [constants.new_empty(0, tensors[0].shape[0])]
        for position, first, last in self.spans:
            entry, tensor = self.layout.entries[position], tensors[position]
            if not tensor.is_floating_point():
                tensor = tensor.to(constants.dtype)
            flat = tensor.reshape(tensor.shape[0], entry.stop - entry.start)
            parts.append(flat.T.index_select(0, self.selected[first:last]))
            own = slice(entry.start, entry.stop)
            flat = torch.where(self.is_hidden[own], constants[own].to(flat.dtype), flat)
            rest[entry.key] = flat.reshape(tensor.shape)
        return torch.cat(parts), rest if self.layout.is_dict else rest[None]

    def batch_axes(self, x: Batch) -> tuple[int, ...]:
        """The sizes of the axes that come before those of one row, such as (batch, time)."""
        entry = self.layout.entries[0]
        first = x.get(entry.key) if isinstance(x, Mapping) and entry.key is not None else x
        if not isinstance(first, Tensor):
            return ()
        axes = first.ndim - len(entry.shape)
        return tuple(first.shape[:axes]) if axes > 0 and first.shape[axes:] == entry.shape else ()

    def cast(self, x: Batch, dtype: torch.dtype) -> Batch:
        """`x`, with the domain's float32 tensors in `dtype`."""

        def converted(value: Any) -> Any:
            is_float32 = isinstance(value, Tensor) and value.dtype == torch.float32
            return value.to(dtype) if is_float32 else value

        if isinstance(x, Tensor):
            return converted(x)
        return {**x, **{key: converted(x[key]) for key in self.layout.keys}}

    def hides_its_columns(self) -> bool:
        """Whether the buffers still say what the constructor did."""
        indices = self._indices()
        return all(torch.equal(self.get_buffer(name).cpu(), indices[name]) for name in indices)

    def _is_usual_table(self, x: Tensor, constants: Tensor) -> bool:
        return self.is_table and x.shape[1:] == constants.shape and x.dtype == constants.dtype

    def _indices(self) -> dict[str, Tensor]:
        places = [column - self.layout.entry(column).start for column in self.columns]
        is_hidden = torch.zeros(self.layout.width, dtype=torch.bool, device="cpu")
        is_hidden[list(self.columns)] = True
        selected = torch.tensor(places, dtype=torch.int64, device="cpu")
        return {"selected": selected, "is_hidden": is_hidden}


def as_rows(values: Any, batch_axes: tuple[int, ...]) -> Any:
    """Nested `values`, in which each tensor that starts with `batch_axes` has them as one axis."""

    def flattened(value: Any) -> Any:
        if isinstance(value, Tensor) and value.shape[: len(batch_axes)] == batch_axes:
            return value.flatten(0, len(batch_axes) - 1)
        return value

    return tree_map(flattened, dict(values) if isinstance(values, Mapping) else values)
