import gzip
import lzma

import numpy as np
import pandas as pd
import pytest

from monoreg.data.io.formats import delimited, files
from monoreg.data.io.own import read_table
from monoreg.data.io.writing import write_table
from monoreg.errors import InputError

FRAME = pd.DataFrame(
    {
        "debt": np.arange(40) * 100.25,
        "region": ["NA", "EU, west"] * 20,
        "owner": [True, False, False, True] * 10,
        "age": [np.nan, *range(20, 59)],
        "default": ["yes", "no", "no", "no"] * 10,
    }
)
CLEAN = FRAME.to_csv(index=False)
SEMICOLONS = FRAME.to_csv(index=False, sep=";", decimal=",")
SAVED_AS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1002,5", "1.002,5"),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "spaces": FRAME.to_csv(index=False, sep=" "),
    "carets": FRAME.to_csv(index=False, sep="^"),
    "zero-width space": CLEAN.replace("debt", "\u200bdebt"),
    "header": CLEAN.replace("debt,", " DEBT ,").replace(",default", ", Default"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n", 3),
    "title": "Loans, by default\ndefault,,,,\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "spaces after commas": CLEAN.replace(",", ", ").replace(",  west", ", west"),
    "trailing separators in rows alone": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "quoted line break": CLEAN.replace('"EU, west"', '"EU, west\n"'),
    "UTF-16": SEMICOLONS.encode("utf-16"),
    "N/A": CLEAN.replace("True,,", "TRUE,N/A,"),
}


def read(tmp_path, content, name="loans.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    options = {"increasing": ["debt"], "positive_class": "yes", **options}
    return read_table(tmp_path / name, options.pop("target", "default"), **options)


def whole(table):
    return (
        pd.concat([table.train, table.validation, table.test]).sort_index().reset_index(drop=True)
    )


def assert_same(table, frame):
    pd.testing.assert_frame_equal(whole(table).astype(object), frame.astype(object))


def test_a_clean_file_gives_its_cells(tmp_path):
    assert_same(read(tmp_path, CLEAN), FRAME)


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, way):
    assert read(tmp_path, SAVED_AS[way]).fingerprint() == read(tmp_path, CLEAN).fingerprint()


def test_aligned_columns_are_read_unless_a_cell_is_blank(tmp_path):
    frame = FRAME.drop(columns="region")
    assert_same(read(tmp_path, frame.to_string(index=False)), frame)
    with pytest.raises(InputError, match="Row 2 .* has 3 cells"):
        read(tmp_path, frame.to_string(index=False, na_rep=""))


def test_words_of_a_name_or_a_title_are_no_columns(tmp_path):
    with pytest.raises(InputError, match="'default' is missing from the header"):
        read(tmp_path, "debt and default\n" + CLEAN.replace("default", "bad"))
    with pytest.raises(InputError, match="It is one cell, 'debt,owner,default'"):
        read(tmp_path, '"debt,owner,default"\n"1,True,yes"\n')


def test_compression_parquet_and_chunks_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_CELLS", 35)
    monkeypatch.setattr(delimited, "_BLOCK", 30)
    stored = {
        "a.csv.gz": gzip.compress(CLEAN.encode()),
        "breaks.csv": SAVED_AS["quoted line break"],
        "A.CSV.GZ": gzip.compress(CLEAN.encode()),
        "a.tsv.xz": lzma.compress(SAVED_AS["tabs"].encode()),
        "a.parquet": FRAME.set_axis(FRAME.index[::-1].tolist()).to_parquet(),
    }
    for name, content in stored.items():
        assert_same(read(tmp_path, content, name), FRAME)


def test_the_encoding_is_detected_or_given(tmp_path):
    western = CLEAN.replace("EU, west", "Genève, 5 €").encode("cp1252")
    assert "Genève, 5 €" in set(read(tmp_path, western).train.region)
    cyrillic = CLEAN.replace("EU, west", "Москва").encode("cp1251")
    assert "Москва" in set(read(tmp_path, cyrillic, encoding="cp1251").train.region)
    with pytest.raises(InputError, match="data.encoding=cp1252"):
        read(tmp_path, western, encoding="utf-8")


