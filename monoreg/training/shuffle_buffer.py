"""Shuffled batches from more rows than memory holds."""

import math
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import torch
from torch import Tensor

from monoreg.data.stored import StoredRows
from monoreg.errors import InputError
from monoreg.training import ranks
from monoreg.training.seeding import mixed_seed

Piece = StoredRows[Sequence[Tensor]]
_Slices = list[tuple[Piece, slice]]

# A buffer takes its rows from at least this many places, so that a sorted table is mixed too.
# More would mix better, and decode each piece more often in an epoch.
_FEWEST_SLICES = 16


class ShuffleBuffer:
    """Training data that is read into a buffer of about `rows` rows at a time, and shuffled there.

    An epoch reads each row once. The batches depend on the seed and the step alone, so a resumed
    run equals one that was left alone. Under `torchrun`, each rank reads its own run of pieces.

    Args:
        pieces: Each gives the arguments of a task's `forward`, as tensors.
    """

    def __init__(self, pieces: Sequence[Piece], rows: int) -> None:
        if len(pieces) < ranks.world_size():
            raise InputError(
                f"The table has too few files and row groups for {ranks.world_size()} ranks to "
                "read their own. Write it as more files, or start fewer ranks."
            )
        self.pieces, self.rows = pieces, rows
        own = np.array_split(np.arange(len(pieces)), ranks.world_size())[ranks.rank()]
        self.own_pieces = [pieces[position] for position in own]

    def __len__(self) -> int:
        return sum(piece.count for piece in self.pieces)

    def batches(self, size: int, seed: int, start: int) -> Iterator[tuple[Sequence[Tensor], float]]:
        """This rank's part of each batch from step `start` on, and the factor on its loss."""
        own_size = math.ceil(size / ranks.world_size())
        # Ranks are averaged, so each counts by its rows.
        share = sum(piece.count for piece in self.own_pieces) * ranks.world_size() / len(self)
        for number, slices in enumerate(self._fillings(seed)):
            rows = sum(len(range(piece.count)[which]) for piece, which in slices)
            steps = max(1, rows // own_size)
            if start < steps:
                buffer = _read_together(slices, rows)
                order = _generator(seed, number, 3).permutation(rows)
                for index in torch.from_numpy(order).split(own_size)[start:steps]:
                    yield [part.index_select(0, index) for part in buffer], share
                del buffer  # before the next one is filled
            start = max(0, start - steps)

    def _fillings(self, seed: int) -> Iterator[_Slices]:
        """What the buffer holds each time, epoch after epoch."""
        per_epoch = math.ceil(sum(piece.count for piece in self.own_pieces) / self.rows)
        slices: _Slices = []
        for piece in self.own_pieces:
            stride = min(per_epoch, math.ceil(_FEWEST_SLICES * piece.count / self.rows))
            slices += [(piece, slice(first, None, stride)) for first in range(stride)]
        for epoch in count():
            # Neighbouring slices go to different fillings, so each one spans the whole table.
            generator = _generator(seed, epoch, 2)
            fillings: list[_Slices] = [[] for _ in range(per_epoch)]
            for first in range(0, len(slices), per_epoch):
                neighbours = slices[first : first + per_epoch]
                for filling, each in zip(
                    generator.permutation(per_epoch), neighbours, strict=False
                ):
                    fillings[filling].append(each)
            yield from fillings


def _generator(seed: int, number: int, purpose: int) -> np.random.Generator:
    return np.random.default_rng(mixed_seed(seed, number, ranks.rank(), purpose))


def _read_together(slices: _Slices, rows: int) -> list[Tensor]:
    """Filled in place, since `torch.cat` would need twice the memory."""
    buffer: list[Tensor] = []
    filled = 0
    for piece, which in slices:
        parts = piece.read(which)
        buffer = buffer or [part.new_empty(rows, *part.shape[1:]) for part in parts]
        for whole, part in zip(buffer, parts, strict=True):
            whole[filled : filled + len(part)] = part
        filled += len(parts[0])
    if filled < rows:  # The rest of the buffer holds whatever was in that memory.
        raise InputError("The table lost rows during training. Leave its files unchanged.")
    return buffer
