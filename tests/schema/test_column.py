from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from monoreg.errors import InputError
from monoreg.schema.column import WHOLE, Column
from monoreg.schema.inference import ColumnHints, describe_column, learn_column

STAMPS = pd.to_datetime(["2024-01-31 12:30:05", None, "1999-12-01 00:00:00"])
SPANS = pd.to_timedelta(["3 days 00:00:01", None, "0 days 00:00:00.250"])
STORED = {
    "float32": (pd.Series([0.1, np.nan, -3], dtype="float32"), "number"),
    "Int16": (pd.Series([1, None, 7], dtype="Int16"), "number"),
    "uint8": (pd.Series([1, 200], dtype="uint8"), "number"),
    "arrow float": (pd.Series([0.5, None], dtype="float[pyarrow]"), "number"),
    "integer objects": (pd.Series([1, None, 5], dtype=object), "number"),
    "decimals": (pd.Series([Decimal("1.25"), None, Decimal("7.1")]), "number"),
    "huge integers": (pd.Series([2**60, 2**60 + 1]), "ordered"),
    "all missing": (pd.Series([np.nan, np.nan]), "category"),
    "bool": (pd.Series([True, False]), "boolean"),
    "bool objects": (pd.Series([True, None, False]), "boolean"),
    "nullable bool": (pd.Series([True, None], dtype="boolean"), "boolean"),
    "text": (pd.Series(["b", None, "a ", "a", ""], dtype="string"), "category"),
    "None and NaN": (pd.Series(["a", None, np.nan, "1", 1], dtype=object), "category"),
    "categories": (pd.Series(["b", None], dtype=pd.CategoricalDtype(["c", "b"])), "category"),
    "rising categories": (pd.Series([1, 3], dtype="category"), "ordered"),
    "timestamps": (pd.Series(STAMPS), "date"),
    "zoned": (pd.Series(STAMPS.tz_localize("Asia/Tokyo")), "date"),
    "arrow timestamps": (pd.Series(STAMPS).astype("timestamp[s][pyarrow]"), "date"),
    "arrow dates": (pd.Series([date(2024, 1, 31), None], dtype="date32[pyarrow]"), "date"),
    "date objects": (pd.Series([date(2024, 1, 31), None]), "date"),
    "datetime objects": (pd.Series([datetime(2024, 1, 31, 5), None], dtype=object), "date"),
    "periods": (pd.Series(STAMPS.to_period("M")), "date"),
    "durations": (pd.Series(SPANS), "duration"),
    "arrow durations": (pd.Series(SPANS).astype("duration[ms][pyarrow]"), "duration"),
    "timedelta objects": (pd.Series([timedelta(2, 30), None], dtype=object), "duration"),
}


@pytest.mark.parametrize(("cells", "kind"), STORED.values(), ids=STORED)
def test_a_column_is_written_as_it_was_stored(cells, kind):
    column, codes = describe_column(cells)
    written = column.write(codes)
    assert column.kind == kind
    pd.testing.assert_series_equal(written, cells, check_exact=True)
    assert list(map(type, written)) == list(map(type, cells))
    np.testing.assert_array_equal(column.read(cells), codes)


@pytest.mark.parametrize("name", ["durations", "arrow durations", "timedelta objects"])
def test_a_duration_is_a_number_of_days(name):
    cells = STORED[name][0]
    column, codes = learn_column(cells, ColumnHints())
    assert column.kind == "duration"
    assert codes[0] == pytest.approx(cells[0].total_seconds() / 86_400)
    assert column.read(pd.Series(["1 day, 12:00:00", "6:00:00"])).tolist() == [1.5, 0.25]
    with pytest.raises(InputError, match="holds durations"):
        column.read(pd.Series([86_400]))


def test_pieces_are_cut_in_the_columns_own_precision():
    first, last = Column("x", "number", 0, 9, precision=WHOLE).pieces([2.5, 7])
    assert (first.tolist(), last.tolist()) == ([0, 3, 7], [2, 6, 9])
    first, last = Column("x", "number", 0, 1, precision=np.dtype("float32")).pieces([0.7])
    assert last[0] < 0.7 <= first[1] == np.nextafter(np.float32(last[0]), np.float32(1))


def test_special_codes_lie_in_no_piece():
    first, last = Column("x", "number", 0, 9, special=(0, 5, 98), precision=WHOLE).pieces()
    assert (first.tolist(), last.tolist()) == ([1, 6], [4, 9])
    first, last = Column("x", "number", 0, 9, special=(5,)).pieces()
    assert (last[0], first[1]) == (np.nextafter(5, 0), np.nextafter(5, 9))


def test_a_part_of_a_column_holds_only_its_own_codes():
    rooms = Column("rooms", "number", 1, 9, missing=True, precision=WHOLE)
    part = rooms.within(2.5, None)
    assert (part.low, part.high, part.missing) == (3, 9, False)
    assert rooms.within(2.2, 2.8) is None


def test_levels_take_a_given_order_if_it_lists_them_all():
    size = Column.of_levels("size", ["L", "S"])
    assert size.in_order_of(["S", "M", "L"]) == Column.of_levels("size", ["S", "L"], ordered=True)
    assert size.in_order_of(["S", "M"]) == size
