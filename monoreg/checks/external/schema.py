"""The domain of a table: what each column can hold, and some rows to start from."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from monoreg.checks.external.columns import Column, read_column
from monoreg.spec.domain import Domain, Range


@dataclass(eq=False)
class Schema:
    """Rows are (rows, columns) arrays of codes, until `write` gives them the model's form.

    Attributes:
        names: the labels of the columns.
        rows: the given rows that lie in the domain, or else uniform points.
        array: the dtype of the array that the model takes, or None if it takes a DataFrame.
        from_rows: whether the rows set the domain, or the caller did.
        outside: how many of the given rows lie outside the domain.
    """

    names: list[Any]
    columns: list[Column]
    rows: np.ndarray
    array: np.dtype | None = None
    from_rows: bool = True
    outside: int = 0

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, array: np.dtype | None = None) -> "Schema":
        """The smallest domain that holds the rows. An infinity is moved to its column's end."""
        columns, codes = zip(*(read_column(cells) for _, cells in frame.items()), strict=True)
        rows = np.column_stack(codes)
        outside = int(np.isinf(rows).any(1).sum())
        rows = rows.clip([each.low for each in columns], [each.high for each in columns])
        return cls(list(frame.columns), list(columns), rows, array, outside=outside)

    @classmethod
    def from_domain(cls, domain: Domain, data: Any) -> "Schema":
        """A caller's box, in which nothing is missing."""
        levels = {position: each.numpy() for position, each in domain.discrete.items()}
        ends = enumerate(zip(domain.low.tolist(), domain.high.tolist(), strict=True))
        columns = [Column(low, high, levels=levels.get(position)) for position, (low, high) in ends]
        rows = domain.uniform(256, torch.Generator().manual_seed(0), like=domain.low)
        outside = 0
        if data is not None:
            given = domain.rows(data, "the data").detach().cpu()
            rows, outside = domain.clip(given.double()), int((~domain.contains(given)).sum())
        array = np.dtype(float) if domain.names is None else None
        names = list(domain.names or range(len(domain)))
        return cls(names, columns, rows.numpy(), array, from_rows=False, outside=outside)

    @property
    def features(self) -> list[Any]:
        """How constraints and verdicts name the columns: by name, or else by position."""
        named = all(isinstance(name, str) for name in self.names)
        return self.names if named else list(range(len(self.names)))

    def write(self, rows: np.ndarray) -> Any:
        """The rows as the model takes them."""
        if self.array is not None and self.array.kind in "biuf":
            return rows.astype(self.array)
        frame = pd.concat([c.write(rows[:, j]) for j, c in enumerate(self.columns)], axis=1)
        frame.columns = pd.Index(self.names)
        return frame if self.array is None else frame.to_numpy(self.array)

    def separate(self, rows: np.ndarray) -> list[Any]:
        """Each row as a Series, or as an array for a model that takes arrays."""
        written = self.write(rows)
        if self.array is not None:
            return list(written)
        frame = written.astype(object) if written.dtypes.astype(str).nunique() > 1 else written
        return [frame.iloc[k] for k in range(len(frame))]

    def sample(self, count: int, random: np.random.Generator) -> np.ndarray:
        """At most `count` of the rows."""
        return self.rows[random.choice(len(self.rows), min(count, len(self.rows)), replace=False)]

    def scattered(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Points whose cells are drawn one by one: from the rows, uniformly, or missing."""
        points = np.empty((count, len(self.columns)))
        for position, column in enumerate(self.columns):
            seen, kind = random.choice(self.rows[:, position], count), random.random(count)
            codes = np.where(kind < 0.5, seen, self.uniform(position, count, random))
            points[:, position] = np.where(column.missing & (kind > 0.9), np.nan, codes)
        return points

    def uniform(self, position: int, count: int, random: np.random.Generator) -> np.ndarray:
        """Codes of one column, none of them missing."""
        column, share = self.columns[position], random.random(count)
        if column.levels is not None:
            return np.resize(random.permutation(column.levels), count)
        codes = column.low * (1 - share) + column.high * share
        return column.held(codes.clip(column.low, column.high))

    def grid(self, position: int, size: int) -> np.ndarray:
        """About `size` ascending codes of one column: its ends, and quantiles of its values."""
        column = self.columns[position]
        values = np.unique(self.rows[:, position]) if column.levels is None else column.levels
        values = values[~np.isnan(values)]
        if column.levels is None:
            values = np.unique(np.r_[column.low, values, column.high])
        return values[np.unique(np.linspace(0, len(values) - 1, size).round().astype(int))]

    def restrict(self, position: int) -> bool:
        """Keeps a column to the values that it has in the rows. False if they are not known."""
        column, codes = self.columns[position], self.rows[:, position]
        seen = np.unique(codes[~np.isnan(codes)])
        if self.from_rows and len(seen):
            self.columns[position] = replace(column, levels=seen, low=seen[0], high=seen[-1])
        return self.columns[position].levels is not None

    def within(self, ranges: Mapping[int, Range]) -> "Schema | None":
        """The part in which some columns lie in their (low, high), or None if there is none."""
        columns, rows = list(self.columns), self.rows.copy()
        for position, (low, high) in ranges.items():
            low, high = -np.inf if low is None else low, np.inf if high is None else high
            first, last = columns[position].pieces([low, np.nextafter(high, np.inf)])
            if not (kept := (first >= low) & (last <= high)).any():
                return None
            levels = None if columns[position].levels is None else first[kept]
            ends = {"low": first[kept][0], "high": last[kept][-1]}
            columns[position] = replace(columns[position], missing=False, levels=levels, **ends)
            rows[:, position] = np.fmin(np.fmax(rows[:, position], ends["low"]), ends["high"])
        return replace(self, columns=columns, rows=rows)

    def order(self, position: int, labels: list[Any]) -> None:
        """Gives an order to a column of text that has none, if `labels` has all of its levels."""
        column = self.columns[position]
        if column.ordered or column.labels is None or not set(column.labels) <= set(labels):
            return
        cells = column.write(self.rows[:, position])
        present = set(column.labels)
        ranked = [label for label in labels if label in present]
        codes = pd.Index(ranked, dtype=object).get_indexer(cells.astype(object))
        self.rows[:, position] = np.where(codes < 0, np.nan, codes)
        levels = np.arange(len(ranked), dtype=float)
        ends: dict[str, Any] = {"low": 0, "high": len(ranked) - 1, "levels": levels}
        self.columns[position] = replace(
            column, labels=np.array(ranked, object), ordered=True, **ends
        )
