"""Text columns, in which one level may be spelled in several ways."""

import re
import unicodedata
import warnings
from collections.abc import Collection

import numpy as np
import pandas as pd

from monoreg.data.io.cells import INVISIBLE, without_missing


def read_levels(
    cells: pd.Series, missing: Collection[str], known: Collection[str] = (), merge: bool = True
) -> pd.Series:
    """The cells as a categorical, in which the `missing` marks are missing.

    With `merge`, spellings that differ in letter case, spacing, character width or a final period
    are one level: the `known` one, or else the commonest.
    """
    codes, found = pd.factorize(cells)
    places, found = pd.factorize(without_missing(pd.Series(found), missing))
    codes, known = np.append(places, -1)[codes], set(known)
    levels = [
        each if each in known else unicodedata.normalize("NFC", each) for each in found.tolist()
    ]
    if merge:
        order = np.argsort(-np.bincount(codes[codes >= 0], minlength=len(levels)), kind="stable")
        usual: dict[str, str] = {}
        for level in [*sorted(known), *(levels[place] for place in order)]:
            usual.setdefault(_key(level), level)
        merged = [level if level in known else usual[_key(level)] for level in levels]
        if changed := [pair for pair in zip(levels, merged, strict=True) if pair[0] != pair[1]]:
            warnings.warn(
                f"Column {cells.name!r} has other spellings of a level: {changed[0][0]!r} is read "
                f"as {changed[0][1]!r}. To keep them apart, train with the column in data.text.",
                stacklevel=2,
            )
        levels = merged
    places, distinct = pd.factorize(np.array(levels, dtype=object))
    values = pd.Categorical.from_codes(np.append(places, -1)[codes], distinct)
    return pd.Series(values, cells.index, name=cells.name)


def _key(level: str) -> str:
    """A single letter keeps its case, as the codes "a" and "A" often differ."""
    visible = unicodedata.normalize("NFKC", re.sub(INVISIBLE, "", level))
    plain = " ".join(visible.split()).removesuffix(".")
    plain = plain.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'").replace("\N{EN DASH}", "-")
    return plain.casefold() if len(plain) > 1 else plain
