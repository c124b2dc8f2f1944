"""Excel and OpenDocument workbooks as text cells."""

import re
import zipfile
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from pathlib import Path

import pandas as pd
from python_calamine import CalamineWorkbook, SheetTypeEnum

from monoreg.arguments import check_choice
from monoreg.data.io.cells import TEXT
from monoreg.data.io.header import HEADER_WITHIN, find_header
from monoreg.data.io.options import FileOptions
from monoreg.errors import InputError

# Calamine stores a sheet's whole rectangle. One this large and this empty has a stray cell.
_LARGE_AREA, _LEAST_FILLED = 500_000, 0.01
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>]*[^/>]?(?<!/)>(?!</)')
# A formula, with the value that follows it. One that gives text has t="str", and may give "".
_FORMULA = re.compile(
    rb'<c r="(\w+)"([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*)</v>|<v ?/>)?</c>'
)


class Workbook:
    """The sheet of a workbook that names the most of the `wanted` columns.

    Attributes:
        header: The names in its header row.
        rows: The rows under that, by row number. Each cell of a merged range has its value.
        decimal: The decimal mark of its text, if the user gave one or some number has decimals.
    """

    def __init__(
        self, path: Path, local: Path, wanted: Sequence[str], options: FileOptions
    ) -> None:
        self.path, self.decimal = path, options.decimal
        if zipfile.is_zipfile(local):
            self._check_package(local)
        book = CalamineWorkbook.from_path(local)
        sheet = book.get_sheet_by_name(self._choose_sheet(book, wanted, options))
        grid = sheet.to_python(skip_empty_area=False)
        place = find_header([list(map(str, row)) for row in grid[:HEADER_WITHIN]], wanted).place
        for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
            # A range that is one row high is a title or a note, and not a value for each column.
            if place < top < bottom and top < len(grid) and left < len(grid[top]):
                for row in grid[top : bottom + 1]:
                    row[left : right + 1] = [grid[top][left]] * len(row[left : right + 1])
        text = [list(map(self._as_text, row)) for row in grid[place:]]
        self.header = text[0] if text else []
        self.rows = pd.DataFrame(text[1:], range(place + 2, len(grid) + 1), dtype=TEXT)

    def _choose_sheet(
        self, book: CalamineWorkbook, wanted: Sequence[str], options: FileOptions
    ) -> str:
        names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        key = f"{options.prefix}sheet"
        if options.sheet is not None:
            return check_choice(key, str(options.sheet), names)
        if len(names) == 1:
            return names[0]
        merits = {}
        for name in names:
            top = book.get_sheet_by_name(name).to_python(skip_empty_area=False, nrows=HEADER_WITHIN)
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

    def _check_package(self, local: Path) -> None:
        """Refuse what Calamine would read as empty cells, or take all the memory for."""
        with zipfile.ZipFile(local) as package:
            parts = package.namelist()
            if "content.xml" in parts and re.search(
                rb'number-rows-spanned="(?!1")', package.read("content.xml")
            ):
                raise InputError(f"{self.path} has merged rows. Split them, or save it as .xlsx.")
            if "xl/workbook.xml" in parts:
                uncomputed = b'fullCalcOnLoad="1"' in package.read("xl/workbook.xml")
                for part in parts:
                    if re.fullmatch(r"xl/worksheets/[^/]+\.xml", part):
                        self._check_sheet(package.read(part), uncomputed)

    def _check_sheet(self, xml: bytes, uncomputed: bool) -> None:
        for address, attributes, value in _FORMULA.findall(xml) if b"<f" in xml else ():
            # Libraries that cannot compute store 0, and ask the spreadsheet to compute on opening.
            if (uncomputed and value == b"0") or not (value or b't="str"' in attributes):
                raise InputError(
                    f"Cell {address.decode()} of {self.path} is a formula with no stored value. "
                    "Open the workbook in a spreadsheet and save it, which computes the values."
                )
        if cells := _FILLED_CELL.findall(xml):
            letters = max({letters for letters, _ in cells}, key=_column_number)
            last_row = int(cells[-1][1])
            area = last_row * _column_number(letters)
            if area > _LARGE_AREA and len(cells) < _LEAST_FILLED * area:
                raise InputError(
                    f"{self.path} has a sheet of {len(cells):,} cells that reaches to row "
                    f"{last_row} and column {letters.decode()}. Delete the stray cells out there."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
