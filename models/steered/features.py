"""The fixed first layer of the default model: ramps for numbers and indicators for levels."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor, nn

from monoreg.constrained.encoding.basis import Basis
from monoreg.constrained.encoding.placement import padded_keypoints, place_pieces
from monoreg.constrained.encoding.terms import Term
from monoreg.models.steered.settings import SETTINGS, ramps_per_number


class FeatureLayout(TypedDict):
    """How many features each input gets. Model files hold it.

    Attributes:
        rows: The effective number of training rows.
        numbers: `[input, ramps]` for each number.
        texts: `[input, indicators, first average code]` for each input of level codes. The
            commonest levels have the lowest codes, and get the indicators. Codes from the last
            entry on, an unseen level's among them, are scored as the average level.
    """

    rows: int
    numbers: list[list[int]]
    texts: list[list[int]]


class Features(nn.Module):
    """Expands each input into several features: (inputs, rows) -> (`width`, rows).

    The first `free_width` features are those of the free numbers and then the indicators. The
    rest are those of the constrained numbers.

    Args:
        terms: Those of the constrained inputs.
    """

    indicator_input: Tensor
    indicator_code: Tensor
    first_average_code: Tensor
    shares: Tensor

    def __init__(self, terms: Sequence[Term], layout: FeatureLayout) -> None:
        super().__init__()
        ramps = {pair[0]: pair[1] for pair in layout["numbers"]}
        constrained = {term.column for term in terms}
        free = [column for column in ramps if column not in constrained]
        self.free = Basis([Term(column, 1) for column in free], [ramps[column] for column in free])
        self.constrained = Basis(terms, [ramps[term.column] for term in terms])

        indicators = [
            (column, code, first_average)
            for column, count, first_average in layout["texts"]
            for code in range(count)
        ]
        if any(column in constrained for column, _, _ in indicators):
            raise ValueError("a constrained input cannot have indicators")
        columns, codes, first_average = torch.tensor(indicators, dtype=torch.int64).view(-1, 3).T
        self.register_buffer("indicator_input", columns.clone(), persistent=False)
        self.register_buffer("indicator_code", codes[:, None].float(), persistent=False)
        self.register_buffer("first_average_code", first_average[:, None].float(), persistent=False)
        self.register_buffer("shares", torch.zeros(len(indicators), 1))
        self.free_width = self.free.width + len(indicators)
        self.width = self.free_width + self.constrained.width

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.free(x)] if self.free.width else []
        if len(self.indicator_input):
            codes = x.index_select(0, self.indicator_input)
            # Centred, so that a level whose features are all 0 counts as the average one.
            centre = self.shares * (codes < self.first_average_code)
            parts.append((codes == self.indicator_code).to(x.dtype) - centre)
        return torch.cat([*parts, self.constrained(x)])

    def place(self, sample: Tensor) -> None:
        """Put the ramps at the quantiles of training rows (n, inputs), and centre on those rows."""
        rows = sample.double().numpy()
        for basis in (self.free, self.constrained):
            keypoints = [
                padded_keypoints(rows[:, term.column], count + 1)
                for term, count in zip(basis.terms, basis.counts, strict=True)
            ]
            place_pieces(basis, keypoints, rows)
        is_set = sample.T[self.indicator_input] == self.indicator_code
        self.shares.copy_(is_set.float().mean(1, keepdim=True))

    def source_input(self) -> Tensor:
        """For each feature, the input that it depends on."""
        sources = self.free.source_column(), self.indicator_input, self.constrained.source_column()
        return torch.cat(sources)

    def is_piece(self) -> Tensor:
        """For each feature, whether it is one of many ramps or indicators of its input."""
        has_siblings = self.indicator_input.bincount()[self.indicator_input] > 1
        return torch.cat([self.free.is_piece(), has_siblings, self.constrained.is_piece()])

    def is_ramp(self) -> Tensor:
        """For each feature, whether it is one of a number's many ramps."""
        is_ramp = self.is_piece()
        is_ramp[self.free.width : self.free_width] = False
        return is_ramp


def layout_for(
    sample: Tensor,
    effective_rows: int,
    constrained: Collection[int],
    *,
    level_counts: Mapping[int, int],
    effects: Collection[int] = (),
    rare_events: bool = False,
) -> FeatureLayout:
    """Decide how many ramps or indicators each input gets, from a `sample` of the training rows.

    Args:
        constrained: The inputs that have a constraint.
        level_counts: For each input of level codes, its number of levels. That number is also the
            code of an unseen level.
        effects: The inputs that hold a level's mean target.
    """
    most_ramps = ramps_per_number(effective_rows, rare_events)
    enough_rows = min(SETTINGS.rows_per_indicator, SETTINGS.share_per_indicator * effective_rows)
    wanted, level_rows = [], {}
    for column, values in enumerate(sample.T.numpy()):
        if column in level_counts:
            counts = np.bincount(values.astype(int), minlength=level_counts[column])
            level_rows[column] = counts[: level_counts[column]] * effective_rows / len(values)
            common = int((level_rows[column] >= enough_rows).sum())
            is_binary = level_counts[column] == 2  # One indicator tells the two levels apart.
            wanted.append(1 if is_binary else min(common, SETTINGS.most_indicators))
            continue
        gaps = len(np.unique(values)) - 1
        ramps = min(most_ramps, gaps)
        if column in effects:
            ramps = min(ramps, SETTINGS.most_effect_ramps)
        if column in constrained and gaps > most_ramps:
            ramps = min(ramps, SETTINGS.most_constrained_ramps)
        elif column in constrained:
            ramps = max(ramps, 1)  # even if it is constant, so that its constraint is proved
        wanted.append(ramps)

    layout: FeatureLayout = {"rows": effective_rows, "numbers": [], "texts": []}
    for column, count in enumerate(_within_budget(wanted)):
        if count and column in level_rows:
            first_average = _first_average_code(level_rows[column], count, enough_rows)
            layout["texts"].append([column, count, first_average])
        elif count:
            layout["numbers"].append([column, count])
    return layout


def _within_budget(wanted: list[int]) -> list[int]:
    """Lower the largest numbers of features until the table has no more than it may."""
    limit = max(wanted)
    while (
        limit > SETTINGS.fewest_features_per_input
        and np.minimum(wanted, limit).sum() > SETTINGS.most_features
    ):
        limit -= 1
    return [min(count, limit) for count in wanted]


def _first_average_code(level_rows: np.ndarray, indicators: int, enough_rows: float) -> int:
    """Levels without an indicator share an effect, but only if they have the rows to learn it."""
    others = level_rows[indicators:]
    if len(others) > 1:
        enough_rows *= SETTINGS.indicators_per_shared_effect
    return len(level_rows) if others.sum() >= enough_rows else indicators
