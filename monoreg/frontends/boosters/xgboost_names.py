"""The names of categories that XGBoost keeps since 3.1.

XGBoost 3.1 and 3.2 count a name's length in letters, but cut the joined names in bytes. So after
a letter outside ASCII the names are cut at the wrong places, and the end of the list is lost. A
model still works on a frame with the same categories, which it cuts in the same way.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import pandas as pd

from monoreg.errors import InputError, require


@dataclass(frozen=True)
class StoredNames:
    """One column's categories: numbers, or else the bytes of the text and where each name ends."""

    values: Sequence[Any]
    offsets: Sequence[int] | None

    @property
    def is_text(self) -> bool:
        """Whether the categories are text, and not numbers."""
        return self.offsets is not None

    @property
    def joined(self) -> bytes:
        """The names, one after another."""
        return bytes(value % 256 for value in self.values)

    def keys(self) -> list[Any]:
        """What XGBoost compares a frame's categories with, in the order of their codes."""
        if self.offsets is None:
            return list(self.values)
        joined = self.joined
        return [joined[start:stop] for start, stop in pairwise(self.offsets)]

    def whole_names(self) -> list[str]:
        """The names that can be recovered in full. They are the first ones."""
        assert self.offsets is not None
        if _counts_bytes():
            return [key.decode(errors="replace") for key in self.keys()]
        text = self.joined.decode(errors="ignore")
        return [text[start:stop] for start, stop in pairwise(self.offsets) if stop <= len(text)]

    def completed(self, cells: pd.Series) -> list[Any]:
        """All the categories, with any that were lost taken from the cells."""
        if not self.is_text:
            return self.keys()
        names, keys = self.whole_names(), self.keys()
        if len(names) == len(keys):
            return names
        # pandas sorts categories unless it is told an order. Sorted or not, every length and every
        # stored byte must come out right.
        others = sorted(set(map(str, cells.dropna())) - set(names))
        if _keys_of([*names, *others]) == keys and (len(others) == 1 or names == sorted(names)):
            return [*names, *others]
        raise InputError(
            f"XGBoost has lost the last {len(keys) - len(names)} names of the categories of "
            f"{cells.name!r}, as it does if they have letters outside ASCII. Give rows that hold "
            f"all {len(keys)} categories, or audit in Python with the dtype used in training."
        )


def stored_names(learner: Mapping[str, Any]) -> dict[int, StoredNames]:
    """The categories of each feature that has named ones, from the JSON of a model."""
    members = learner["gradient_booster"]
    lists = members.get("gbtree", members)["model"].get("cats", {}).get("enc", [])
    return {
        position: StoredNames(each["values"], each.get("offsets"))
        for position, each in enumerate(lists)
        if each["values"]
    }


def in_order_of_codes(
    stored: Mapping[int, StoredNames], position: int, cells: pd.Series
) -> list[Any]:
    """The categories of a frame's column, each at the place of the code that XGBoost gives it."""
    categories = cells.cat.categories.tolist()
    if position not in stored:
        return categories
    names = stored[position]
    by_key = dict(
        zip(_keys_of(categories) if names.is_text else categories, categories, strict=True)
    )
    return [by_key.get(key, f"<absent {code}>") for code, key in enumerate(names.keys())]


def _keys_of(names: Sequence[str]) -> list[bytes]:
    """The names as the installed XGBoost passes them on."""
    if _counts_bytes():
        return [name.encode() for name in names]
    joined = "".join(names).encode()
    return [joined[start:stop] for start, stop in pairwise(accumulate(map(len, names), initial=0))]


@cache
def _counts_bytes() -> bool:
    """Whether the installed XGBoost cuts names at the right places."""
    xgboost = require("xgboost", extra="xgboost")
    frame = pd.DataFrame({"name": pd.Categorical(["é"])})
    matrix = xgboost.DMatrix(frame, [0.0], enable_categorical=True, nthread=1)
    booster = xgboost.train({"nthread": 1}, matrix, num_boost_round=1)
    learner = json.loads(booster.save_raw("json"))["learner"]
    return [each.keys() for each in stored_names(learner).values()] == [["é".encode()]]
