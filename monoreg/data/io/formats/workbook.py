"""Excel and OpenDocument workbooks as text cells."""

import re
import zipfile
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from pathlib import Path

import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum

from monoreg.arguments import check_choice
from monoreg.data.io.cells import TEXT
from monoreg.data.io.formats.header import HEADER_WITHIN, find_header
from monoreg.data.io.formats.xlsx import SheetXml
from monoreg.data.io.options import FileOptions
from monoreg.errors import InputError


class Workbook:
    """The sheet of a workbook that names the most of the `wanted` columns.

    Attributes:
        header: The names in its header row.
        rows: The rows under that, by row number. Each cell of a merged range has its value.
        uncomputed: The row and column number of each formula that has no stored value.
        decimal: The decimal mark of its text, if the user gave one or some number has decimals.
    """

    def __init__(
        self, path: Path, local: Path, wanted: Sequence[str], options: FileOptions
    ) -> None:
        self.path, self._local, self.decimal = path, local, options.decimal
        self._book = CalamineWorkbook.from_path(local)
        if local.suffix.lower() == ".ods" and _has_merged_rows(local):  # Calamine cannot list them
            raise InputError(f"{path} has merged rows. Split them, or save it as .xlsx.")
        name = self._choose_sheet(wanted, options)
        sheet = self._open(name)
        self.uncomputed = SheetXml(local, name).formulas_without_value()
        grid = sheet.to_python(skip_empty_area=False)
        place = find_header([list(map(str, row)) for row in grid[:HEADER_WITHIN]], wanted).place
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
            # A range that is one row high is a title or a note, and not a value for each column.
            if place < top < bottom and top < len(grid) and left < len(grid[top]):
                for row in grid[top : bottom + 1]:
                    row[left : right + 1] = [grid[top][left]] * len(row[left : right + 1])
        self.uncomputed = [cell for cell in self.uncomputed if cell[0] > place + 1]
        text = [list(map(self._as_text, row)) for row in grid[place:]]
        self.header = text[0] if text else []
        self.rows = pd.DataFrame(text[1:], range(place + 2, len(grid) + 1), dtype=TEXT)

    def _choose_sheet(self, wanted: Sequence[str], options: FileOptions) -> str:
        sheets = self._book.sheets_metadata
        names = [sheet.name for sheet in sheets if sheet.typ == SheetTypeEnum.WorkSheet]
        key = f"{options.prefix}sheet"
        if options.sheet is not None:
            return check_choice(key, str(options.sheet), names)
        if len(names) == 1:
            return names[0]
        merits = {}
        for name in names:
            top = self._open(name).to_python(skip_empty_area=False, nrows=HEADER_WITHIN)
            merits[name] = find_header([list(map(str, row)) for row in top], wanted).merit
        best = max(names, key=merits.__getitem__)
        if wanted:
            alike = [name for name in names if merits[name][0] == len(set(wanted))]
        else:
            alike = [name for name in names if merits[name] == merits[best]]
        if len(alike) > 1:
            raise InputError(
                f"The sheets {alike[0]!r} and {alike[1]!r} of {self.path} both have these columns. "
                f"""Name one: "{key}='{alike[0]}'"."""
            )
        return best

    def _as_text(self, cell: object) -> str:
        if isinstance(cell, float):
            if cell.is_integer():
                return str(int(cell))
            self.decimal = self.decimal or "."
            return str(cell).replace(".", self.decimal)
        if isinstance(cell, datetime) and cell.time() == time():
            return cell.date().isoformat()
        return str(pd.Timedelta(cell) if isinstance(cell, timedelta) else cell)

    def _open(self, name: str) -> CalamineSheet:
        if corner := SheetXml(self._local, name).stray_corner():
            raise InputError(
                f"The sheet {name!r} of {self.path} is mostly empty, but reaches to {corner}. "
                "Delete the stray cells out there."
            )
        return self._book.get_sheet_by_name(name)


def _has_merged_rows(ods: Path) -> bool:
    with zipfile.ZipFile(ods) as package:
        return bool(re.search(rb'number-rows-spanned="(?!1")', package.read("content.xml")))
