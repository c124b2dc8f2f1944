"""A model's further arguments: those with a row for each input row, and those that rows share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from monoreg.errors import InputError
from monoreg.probing.devices import CPU
from monoreg.probing.failures import is_interruption
from monoreg.torch_private import tree_flatten, tree_leaves, tree_unflatten

ArgsAndKwargs = tuple[tuple[Any, ...], dict[str, Any]]

_MOST_TRIALS = 64  # Subsets of the arguments: all of them, for up to six.
_TRIAL_ROWS = 7  # Few, so that a trial is cheap, and seldom the size of another axis.


class Arguments:
    """`args` and `kwargs`, which may hold tensors or arrays inside lists and dicts.

    A shape cannot tell a (T, T) mask from the T rows of a batch, so `classify` calls the model.

    Attributes:
        leaves: every value, flat.
        lengths: for each leaf that may be per-row, its first dimension. With a `batch_size`, only
            leaves of that length may be.
        per_row: the positions in `leaves` of those that are.
        count: how many rows they have; 1 if there are none.
    """

    def __init__(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], batch_size: int | None
    ) -> None:
        if not isinstance(args, tuple | list):
            raise InputError(f"args is a {type(args).__name__}. Give a tuple, as in args=(value,).")
        self._given = tuple(args), dict(kwargs)
        self._structure: Any
        self.leaves, self._structure = tree_flatten(self._given) if args or kwargs else ([], None)
        self.lengths = {
            position: len(leaf)
            for position, leaf in enumerate(self.leaves)
            if _has_rows(leaf) and batch_size in (None, len(leaf))
        }
        self._choose(())

    def at(self, rows: Tensor) -> ArgsAndKwargs:
        """The arguments for a call in which point i gets row `rows[i]`."""
        if not self.per_row:
            return self._given
        leaves = list(self.leaves)
        for position in self.per_row:
            leaf, index = leaves[position], rows % self.lengths[position]
            if isinstance(leaf, Tensor):
                leaves[position] = leaf.detach()[index.to(leaf.device)]
            else:
                leaves[position] = leaf[index.cpu().numpy()]
        return self.rebuild(leaves)

    def rebuild(self, leaves: Sequence[Any]) -> ArgsAndKwargs:
        """`(args, kwargs)` with other leaves."""
        return self._given if self._structure is None else tree_unflatten(leaves, self._structure)

    def classify(self, score: Callable[[Tensor, Tensor], Tensor]) -> None:
        """Finds the fewest per-row leaves with which a point's score is the same in two batches.

        `score(points, rows)` calls the model on some numbered points, with `at(rows)`. The batches
        have a size that no argument has, so a per-row leaf cannot pass for a shared one.
        """
        if not self.lengths:
            return
        sizes = {size for leaf in self.leaves if _has_rows(leaf) for size in leaf.shape}
        size = next(n for n in count(_TRIAL_ROWS) if n not in sizes)
        first, second = torch.arange(size, device=CPU), torch.arange(size, 0, -1, device=CPU)
        runnable = []
        for choice in self._choices():
            self._choose(choice)
            stride = max(1, self.count // (size + 1))
            try:
                a, b = score(first, first * stride)[1:], score(second, second * stride).flip(0)[:-1]
            except Exception as error:  # A model may refuse a shape in any way.
                if is_interruption(error):
                    raise
                continue
            if _agree(a, b):
                return
            runnable.append(choice)
        self._choose(runnable[0] if runnable else tuple(self.lengths))

    def check_count(self, allowed: Sequence[int], what: str) -> None:
        """Refuses per-row arguments that have neither one row nor an allowed number."""
        for position in self.per_row:
            if self.lengths[position] not in (1, *allowed):
                raise InputError(
                    f"{self._name(position)} has shape {tuple(self.leaves[position].shape)}, and "
                    f"the model takes a row of it for each input row. Give it one row, or {what}."
                )

    def _choose(self, per_row: tuple[int, ...]) -> None:
        self.per_row = per_row
        self.count = max((self.lengths[position] for position in per_row), default=1)

    def _choices(self) -> Iterator[tuple[int, ...]]:
        every = tuple(self.lengths)
        fewer = (choice for n in range(len(every)) for choice in combinations(every, n))
        yield from islice(fewer, _MOST_TRIALS)
        for length in sorted(set(self.lengths.values()), reverse=True):
            yield tuple(position for position in every if self.lengths[position] == length)
        yield every

    def _name(self, position: int) -> str:
        args, kwargs = self._given
        named = {f"args[{i}]": value for i, value in enumerate(args)}
        named |= {f"kwargs[{key!r}]": value for key, value in kwargs.items()}
        return [name for name, value in named.items() for _ in tree_leaves(value)][position]


def _has_rows(leaf: Any) -> bool:
    if isinstance(leaf, Tensor) and (leaf.layout != torch.strided or leaf.is_nested):
        return False
    return isinstance(leaf, Tensor | np.ndarray) and leaf.ndim > 0 and len(leaf) > 0


def _agree(a: Tensor, b: Tensor) -> bool:
    """Whether two tables of scores differ by no more than rounding."""
    unit = max(torch.finfo(a.dtype).eps, torch.finfo(torch.float32).eps)
    a, b = (each.cpu().double().nan_to_num(0, 0, 0) for each in (a, b))
    allowed = 16 * unit * a.abs().amax(0) + 1e-3 * (a.amax(0) - a.amin(0))
    return bool(((a - b).abs() <= allowed).all())
