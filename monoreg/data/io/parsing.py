"""From the text of a file's cells to numbers, dates, truth values and levels."""

import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from monoreg.data.io.cells import INVISIBLE, MISSING, MISSING_TEXT, TEXT, without_missing
from monoreg.data.io.dates import first_year_for, possible_orders, read_dates, to_iso
from monoreg.data.io.formats.files import TableFile
from monoreg.data.io.numbers import is_symbol, plain_numbers, read_numbers, shown_mark, unit_key
from monoreg.errors import InputError
from monoreg.schema.cells import first_cell
from monoreg.schema.column import Column
from monoreg.schema.kinds import Kind
from monoreg.schema.levels import Spellings
from monoreg.schema.schema import FileConventions, Schema

_USUAL_MARK = {",": ".", ";": ","}  # by separator


class CellParser:
    """Parses the successive chunks of one file, and settles its decimal mark, units and dates.

    Numbers become floats, dates ISO 8601 text, and levels a categorical.

    Args:
        levels: For some text columns, all the levels. Each is data, even "NULL".
        trained: The schema of the model that the rows are for. It settles what is left open.

    Attributes:
        marks: The user's marks for a missing cell, now and in training.
        text_columns: The columns whose text has been read as levels.
    """

    def __init__(
        self, file: TableFile, levels: Mapping[str, Collection[str]], trained: Schema | None
    ) -> None:
        self.file, self.options, self.levels = file, file.options, levels
        self.trained = {column.name: column for column in trained or ()}
        self.conventions = (trained and trained.file) or FileConventions()
        self.marks = {*map(str, self.options.missing), *self.conventions.missing_marks}
        self.decimal = file.decimal
        self.units: dict[str, str] = {}
        self.date_orders: dict[str, str] = {}
        self.text_columns: set[str] = set()
        self._factors: dict[str, float] = {}
        self._marked_numbers = _numbers_among(self.marks)
        self._mark_spellings = self.marks.union(*map(_usual_spellings, self._marked_numbers))

    def present(self, cells: pd.Series) -> pd.Series:
        """The text of a column of numbers or dates, with null for each missing cell."""
        return without_missing(cells, MISSING | self._mark_spellings)

    def parse(self, chunk: pd.DataFrame, kinds: Mapping[str, Kind]) -> pd.DataFrame:
        """The chunk's columns `kinds`, each read as that kind."""
        as_text = {name: kind for name, kind in kinds.items() if chunk[name].dtype == TEXT}
        self._settle_decimal({name: chunk[name] for name in as_text if kinds[name] == "number"})
        dates = {name: self.present(chunk[name]) for name in as_text if kinds[name] == "date"}
        self._settle_date_orders(dates)
        parsed = {}
        for name, kind in kinds.items():
            if name not in as_text:
                parsed[name] = self.stored_values(chunk[name])
            elif kind == "number":
                parsed[name] = self._numbers(chunk[name])
            elif kind == "date":
                parsed[name] = self._dates(dates[name])
            elif kind == "duration":
                parsed[name] = self.present(chunk[name]).astype("string")
            elif kind == "boolean":
                parsed[name] = self.present(chunk[name]).str.lower().eq("true").astype("boolean")
            else:
                parsed[name] = self._levels(chunk[name])
        return pd.DataFrame(parsed, chunk.index)

    def stored_values(self, cells: pd.Series) -> pd.Series:
        """A Parquet column in pandas' own types, less the user's marks."""
        values = pa.array(cells)
        if pa.types.is_decimal(values.type):
            values = values.cast(pa.string()).cast(pa.float64())
        cells = values.to_pandas().set_axis(cells.index).rename(cells.name)
        if not self.marks:
            return cells
        if cells.dtype.kind == "f":
            return cells.mask(cells.isin(np.array(self._marked_numbers, cells.dtype)))
        return cells.mask(cells.astype(str).isin(self._mark_spellings))

    def _numbers(self, cells: pd.Series) -> pd.Series:
        name, mark, unit = str(cells.name), self.decimal or ".", ""
        if (numbers := plain_numbers(cells, mark)) is None:
            cells = self.present(cells)
            numbers, unit = read_numbers(cells, mark)
        if self._marked_numbers:
            numbers[np.isin(numbers, self._marked_numbers)] = np.nan
        if unit or (np.abs(numbers) > 0).any():  # zero needs no unit
            if name not in self.units and name in self.trained:
                self._factors[name] = self._factor(self.trained[name], cells, numbers, unit)
            if unit_key(earlier := self.units.setdefault(name, unit)) != unit_key(unit):
                raise _other_unit(cells, earlier, "further up", "Convert it to one unit.")
        if name in self._factors and self._factors[name] != 1:
            # Rounding undoes the error of the product, so that 0.1799 gives the code of "17.99%".
            numbers = (numbers * self._factors[name]).round(12)
        return pd.Series(numbers, cells.index, name=name)

    def _factor(self, trained: Column, cells: pd.Series, numbers: np.ndarray, unit: str) -> float:
        """What brings the numbers to the unit of training. Refuses if that is not certain."""
        trained_unit = trained.unit or ""
        if unit_key(unit) == unit_key(trained_unit):
            return 1.0
        if unit and trained_unit:
            raise _other_unit(cells, trained_unit, "in training", "Convert it to that unit.")
        typical = float(np.nanmedian(np.abs(numbers[numbers != 0]))) if numbers.any() else 0.0
        sizes = abs(trained.low), abs(trained.high)
        least, most = 0 if trained.low <= 0 <= trained.high else min(sizes), max(sizes)
        if "%" not in (unit, trained_unit):
            if unit and not is_symbol(unit) and not least <= typical <= most:
                raise _other_unit(cells, "", "in training", "Write it as it was then.")
            return 1.0
        # One of the two files has bare numbers, which a spreadsheet stores as fractions.
        factor = 0.01 if unit else 100.0
        if self.options.percent is not None:
            return factor if self.options.percent == "fraction" else 1.0
        if typical > 1 and least <= typical <= most and not least <= typical * factor <= most:
            return 1.0
        key = f"{self.options.prefix}percent"
        advice = f"If the bare 0.18 is 18%, add {key}=fraction. If 18 is, add {key}=points."
        raise _other_unit(cells, trained_unit, "in training", advice)

    def _dates(self, cells: pd.Series) -> pd.Series:
        name = str(cells.name)
        order = self.date_orders.get(name)
        first_year = self.options.first_year or first_year_for(cells, order, self.trained.get(name))
        if first_year is None:
            key = f"{self.options.prefix}first_year"
            raise InputError(
                f"Column {name!r} has {first_cell(cells, cells.notna())}, and its years could lie "
                f"in either century. Name the earliest year, as in {key}=1925."
            )
        return read_dates(cells, order, first_year).astype("string")

    def _levels(self, cells: pd.Series) -> pd.Series:
        self.text_columns.add(str(cells.name))
        known = self.levels.get(str(cells.name))
        # Parquet has nulls of its own. Elsewhere, "NA" may be a level unless all levels are known.
        marks = frozenset() if self.file.is_parquet else MISSING_TEXT if known is None else MISSING
        places, found = pd.factorize(cells)
        text = pd.Series(found).str.replace(f"^{INVISIBLE}+|{INVISIBLE}+$", "", regex=True)
        suspects = set(text.str.strip().tolist()) & (marks | self._mark_spellings)
        spellings = Spellings(known or ())
        missing = {"", *(mark for mark in suspects if spellings.find(mark) is None)}
        codes, levels = pd.factorize(without_missing(text, missing))
        values = pd.Categorical.from_codes(np.append(codes, -1)[places], levels.tolist())
        return pd.Series(values, cells.index, name=cells.name)

    def _settle_decimal(self, columns: dict[str, pd.Series]) -> None:
        """The mark that a cell shows, else that of training in such a file, else the usual one."""
        if self.decimal is not None:
            return
        self.decimal, undecided = shown_mark(cells.head(400) for cells in columns.values())
        if self.decimal is None:
            self.decimal, undecided = shown_mark(columns.values())
        if self.decimal is not None or not undecided:
            return
        for chunk in self.file.chunks():
            self.decimal, more = shown_mark(chunk[name] for name in columns)
            if self.decimal is not None:
                return
            undecided = more | undecided
        usual = "." if self.file.is_parquet else _USUAL_MARK.get(str(self.file.separator))
        if self.conventions.separator == self.file.separator and self.conventions.decimal:
            self.decimal = self.conventions.decimal
        elif "," in undecided and undecided[","].str.match(r"[-(]?(US)?[$£¥₹]").all():
            self.decimal = "."  # where these signs precede an amount, commas group its thousands
        elif set(undecided) == {usual} or (usual == "," and undecided["."].str.endswith("€").all()):
            self.decimal = usual
        else:
            cells = next(cells for mark, cells in undecided.items() if mark != usual)
            key = f"{self.options.prefix}decimal"
            raise InputError(
                f"Column {cells.name!r} has {first_cell(cells, cells.notna())}, which could be a "
                "fraction or thousands, and no other cell tells. Name the decimal mark: "
                f""""{key}='.'" or "{key}=','"."""
            )

    def _settle_date_orders(self, columns: dict[str, pd.Series]) -> None:
        """The order that a column's cells show, else that of the other columns, or of training."""
        unsettled = {name: cells for name, cells in columns.items() if name not in self.date_orders}
        orders = {name: possible_orders(cells) for name, cells in unsettled.items()}
        if self.options.dates is not None:
            self.date_orders |= {name: self.options.dates for name in orders if orders[name]}
            return
        if any(len(each) > 1 for each in orders.values()):
            for chunk in self.file.chunks():
                for name, seen in unsettled.items():
                    days = chunk[name].str.strip().str.replace(r"[ T].*:.*", "", regex=True)
                    unsettled[name] = pd.concat([seen, days]).drop_duplicates()
            orders = {name: possible_orders(cells) for name, cells in unsettled.items()}
        self.date_orders |= {name: each[0] for name, each in orders.items() if len(each) == 1}
        shown = set(self.date_orders.values())
        for name, possible in orders.items():
            trained = self.trained[name].date_order if name in self.trained else None
            if len(possible) > 1:
                choice = next(iter(shown)) if len(shown) == 1 else trained
                if choice is None or choice not in possible:
                    raise self._open_order(columns[name], possible)
                self.date_orders[name] = choice
            if possible and trained not in (None, self.date_orders[name]):
                warnings.warn(
                    f"The dates of column {name!r} are {self.date_orders[name]} in this file, but "
                    f"were {trained} in training.",
                    stacklevel=2,
                )

    def _open_order(self, cells: pd.Series, possible: list[str]) -> InputError:
        cells = cells.dropna()
        differ = [len({to_iso(cell, order) for order in possible}) > 1 for cell in cells[:1000]]
        keys = " or ".join(f"{self.options.prefix}dates={order}" for order in possible)
        return InputError(
            f"Column {cells.name!r} has {first_cell(cells, differ)}, and no cell tells which part "
            f"is the day. Add {keys}."
        )


def _numbers_among(marks: Collection[str]) -> list[float]:
    numbers = []
    for mark in marks:
        with suppress(ValueError):
            numbers.append(float(mark.replace(",", ".")))
    return numbers


def _usual_spellings(number: float) -> set[str]:
    """Such as "-999", "-999.0" and "-999,00", to find a mark among cells that have units."""
    with_points = {text for digits in range(4) if float(text := f"{number:.{digits}f}") == number}
    return with_points | {text.replace(".", ",") for text in with_points}


def _other_unit(cells: pd.Series, unit: str, where: str, advice: str) -> InputError:
    return InputError(
        f"Column {cells.name!r} has {first_cell(cells, cells.notna())}, but its unit {where} is "
        f"{repr(unit) if unit else 'not written'}. {advice}"
    )
