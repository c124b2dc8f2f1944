"""Pairs of images that differ in one factor, and the images held out from them."""

import math
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

from monoreg.errors import InputError


@runtime_checkable
class FactorImages(Protocol):
    """One square RGB image for each combination of factor levels, the last factor varying fastest.

    The first factor is the floor's hue, evenly spaced round the hue circle from red.
    """

    description: str
    levels: tuple[int, ...]
    size: int

    def images(self, rows: Tensor) -> Tensor:
        """(rows, 3, size, size), in [0, 1]."""


def factors_of(source: FactorImages, rows: Tensor) -> Tensor:
    """The level of each factor in these rows: (rows, factors)."""
    return torch.stack(torch.unravel_index(rows, source.levels), dim=1)


def split_rows(source: FactorImages) -> tuple[Tensor, Tensor, Tensor]:
    """Shuffled training (90%), validation and test rows, the same for every seed."""
    count = math.prod(source.levels)
    rows = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    held_out = max(1, count // 20)
    return rows[2 * held_out :], rows[:held_out], rows[held_out : 2 * held_out]


class Pairs:
    """`count` random pairs among `rows`, each differing in exactly one factor.

    With `partners`, the second image of each pair is one of those.

    Indexing with a tensor gives `(x1, x2, factor, direction)`, where direction is +1 if the factor
    is larger in `x1` and -1 otherwise. Images are fetched only then.
    """

    def __init__(
        self,
        source: FactorImages,
        rows: Tensor,
        count: int,
        *,
        seed: int = 0,
        partners: Tensor | None = None,
    ) -> None:
        self.source = source
        generator = torch.Generator().manual_seed(seed)
        found = torch.empty(0, 3, dtype=torch.long)
        while len(found) < count:
            drawn = _draw(source, rows, max(count, 1024), generator)
            drawn = drawn[torch.isin(drawn[:, 1], rows if partners is None else partners)]
            if not len(drawn):
                raise InputError(f"No two of these {len(rows)} images differ in just one factor.")
            found = torch.cat([found, drawn])
        self.first, self.second, self.factor = found[:count].unbind(1)

    def __len__(self) -> int:
        return len(self.factor)

    def __getitem__(self, index: Tensor) -> tuple[Tensor, ...]:
        first, second = self.first[index], self.second[index]
        images = self.source.images(torch.cat([first, second])).chunk(2)
        return *images, self.factor[index], (first - second).sign()


def _draw(source: FactorImages, rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Rows of (first, second, factor); the second image may lie outside `rows`."""
    levels = torch.tensor(source.levels)
    strides = levels.prod() // levels.cumprod(0)
    first = rows[torch.randint(len(rows), (count,), generator=generator)]
    factor = torch.multinomial((levels > 1).float(), count, replacement=True, generator=generator)
    choices, stride = levels[factor], strides[factor]
    old = first // stride % choices
    new = (old + 1 + (torch.rand(count, generator=generator) * (choices - 1)).long()) % choices
    return torch.stack([first, first + (new - old) * stride, factor], dim=1)
