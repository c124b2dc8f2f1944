"""How a text file writes numbers and missing values."""

from collections.abc import Collection, Iterable

import pandas as pd

from monoreg.encoding.cells import first_cell
from monoreg.errors import InputError

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "?"]
_TRUTH = {"true": "1", "false": "0"}
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPING = {".": f"[,{_SPACES}]", ",": f"[.{_SPACES}]"}
_NUMBER = {
    mark: rf"[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?"
    for mark, group in _GROUPING.items()
}


def without_missing(cells: pd.Series, keep: Collection[str] = ()) -> pd.Series:
    """The cells stripped, with blanks and words such as NA made missing, apart from `keep`."""
    text = cells.str.strip()
    return text.mask(text.str.lower().isin(_MISSING) & ~text.isin(list(keep)))


def numeric(cells: pd.Series) -> pd.Series:
    """Whether each cell is a number, with either decimal mark."""
    return _written_with(".", cells) | _written_with(",", cells)


class Notation:
    """One file's decimal mark: the given one, or else the one that its numbers show."""

    def __init__(self, separator: str | None, decimal: str | None = None) -> None:
        if decimal not in (None, *_NUMBER):
            raise InputError(f"decimal is {decimal!r}. Give a point or a comma.")
        self.usual = "," if separator == ";" else "."
        self.mark = decimal

    def numbers(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Text columns as floats. A cell that is neither a number nor missing is refused."""
        columns = {name: without_missing(cells) for name, cells in frame.items()}
        self.mark = self.mark or self._shown_by(columns.values())
        return pd.DataFrame(
            {name: self._floats(cells) for name, cells in columns.items()}, frame.index
        )

    def with_points(self, cells: pd.Series) -> pd.Series:
        """Text whose numbers are rewritten with a decimal point and no grouping."""
        mark = self.mark or self.usual
        marked = cells.str.contains(",", regex=False, na=False) if mark == "." else True
        plain = cells.str.strip().str.replace(_GROUPING[mark], "", regex=True).str.replace(",", ".")
        return cells.mask(marked & _written_with(mark, cells.str.strip()), plain)

    def _shown_by(self, columns: Iterable[pd.Series]) -> str | None:
        votes, open_cells = dict.fromkeys(_NUMBER, 0), []
        for cells in columns:
            marked = cells[cells.str.contains("[.,]", na=False).astype(bool)]
            point, comma = _written_with(".", marked), _written_with(",", marked)
            votes["."] += (point & ~comma).sum()
            votes[","] += (comma & ~point).sum()
            open_cells.append(marked[point & comma])
        if any(votes.values()):
            return max(votes, key=lambda mark: (votes[mark], mark == self.usual))
        for cells in open_cells:
            unusual = ~cells.str.contains(self.usual, regex=False).astype(bool)
            if unusual.any():
                raise InputError(
                    f"Column {cells.name!r} has {first_cell(cells, unusual)}, which could be a "
                    "fraction or thousands, and no other cell tells. Name the decimal mark: "
                    """"decimal='.'" or "decimal=','" (data.decimal when training)."""
                )
        return self.usual if any(map(len, open_cells)) else None

    def _floats(self, cells: pd.Series) -> pd.Series:
        mark = self.mark or "."
        if (wrong := cells.notna() & ~_written_with(mark, cells)).any():
            cells = cells.mask(wrong, cells[wrong].str.lower().map(_TRUTH).fillna(cells[wrong]))
            if (wrong := cells.notna() & ~_written_with(mark, cells)).any():
                raise InputError(
                    f"Column {cells.name!r} holds numbers (decimal mark {mark!r}), but has the "
                    f"text {first_cell(cells, wrong)}. Correct the cell, or leave it empty if it "
                    "is missing."
                )
        plain = cells.str.replace(rf"^\+|{_GROUPING[mark]}", "", regex=True).str.replace(",", ".")
        return plain.astype("double[pyarrow]").astype(float)


def _written_with(mark: str, cells: pd.Series) -> pd.Series:
    return cells.str.fullmatch(_NUMBER[mark], na=False).astype(bool)
