"""Writing CSV that a spreadsheet opens without running any of it."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from monoreg.atomic import replacing

_FORMULA = r"\s*[=+\-@]|[\t\r]"
_NUMBER = r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?%?\s*"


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
    if pd.api.types.is_numeric_dtype(cells):
        return cells
    text = cells.astype("string")
    risky = text.str.match(_FORMULA, na=False).astype(bool)
    if not risky.any():
        return text
    return text.mask(risky & ~text.str.fullmatch(_NUMBER, na=False).astype(bool), "'" + text)
