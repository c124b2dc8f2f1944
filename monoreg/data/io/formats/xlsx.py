"""What Calamine does not tell of a sheet in an .xlsx file, found in the sheet's XML."""

import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

_CELL = rb'<(?:\w+:)?c (?=[^>]*\br="([A-Z]+)(\d+)")([^>]*)(?<!/)>'
_FILLED_CELL = re.compile(_CELL + rb"(?!</)")
_FORMULA = re.compile(_CELL + rb"<f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v>([^<]*)</v>|<v ?/>)?</c>")
# Calamine stores a sheet's whole rectangle. If that is large, and ten times what the rows and
# columns in use make up, a stray cell has stretched it.
_LARGE_AREA, _STRETCH = 100_000, 10


class SheetXml:
    """One sheet of an .xlsx file. For a workbook of any other format it is empty."""

    def __init__(self, path: Path, name: str) -> None:
        self._xml, self._is_uncomputed = b"", False
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            with zipfile.ZipFile(path) as package:
                book = package.read("xl/workbook.xml")
                self._is_uncomputed = b'fullCalcOnLoad="1"' in book
                self._xml = package.read(
                    _part(name, book, package.read("xl/_rels/workbook.xml.rels"))
                )

    def stray_corner(self) -> str | None:
        """The address of the sheet's last corner, if a stray cell has put it far out."""
        cells = _FILLED_CELL.findall(self._xml)
        rows, columns = {cell[1] for cell in cells}, {cell[0] for cell in cells}
        last_row, letters = max(map(int, rows), default=0), max(columns, key=_number, default=b"")
        area = last_row * _number(letters)
        is_stretched = area > max(_LARGE_AREA, _STRETCH * len(rows) * len(columns))
        return f"{letters.decode()}{last_row}" if is_stretched else None

    def formulas_without_value(self) -> list[tuple[int, int]]:
        """The row and column number of each formula whose value is not stored."""
        found = []
        for letters, row, attributes, value in (
            _FORMULA.findall(self._xml) if b"<f" in self._xml else ()
        ):
            # A library that cannot compute stores nothing or 0. A formula of text may give "".
            if not (value or b't="str"' in attributes) or (self._is_uncomputed and value == b"0"):
                found.append((int(row), _number(letters)))
        return found


def _part(name: str, book: bytes, relationships: bytes) -> str:
    """The archive's member that holds the sheet."""
    sheet = next(
        each
        for each in ElementTree.fromstring(book).iterfind(".//{*}sheet")
        if each.get("name") == name
    )
    identifier = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
    targets = {
        each.get("Id"): each.attrib["Target"] for each in ElementTree.fromstring(relationships)
    }
    return "xl/" + targets[identifier].lstrip("/").removeprefix("xl/")


def _number(letters: bytes) -> int:
    """The number of a column such as "AB"."""
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