def test_utf_8_is_kept_after_a_long_start_in_ascii(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_SAMPLE", 1000)
    assert whole(read(tmp_path, CLEAN + "1,Köln,True,1,no\n")).region.iloc[-1] == "Köln"


def test_a_workbook_is_read_from_the_sheet_with_the_columns(tmp_path):
    frame = FRAME.assign(debt=1.234, day=pd.date_range("2024-01-01", periods=40), zip="01653")

    def book(**sheets):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as writer:
            for name, rows in sheets.items():
                rows.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
        return (tmp_path / "a.xlsx").read_bytes()

    content = book(notes=pd.DataFrame({"Read me": ["debt"]}), loans=frame)
    expected = read(tmp_path, frame.to_csv(index=False), text=["zip"]).fingerprint()
    assert read(tmp_path, content, "b.XLSX", text=["zip"]).fingerprint() == expected
    content = book(old=frame[:20], new=frame)
    with pytest.raises(InputError, match="data.sheet='old'"):
        read(tmp_path, content, "b.xlsx")
    assert read(tmp_path, content, "b.xlsx", text=["zip"], sheet="new").fingerprint() == expected
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path, content[:-50], "b.xlsx")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("debt", "dept"), "'debt' is missing.*Did you mean 'dept'"),
        (CLEAN.replace("200.5", "lots"), "'debt' holds numbers.*'lots' in row 4"),
        ("Title\n\n" + CLEAN.replace("200.5", "lots"), "'lots' in row 6"),
        (CLEAN.replace("20.0,no", "20.0,"), "target 'default' is missing in row 3"),
        (CLEAN.replace("yes", "no"), "one class only"),
        (bytes(range(256)) * 9, "not text"),
        (CLEAN[:-10], "Row 41 .* has 3 cells"),
        (CLEAN.replace("200.5", "200,5"), "Row 4 .* has 6 cells"),
        (CLEAN + '1,"open', "Row 42 .* quotes"),
        (CLEAN.replace("20.0,no", '20.0,"no'), "Row 3 .* quotes"),
        (CLEAN.replace(",NA,", f",{'x' * 131_073},", 1), "Row 2 .* over 131,072 characters"),
        (",".join(f"c{i}" for i in range(5002)) + '\n"', "5,002 columns, and the limit is 5,001"),
        (CLEAN.replace("age", "Debt ").replace("debt", "DEBT"), "'debt' twice"),
        (
            FRAME.assign(debt="1.234", age=1).to_csv(index=False, sep=";"),
            "'1.234' in row 2.*decimal",
        ),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "file",
)
def test_a_fault_is_named_with_its_column_and_row(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_a_cut_archive_is_refused(tmp_path):
    with pytest.raises(InputError, match="cut short"):
        read(tmp_path, gzip.compress(CLEAN.encode())[:-20], "a.csv.gz")


def test_the_decimal_mark_can_be_given(tmp_path):
    content = FRAME.assign(debt="1.234", age=1).to_csv(index=False, sep=";")
    assert set(read(tmp_path, content, decimal=",").train.debt) == {1234}
    assert set(read(tmp_path, content, decimal=".").train.debt) == {1.234}


def test_the_task_follows_the_target_unless_it_is_given(tmp_path):
    options = {"positive_class": None, "increasing": []}
    assert read(tmp_path, CLEAN, target="debt", **options).task == "regression"
    assert read(tmp_path, CLEAN, target="owner", **options).task == "classification"
    assert read(tmp_path, CLEAN, target="owner", task="regression", **options).task == "regression"
    with pytest.raises(InputError, match="'no' and 'yes'.*data.positive_class"):
        read(tmp_path, CLEAN, **options)


def test_columns_can_be_dropped_read_as_text_or_given_by_position(tmp_path):
    table = read(tmp_path, CLEAN, drop=["region"], text=["debt"], increasing=[2])
    assert list(table.train) == ["debt", "owner", "age", "default"]
    assert table.increasing == ["age"]
    assert "100.25" in whole(table).debt.cat.categories


def test_an_unnamed_column_is_not_dropped_silently(tmp_path):
    with pytest.warns(UserWarning, match="Column 1 .* no name"):
        assert list(read(tmp_path, FRAME.to_csv()).train) == list(FRAME)


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "@x", "+a", "-2+3", "-1.5", "+3", "-1 234,5", "-$5", "-", "a\rb", "plain"]
    write_table([pd.DataFrame({"=name": cells, "n": -1.5})] * 2, tmp_path / "out.csv")
    back = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert back["'=name"].tolist() == 2 * ["'=1+1", "'@x", "'+a", "'-2+3", *cells[4:]]
    assert set(back.n) == {"-1.5"}
