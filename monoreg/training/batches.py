"""Taking batches from training data. A part of a batch is a tensor, or a dict or list of them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils.data import Dataset, TensorDataset, default_collate

from monoreg.training import ranks
from monoreg.training.seeding import mixed_seed


class RowSource(Protocol):
    """Rows to train on: a torch `Dataset`, or anything that a tensor of row numbers can index."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any) -> Sequence[Any]: ...


class TensorRows:
    """A `TensorDataset` whose parts may also be dicts of tensors.

    >>> rows = TensorRows({"price": torch.arange(3)}, torch.zeros(3))
    >>> len(rows), rows[torch.tensor([2])]
    (3, ({'price': tensor([2])}, tensor([0.])))
    """

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def __len__(self) -> int:
        return len(tensors_in(self.parts)[0])

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return map_tensors(lambda tensor: tensor[index], self.parts)


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """`value` with `function` applied to each tensor in it."""
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(function, each) for key, each in value.items()}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*(map_tensors(function, each) for each in value))
    if isinstance(value, tuple | list):
        return type(value)(map_tensors(function, each) for each in value)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in `value`, in order."""
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found


def to_device(value: Any, device: torch.device) -> Any:
    """`value` with its tensors on `device`. Apple's GPUs have no float64, and get float32."""

    def move(tensor: Tensor) -> Tensor:
        if device.type == "mps" and tensor.dtype == torch.float64:
            tensor = tensor.float()
        return tensor.to(device)

    return map_tensors(move, value)


def take(data: RowSource, index: Tensor) -> Sequence[Any]:
    """The batch of the rows `index`. A `Dataset` is read as a `DataLoader` would read it."""
    if isinstance(data, TensorDataset) and type(data).__getitem__ is TensorDataset.__getitem__:
        # This takes half as long as indexing.
        return tuple(part.index_select(0, index.to(part.device)) for part in data.tensors)
    if not isinstance(data, Dataset):
        return data[index]
    rows = index.tolist()
    if read_together := getattr(data, "__getitems__", None):
        return default_collate(read_together(rows))
    return default_collate([data[row] for row in rows])


def in_order(data: RowSource, size: int) -> Iterator[Sequence[Any]]:
    """All the rows, in batches of `size`."""
    for index in torch.arange(len(data), device="cpu").split(size):
        yield take(data, index)


def spread_sample(data: RowSource, most: int) -> Sequence[Any]:
    """One batch of at most `most` rows, at even steps through the data."""
    return take(data, torch.arange(0, len(data), math.ceil(len(data) / most), device="cpu"))


def shuffled_batches(
    data: RowSource, size: int, seed: int, start: int
) -> Iterator[tuple[Sequence[Any], float]]:
    """This rank's part of each batch from step `start` on, and the factor on its loss.

    The order depends on the seed alone.
    """
    first_epoch, skip = divmod(start, math.ceil(len(data) / size))
    for epoch in count(first_epoch):
        # The fourth number keeps this stream apart from those of the rounds, which have three.
        generator = torch.Generator("cpu").manual_seed(mixed_seed(seed, epoch, 0, 1))
        order = torch.randperm(len(data), generator=generator, device="cpu")
        for index in order.split(size)[skip:]:
            own_rows = index[ranks.rank() :: ranks.world_size()]
            # Ranks are averaged, so each counts by its rows. One with none still has to take part.
            share = len(own_rows) * ranks.world_size() / len(index)
            yield take(data, own_rows if share else index), share
        skip = 0
