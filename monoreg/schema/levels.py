"""How a level is spelled, and which other spellings stand for it.

A model must score a row alike in Python, in ONNX and in SQL, and the last two can do little with
text. So a cell is matched by steps that all three have: remove blanks, lower the letters A to Z,
and look the result up in a table. Everything else, such as the case of other alphabets or "1.0"
for "1", is listed in that table beforehand.
"""

import re
import string
import unicodedata
from collections.abc import Hashable, Iterable, Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

BLANKS = " \t\r\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}"

_REMOVE_BLANKS = str.maketrans("", "", BLANKS)
_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_TRUTH_LABELS = {"true": "True", "false": "False"}
_TRUTH_NUMBERS = {"True": "1", "False": "0"}
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][+-]?[0-9]{1,2})?")
# Word processors and spreadsheets put the second of each pair in place of the first.
_TYPED_AND_TYPESET = ("'-", "\N{RIGHT SINGLE QUOTATION MARK}\N{EN DASH}")
_TO_TYPESET = str.maketrans(*_TYPED_AND_TYPESET)
_TO_TYPED = str.maketrans(*reversed(_TYPED_AND_TYPESET))
_TO_FULL_WIDTH = {code: code + 0xFEE0 for code in range(ord("!"), ord("~") + 1)}
# Padded numbers and full-width letters give a dozen keys a level, which would bloat the export
# of a longer list.
_MOST_LEVELS_FOR_RARE_SPELLINGS = 1000
_MOST_PADDED_DIGITS = 6  # C's "%f" writes six decimals, and few codes are padded further


def label_of(value: Hashable) -> str:
    """Spell a cell as a level, so that 36, 36.0 and " 36" are one level, as are True and "TRUE".

    A missing cell gives "".
    """
    if not isinstance(value, str) and pd.isna(value) is True:
        return ""
    if isinstance(value, float | np.floating):
        return _shortest_spelling(float(value))
    text = str(value).strip(BLANKS)
    return _TRUTH_LABELS.get(text.lower(), text)


class Spellings:
    """Finds the level that a cell's text stands for.

    The text is looked up in `exact`. Failing that, it is looked up there without its `BLANKS`,
    and then in `lowered` with A to Z in lower case too. Exports repeat these three steps.

    Args:
        levels: The levels, in the order of their codes. None is the level of missing cells.
    """

    def __init__(self, levels: Iterable[Hashable]) -> None:
        self._labels = [level if isinstance(level, str) else label_of(level) for level in levels]

    @cached_property
    def exact(self) -> dict[str, int]:
        """The code of each level, as it is spelled and without its blanks."""
        table: dict[str, int] = {}
        for code, label in enumerate(self._labels):
            table.setdefault(label, code)
        for code, label in enumerate(self._labels):
            table.setdefault(label.translate(_REMOVE_BLANKS), code)
        return table

    @cached_property
    def lowered(self) -> dict[str, int]:
        """The code of each other spelling. One that two levels share stands for neither."""
        with_rare = len(self._labels) <= _MOST_LEVELS_FOR_RARE_SPELLINGS
        from_case = _unshared([{_lookup_key(label)} for label in self._labels])
        further = _unshared([_other_spellings(label, with_rare) for label in self._labels])
        return further | from_case

    def find(self, cell: Hashable) -> int | None:
        """The code of the level that a cell stands for, or None if there is none."""
        text = cell if isinstance(cell, str) else label_of(cell)
        if text in self.exact:
            return self.exact[text]
        squeezed = text.translate(_REMOVE_BLANKS)
        if squeezed in self.exact:
            return self.exact[squeezed]
        return self.lowered.get(squeezed.translate(_LOWER_ASCII))

    def find_all(self, cells: pd.Series) -> np.ndarray:
        """`find` for each cell, as float64 with NaN where there is no level."""
        places, distinct = pd.factorize(cells)
        found = [self.find(cell) for cell in distinct.tolist()]
        found.append(self.exact.get(""))  # `factorize` gives a missing cell the place -1
        return np.array(found, dtype=np.float64)[places]


