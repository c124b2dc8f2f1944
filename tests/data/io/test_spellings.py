"""Each kind of spelling of numbers, dates, missing values and levels."""

import numpy as np
import pandas as pd
import pytest

from monoreg.data.io.formats import delimited
from monoreg.data.io.options import FileOptions
from monoreg.data.io.own import read_table
from monoreg.data.io.reading import Reader, read_rows
from monoreg.errors import InputError
from monoreg.schema.column import Column
from monoreg.schema.schema import Schema

DAYS = pd.to_datetime(["2023-04-05", "2021-12-16", "2022-06-30", "2022-01-09"])
ISO = DAYS.strftime("%Y-%m-%d").tolist()


@pytest.fixture
def write(tmp_path):
    def write(sep=",", **columns):
        pd.DataFrame(columns).assign(key="k").to_csv(tmp_path / "a.csv", sep=sep, index=False)
        return tmp_path / "a.csv"

    return write


def scored(path, schema, **options):
    reader = Reader.for_model(path, schema, FileOptions(**options))
    return pd.concat(chunk.features for chunk in reader.chunks())


def of_kinds(**kinds):
    """The schema of a model that was not trained on a file."""
    return Schema(tuple(Column(name, kind, 0, 20_000) for name, kind in kinds.items()))


def schema_of(path):
    return Reader(path, ["x"], FileOptions()).whole(["x"])[1]


@pytest.mark.parametrize(
    ("cells", "numbers", "unit"),
    [
        (["17.99%", "4 %", "0"], [17.99, 4, 0], "%"),
        (["$7,688.50", "-$12", "($3)", "$(4)", "$-5", "$ -"], [7688.5, -12, -3, -4, -5, 0], "$"),
        (["1.234,50 €", "12\u00a0000 €", "-3 €"], [1234.5, 12000, -3], "€"),
        (["CHF 1'234.50", "CHF 2"], [1234.5, 2], "CHF"),
        (["12.5 kg", "3kg"], [12.5, 3], "kg"),
        (["950 sq ft", "1,200.5 sq ft"], [950, 1200.5], "sq ft"),
        (["4.5% p.a.", "3% p.a."], [4.5, 3], "% p.a."),
        (["6.1 L/100km", "7 L/100km"], [6.1, 7], "L/100km"),
        (["$30/yr", "$45/yr"], [30, 45], "$/yr"),
        (["2 months", "1 month", " 36 months"], [2, 1, 36], "months"),
        (
            ["(3.5)", "2-", "\u22121", "+4", "\uff11\uff12", "1E+3"],
            [-3.5, -2, -1, 4, 12, 1000],
            None,
        ),
        (["12,34,567", "1,000"], [1234567, 1000], None),
    ],
)
def test_a_number_is_read_as_written(write, cells, numbers, unit):
    assert read_rows(write(x=cells)).x.tolist() == numbers
    assert schema_of(write(x=cells))["x"].unit == unit


@pytest.mark.parametrize(
    "cells",
    [["$5", "€6"], ["17.99%", "0.18"], [f"{i} {'kg' if i else 'lb'}" for i in range(30)]],
)
def test_mixed_units_are_refused(write, cells):
    with pytest.raises(InputError, match="'x' mixes units: .* in row"):
        read_rows(write(x=cells))


@pytest.mark.parametrize(
    "cells",
    [
        ["R11", "R24"],
        ["1st", "2nd"],
        ["2 weeks", "1 month"],
        ["2 years"] * 9 + ["10+ years"],
        [f"{i} {'ABCDE'[i % 5]}sh Street" for i in range(1, 40)],
        ["1.2.10", "1.3.11"],
        ["18-25", "26-35"],
        ["NA", "None", "EU"],
        ["a", "A"],
        ["1", "2", "2-", "3", "3-"],
        ["1", "2+", "2", "2-", "3", "4", "5"],
    ],
)
def test_labels_stay_labels(write, cells):
    assert read_rows(write(x=cells)).x.tolist() == cells


@pytest.mark.parametrize(
    "mark",
    [
        *(".", ".A", "NULL", "\\N", "(null)", "#N/A", "#DIV/0!", "n/a", "NaN", "-", " "),
        *("#SPILL!", "#WERT!", "Err:502", "-nan", "1.#QNAN", "(none)", "Not available"),
    ],
)
def test_a_missing_mark_is_missing_however_often_it_stands(write, mark):
    rows = read_rows(write(x=["1", "2", mark, mark, mark], day=[*ISO[:2], mark, mark, mark]))
    np.testing.assert_array_equal(rows.x, [1, 2, np.nan, np.nan, np.nan])
    assert rows.day.dropna().tolist() == ISO[:2]


