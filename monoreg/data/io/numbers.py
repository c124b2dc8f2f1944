"""Numbers as files spell them: decimal marks, grouped thousands, signs and units."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monoreg.data.io.cells import TEXT, CellError, as_cells, joined, matches
from monoreg.data.io.options import DECIMAL_MARKS
from monoreg.schema.cells import first_cell

_SPACES = " '\N{RIGHT SINGLE QUOTATION MARK}"
_GROUPING = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_DIGITS = {
    mark: rf"((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    rf"([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    for mark, group in _GROUPING.items()
}
_CODES = "USD EUR GBP CHF JPY CNY INR CAD AUD NZD SEK NOK DKK PLN CZK HUF BRL MXN ZAR SGD HKD KRW"
_SYMBOL = rf"%|[A-Z]{{0,2}}\p{{Sc}}|{'|'.join(_CODES.split())}|Rs\.?|Fr\.|kr\.?"
_WORD = r"(?:[\pL\p{Sc}%‰°]|/ ?\pL)[\pL\pM\p{Sc}%°/.]*(?:/\d+ ?\pL+|[23])?"  # of a unit
_PARTS = (
    rf"^(?P<open>[-+(]?) ?(?P<prefix>{_SYMBOL})? *(?P<sign>[-+(]?) ?"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_SPACES}]*\d)?\.?(?:[eE][+-]?\d+)?) ?(?P<close>[-)]?) *"
    rf"(?P<suffix>{_WORD}(?: {_WORD})*)?(?P<end>[-)]?)$"
)
_ACCOUNTING_ZERO = r"^(\p{Sc}) *-$|^- *(\p{Sc})$"
_DECISIVE = 300  # a lead of this many cells settles the decimal mark
_TRUTH = {"true": "1", "false": "0"}


def split_numbers(cells: pd.Series) -> pd.DataFrame:
    """Each cell's `digits`, `sign` and `unit`. They are null for a cell that is no number."""
    text = pc.utf8_normalize(pa.array(cells), "NFKC")
    text = pc.replace_substring_regex(text, "[\N{MINUS SIGN}\N{EN DASH}]", "-")
    text = pc.replace_substring_regex(text, _ACCOUNTING_ZERO, r"0\1\2")
    found = pc.extract_regex(text, _PARTS)

    def fields(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*(pc.struct_field(found, name) for name in names), "")

    parts = {
        "digits": fields("digits"),
        "sign": fields("open", "sign", "close", "end"),
        "unit": fields("prefix", "suffix"),
    }
    signed = pc.is_in(parts["sign"], pa.array(["", "+", "-", "()"]))
    return pd.DataFrame(
        {name: as_cells(pc.if_else(signed, part, None), cells) for name, part in parts.items()}
    )


def are_digits(digits: pd.Series) -> np.ndarray:
    """Whether each cell's digits make a number with either decimal mark."""
    return matches(digits, "|".join(_DIGITS.values()))


def are_grades(cells: pd.Series) -> bool:
    """Whether the cells are grades such as 1, 2+ and 2-, in which a final minus is no sign."""
    present = cells.dropna()
    return b"-" in joined(present) and bool(
        matches(present, r"\d\d?[-+]?").all() and matches(present, ".*-").any()
    )


def units_of(parts: pd.DataFrame) -> list[str]:
    """The distinct units, commonest first, with "" for none. Zero needs no unit."""
    counted = parts.unit[~matches(parts.digits, "[0.,]+") | matches(parts.unit, ".+")]
    units: dict[str, str] = {}
    for unit in counted.value_counts().index:
        units.setdefault(unit_key(unit), unit)
    return list(units.values())


def unit_key(unit: str) -> str:
    """What is the same in "day" and "Days", but not in "m" and "ms"."""
    unit = unicodedata.normalize("NFKC", unit)
    return unit.casefold().rstrip(".").removesuffix("s") if len(unit) > 2 else unit


def is_symbol(unit: str) -> bool:
    """Whether the unit is a currency or percent, and no word that a label might end in."""
    return bool(matches(pa.array([unit]), _SYMBOL)[0])