def positions(cells: pd.Series, levels: Sequence[Hashable]) -> np.ndarray:
    """Each cell's position among the levels, however it is spelled, or NaN if it is none."""
    return Spellings(levels).find_all(cells)


def distinct_levels(labels: Sequence[str]) -> list[str]:
    """The labels less those that only respell an earlier one. `Spellings` finds those again.

    Two labels are one level if they differ in letter case, spacing or a final period.
    """
    first_spellings: dict[str, str] = {}
    for label in labels:
        first_spellings.setdefault(_appearance(label), label)
    kept = set(first_spellings.values())
    while True:
        levels = [label for label in labels if label in kept]
        spellings = Spellings(levels)
        lost = {label for label in labels if label not in kept and spellings.find(label) is None}
        if not lost:
            return levels
        kept |= lost


def _appearance(label: str) -> str:
    """What the spellings of one level share."""
    text = " ".join(unicodedata.normalize("NFKC", label).split()).translate(_TO_TYPED)
    text = text.removesuffix(".") or text
    # A single letter keeps its case, because the codes "a" and "A" often differ.
    return text.casefold() if len(text) > 1 else text


def _lookup_key(text: str) -> str:
    return text.translate(_REMOVE_BLANKS).translate(_LOWER_ASCII)


def _unshared(keys_by_level: list[set[str]]) -> dict[str, int]:
    """The code of each key that belongs to one level alone."""
    table: dict[str, int] = {}
    shared: set[str] = set()
    for code, keys in enumerate(keys_by_level):
        for key in sorted(keys):
            if table.setdefault(key, code) != code:
                shared.add(key)
    return {key: code for key, code in table.items() if key not in shared}


def _other_spellings(label: str, with_rare: bool) -> set[str]:
    """The lookup keys of the ways in which people and programs write a level."""
    if not label:
        return set()
    number = _TRUTH_NUMBERS.get(label, label)
    if _NUMBER.fullmatch(number):
        spellings = {label, *_number_spellings(Decimal(number), with_rare)}
    else:
        spellings = _text_spellings(label, with_rare)
    return {_lookup_key(spelling) for spelling in spellings} - {""}


def _text_spellings(label: str, with_rare: bool) -> set[str]:
    plain = unicodedata.normalize("NFKC", label)
    spellings = {label, plain, plain.translate(_TO_TYPED), plain.translate(_TO_TYPESET)}
    if with_rare:
        spellings.add(plain.translate(_TO_FULL_WIDTH))
    for text in [text for text in spellings if not text.isascii()]:
        cases = {text, text.lower(), text.upper(), text.title(), text.capitalize()}
        spellings |= cases | {unicodedata.normalize("NFD", case) for case in cases}
    stems = {text.removesuffix(".") for text in spellings}
    return stems | {f"{stem}." for stem in stems}


def _number_spellings(number: Decimal, with_rare: bool) -> set[str]:
    is_whole = number == number.to_integral_value()
    shortest = str(int(number)) if is_whole else _shortest_spelling(float(number))
    spellings = {shortest}
    if is_whole:
        spellings.add(f"{shortest}.0")
        spellings |= {word for word, digit in _TRUTH_NUMBERS.items() if digit == shortest}
    if with_rare:
        for digits in range(1, _MOST_PADDED_DIGITS + 1):
            if Decimal(with_decimals := f"{number:.{digits}f}") == number:
                spellings.add(with_decimals)
            if is_whole:
                spellings.add(shortest.zfill(digits))
    return spellings


def _shortest_spelling(value: float) -> str:
    if value.is_integer():
        return str(int(value))
    # A fraction that has been through float32 takes the short spelling that it had before.
    if abs(value) < float(np.finfo(np.float32).max) and float(np.float32(value)) == value:
        return repr(float(str(np.float32(value))))
    return repr(value)
