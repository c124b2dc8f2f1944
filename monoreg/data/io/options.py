"""What a user may say of a file that can be read in two ways."""

from collections.abc import Sequence
from dataclasses import dataclass

from monoreg.arguments import check_choice, check_integer
from monoreg.errors import InputError

DECIMAL_MARKS = (".", ",")
DATE_ORDERS = {"day_first": "dmy", "month_first": "mdy", "year_first": "ymd"}


@dataclass(frozen=True)
class FileOptions:
    """The keys that a message names where a file is ambiguous: see docs/guides/files.md.

    Attributes:
        prefix: What stands before these keys on the command line, for messages.
    """

    decimal: str | None = None
    dates: str | None = None
    first_year: int | None = None
    percent: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: Sequence[object] = ()
    skip_rows: Sequence[int] = ()
    keep_rows: Sequence[int] = ()
    prefix: str = ""

    def __post_init__(self) -> None:
        prefix = self.prefix
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise InputError(f"{prefix}decimal is {self.decimal!r}. Give a point or a comma.")
        if self.dates is not None:
            check_choice(f"{prefix}dates", self.dates, DATE_ORDERS)
        if self.first_year is not None:
            check_integer(f"{prefix}first_year", self.first_year, least=1000)
        if self.percent is not None:
            check_choice(f"{prefix}percent", self.percent, ("fraction", "points"))
        for key in ("skip_rows", "keep_rows"):
            for row in getattr(self, key):
                check_integer(f"A row of {prefix}{key}", row)
        try:
            "".encode(str(self.encoding or "utf-8"))
        except LookupError:
            raise InputError(
                f"Unknown {prefix}encoding {self.encoding!r}. Give a name such as cp1251."
            ) from None
