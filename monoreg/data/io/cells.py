"""Columns of text cells, and the marks that stand for a missing one."""

from collections.abc import Collection

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monoreg.errors import InputError

TEXT = pd.ArrowDtype(pa.string())
INVISIBLE = "[\u200b-\u200f\ufeff]"  # characters of no width, as pasted from web pages

# These are missing in any column: the marks of SQL, SAS and spreadsheets.
_NEVER_LEVELS = (
    *("", ".", "NULL", "(null)", "<null>", "[null]", "\\N", "<NA>", "(blank)"),
    *("#N/A", "#NV", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NULL!", "#NAME?"),
    *("#NA", "#N/A N/A", "#SPILL!", "#CALC!", "#ERROR!", "#N/D", "#N/B", "#WERT!", "#BEZUG!"),
    *("#ZAHL!", "#VALEUR!", "#NOMBRE!", "#VALOR!", "#¡VALOR!", "#¡DIV/0!", "#¡REF!", "#VALORE!"),
    *(f"Err:{code}" for code in range(501, 540)),
)
# These are missing among numbers and dates. Among text, "NA" or "None" may be a level.
_SOMETIMES_LEVELS = (
    *("NA", "N/A", "N.A.", "N.A", "NaN", "NaT", "None", "nil", "missing", "?", "..", "..."),
    *("-NaN", "1.#QNAN", "-1.#QNAN", "1.#IND", "-1.#IND", "N/D", "N.D.", "k.A.", "not available"),
    *("(none)", "(empty)", "(missing)", "<none>", "<missing>"),
    *("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "0000-00-00", "0000-00-00 00:00:00"),
    *(f".{letter}" for letter in "_abcdefghijklmnopqrstuvwxyz"),
)


def _in_any_case(marks: Collection[str]) -> frozenset[str]:
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return frozenset(case(mark) for mark in marks for case in cases)


MISSING_TEXT = _in_any_case(_NEVER_LEVELS)
MISSING = MISSING_TEXT | _in_any_case(_SOMETIMES_LEVELS)


class CellError(InputError):
    """A cell that does not fit the kind of its column."""


def as_cells(values: pa.Array | pa.ChunkedArray, like: pd.Series) -> pd.Series:
    """Arrow text under the name and row numbers of `like`."""
    return pd.Series(pd.arrays.ArrowExtensionArray(values), like.index, name=like.name)


def matches(cells: pd.Series | pa.Array, pattern: str) -> np.ndarray:
    """Whether each whole cell matches the pattern, which is in RE2's syntax."""
    values = pa.array(cells) if isinstance(cells, pd.Series) else cells
    return np.array(pc.match_substring_regex(values, f"^(?:{pattern})$").fill_null(False))


def joined(cells: pd.Series) -> bytes:
    """The UTF-8 of the cells, one after the other. A search of it is very quick."""
    values = pa.array(cells)
    if not len(values):
        return b""
    # A slice shares its buffer with cells outside it, such as the header. This copies its own.
    own = pa.concat_arrays(values.chunks if isinstance(values, pa.ChunkedArray) else [values])
    return bytes(own.buffers()[2] or b"")


def has_words(cells: pd.Series) -> bool:
    """Whether some cell may hold more than a number or a date. This is quicker than a pattern."""
    return bool(joined(cells).translate(None, b"0123456789.,+-/: "))


def stripped(cells: pd.Series) -> pa.Array:
    """The cells without the white space at their ends."""
    text, values = joined(cells), pa.array(cells)
    spaced = not text.isascii() or any(space in text for space in b" \t\r\n\f\v")
    return pc.utf8_trim_whitespace(values) if spaced else values


def distinct(cells: pd.Series) -> pd.Series:
    """The different cells that are not null."""
    return pd.Series(cells.unique(), name=cells.name).dropna()


def without_missing(cells: pd.Series, marks: Collection[str]) -> pd.Series:
    """The cells stripped, and null where they hold one of the marks."""
    values = stripped(cells)
    missing = pc.is_in(values, pa.array(list(marks), pa.string()))
    return as_cells(pc.if_else(missing, None, values) if pc.any(missing).as_py() else values, cells)


def spread(cells: pd.Series, count: int) -> pd.Series:
    """Up to `count` of the cells, from all over the column."""
    if len(cells) <= count:
        return cells
    # In runs of 50, as Arrow copies a whole column to take single cells from its chunks.
    values = pa.table([pa.array(cells)], [""])[0]
    starts = np.linspace(0, len(cells) - 50, count // 50).astype(int)
    runs = [values[start : start + 50].combine_chunks() for start in starts]
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.concat_arrays(runs)), name=cells.name)
