"""Finding a table's header among the first rows of a file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from monoreg.data.io.cells import INVISIBLE
from monoreg.errors import InputError, suggest
from monoreg.schema.schema import MAX_COLUMNS

HEADER_WITHIN = 100  # rows
MAX_FILE_COLUMNS = MAX_COLUMNS + 1  # the features and the target
_LETTER = re.compile(r"[^\W\d]")


class HeaderRow(NamedTuple):
    """A row's place, and its merit as a header: its count of wanted names, and then of words."""

    place: int
    merit: tuple[int, int]


def find_header(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> HeaderRow:
    """The first of the rows that have the greatest merit."""
    keys = set(map(_key, wanted))
    merits = [
        (len(keys.intersection(map(_key, row))), sum(bool(_LETTER.search(cell)) for cell in row))
        for row in rows
    ]
    best = max(merits, default=(0, 0))
    return HeaderRow(merits.index(best) if merits else 0, best)


def column_names(header: Sequence[str], wanted: Sequence[str], path: Path) -> list[str]:
    """The header's names, with the wanted ones spelled as they were asked for."""
    names = [name.strip() for name in header]
    if not any(names):
        raise InputError(f"{path} is empty. It needs a header and rows.")
    if (count := sum(map(bool, names))) > MAX_FILE_COLUMNS:
        raise InputError(
            f"{path} has {count:,} columns, and the limit is {MAX_FILE_COLUMNS:,}. Export fewer."
        )
    exact: dict[str, list[int]] = {}
    alike: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        exact.setdefault(name, []).append(place)
        if name not in wanted:
            alike.setdefault(_key(name), []).append(place)
    for name in wanted:
        if not (places := exact.get(name.strip()) or alike.get(_key(name))):
            advice = suggest(name, filter(None, names))
            if count == 1 and _key(name) in _key(cell := "".join(names)):
                advice = (
                    f"It is one cell, {cell[:60]!r}. Save the table with a cell for each column, "
                    "separated by commas or tabs, and no quotes around whole rows."
                )
            raise InputError(f"Column {name!r} is missing from the header of {path}. {advice}")
        for place in places:
            names[place] = name
    refuse_repeats([name for name in names if name in wanted], path)
    return names


def refuse_repeats(names: Sequence[str], path: Path) -> None:
    """Refuse a name that stands twice."""
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has the column {twice[0]!r} twice. Rename one.")


def _key(name: str) -> str:
    """What "loan_amount", "Loan Amount" and "LOANAMOUNT" share."""
    return re.sub(rf"[\s_-]|{INVISIBLE}", "", unicodedata.normalize("NFKC", name).casefold())
