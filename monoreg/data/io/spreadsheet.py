"""Writing CSV that a spreadsheet opens without running any of it."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa

from monoreg.atomic import replacing
from monoreg.data.io.cells import TEXT, matches

_FORMULA = r"(?s)(\s*[=+\-@]|[\t\r]).*"
# A signed number or a dash runs nothing.
_NUMBER = r"\s*(-+|[+-]?\p{Sc}?[.,]?\d([\d.,']|\p{Zs}\d{3})*([eE][+-]?\d+)? ?[%\p{Sc}]?)\s*"


def write_csv(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    """Write UTF-8 with commas and the header first, all or nothing. Returns the number of rows.

    Text that a spreadsheet would take for a formula gets an apostrophe in front. Numbers never do.
    """
    rows = 0
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for place, chunk in enumerate(chunks):
            header = _defused(pd.Series(chunk.columns, dtype=object)).tolist()
            safe = pd.concat([_defused(column) for _, column in chunk.items()], axis=1)
            # With CRLF as the line end, a lone CR or LF inside a cell is quoted too.
            safe.to_csv(file, header=place == 0 and header, index=False, lineterminator="\r\n")
            rows += len(chunk)
    return rows


def _defused(cells: pd.Series) -> pd.Series:
    if cells.dtype == pd.ArrowDtype(pa.float32()):  # pandas would write the digits of a float64
        return cells.astype(TEXT)
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells if cells.dtype == TEXT else cells.astype(object).map(str, "ignore").astype(TEXT)
    risky = matches(text, _FORMULA)
    return text.mask(risky & ~matches(text, _NUMBER), "'" + text) if risky.any() else text
