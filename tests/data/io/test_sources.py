"""Workbooks, archives and pipes are read whole, or refused by name."""

import os
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from monoreg.data.io.own import read_table
from monoreg.data.io.reading import read_rows
from monoreg.data.io.writing import write_table
from monoreg.errors import InputError

FRAME = pd.DataFrame({"region": ["East"] * 3 + ["West"] * 3, "debt": np.arange(6) + 0.5})
CSV = FRAME.to_csv(index=False)


def assert_holds_the_frame(path):
    assert read_rows(path, list(FRAME), only=True).to_dict("list") == FRAME.to_dict("list")


def workbook_with(tmp_path, **cells):
    FRAME.to_excel(path := tmp_path / "a.xlsx", index=False)
    book = openpyxl.load_workbook(path)
    for address, value in cells.items():
        book.active[address] = value
    book.save(path)
    return path


def test_each_cell_of_a_merged_range_has_its_value(tmp_path):
    FRAME.set_index(["region", "debt"]).assign(n=1).to_excel(tmp_path / "a.xlsx")
    assert_holds_the_frame(tmp_path / "a.xlsx")


def test_a_formula_without_a_value_is_refused(tmp_path):
    with pytest.raises(InputError, match="'debt' has a formula with no stored value in row 3"):
        read_rows(workbook_with(tmp_path, B3="=B2+1"))
    assert_holds_the_frame(workbook_with(tmp_path, C1="unused", C3="=B2+1"))


@pytest.mark.parametrize("address", ["Z1048576", "XFD1048576", "XFD500"])
def test_a_stray_cell_far_out_is_refused_before_the_sheet_is_read(tmp_path, address):
    with pytest.raises(InputError, match="Delete the stray cells"):
        read_rows(workbook_with(tmp_path, **{address: "x"}))


def test_an_archive_must_hold_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("README.txt", "Loans")
        archive.writestr("__MACOSX/._jan.parquet", "")
        archive.writestr("loans/jan.parquet", FRAME.to_parquet())
    assert_holds_the_frame(path)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("feb.csv", CSV)
    with pytest.raises(InputError, match="holds 2 files .*feb.csv"):
        read_rows(path)


def test_a_pipe_can_be_read_twice():
    source, sink = os.pipe()
    with os.fdopen(sink, "w") as stream:
        stream.write(CSV)
    with os.fdopen(source):
        assert_holds_the_frame(f"/dev/fd/{source}")
        assert_holds_the_frame(f"/dev/fd/{source}")


@pytest.mark.parametrize("sep", [" ", "\t", ",", ";"])
def test_row_names_without_a_heading_are_a_column_of_their_own(tmp_path, sep):
    FRAME.set_axis(list("123456")).to_csv(tmp_path / "a.txt", sep=sep, index_label=False, quoting=2)
    with pytest.warns(UserWarning, match="Column 1 .* no name"):
        assert_holds_the_frame(tmp_path / "a.txt")


def test_a_decimal_comma_in_every_row_is_not_taken_for_row_names(tmp_path):
    (tmp_path / "a.csv").write_text("id,debt\n1,2,5\n2,3,5\n")
    with pytest.raises(InputError, match="Row 2 .* has 3 cells"):
        read_rows(tmp_path / "a.csv")


def test_parquet_text_stays_text_unless_it_has_a_direction(tmp_path):
    rows = pd.DataFrame({"rate": ["5%", "7%", "NULL"] * 10, "band": [*"123"] * 10, "y": range(30)})
    rows.to_parquet(path := tmp_path / "a.parquet")
    schema = read_table(path, "y").schema
    assert (schema["rate"].levels, schema["band"].levels) == (("5%", "7%", "NULL"), (*"123",))
    assert read_table(path, "y", increasing=["rate"]).schema["rate"].high == 7


@pytest.mark.parametrize("name", ["a.csv", "a.TSV", "a.tsv.gz", "a.csv.xz", "a.parquet"])
def test_the_output_follows_its_extension(tmp_path, name):
    path = tmp_path / name
    assert write_table([FRAME[:2], FRAME[2:]], path) == 6
    sep = "\t" if "tsv" in name.lower() else ","
    back = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, sep=sep)
    assert back.to_dict("list") == FRAME.to_dict("list")


@pytest.mark.parametrize("name", ["a.xlsx", "a.json", "a.zip", "a.parquet.gz"])
def test_an_output_of_another_format_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="ends in .csv, .tsv or .parquet"):
        write_table([FRAME], tmp_path / name)


@pytest.mark.parametrize("name", ["age", "no. of loans", "share in %"])
def test_whole_numbers_are_integers_whatever_the_header_spells(tmp_path, name):
    (tmp_path / "rows.csv").write_text(f"Title. See notes\n{name},rate\n1,0.5\n2,1.0\n")
    assert read_rows(tmp_path / "rows.csv", [name]).dtypes.tolist() == ["int64", "float64"]
