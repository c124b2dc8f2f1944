"""Rows that are not data: empty ones, notes, units, repeated headers and totals."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from monoreg.data.io.cells import MISSING, TEXT, joined, matches, stripped
from monoreg.errors import InputError

_FIGURE = r"\s*([A-Z]{3}|[A-Z]{0,2}\p{Sc})?[^\pL\pN]{0,3}\pN.*"  # begins as a number or a date
_SUMS = "totals?|totaal|totale|sum|summe|somme|suma|gesamt(summe|ergebnis)?|итого|合計|合计"
_SUM = rf"(?i)\W*((grand |sub-? ?)?({_SUMS})( (for|of|général|general)\b.*)?|.* total)\W*"
_SUMMARY = rf"{_SUM}|(?i)\W*(average|avg|mean|median|count|min|max|all|overall)\W*"
_RULE = r"\s*(:?[-=_*]{3,}:?|[-=]*\+[-=+]+)\s*"
_MISSING = pa.array(MISSING)
_LAST_ROWS = 5
_NAMED = 10  # rows left out that get a warning each


class RowFilter:
    """Takes the successive chunks of one file, and warns of each row that it leaves out.

    Args:
        levels: Text that is known to be data, although it may read "Total".
    """

    def __init__(self, path: Path, levels: Collection[str] = ()) -> None:
        self.path, self.levels = path, set(levels)
        self.left_out = 0
        self._at_top = True
        self._labelled = pd.Index([])
        # For each number column, over the rows so far: sum, count, nonzero count, largest size.
        self._above: np.ndarray | None = None

    def without_notes(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """The chunk less the rows that their text shows to be no data."""
        columns = [cells for _, cells in chunk.items()]
        filled = np.array([_filled(cells) for cells in columns]).T
        if not filled.any(axis=1).all():
            chunk, filled = chunk[filled.any(axis=1)], filled[filled.any(axis=1)]
            columns = [cells for _, cells in chunk.items()]
        if chunk.empty:
            return chunk
        named = np.array([bool(name) for name in chunk.columns])
        short = columns[np.flatnonzero(named)[-1]].isna().to_numpy()
        figures = _hold_figures(columns)
        kinds = {
            "a note": _notes(columns, filled, figures, short),
            "the header again": _headers(chunk.loc[:, named]),
            "a ruled line": _ruled_lines(chunk, filled),
            "a total": self._labelled_totals(columns, filled, figures),
            "a footer": _footers(columns, filled, figures),
        }
        drop = np.logical_or.reduce(list(kinds.values()))
        if self._at_top and not drop.all():
            first = int(drop.argmin())
            units = _is_units(chunk.iloc[first].fillna("").str.strip(), figures)
            kinds["a row of units"] = (np.arange(len(chunk)) == first) & units
            drop |= kinds["a row of units"]
        if (cut := short & ~drop).any():
            row = chunk[cut].iloc[0]
            raise InputError(
                f"Row {row.name} of {self.path} has {row.count()} cells, but the header has "
                f"{len(row)}. Complete the row, or delete it."
            )
        for place in np.flatnonzero(drop).tolist():
            self._warn(chunk, place, next(kind for kind, rows in kinds.items() if rows[place]))
        self._at_top &= bool(drop.all())
        return chunk[~drop] if drop.any() else chunk

    def totals(self, chunk: pd.DataFrame, numbers: Mapping[str, pd.Series]) -> np.ndarray:
        """Which rows hold the sums of other rows. `numbers` are the chunk's number columns."""
        drop = np.zeros(len(chunk), dtype=bool)
        if not numbers:
            return drop
        values = np.array(list(numbers.values())).T
        labelled = chunk.index.isin(self._labelled)
        edge = max(0, len(values) - _LAST_ROWS)
        first_chunk = self._above is None
        above = np.zeros((4, values.shape[1])) if self._above is None else self._above
        start, section = 0, above
        for place in sorted({*np.flatnonzero(labelled), *range(edge, len(values))}):
            stretch = _summary(values[start:place])
            above, section = _merged(above, stretch), _merged(section, stretch)
            sums = (above, section) if labelled[place] else (above,)
            drop[place] = any(_adds_up(values[place], each, labelled[place]) for each in sums)
            start = place + drop[place]
            section = np.zeros_like(above) if drop[place] else section
        self._above = _merged(above, _summary(values[start:]))
        if first_chunk and edge:  # a total may also head its rows
            rest = self._above.copy()
            rest[:3] -= _summary(values[:1])[:3]
            rest[3] = 0
            drop[0] |= _adds_up(values[0], rest, labelled[0])
        for place in np.flatnonzero(drop).tolist():
            self._warn(chunk, place, "a total")
        return drop

    def _labelled_totals(
        self, columns: list[pd.Series], filled: np.ndarray, figures: np.ndarray
    ) -> np.ndarray:
        """Rows with a label such as "Total" where it can be no level."""
        found, labelled = np.zeros((2, len(filled)), dtype=bool)
        last = np.arange(len(filled)) >= len(filled) - _LAST_ROWS
        first_filled = filled.argmax(axis=1)
        for place, cells in enumerate(columns):
            if figures[place] and not ((first_filled == place).any() and _holds_words(cells)):
                continue
            distinct = pc.unique(pa.array(cells))
            labels = distinct.filter(matches(distinct, _SUMMARY))
            if not (labels := set(labels.to_pylist()) - self.levels):
                continue
            rows = cells.isin(list(labels)).to_numpy(bool)
            labelled |= rows
            alone = rows & ~cells.duplicated(keep=False).to_numpy()
            found |= alone & (figures[place] | (last & matches(cells, _SUM)))
            others = ~figures & filled[~rows].all(axis=0) & (np.arange(len(columns)) != place)
            if others.any() and rows.mean() <= 0.5:
                found |= rows & ~filled[:, others].any(axis=1)
        self._labelled = columns[0].index[labelled]
        return found

    def _warn(self, chunk: pd.DataFrame, place: int, kind: str) -> None:
        self.left_out += 1
        if self.left_out <= _NAMED:
            cells = [str(cell).strip() for cell in chunk.iloc[place].dropna()]
            shown = ", ".join(filter(None, cells))[:60]
            more = " Further such rows are not named." if self.left_out == _NAMED else ""
            warnings.warn(
                f"Row {chunk.index[place]} of {self.path} is {kind} ({shown}), and is left "
                f"out.{more}",
                stacklevel=2,
            )


