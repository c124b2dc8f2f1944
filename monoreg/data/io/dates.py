"""Dates as files spell them, rewritten in ISO 8601."""

import re
import warnings
from contextlib import suppress
from datetime import date, time

import numpy as np
import pandas as pd

from monoreg.data.io.cells import TEXT, CellError, distinct, matches
from monoreg.data.io.options import DATE_ORDERS
from monoreg.schema.cells import first_cell
from monoreg.schema.column import Column

_FIRST_YEAR = 1940  # of the hundred that two digits usually stand for
_CLEAR_GAP = 25  # years without a date, around that year, which show that it is a fair cut
# The first letters of each month in English, German, French, Spanish, Italian, Portuguese, Dutch.
_MONTHS = (
    *("jan|ene|gen|jän", "feb|fév|fev", "mar|mär|mrz|maa|mrt", "apr|avr|abr", "may|mai|mag|mei"),
    *("jun|juin|giu", "jul|juil|lug", "aug|aoû|ago", "sep|set", "oct|okt|ott|out", "nov"),
    "dec|dez|déc|dic",
)
_NAME = rf"(?P<m>(?:{'|'.join(_MONTHS)})[^\W\d]{{0,7}})\.?"
_DAY, _YEAR = r"(?P<d>\d\d?)(?:st|nd|rd|th|er)?", r"(?P<y>\d{4}|\d\d)"
_SPELLINGS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<y>\d{4})[-/.年] ?(?P<m>\d\d?)[-/.月] ?(?P<d>\d\d?)[.日]?",
        r"(?P<y>(?:19|20)\d\d)(?P<m>\d\d)(?P<d>\d\d)",
        r"(?P<a>\d\d?)(?:[-/]|\. ?)(?P<b>\d\d?)(?:[-/]|\. ?)(?P<c>\d{4})",
        r"(?P<a>\d\d?)[-/](?P<b>\d\d?)[-/](?P<c>\d\d)",
        r"(?P<a>\d\d)\.(?P<b>\d\d)\.(?P<c>\d\d)",
        rf"{_DAY}[-/. ]*(?:of |de )?{_NAME}[-/, ]*(?:de )?{_YEAR}",
        rf"{_NAME}[-/ ]*{_DAY}[-/, ]+{_YEAR}",
        rf"(?P<y>\d{{4}})[-/ ]{_NAME}(?:[-/ ]{_DAY})?",
        rf"{_NAME}(?:[-/]|[ ,]*(?=\d{{4}})){_YEAR}",
        r"(?P<y>(?:19|20)\d\d)[-/M](?P<m>\d\d)",
        r"(?P<m>\d\d?)[-/](?P<y>(?:19|20)\d\d)",
        r"(?P<y>(?:19|20)\d\d)[-/ ]?Q(?P<quarter>[1-4])",
        r"Q(?P<quarter>[1-4])[-/ ]?(?P<y>(?:19|20)\d\d)",
        r"(?P<y>(?:19|20)\d\d)-?W(?P<week>\d\d)",
    )
]
_ZONE = "Z|UTC|MSK|[A-Z]{2,3}T"  # A name is dropped, as several zones may share it.
_CELL = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?(?P<date>.+?)"
    r"(?:(?:[T:]|,? +)(?P<hour>\d\d?)[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<second>\d\d)(?P<fraction>\.\d+)?)? ?"
    rf"(?P<half>[ap]m)? ?(?:{_ZONE})?(?P<offset>[+-]\d\d(?::?\d\d)?)?(?: \([\w ]+\))?)?",
    re.IGNORECASE,
)
_YEAR_AFTER_TIME = re.compile(rf"( \d\d:\d\d:\d\d(?: (?:{_ZONE}))?)( \d{{4}})$")  # as in C's ctime
_TIME_OF_DAY = r"[T:, ]+\d\d?:\d\d.*"
_ISO = r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?"


def share_of_dates(cells: pd.Series) -> float:
    """The share of the cells that are dates, in whichever order of day and month."""
    shaped = cells[matches(cells, r".{0,30}\d.{0,30}\d.{0,50}")]
    dates = sum(any(to_iso(cell, order) for order in DATE_ORDERS) for cell in shaped)
    return dates / max(1, len(cells))


def possible_orders(cells: pd.Series) -> list[str]:
    """The orders that fit the most cells. There are none if the order makes no difference."""
    cells = distinct(cells)
    numeric = cells[matches(cells, r"(\pL+\.?,? )?\d\d?[-/.] ?\d\d?[-/.] ?\d\d.*")]
    days = numeric.str.replace(_TIME_OF_DAY, "", regex=True).unique().tolist()
    # Nearly any 31/01/24 fits year_first too. But a table has fewer years than days of the month.
    fields = [re.findall(r"\d+", day) for day in days]
    year_last = len({each[0] for each in fields}) >= len({each[-1] for each in fields})
    orders = [order for order in DATE_ORDERS if not (year_last and order == "year_first")]
    for some in (days[:100], days):  # the first few mostly settle it
        read = {order: [to_iso(day, order) for day in some] for order in orders}
        fitting = {order: sum(map(bool, dates)) for order, dates in read.items()}
        best = [order for order in read if fitting[order] == max(fitting.values()) > 0]
        if len(best) == 1:
            break
    return [] if len(best) > 1 and all(read[order] == read[best[0]] for order in best) else best