def shown_mark(columns: Iterable[pd.Series]) -> tuple[str | None, dict[str, pd.Series]]:
    """The decimal mark that most cells show and, by their mark, cells that fit either."""
    votes: Counter[str] = Counter()
    undecided: dict[str, pd.Series] = {}
    for cells in columns:
        text = joined(cells)
        if b"." not in text and b"," not in text:
            continue
        marked = cells[matches(cells, ".*[.,].*")].str.strip()
        digits = split_numbers(marked).digits
        point, comma = (matches(digits, _DIGITS[mark]) for mark in DECIMAL_MARKS)
        votes.update({".": (point & ~comma).sum(), ",": (comma & ~point).sum()})
        for mark in DECIMAL_MARKS:
            if (either := point & comma & matches(digits, f".*[{mark}].*")).any():
                undecided.setdefault(mark, marked[either])
        if abs(votes["."] - votes[","]) > _DECISIVE:
            break
    return (votes.most_common(1)[0][0] if +votes else None), undecided


def plain_numbers(cells: pd.Series, mark: str = ".") -> np.ndarray | None:
    """The cells as floats, if each is null or has no grouping, unit or unusual sign."""
    values = pa.array(cells)
    if mark == ",":
        if b"." in joined(cells) and pc.any(pc.match_substring(values, ".")).as_py():
            return None
        values = _with_points(values)
    try:
        values[:50].cast(pa.float64())  # Arrow is slow to fail on a long column
        numbers = values.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return np.array(numbers) if pc.all(pc.is_finite(numbers), min_count=0).as_py() else None


def _with_points(values: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Commas as points. Swapping the bytes is many times as quick as `replace_substring`."""
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array(map(_with_points, values.chunks), values.type)
    *rest, text = values.buffers()
    swapped = pa.py_buffer(bytes(text or b"").translate(bytes.maketrans(b",", b".")))
    return pa.Array.from_buffers(values.type, len(values), [*rest, swapped], offset=values.offset)


def read_numbers(cells: pd.Series, mark: str) -> tuple[np.ndarray, str]:
    """The cells as floats, and the unit that they share, or "" for none."""
    if (numbers := plain_numbers(cells, mark)) is not None:
        return numbers, ""
    truth = matches(cells, "(?i:true|false)")
    if truth.any():
        cells = cells.mask(truth, cells[truth].str.lower().map(_TRUTH).astype(TEXT))
    parts = split_numbers(cells)
    wrong = cells.notna().to_numpy() & ~matches(parts.digits, _DIGITS[mark])
    if are_grades(cells):
        wrong = matches(cells, ".*-")
    if wrong.any():
        raise CellError(
            f"Column {cells.name!r} holds numbers (decimal mark {mark!r}), but has the text "
            f"{first_cell(cells, wrong)}. Correct the cell, or leave it empty if it is missing."
        )
    units = units_of(parts)
    if len(units) > 1:
        nonzero = ~matches(parts.digits, "[0.,]+")
        first, second = (
            first_cell(cells, parts.unit.eq(unit).fillna(False) & (nonzero | bool(unit)))
            for unit in units[:2]
        )
        raise CellError(
            f"Column {cells.name!r} mixes units: {first}, but {second}. Convert it to one unit."
        )
    digits = pc.replace_substring_regex(pa.array(parts.digits), _GROUPING[mark], "")
    numbers = np.array(_with_points(digits).cast(pa.float64()))
    signed = np.where(matches(parts.sign, r"-|\(\)"), -numbers, numbers)
    return signed, units[0] if units else ""


def with_points(cells: pd.Series, mark: str) -> pd.Series:
    """A column of numbers as text with decimal points and no grouping. Units stay."""
    values = pa.array(cells)
    if mark == "." and b"," not in joined(cells):
        return cells
    group = rf"(\d)(?:{_GROUPING[mark]}|\p{{Zs}})(\d)"
    values = pc.replace_substring_regex(values, group, r"\1\2")
    return as_cells(_with_points(values), cells)