def _filled(cells: pd.Series) -> np.ndarray:
    return np.array(pc.binary_length(stripped(cells)).fill_null(0)) > 0


def _holds_words(cells: pd.Series) -> bool:
    return bool(joined(cells).translate(None, b"0123456789.,+-/: "))


def _hold_figures(columns: list[pd.Series]) -> np.ndarray:
    """Which columns begin with mostly numbers or dates. One search, as patterns compile slowly."""
    tops = [pa.table([pa.array(cells)[:200]], [""])[0] for cells in columns]
    top = pc.utf8_trim_whitespace(pa.concat_arrays([each.combine_chunks() for each in tops]))
    present = np.array(pc.and_not(pc.is_valid(top), pc.is_in(top, _MISSING)))
    counts = np.array([present & matches(top, _FIGURE), present]).reshape(2, len(columns), -1)
    figures, cells = counts.sum(axis=2)
    return 2 * figures > cells


def _notes(
    columns: list[pd.Series], filled: np.ndarray, figures: np.ndarray, short: np.ndarray
) -> np.ndarray:
    """Rows with one cell of words, such as "Source: CRM" or "(300 rows)"."""
    found = np.zeros(len(filled), dtype=bool)
    lone = (filled.sum(axis=1) == 1) & (short | (filled.any(axis=0).sum() > 2))
    for place in np.flatnonzero(filled[lone].any(axis=0)):
        rows = lone & filled[:, place]
        cells, others = columns[place][rows].str.strip(), columns[place][~lone].str.strip()
        sentence = matches(cells, r"(?s).*\pL.* .*|.* .*\pL.*")
        marked = matches(cells, "(?s)(#|//|```|\x1a).*") & ~cells.isin(MISSING).to_numpy(bool)
        unusual = len(others) > 0 and matches(others[:200], r".*\S \S.*").mean() < 0.1
        found[rows] = marked | (sentence & (short[rows] | unusual))
    # A comment may hold the separator.
    found[short] |= matches(columns[0][short], r"(?s)#\D.*")
    return found


