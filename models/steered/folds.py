"""Gives each member of an ensemble its own rows to hold out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from monoreg.models.fitting.learner import FitContext, Rows

_FEWEST_FOLDS = 8
_MOST_HELD = 10_000  # A member is judged on at most this many rows of its fold.


@dataclass(frozen=True)
class Folds:
    """All the rows to train on, of which member `fold[i]` leaves out row `i`.

    Attributes:
        held: Rows of each member's fold, as (members, n, ...). Padding has a weight of 0.
            None for a table that is too small to spare rows.
    """

    rows: Rows
    fold: Tensor
    held: Rows | None

    @classmethod
    def of(cls, context: FitContext, members: int) -> "Folds":
        """Validation rows that the user chose stay out. Others come last, each in some fold."""
        rows, groups, given = context.train, context.groups, len(context.train.y)
        if context.validation is context.train:
            return cls(rows, torch.full((given,), members), None)
        if not context.validation_given:
            rows = Rows(*map(torch.cat, zip(rows, context.validation, strict=True)))
            if groups is not None and context.validation_groups is not None:
                groups = torch.cat([groups, context.validation_groups])
        generator = torch.Generator().manual_seed(context.seed)
        order = torch.randperm(len(rows.y), generator=generator)
        count = max(members, _FEWEST_FOLDS)
        if groups is None:  # Dealt out in the order of their targets, so that the folds are alike.
            fold = order[rows.y[order].argsort(stable=True)].argsort() % count
        else:
            numbers = groups.unique(return_inverse=True)[1]
            fold = torch.randperm(int(numbers.max()) + 1, generator=generator)[numbers] % count
        fold[given:] %= members
        own = [order[fold[order] == member][:_MOST_HELD] for member in range(members)]
        index = torch.nn.utils.rnn.pad_sequence(own, batch_first=True, padding_value=-1)
        held = Rows(rows.x[index], rows.y[index], rows.weight[index] * (index >= 0))
        return cls(rows, fold, held if held.weight.sum() > 0 else None)
