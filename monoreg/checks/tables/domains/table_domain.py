"""The domain of a table: what each column can hold, and some rows to start from."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from monoreg.ir.features import ColumnFact, Rows
from monoreg.schema.column import REAL, WHOLE, Column
from monoreg.schema.inference import infer_schema
from monoreg.schema.schema import Schema
from monoreg.spec.domain import Domain, Range
from monoreg.spec.layout import Feature

_DRAWN_ROWS = 256  # They stand in for the user's rows where there are none.


@dataclass(frozen=True, eq=False)
class TableDomain:
    """Rows are (rows, columns) arrays of codes, until `write` gives them the model's form.

    Attributes:
        labels: the columns' labels in a frame that the model takes. They need not be text.
        rows: the given rows, each moved into the domain if it lay outside. Or else drawn points.
        is_inside: for each given row, whether it lay in the domain. Empty if none were given.
        array: the dtype of the array that the model takes, or None if it takes a DataFrame.
        is_stated: whether the caller or the model set the domain, and not the rows.
    """

    schema: Schema
    labels: Sequence[Hashable]
    rows: np.ndarray
    is_inside: np.ndarray
    array: np.dtype | None = None
    is_stated: bool = False

    @classmethod
    def around(cls, frame: pd.DataFrame, array: np.dtype | None) -> "TableDomain":
        """The smallest domain that holds the rows. An infinity is moved to its column's end."""
        schema, codes = infer_schema(frame)
        return cls(schema, list(frame.columns), *_moved_inside(schema, codes), array)

    @classmethod
    def of_schema(cls, schema: Schema, codes: np.ndarray | None) -> "TableDomain":
        """The domain that a model states for itself, with the codes of some rows."""
        if codes is not None:
            return cls(schema, schema.names, *_moved_inside(schema, codes), is_stated=True)
        random = np.random.default_rng(0)
        rows = np.column_stack([uniform(column, _DRAWN_ROWS, random) for column in schema])
        return cls(schema, schema.names, rows, np.zeros(0, bool), is_stated=True)

    @classmethod
    def of_box(cls, box: Domain, data: Any) -> "TableDomain":
        """A caller's box, in which nothing is missing."""
        labels = list(box.names or range(len(box)))
        schema = Schema(tuple(_column_of(box, k, str(label)) for k, label in enumerate(labels)))
        array = np.dtype(float) if box.names is None else None
        domain = replace(cls.of_schema(schema, None), labels=labels, array=array)
        if data is None:
            return domain
        given = box.rows(data, "the data").detach().cpu()
        rows = box.round_integers(box.clip(given.to(torch.float64))).numpy()
        return replace(
            domain, rows=_moved_inside(schema, rows)[0], is_inside=box.contains(given).numpy()
        )

    @property
    def columns(self) -> tuple[Column, ...]:
        """What each column can hold."""
        return self.schema.columns

    @property
    def features(self) -> list[Feature]:
        """How constraints and verdicts name the columns: by name, or else by position."""
        names = [label for label in self.labels if isinstance(label, str)]
        return [*names] if len(names) == len(self.labels) else [*range(len(self.labels))]

    def write(self, rows: np.ndarray) -> Rows:
        """The rows as the model takes them."""
        if self.array is not None and self.array.kind in "biuf":
            return rows.astype(self.array)
        frame = self.schema.write(rows).set_axis(pd.Index(self.labels), axis=1)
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
        """Points whose cells are drawn one by one: from the rows, uniformly, or out of order."""
        points = np.empty((count, len(self.columns)))
        for position, column in enumerate(self.columns):
            seen, chance = random.choice(self.rows[:, position], count), random.random(count)
            points[:, position] = np.where(chance < 0.5, seen, uniform(column, count, random))
            if len(apart := apart_codes(column)):
                points[chance > 0.9, position] = random.choice(apart, (chance > 0.9).sum())
        return points

    def grid(self, position: int, size: int) -> np.ndarray:
        """About `size` ascending codes of one column: its ends, and quantiles of its values."""
        column = self.columns[position]
        values = column.discrete_codes
        if values is None:
            values = np.r_[column.low, self.rows[:, position], column.high]
            if not len(self.is_inside) or len(self.rows) < size:
                values = np.r_[values, column.nearest(np.linspace(column.low, column.high, size))]
            values = np.unique(values[column.in_order(values)])
        return values[np.unique(np.linspace(0, len(values) - 1, size).round().astype(int))]

    def within(self, ranges: Mapping[int, Range]) -> "TableDomain | None":
        """The part in which some columns lie in their (low, high), or None if there is none."""
        domain = self
        for position, (low, high) in ranges.items():
            if (column := self.columns[position].within(low, high)) is None:
                return None
            codes = np.fmin(np.fmax(self.rows[:, position], column.low), column.high)
            domain = domain.with_column(position, column, codes)
        return domain

    def with_column(
        self, position: int, column: Column, codes: np.ndarray | None = None
    ) -> "TableDomain":
        """The domain with one column described anew and, if they change, the rows' codes in it."""
        columns, rows = list(self.columns), self.rows
        columns[position] = column
        if codes is not None:
            rows = rows.copy()
            rows[:, position] = codes
        return replace(self, schema=replace(self.schema, columns=tuple(columns)), rows=rows)

    def with_values(self, position: int, further: Iterable[float] = ()) -> "TableDomain":
        """The domain in which a column holds only the codes in the rows, and some further ones."""
        column = self.columns[position]
        codes = np.r_[self.rows[:, position], list(further)]
        values = np.unique(codes[column.in_order(codes)]).tolist()
        if not values:
            return self
        listed = replace(column, values=tuple(values), low=values[0], high=values[-1])
        return self.with_column(position, listed)

    def as_stated_by_model(self, facts: Sequence[ColumnFact]) -> "TableDomain":
        """The domain with the orders, special codes and categories that the model states."""
        domain = self
        for fact in facts:
            if domain.columns[fact.position].has_levels:
                domain = domain._with_ranked_levels(fact)
            elif fact.special:
                domain = domain._with_special_codes(fact)
        known: dict[int, list[Any]] = {}
        for fact in facts:
            if fact.categories is not None and not self.is_stated:
                known.setdefault(fact.position, []).extend(fact.categories)
        for position, categories in known.items():
            if (column := domain.columns[position]).discrete_codes is None:
                domain = domain.with_values(position, _codes_in_range(column, categories))
        return domain

    def _with_ranked_levels(self, fact: ColumnFact) -> "TableDomain":
        old = self.columns[fact.position]
        new = old if fact.order is None else old.in_order_of(fact.order)
        special = [level for level in new.levels if level in fact.special]
        ranked = [level for level in new.levels if level not in fact.special]
        if special and ranked and not new.special:
            codes = tuple(float(len(ranked) + k) for k in range(len(special)))
            new = replace(new, levels=(*ranked, *special), high=len(ranked) - 1.0, special=codes)
        if new is old:
            return self
        recoded = np.array([*(new.levels.index(level) for level in old.levels), np.nan])
        places = np.nan_to_num(self.rows[:, fact.position], nan=-1).astype(int)
        return self.with_column(fact.position, new, recoded[places])

    def _with_special_codes(self, fact: ColumnFact) -> "TableDomain":
        old = self.columns[fact.position]
        special = {*old.special, *_codes_in_range(old, fact.special).tolist()}
        new = replace(old, special=tuple(sorted(special)))
        if self.is_stated or old.values is not None:
            in_order = np.concatenate(new.pieces())
        else:
            in_order = self.rows[:, fact.position]
        if not len(in_order := in_order[new.in_order(in_order)]):
            return self
        return self.with_column(
            fact.position, replace(new, low=in_order.min(), high=in_order.max())
        )


