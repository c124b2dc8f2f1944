"""Finds which columns a user's own step leaves alone, and which columns its other outputs read.

The step is run on a stand-in for a table, which holds no values. It can pick, add and drop columns
and compute on them row by row, but any attempt to look at a value ends the trace. So what the
trace finds holds for all rows, and not only for those of a sample.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from monoreg.ir.features import DescribedFeature, Features, Rows, opaque

_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor"
_OPERATORS = "lt le gt ge eq ne neg pos abs invert round"
# Methods of a Series, of an array, or of `.str` and `.dt`, that treat each row by itself.
_ROW_WISE_METHODS = (
    "abs add astype between clip div eq fillna ge gt isin isna isnull le lt map mask mul ne notna "
    "notnull pow replace round sub where contains endswith len lower slice startswith strip upper"
)
_ROW_WISE_ATTRIBUTES = "str dt year quarter month day days dayofweek weekday hour"


class _Untraceable(BaseException):
    """No `Exception`, so that a step cannot catch it and go on by another path."""


def trace_columns(
    step: Callable[[Rows], Rows], given: Features, name: str
) -> list[DescribedFeature]:
    """The outputs of a step, each an input as it was or else opaque. Empty if the trace fails."""
    example = given.example
    if not isinstance(example, pd.DataFrame | np.ndarray) or example.ndim != 2:
        return []
    is_frame = isinstance(example, pd.DataFrame)
    labels = getattr(example, "columns", range(len(given)))
    columns = {label: _Cells({k}, is_frame, k) for k, label in enumerate(labels)}
    try:
        result = step(_Table(columns, is_frame))
    except (_Untraceable, Exception):
        return []
    if type(result) is not _Table:
        return []
    return [
        opaque([given[k] for k in cells._reads], name)
        if cells._copy_of is None
        else given[cells._copy_of]
        for cells in result._columns.values()
    ]


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise _Untraceable


class _StandIn:
    """What a column and a table have in common: row-wise arithmetic, and no values to look at."""

    _is_pandas: bool
    __array__ = __bool__ = __len__ = __iter__ = __repr__ = __contains__ = _refuse
    __array_priority__ = __pandas_priority__ = 10_000  # Above those of arrays and frames.

    def _computed(self, *operands: Any) -> _StandIn:
        """The result of a row-wise function of this and some operands."""
        raise NotImplementedError

    def _method(self, *args: Any, **kwargs: Any) -> _StandIn:
        if {"inplace", "out", "method", "limit", "axis"} & set(kwargs):
            _refuse()
        return self._computed(*args, *kwargs.values())

    def _in_place(self, operand: Any) -> _StandIn:
        for cells in _cells_in(self):
            cells._overwrite(operand)
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature or ufunc.nout != 1 or kwargs:
            _refuse()
        return self._computed(*inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.where, np.clip, np.round, np.nan_to_num) and not kwargs:
            computed = self._computed(*args)
            computed._is_pandas = computed._is_pandas and function in (np.clip, np.round)
            return computed
        are_tables = function in (np.hstack, np.concatenate) and all(
            type(a) is _Table for a in args[0]
        )
        side_by_side = function is np.hstack or kwargs == {"axis": 1}
        if not (function is np.column_stack or (are_tables and side_by_side)):
            _refuse()
        if not all(isinstance(each, _StandIn) for each in args[0]):
            _refuse()
        joined = [cells._copy() for each in args[0] for cells in _cells_in(each)]
        return _Table(dict(enumerate(joined)), is_pandas=False)


for _name in _ARITHMETIC.split():
    setattr(_StandIn, f"__{_name}__", _StandIn._method)
    setattr(_StandIn, f"__r{_name}__", _StandIn._method)
    setattr(_StandIn, f"__i{_name}__", _StandIn._in_place)
for _name in _OPERATORS.split():
    setattr(_StandIn, f"__{_name}__", _StandIn._method)


class _Cells(_StandIn):
    """One column, computed from the inputs that it `_reads`, or a plain copy of one of them."""

    def __init__(self, reads: set[int], is_pandas: bool, copy_of: int | None = None) -> None:
        self._reads, self._is_pandas, self._copy_of = reads, is_pandas, copy_of

    def _computed(self, *operands: Any) -> _Cells:
        if any(type(each) is _Table for each in operands):
            _refuse()
        return _Cells(self._reads | _read_by(operands), self._is_pandas)

    def _copy(self) -> _Cells:
        return _Cells(self._reads, self._is_pandas, self._copy_of)

    def _overwrite(self, operand: Any) -> None:
        """Changes the column itself, and so every table that holds it."""
        self._reads, self._copy_of = self._reads | _read_by([operand]), None

    def __getattr__(self, name: str) -> Any:
        if name in _ROW_WISE_METHODS.split():
            return self._method
        if name in _ROW_WISE_ATTRIBUTES.split():
            return self._computed()
        if name == "values":
            return self
        if name == "to_numpy":
            return lambda: self
        if name == "copy":
            return self._copy
        if name.startswith("__"):
            raise AttributeError(name)
        _refuse()


class _Table(_StandIn):
    """A DataFrame, or a two-dimensional array whose labels are 0, 1, ..."""

    _columns: dict[Hashable, _Cells]

    def __init__(self, columns: dict[Hashable, _Cells], is_pandas: bool) -> None:
        vars(self).update(_columns=columns, _is_pandas=is_pandas)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A step that asks `isinstance` takes the path that it takes for real rows."""
        return pd.DataFrame if self._is_pandas else np.ndarray

    def _computed(self, *operands: Any) -> _Table:
        others = _read_by([each for each in operands if each is not self])
        return self._with({k: _Cells(c._reads | others, self._is_pandas) for k, c in self._items()})

    def _items(self) -> list[tuple[Hashable, _Cells]]:
        return list(self._columns.items())

    def _with(self, columns: dict[Hashable, _Cells]) -> _Table:
        labels = columns if self._is_pandas else range(len(columns))
        return _Table(dict(zip(labels, columns.values(), strict=True)), self._is_pandas)

    def _labels(self, key: Any) -> Hashable | list[Hashable]:
        """The label, or the list of labels, that an index picks."""
        if self._is_pandas:
            if type(key) not in (str, int, list):
                _refuse()
            return key
        return np.arange(len(self._columns))[_whole_columns(key)].tolist()

    def __getitem__(self, key: Any) -> _StandIn:
        labels = self._labels(key)
        if not isinstance(labels, list):
            return self._columns[labels]
        if len(set(labels)) < len(labels):
            _refuse()
        return self._with({label: self._columns[label] for label in labels})

    def __setitem__(self, key: Any, value: Any) -> None:
        labels = self._labels(key)
        if self._is_pandas and not isinstance(labels, list):
            is_column = type(value) is _Cells
            self._columns[labels] = value._copy() if is_column else _Cells(_read_by([value]), True)
            return
        for label in labels if isinstance(labels, list) else [labels]:
            self._columns[label]._overwrite(value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_is_pandas":
            _refuse()
        vars(self)[name] = value

    def __contains__(self, label: Hashable) -> bool:  # type: ignore[override]
        return label in self.columns

    def copy(self, *args: Any, **kwargs: Any) -> _Table:
        if args or kwargs:
            _refuse()
        return self._with({label: cells._copy() for label, cells in self._items()})

    def _assign(self, **columns: Any) -> _Table:
        table = self.copy()
        for label, value in columns.items():
            table[label] = value(table) if callable(value) else value
        return table

    def _drop(self, labels: Any = None, *, axis: Any = 0, columns: Any = None) -> _Table:
        if (columns is None) != (axis in (1, "columns")):
            _refuse()
        dropped = np.atleast_1d(labels if columns is None else columns).tolist()
        return self._with({k: cells._copy() for k, cells in self._items() if k not in dropped})

    def _across(self, axis: Any = 0) -> _Cells:
        if axis not in (1, "columns"):
            _refuse()
        return _Cells(_read_by([self]), self._is_pandas)

    def __getattr__(self, name: str) -> Any:
        if name in ("sum", "mean", "min", "max"):
            return self._across
        if name in _ROW_WISE_METHODS.split():
            return self._method
        if self._is_pandas:
            if name in ("assign", "drop"):
                return getattr(self, f"_{name}")
            if name in ("loc", "iloc"):
                return _Indexer(self, by_position=name == "iloc")
            if name == "columns":
                return pd.Index(list(self._columns))
            if name in self._columns and not hasattr(pd.DataFrame, name):
                return self._columns[name]
        if name.startswith("__") or not hasattr(self.__class__, name):
            raise AttributeError(name)
        _refuse()


class _Indexer:
    """A frame's `loc` or `iloc`, for whole columns."""

    def __init__(self, table: _Table, by_position: bool) -> None:
        self.table, self.by_position = table, by_position

    def __getitem__(self, key: Any) -> _StandIn:
        return self.table[self._labels(key)]

    def __setitem__(self, key: Any, value: Any) -> None:
        labels = self._labels(key)
        is_new = not isinstance(labels, list) and labels not in self.table
        # pandas writes into a column that is there, and so into any Series that shares it.
        self.table[labels if is_new or isinstance(labels, list) else [labels]] = value

    def _labels(self, key: Any) -> Any:
        chosen = _whole_columns(key)
        if not self.by_position:
            return chosen
        labels = self.table.columns[chosen]
        return labels.tolist() if isinstance(labels, pd.Index) else labels


def _whole_columns(key: Any) -> Any:
    """The second part of an index such as `[:, 2]`, which must take all the rows."""
    if type(key) is not tuple or len(key) != 2 or type(key[0]) is not slice:
        _refuse()
    if key[0] != slice(None) or type(key[1]) not in (str, int, list, slice):
        _refuse()
    return key[1]


def _cells_in(stand_in: _StandIn) -> Iterator[_Cells]:
    if type(stand_in) is _Table:
        yield from stand_in._columns.values()
    elif type(stand_in) is _Cells:
        yield stand_in


def _read_by(operands: Any) -> set[int]:
    """The inputs that some operands read. An array of constants is refused."""
    reads: set[int] = set()
    for operand in operands:
        if type(operand) in (_Cells, _Table):
            reads.update(*(cells._reads for cells in _cells_in(operand)))
        elif isinstance(operand, Mapping):
            reads |= _read_by(operand.values())
        elif isinstance(operand, list | tuple | set):
            reads |= _read_by(operand)
        elif isinstance(operand, np.ndarray | pd.DataFrame):
            _refuse()
        elif getattr(operand, "__closure__", None):
            raise _Untraceable  # A function for `map` could hold the table, and read any column.
    return reads