def test_null_is_missing_among_text_unless_it_is_a_known_level(write):
    path = write(x=["a", "NULL", "NA"])
    assert read_rows(path).x.isna().tolist() == [False, True, False]
    assert read_rows(path, levels={"x": ["a", "NULL"]}).x.isna().tolist() == [False, False, True]


def test_an_unknown_mark_among_numbers_is_refused_until_it_is_named(write):
    path = write(x=[*range(30), *["unk"] * 30, -999])
    with pytest.raises(InputError, match="'unk' in row 32"):
        read_rows(path)
    assert read_rows(path, missing=["unk", -999]).x.dropna().tolist() == list(range(30))
    with pytest.raises(InputError, match="holds dates, but has 'unk' in row 6"):
        read_rows(write(x=[*ISO, *["unk"] * 9]))


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y", "%Y/%m/%d", "%Y%m%d"),
        *("%d%b%Y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%Y-%b-%d"),
    ],
)
def test_a_date_in_any_usual_spelling(write, spelling):
    assert read_rows(write(x=DAYS.strftime(spelling))).x.tolist() == ISO


@pytest.mark.parametrize(
    ("cell", "iso"),
    [
        ("4/15/2023 1:05 PM", "2023-04-15T13:05:00"),
        ("15APR2023:00:30:10", "2023-04-15T00:30:10"),
        ("2023-04-15 10:00:00.5 +0100", "2023-04-15T10:00:00.5+0100"),
        ("3. März 1955", "1955-03-03"),
        ("05-APR-23 01.15.00.000 PM", "2023-04-05T13:15:00.000"),
        ("Wed Apr  5 10:00:00 2023", "2023-04-05T10:00:00"),
        ("Wed Apr 05 10:00:00 EDT 2023", "2023-04-05T10:00:00"),
        ("2023-04-15 10:00:00 CEST", "2023-04-15T10:00:00"),
        ("Sat Apr 15 2023 10:00:00 GMT+0200 (South Africa Time)", "2023-04-15T10:00:00+0200"),
        ("2023Q3", "2023-07-01"),
        ("Q4 2023", "2023-10-01"),
        ("2023-W15", "2023-04-10"),
        ("15. 4. 2023", "2023-04-15"),
        ("Dec-11", "2011-12-01"),
        ("2023-04", "2023-04-01"),
        ("31/12/55", "1955-12-31"),
    ],
)
def test_times_months_and_short_years(write, cell, iso):
    assert read_rows(write(x=[cell])).x.tolist() == [iso]


def test_an_open_order_of_day_and_month_is_asked_for(write):
    cells = ["01/01/2023", "05/04/2023"]
    with pytest.raises(InputError, match="'05/04/2023' in row 3.*dates=day_first or dates=month"):
        read_rows(write(x=cells))
    assert read_rows(write(x=cells), dates="month_first").x[3] == "2023-05-04"
    assert read_rows(write(x=cells, other="31/01/2023")).x[3] == "2023-04-05"
    with pytest.raises(InputError, match="dates=year_first"):
        read_rows(write(x=["23-04-05", "23-04-16", "22-01-30"]))


@pytest.mark.parametrize("cell", ["01/31/2023", "30/02/2023", "2023-02-30", "soon"])
def test_a_cell_that_is_no_date_like_the_others_is_named(write, cell):
    with pytest.raises(InputError, match=f"'{cell}' in row 10"):
        read_rows(write(x=[*DAYS.strftime("%d/%m/%Y")] * 2 + [cell]))


def test_training_settles_what_a_later_file_leaves_open(write):
    stored = schema_of(write(x=DAYS.strftime("%m/%d/%Y")))
    assert scored(write(x=["05/04/2023"]), stored).x[2] == "2023-05-04"
    with pytest.warns(UserWarning, match="day_first in this file, but were month_first"):
        assert scored(write(x=["31/01/2023"]), stored).x[2] == "2023-01-31"

    thousands = ["12.500", "3.250"]
    stored = schema_of(write("\t", x=["1.234,5"]))
    assert scored(write("\t", x=thousands), stored).x.tolist() == [12500, 3250]
    for stored in (of_kinds(x="number"), schema_of(write(x=["1.5"]))):
        with pytest.raises(InputError, match="'12.500' in row 2.*decimal=','"):
            scored(write("\t", x=thousands), stored)

    stored = schema_of(write(x=["$5"]))
    assert scored(write(x=["6"]), stored).x[2] == 6
    with pytest.raises(InputError, match=r"'€6' in row 2, but its unit in training is '\$'"):
        scored(write(x=["€6"]), stored)