def first_year_for(cells: pd.Series, order: str | None, trained: Column | None) -> int | None:
    """The first of the hundred years that two digits stand for. None if the cells leave it open."""
    if trained is not None:
        first, last = (1970 + days / 365.25 for days in (trained.low, trained.high))
        # Training's dates tell the century if they come within ten years of the usual cut.
        if last - first < 98 and not _FIRST_YEAR + 10 <= first <= last <= _FIRST_YEAR + 90:
            return round((first + last) / 2) - 50
    cells = distinct(cells)
    days = cells[~matches(cells, r".*\d{4}.*")].str.replace(_TIME_OF_DAY, "", regex=True).unique()
    dates = filter(None, (to_iso(day, order or "day_first") for day in days))
    years = np.unique([int(each[:4]) for each in dates])
    if len(years) < 2:
        return _FIRST_YEAR
    gap_at_cut = years[0] + 100 - years[-1]
    return _FIRST_YEAR if gap_at_cut >= min(_CLEAR_GAP, np.diff(years).max() + 2) else None


def read_dates(cells: pd.Series, order: str | None, first_year: int) -> pd.Series:
    """The cells in ISO 8601. Those that are in it already stay as they are."""
    codes, spelled = pd.factorize(cells)
    dates = np.array(spelled, dtype=object)
    iso = matches(pd.Series(spelled), _ISO)
    iso[iso] = pd.to_datetime(dates[iso], format="ISO8601", utc=True, errors="coerce").notna()
    other = ~iso
    if not other.any():
        return cells
    if matches(pd.Series(spelled), r"\d{5}(\.\d+)?").all():
        return _from_serial_numbers(cells)
    dates[other] = [to_iso(cell, order or "day_first", first_year) for cell in dates[other]]
    if pd.isna(dates).any():
        wrong = (codes >= 0) & pd.isna(dates)[codes]
        kind = f"dates, {order.replace('_', ' ')}" if order else "dates"
        raise CellError(
            f"Column {cells.name!r} holds {kind}, but has {first_cell(cells, wrong)}. Write it as "
            "a date such as 2024-01-31, or leave it empty if it is missing."
        )
    return pd.Series(
        pd.array(dates, TEXT).take(codes, allow_fill=True), cells.index, name=cells.name
    )


def _from_serial_numbers(cells: pd.Series) -> pd.Series:
    stamps = pd.to_datetime(cells.astype(float), unit="D", origin="1899-12-30").dt.round("s")
    warnings.warn(
        f"Column {cells.name!r} held dates in training, and has numbers now: they are read as a "
        f"spreadsheet counts days, so {cells.dropna().iloc[0]} is {stamps.dropna().iloc[0]}.",
        stacklevel=2,
    )
    return stamps.dt.strftime("%Y-%m-%dT%H:%M:%S")


def to_iso(cell: str, order: str, first_year: int = _FIRST_YEAR) -> str | None:
    """One date, with its time if it has one. None if it is no date."""
    whole = _CELL.fullmatch(_YEAR_AFTER_TIME.sub(r"\2\1", " ".join(cell.split())))
    found = whole and next(filter(None, (p.fullmatch(whole["date"]) for p in _SPELLINGS)), None)
    if not (whole and found):
        return None
    fields = found.groupdict()
    if "a" in fields:
        fields = dict(zip(DATE_ORDERS[order], found.groups(), strict=True))
    year = int(fields["y"])
    if len(fields["y"]) <= 2:
        year = first_year + (year - first_year) % 100
    with suppress(ValueError):
        return _first_day(year, fields).isoformat() + _time(whole)
    return None


def _first_day(year: int, fields: dict[str, str]) -> date:
    if "week" in fields:
        return date.fromisocalendar(year, int(fields["week"]), 1)
    if "quarter" in fields:
        return date(year, 3 * int(fields["quarter"]) - 2, 1)
    return date(year, _month(fields["m"]), int(fields.get("d") or 1))


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return next(i for i, names in enumerate(_MONTHS, 1) if re.match(names, text, re.IGNORECASE))


def _time(whole: re.Match[str]) -> str:
    if whole["hour"] is None:
        return ""
    hour = int(whole["hour"])
    if whole["half"]:
        hour = hour % 12 + 12 * (whole["half"].lower() == "pm")
    clock = time(hour, int(whole["minute"]), int(whole["second"] or 0))
    return f"T{clock}{whole['fraction'] or ''}{whole['offset'] or ''}"