def apart_codes(column: Column) -> np.ndarray:
    """The codes that stand outside a column's order: special ones, and NaN if it may be missing."""
    return np.array([*column.special, np.nan] if column.missing else column.special, float)


def in_order_near(column: Column, codes: np.ndarray) -> np.ndarray:
    """The nearest codes that a column can hold, with a special one moved to its neighbour."""
    codes = column.nearest(codes)
    if column.special and (is_special := np.isin(codes, column.special)).any():
        first, _ = column.pieces()
        codes[is_special] = first[
            np.searchsorted(first, codes[is_special]).clip(max=len(first) - 1)
        ]
    return codes


def uniform(column: Column, count: int, random: np.random.Generator) -> np.ndarray:
    """Codes in a column's order. Listed ones all occur, if `count` allows."""
    if column.discrete_codes is not None:
        return np.resize(random.permutation(column.discrete_codes), count)
    share = random.random(count)
    codes = column.low * (1 - share) + column.high * share
    return in_order_near(column, codes.clip(column.low, column.high))


def _moved_inside(schema: Schema, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows with each cell moved into its column's range, and which rows needed no move."""
    rows, is_inside = codes.copy(), np.ones(len(codes), bool)
    for position, column in enumerate(schema):
        cells = rows[:, position]
        is_outside = column.in_order(cells) & ((cells < column.low) | (cells > column.high))
        cells[is_outside] = cells[is_outside].clip(column.low, column.high)
        if not column.missing:  # Such as a level that the model has not seen.
            cells[np.isnan(cells)] = column.low
        is_inside &= ~is_outside
    return rows, is_inside


def _column_of(box: Domain, position: int, name: str) -> Column:
    low, high = box.low[position].item(), box.high[position].item()
    if position in box.discrete:
        return Column(name, "number", low, high, values=tuple(box.discrete[position].tolist()))
    if position in box.integers and np.ceil(low) <= high:
        return Column(name, "number", np.ceil(low), np.floor(high), precision=WHOLE, dtype=WHOLE)
    return Column(name, "number", low, high, precision=REAL)


def _codes_in_range(column: Column, cells: Iterable[Any]) -> np.ndarray:
    """The codes of those cells that are numbers which the column can hold."""
    if column.kind != "number":
        return np.zeros(0)
    numbers = pd.to_numeric(pd.Series(list(cells), dtype=object), errors="coerce").to_numpy(float)
    if column.precision == WHOLE:
        numbers = numbers[numbers % 1 == 0]
    with np.errstate(over="ignore"):
        codes = column.nearest(numbers)
    return codes[(codes >= column.low) & (codes <= column.high)]
