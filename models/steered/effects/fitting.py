"""Chooses the rows that the random effects are fitted to, and fits them."""

import math
from itertools import chain

import torch
from torch import Tensor

from monoreg.models.fitting.learner import EncodedRows, FitContext
from monoreg.models.steered.effects.lookup import EffectTable, RandomEffects
from monoreg.models.steered.effects.selection import Selection
from monoreg.models.steered.folds import Folds
from monoreg.models.steered.fused import MemberOutputs
from monoreg.models.steered.settings import SETTINGS
from monoreg.training import ranks


def fit_effects(members: MemberOutputs, folds: Folds, context: FitContext) -> list[EffectTable]:
    """The tables that lower the held-out loss, with effects (combinations, members, outputs)."""
    count = members.networks.members
    most_rows = SETTINGS.most_cells_for_effects // (
        len(context.inputs) + 4 * count * context.objective.width
    )
    if context.more_rows:
        rows, judge = _streamed_rows(context, count, most_rows)
        is_training = (judge == count).expand(count, -1)
    else:
        every = math.ceil(len(folds.fold) / most_rows)
        rows, judge = EncodedRows(*(part[::every] for part in folds.rows)), folds.fold[::every]
        is_training = judge != torch.arange(count)[:, None]
    constrained = {term.column for term in members.networks.head.basis.terms}
    free = [
        column
        for column, each in enumerate(context.inputs)
        if column not in constrained and each.kind != "effect"  # A level's code says as much.
    ]
    outputs = members.of_all_rows(rows.x)
    tables = Selection(rows, outputs, judge, is_training, context.objective).tables(free)
    if tables and context.validation_given:
        tables = _borne_out(tables, members, context)
    return ranks.from_first(tables)  # Other processors may have rounded otherwise.


def _borne_out(
    tables: list[EffectTable], members: MemberOutputs, context: FitContext
) -> list[EffectTable]:
    """The tables that do not raise the loss of the user's validation rows by a standard error.

    Those rows may be next year's, in which this year's weather says nothing about a day.
    """
    (x, y, weight), objective = context.validation, context.objective
    outputs, kept = members.of_all_rows(x).mean(0), []
    for table in tables:
        moved = outputs + RandomEffects(objective.width).fill([table])(x.T).T
        rises = (objective(moved, y) - objective(outputs, y)) * weight
        if rises.sum() <= rises.norm():
            outputs = moved
            kept.append(table)
    return kept


def _streamed_rows(context: FitContext, members: int, most: int) -> tuple[EncodedRows, Tensor]:
    """The validation rows, dealt out to the members, and then pieces from all over the table."""
    pieces, most = context.shuffle_buffer().own_pieces, math.ceil(most / ranks.world_size())
    every = math.ceil(sum(piece.count for piece in pieces) / most)
    # Reading any row of a piece decodes all of it, so as few pieces are read as give a fair mix.
    chosen = pieces[:: max(1, min(every, len(pieces) // SETTINGS.fewest_pieces_for_effects))]
    every = math.ceil(sum(piece.count for piece in chosen) / most)
    own = (piece.read(slice(None, None, every)) for piece in chosen)
    # A copy lets go of the rest of its piece, which would otherwise be sent too.
    of_ranks = ranks.from_all([[part.clone() for part in rows] for rows in own])
    parts = [context.validation, *chain.from_iterable(of_ranks)]
    rows = EncodedRows(*map(torch.cat, zip(*parts, strict=True)))
    judge = torch.full((len(rows.y),), members)
    judge[: len(context.validation.y)] = torch.arange(len(context.validation.y)) % members
    return rows, judge