def test_serial_numbers_are_dates_where_the_model_takes_dates(write):
    with pytest.warns(UserWarning, match="45021.5 is 2023-04-05 12:00"):
        rows = scored(write(x=["", "45021.5"]), of_kinds(x="date"))
    assert rows.x.dropna().tolist() == ["2023-04-05T12:00:00"]


def test_a_cell_in_a_later_chunk_settles_the_first(write, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK", 40)
    path = write("\t", x=["1.000"] * 6 + ["2,5"], day=["05/04/2023"] * 6 + ["12/31/2023"])
    rows = scored(path, of_kinds(x="number", day="date"))
    assert (rows.x[2], rows.day[2]) == (1000, "2023-05-04")


def test_spellings_of_one_level_are_merged_with_a_warning(write):
    path = write(x=["Köln", "Ko\u0308ln", "Köln", "KÖLN", "Köln.\u200b", "Bonn"] * 3, y=range(18))
    with pytest.warns(UserWarning, match="is read as 'Köln'"):
        assert read_table(path, "y").schema["x"].levels == ("Köln", "Bonn")
    assert len(read_table(path, "y", text=["x"]).schema["x"].levels) == 5


@pytest.mark.parametrize(
    ("sep", "cells"),
    [(",", ["-999", "-999.0", "-9.99E2", "1.5"]), (";", ["-999", "-999,0", "-999,00", "1,5 €"])],
)
def test_a_missing_mark_matches_as_a_number(write, sep, cells):
    rows = read_rows(write(sep, x=cells, word=[*cells[:2], "a", "b"]), missing=[-999])
    assert (rows.x.dropna().tolist(), rows.word.dropna().tolist()) == ([1.5], ["a", "b"])


def test_digits_with_leading_zeros_are_codes_unless_a_key_makes_them_numbers(write):
    path = write(x=["00501", *range(10_001, 10_030)], y=range(30))
    assert "00501" in read_table(path, "y").schema["x"].levels
    for keys in ({"numbers": ["x"]}, {"increasing": ["x"]}, {"decreasing": [0]}):
        assert read_table(path, "y", **keys).schema["x"].low == 501


@pytest.mark.parametrize(
    ("sep", "cell"), [(",", "$20,000 "), (";", "£20,000"), ("\t", "$20,000"), (";", "20.000 €")]
)
def test_a_currency_sign_tells_thousands_from_decimals(write, sep, cell):
    assert read_rows(write(sep, x=[cell])).x.tolist() == [20_000]


def test_years_of_two_digits_are_asked_for_where_they_run_through_the_usual_cut(write):
    births = [f"05-May-{year}" for year in range(25, 85, 3)]
    with pytest.raises(InputError, match="either century.*first_year=1925"):
        read_rows(write(x=births))
    assert read_rows(write(x=births), first_year=1925).x.tolist()[::19] == [
        "1925-05-05",
        "1982-05-05",
    ]
    loans = [f"05-May-{year % 100:02}" for year in range(1950, 2025)]
    assert read_rows(write(x=loans)).x.tolist()[::74] == ["1950-05-05", "2024-05-05"]
    trained = schema_of(write(x=["1925-01-01", "1984-01-01"]))
    assert scored(write(x=["05-May-30"]), trained).x[2] == "1930-05-05"


def test_percent_and_bare_numbers_are_never_mixed_by_a_guess(write):
    in_percent, in_fractions = schema_of(write(x=["0%", "25%"])), schema_of(write(x=[0, 0.25]))
    for schema, cell, converted in ((in_percent, 0.1799, 17.99), (in_fractions, "17.99%", 0.1799)):
        with pytest.raises(InputError, match="percent=fraction"):
            scored(write(x=[cell]), schema)
        assert scored(write(x=[cell]), schema, percent="fraction").x[2] == converted
    assert scored(write(x=[0.5]), in_percent, percent="points").x[2] == 0.5
    assert scored(write(x=[17.99]), in_percent).x[2] == 17.99
    with pytest.raises(InputError, match="'5k' in row 2, but its unit in training is not written"):
        scored(write(x=["5k"]), Schema((Column("x", "number", 1000, 9000),)))


def test_whole_numbers_have_the_type_that_pandas_gives_them(write):
    path = write(rooms=[1, 2], floats=[1.0, 2.0], gaps=["1", ""], powers=["1e1", "2"])
    assert list(read_rows(path).dtypes[:4]) == list(pd.read_csv(path).dtypes[:4])


def test_a_duration_is_read_as_one(write):
    path = write(x=pd.to_timedelta([1.5, -0.25, None], unit="D"))
    assert (schema_of(path)["x"].kind, schema_of(path)["x"].high) == ("duration", 1.5)