def _headers(chunk: pd.DataFrame) -> np.ndarray:
    found = np.full(
        len(chunk), _holds_words(chunk.iloc[:, 0]) or not any(map(str.isalpha, chunk.columns[0]))
    )
    for name, cells in chunk.items():
        names = pc.utf8_lower(pc.utf8_trim(pa.array(cells[found]), " \ufeff"))
        found[found] = np.array(pc.equal(names, str(name).lower()).fill_null(False))
        if not found.any():
            break
    return found


def _ruled_lines(chunk: pd.DataFrame, filled: np.ndarray) -> np.ndarray:
    first = int(filled.any(axis=0).argmax())  # A Markdown table begins with an empty column.
    text = joined(chunk.iloc[:, first])
    if not any(stroke in text for stroke in (b"--", b"==", b"__", b"**")):
        return np.zeros(len(chunk), dtype=bool)
    found = matches(chunk.iloc[:, first], _RULE)
    for place in range(first + 1, chunk.shape[1] if found.any() else 0):
        found &= matches(chunk.iloc[:, place], r"\s*[-=_*+:]+\s*") | ~filled[:, place]
    return found


def _footers(columns: list[pd.Series], filled: np.ndarray, figures: np.ndarray) -> np.ndarray:
    """Rows of only the first two cells, such as "Exported by, Ann", with words for a figure."""
    found = np.zeros(len(filled), dtype=bool)
    if len(columns) > 3 and (pairs := filled[:, :2].all(axis=1) & (filled.sum(axis=1) == 2)).any():
        for place in np.flatnonzero(figures[:2]):
            cells = columns[place][pairs].str.strip()
            found[pairs] |= ~matches(cells, _FIGURE) & ~cells.isin(MISSING).to_numpy(bool)
    return found


def _is_units(row: pd.Series, figures: np.ndarray) -> bool:
    """Whether the first row has words, and no figure, above the columns of figures."""
    over_figures, rest = row[figures].astype(TEXT), row[~figures]
    words = ~over_figures.isin(MISSING - {"-"}).to_numpy(bool)
    if matches(over_figures, _FIGURE).any() or not words.any():
        return False
    return bool(rest.isin(["", "-"]).all() or (words & ~matches(over_figures, "-")).sum() > 1)


def _summary(values: np.ndarray) -> np.ndarray:
    missing = np.isnan(values)
    known = np.where(missing, 0, values) if missing.any() else values
    largest = np.maximum(known.max(axis=0, initial=0), -known.min(axis=0, initial=0))
    counts = [[np.count_nonzero(each) for each in flags.T] for flags in (~missing, known != 0)]
    return np.array([known.sum(axis=0), *counts, largest])


def _merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vstack([first[:3] + second[:3], np.maximum(first[3], second[3])])


def _adds_up(row: np.ndarray, others: np.ndarray, labelled: bool) -> bool:
    """Whether half the row's numbers are sums or means of the others, too many for chance."""
    sums, counts, nonzero, largest = others
    stated = np.nan_to_num(row) != 0
    is_sum = stated & np.isclose(row, sums, rtol=1e-3, atol=0) & (np.abs(row) > largest)
    is_mean = stated & np.isclose(row, sums / np.maximum(counts, 1), rtol=5e-3, atol=0)
    if 2 * (is_sum | is_mean).sum() < max(1, stated.sum()):
        return False
    if labelled:
        return bool(is_sum.sum() >= min(2, stated.sum()) or (is_sum & (nonzero >= 10)).any())
    return bool((is_sum & (nonzero >= 10)).any() or (is_sum & (nonzero >= 3)).sum() > 1)
