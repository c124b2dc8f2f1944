"""Gives each member of an ensemble its own rows to hold out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from monoreg.models.fitting.learner import EncodedRows, FitContext
from monoreg.models.steered.settings import SETTINGS


@dataclass(frozen=True)
class Folds:
    """All the rows to train on, of which member `fold[i]` leaves out row `i`.

    Attributes:
        held_out: Rows of each member's fold, as (members, n, ...). Padding has a weight of 0.
            None for a table that is too small to spare rows.
    """

    rows: EncodedRows
    fold: Tensor
    held_out: EncodedRows | None

    @classmethod
    def of(cls, context: FitContext, members: int) -> "Folds":
        """Validation rows that the user chose stay out. Others come last, each in some fold."""
        rows, groups, training_rows = context.train, context.groups, len(context.train.y)
        generator = torch.Generator().manual_seed(context.seed)
        if context.validation is context.train:
            return cls(rows, torch.full((training_rows,), members, device="cpu"), None)
        if context.more_rows:
            # So many rows need no folds. The members share out the validation rows instead.
            each = min(len(context.validation.y) // members, SETTINGS.most_held_out_rows)
            order = torch.randperm(len(context.validation.y), generator=generator, device="cpu")
            index = order[: members * each].view(members, each)
            held_out = EncodedRows(*(part[index] for part in context.validation))
            no_fold = torch.full((training_rows,), members, device="cpu")
            return cls(rows, no_fold, held_out if held_out.weight.sum() > 0 else None)
        if not context.validation_given:
            rows = EncodedRows(*map(torch.cat, zip(rows, context.validation, strict=True)))
            if groups is not None and context.validation_groups is not None:
                groups = torch.cat([groups, context.validation_groups])

        shuffled = torch.randperm(len(rows.y), generator=generator, device="cpu")
        folds = max(members, SETTINGS.fewest_folds)
        if groups is None:  # Dealt out in the order of their targets, so that the folds are alike.
            fold = shuffled[rows.y[shuffled].argsort(stable=True)].argsort() % folds
        else:
            distinct, group = groups.unique(return_inverse=True)
            fold = torch.randperm(len(distinct), generator=generator, device="cpu")[group] % folds
        fold[training_rows:] %= members  # so that some member has not seen each validation row

        of_each = [shuffled[fold[shuffled] == member] for member in range(members)]
        index = torch.nn.utils.rnn.pad_sequence(of_each, batch_first=True, padding_value=-1)
        index = index[:, : SETTINGS.most_held_out_rows]
        held_out = EncodedRows(rows.x[index], rows.y[index], rows.weight[index] * (index >= 0))
        return cls(rows, fold, held_out if held_out.weight.sum() > 0 else None)
