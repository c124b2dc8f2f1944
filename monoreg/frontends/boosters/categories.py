"""How boosters turn pandas categories into codes, and what their splits say of a column."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from monoreg.errors import InputError
from monoreg.ir.features import ColumnFact, FeatureForm, Features, dense
from monoreg.ir.parts import TreePart
from monoreg.ir.trees import Ensemble


def coded(features: Features, levels: Callable[[int, int], Sequence[Any]]) -> Features:
    """The features with each pandas `category` as the code that a booster gives it.

    `levels` gives the categories in the order of their codes, from the number of the column among
    the categorical ones, and from its position among all.
    """
    if not isinstance(features.example, pd.DataFrame):
        return features
    positions = np.flatnonzero([dtype == "category" for dtype in features.example.dtypes]).tolist()
    lists = {position: levels(number, position) for number, position in enumerate(positions)}

    def codes(frame: pd.DataFrame) -> np.ndarray:
        frame = frame.copy(deep=False)
        for position, each in lists.items():
            found = frame.iloc[:, position].cat.set_categories(each).cat.codes
            frame.isetitem(position, found.where(found >= 0))
        return dense(frame)

    described = list(features.described)
    for position in positions:
        described[position] = described[position].after(
            FeatureForm.ARBITRARY, "a categorical column"
        )
    return features.then(codes, described)


def tree_part(
    features: Features, ensemble: Ensemble, source: object, seen: Callable[[int], Iterable[float]]
) -> TreePart:
    """Some trees. A raw column of numbers that they split as categories is one of categories.

    `seen` gives the codes that a feature had in training. The splits list only some of them.
    """
    facts = [
        ColumnFact(min(features[k].columns), (*ensemble.listed_codes(k).tolist(), *seen(k)))
        for k in np.unique(ensemble.feature[ensemble.categorical]).tolist()
        if features[k].is_raw
    ]
    return TreePart(replace(features, facts=(*features.facts, *facts)), ensemble, source)


def as_category(cells: pd.Series, levels: Sequence[Any]) -> pd.Series:
    """The cells as a `category` that has these levels, and after them any others that it needs."""
    cells = cells.astype(object)
    values = cells.dropna().unique().tolist()
    # By Python's equality, in which True is 1. pandas would take the two for different values.
    known = {level: code for code, level in enumerate(levels)}
    unseen = [value for value in values if value not in known]
    if unseen and len(unseen) == len(values):
        raise InputError(
            f"Column {cells.name!r} holds {unseen[:3]}, but the model's categories there are "
            f"{list(levels[:8])}. Write them as they were in training."
        )
    known |= {value: code for code, value in enumerate(unseen, len(levels))}
    codes = [known.get(cell, -1) for cell in cells]
    return pd.Series(
        pd.Categorical.from_codes(codes, [*levels, *unseen]), cells.index, name=cells.name
    )
