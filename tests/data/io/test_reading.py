import gzip
import lzma

import numpy as np
import pandas as pd
import pytest

from monoreg.data.io import files
from monoreg.data.io.own import read_table
from monoreg.data.io.spreadsheet import write_csv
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
    "header": CLEAN.replace("debt,", " DEBT ,").replace(",default", ", Default"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n", 3),
    "title": "Loans, by default\ndefault,,,,\n\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "trailing separators": CLEAN.replace("\n", ",,\n"),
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


def test_a_clean_file_gives_its_cells(tmp_path):
    pd.testing.assert_frame_equal(whole(read(tmp_path, CLEAN)), FRAME, check_dtype=False)


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, way):
    assert read(tmp_path, SAVED_AS[way]).fingerprint() == read(tmp_path, CLEAN).fingerprint()


def test_compression_parquet_and_chunks_change_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_CHUNK_CELLS", 35)
    stored = {
        "a.csv.gz": gzip.compress(CLEAN.encode()),
        "a.tsv.xz": lzma.compress(SAVED_AS["tabs"].encode()),
        "a.parquet": FRAME.set_axis(FRAME.index[::-1].tolist()).to_parquet(),
    }
    for name, content in stored.items():
        pd.testing.assert_frame_equal(
            whole(read(tmp_path, content, name)), FRAME, check_dtype=False
        )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("debt", "dept"), "'debt' is missing.*Did you mean 'dept'"),
        (CLEAN.replace("200.5", "lots"), "'debt' holds numbers.*'lots' in row 4"),
        ("Title\n\n" + CLEAN.replace("200.5", "lots"), "'lots' in row 6"),
        (FRAME.assign(debt="12%").to_csv(index=False), "'debt'.*'12%' in row 2"),
        (FRAME.assign(age=["1", "(2)"] * 20).to_csv(index=False), r"'age'.*'\(2\)' in row 3"),
        (FRAME.assign(age=["1", "2-"] * 20).to_csv(index=False), "'age'.*'2-' in row 3"),
        (FRAME.assign(age=["1", "\u22122"] * 20).to_csv(index=False), "'age'.* in row 3"),
        (CLEAN.replace("20.0,no", "20.0,"), "target 'default' is missing in row 3"),
        (CLEAN.replace("yes", "no"), "one class only"),
        (CLEAN.replace("EU", "É").encode("cp1252"), "encoding UTF-8"),
        (CLEAN.encode("utf-16"), "encoding UTF-8"),
        (CLEAN[:-10], "Row 41 .* has 3 cells"),
        (CLEAN.replace("200.5", "200,5"), "Row 4 .* has 6 cells"),
        (CLEAN + '1,"open', "Row 42 .* quotes"),
        (CLEAN.replace("age", "Debt ").replace("debt", "DEBT"), "'debt' twice"),
        (
            FRAME.assign(debt="1.234", age=1).to_csv(index=False, sep=";"),
            "'1.234' in row 2.*decimal",
        ),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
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
    assert "100.25" in set(whole(table).debt)


def test_an_unnamed_column_is_not_dropped_silently(tmp_path):
    with pytest.warns(UserWarning, match="Column 1 .* no name"):
        assert list(read(tmp_path, FRAME.to_csv()).train) == list(FRAME)


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "@x", "+a", "-2+3", "-1.5", "+3", "a\rb", "plain"]
    write_csv([pd.DataFrame({"=name": cells, "n": -1.5})] * 2, tmp_path / "out.csv")
    back = pd.read_csv(tmp_path / "out.csv", dtype=str)
    assert back["'=name"].tolist() == 2 * ["'=1+1", "'@x", "'+a", "'-2+3", *cells[4:]]
    assert set(back.n) == {"-1.5"}
