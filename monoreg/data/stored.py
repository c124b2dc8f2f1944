"""Rows that stay on disk until they are needed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Rows = TypeVar("Rows")
OtherRows = TypeVar("OtherRows")


@dataclass(frozen=True)
class StoredRows(Generic[Rows]):
    """A piece of a table that is too large for memory, such as one row group of a Parquet file.

    Attributes:
        count: Its number of rows, which is at least 1.
        read: Gives the rows that a slice picks from them.

    >>> piece = StoredRows(4, [5, 6, 7, 8].__getitem__)
    >>> piece.map(sum).read(slice(0, None, 2))
    12
    """

    count: int
    read: Callable[[slice], Rows]

    def map(self, function: Callable[[Rows], OtherRows]) -> "StoredRows[OtherRows]":
        """The same rows, with `function` applied to whatever is read."""
        return StoredRows(self.count, lambda which: function(self.read(which)))

    def whole(self) -> Rows:
        """All its rows."""
        return self.read(slice(None))
