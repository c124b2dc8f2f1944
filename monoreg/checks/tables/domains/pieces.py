"""Cuts each column into pieces, on which every feature of a part has the form that it states."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from monoreg.checks.tables.domains.bisection import Thresholds, along, crossings
from monoreg.checks.tables.domains.table_domain import TableDomain
from monoreg.ir.features import Cut, DescribedFeature, FeatureForm, Features
from monoreg.schema.column import WHOLE, Column

# Whole numbers are taken one by one up to this many. Then nothing rests on a form.
_MOST_LISTED_NUMBERS = 4096

Pieces = tuple[np.ndarray, np.ndarray]  # The first and the last code of each.


def whole_numbers(column: Column) -> np.ndarray | None:
    """All the codes in the order of a column of whole numbers, if there are few."""
    if column.precision != WHOLE or column.high - column.low >= _MOST_LISTED_NUMBERS:
        return None
    codes = np.arange(column.low, column.high + 1)
    return codes[column.in_order(codes)]


class PiecewiseFeatures:
    """A part's features on a domain."""

    def __init__(self, features: Features, domain: TableDomain) -> None:
        self.features, self.domain = features, domain
        self._readers: dict[int, list[int]] = defaultdict(list)
        for index, feature in enumerate(features.described):
            for position in feature.columns:
                self._readers[position].append(index)

    def of_column(self, position: int) -> list[int]:
        """The features that may depend on a column."""
        return self._readers.get(position, [])

    def curves(self, index: int, position: int) -> list[DescribedFeature]:
        """What a feature has of one column: itself, or some of its summands."""
        feature = self.features[index]
        summands = feature.summands if feature.form == FeatureForm.SUM else (feature,)
        return [each for each in summands if position in each.columns]

    def matrix(self, rows: np.ndarray) -> np.ndarray:
        """The values (rows, features) for rows of codes."""
        return self.features.matrix(self.domain.write(rows))

    def along(
        self, codes: Mapping[int, np.ndarray], indices: Sequence[int] | None = None
    ) -> np.ndarray:
        """The values, where row k has the k-th of the codes that are given for each column."""
        return along(self.features, self.domain, codes, indices)

    def pieces(self, position: int) -> Pieces:
        """The pieces of a column, in its order."""
        return self._pieces[position]

    def ends(self, position: int) -> np.ndarray:
        """The first and the last code of each piece, in turn."""
        return np.column_stack(self.pieces(position)).ravel()

    def is_listed(self, position: int) -> bool:
        """Whether each piece of a column is one code, so that any function of it is known."""
        return np.array_equal(*self.pieces(position))

    def source(self, index: int) -> int | None:
        """The column on each of whose pieces a feature is monotone, if there is one."""
        feature = self.features[index]
        position = feature.column
        if position is None or (
            feature.form > FeatureForm.MONOTONE and not self.is_listed(position)
        ):
            return None
        return position

    def stated_signs(self, position: int) -> dict[int, int]:
        """The features of several columns that state which way they move with this one."""
        described = ((k, self.features[k]) for k in self.of_column(position))
        return {k: each.signs[position] for k, each in described if position in each.signs}

    def followed(self, position: int) -> list[int]:
        """The other features that may depend on a column. They must be followed along it."""
        return [k for k in self.of_column(position) if position not in self.features[k].signs]

    def is_straight(self, index: int, position: int) -> bool:
        """Whether a feature is one affine function of a column's code, all along its order."""
        curves = self.curves(index, position)
        if self.features.encoding is not None:  # It bends only at a turn, and beyond the range.
            has_turn = self.features.encoding.encoders[position].shape is not None
            return not has_turn and self.features[index].form <= FeatureForm.MONOTONE
        return all(each.form <= FeatureForm.AFFINE and not each.cuts for each in curves)

    def directions(self, position: int) -> dict[int, int] | None:
        """Each feature that moves with a column, and which way, if that is so for any number."""
        column, features = self.domain.columns[position], self.features
        # An encoding of ours refuses other levels, and is constant beyond a column's range.
        is_encoding = features.encoding is not None
        readers = self.followed(position)
        if column.has_levels and not is_encoding:
            return None
        if any(features[k].form > FeatureForm.MONOTONE or features[k].cuts for k in readers):
            return None
        moving = [k for k in readers if features[k].form != FeatureForm.CONSTANT]
        signs = dict.fromkeys(moving, 1)
        if not all(features[k].is_raw for k in moving):
            low, high = self._at_ends_of_range(position)[:, moving]
            measured = np.sign(np.nan_to_num(high - low)).astype(int)
            signs = dict(zip(moving, measured.tolist(), strict=True))
        if not (is_encoding or all(signs.values())):
            return None
        return {k: sign for k, sign in (signs | self.stated_signs(position)).items() if sign}

    def _at_ends_of_range(self, position: int) -> np.ndarray:
        """The features with a column at its lowest, and at its highest."""
        if self.features.encoding is not None:  # It takes any row, so one call serves all columns.
            return self._at_corners
        column = self.domain.columns[position]
        return self.along({position: np.array([column.low, column.high])})

    @cached_property
    def _at_corners(self) -> np.ndarray:
        columns = enumerate(self.domain.columns)
        return self.along({k: np.array([column.low, column.high]) for k, column in columns})

    @cached_property
    def _pieces(self) -> list[Pieces]:
        pieces = [column.pieces() for column in self.domain.columns]
        # A cut is on an earlier feature, which is monotone between the cuts before it.
        rounds: dict[int, dict[Cut, int]] = defaultdict(dict)
        for position, readers in self._readers.items():
            curves = {each for index in readers for each in self.curves(index, position)}
            curves = {each for each in curves if each.form != FeatureForm.OPAQUE}
            needs_care = any(each.cuts or each.form > FeatureForm.MONOTONE for each in curves)
            if np.array_equal(*pieces[position]) or not needs_care:
                continue
            if (codes := whole_numbers(self.domain.columns[position])) is not None:
                pieces[position] = codes, codes
                continue
            for curve in curves:
                for number, cut in enumerate(curve.cuts):
                    rounds[number][cut] = position
        for number in sorted(rounds):
            self._cut(pieces, rounds[number])
        return pieces

    def _cut(self, pieces: list[Pieces], cuts: Mapping[Cut, int]) -> None:
        by_step: dict[Features, list[Thresholds]] = defaultdict(list)
        for cut, position in cuts.items():
            by_step[cut.features].append(Thresholds(cut.index, position, np.array(cut.values)))
        for features, thresholds in by_step.items():
            chosen = {each.position: pieces[each.position] for each in thresholds}
            for position, starts in crossings(features, self.domain, chosen, thresholds).items():
                breaks = np.r_[pieces[position][0], starts]
                pieces[position] = self.domain.columns[position].pieces(breaks)
