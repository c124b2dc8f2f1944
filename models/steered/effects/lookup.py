"""What the default model adds for rows that have exactly the same values in some free inputs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

LARGEST_KEY = torch.iinfo(torch.int64).max


class EffectTable(NamedTuple):
    """The `effects` (n, members, outputs) of n combinations of `values` (n, len(inputs))."""

    inputs: tuple[int, ...]
    values: np.ndarray
    effects: np.ndarray


class RandomEffects(nn.Module):
    """The sum of a row's effects in several tables: (inputs, rows) -> (outputs, rows).

    Values are compared in float32. A combination that a table lacks adds 0. There are no tables
    until `fill` or `load_state_dict` gives some.

    Attributes:
        inputs, values: The inputs that any table reads, each with its sorted values. A value's
            code is its position, and the last position stands for all others.
        strides: (tables, inputs): A table's key is the sum of the codes times these.
        keys, effects: Each table's sorted keys, and their effects. The last effect is 0.
    """

    inputs: Tensor
    values: Tensor
    strides: Tensor
    keys: Tensor
    effects: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("inputs", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("values", torch.zeros(0, 1))
        self.register_buffer("strides", torch.zeros(0, 0, dtype=torch.int64))
        self.register_buffer("keys", torch.zeros(0, 1, dtype=torch.int64))
        self.register_buffer("effects", torch.zeros(0, 1, outputs))
        self.register_load_state_dict_pre_hook(_make_room)

    @property
    def tables(self) -> int:
        """Their number."""
        return self.keys.shape[0]

    def forward(self, x: Tensor) -> Tensor:
        return self.from_codes(self.codes(x))

    def codes(self, x: Tensor) -> Tensor:
        """The code of each of `inputs`: (len(inputs), rows)."""
        return _positions(self.values.float(), x.detach().index_select(0, self.inputs).float())

    def from_codes(self, codes: Tensor) -> Tensor:
        """Finishes `forward` from `codes`."""
        positions = _positions(self.keys, (self.strides[:, :, None] * codes).sum(1))
        index = positions[:, :, None].expand(-1, -1, self.effects.shape[2])
        return self.effects.gather(1, index).sum(0).T

    def fill(self, tables: Sequence[EffectTable], member: int | None = None) -> Self:
        """Hold these tables, with the effects of one `member`, or else the mean of all."""
        if not tables:
            return self
        parts: dict[int, list[np.ndarray]] = {}
        for table in tables:
            for column, values in zip(table.inputs, table.values.T, strict=True):
                parts.setdefault(column, []).append(values)
        known = {column: np.unique(np.concatenate(each)) for column, each in parts.items()}
        inputs, strides = list(known), np.zeros((len(tables), len(known)), dtype=np.int64)
        radix = 1 + max(map(len, known.values()))
        keys, effects = [], []
        for of_table, table in zip(strides, tables, strict=True):
            key, stride = np.zeros(len(table.values), dtype=np.int64), 1
            for column, values in zip(table.inputs, table.values.T, strict=True):
                of_table[inputs.index(column)] = stride
                key += stride * known[column].searchsorted(values)
                stride *= radix
            keys.append(np.sort(key))
            ordered = table.effects[key.argsort()]
            effects.append(ordered.mean(1) if member is None else ordered[:, member])
        self.inputs, self.strides = torch.tensor(inputs), torch.from_numpy(strides)
        self.values = _padded(list(known.values()), np.inf).to(self.values)
        self.keys, self.effects = _padded(keys, LARGEST_KEY), _padded(effects, 0).to(self.effects)
        return self


def _padded(arrays: Sequence[np.ndarray], padding: float) -> Tensor:
    """The arrays stacked, each with at least one entry of `padding` at its end."""
    shape = len(arrays), 1 + max(map(len, arrays)), *arrays[0].shape[1:]
    stacked = np.full(shape, padding, dtype=arrays[0].dtype)
    for row, array in zip(stacked, arrays, strict=True):
        row[: len(array)] = array
    return torch.from_numpy(stacked)


def _positions(table: Tensor, wanted: Tensor) -> Tensor:
    """Where each sorted row of `table` holds the numbers of that row of `wanted`, or its end."""
    last = table.shape[1] - 1
    if torch.compiler.is_exporting():  # ONNX has no `searchsorted`.
        found = torch.zeros_like(wanted, dtype=torch.int64)
        for bit in reversed(range(last.bit_length())):
            further = (found + 2**bit).clamp(max=last)
            found = torch.where(table.gather(1, further) <= wanted, further, found)
    else:
        found = torch.searchsorted(table, wanted.contiguous()).clamp(max=last)
    return torch.where(table.gather(1, found) == wanted, found, last)


def _make_room(module: RandomEffects, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Before `load_state_dict`, give the buffers the sizes that training found."""
    for name, buffer in module.named_buffers():
        if prefix + name in state:
            setattr(module, name, buffer.new_zeros(state[prefix + name].shape))
