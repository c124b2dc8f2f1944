"""Rows that are not data are named and left out, and rows that are stay."""

import warnings

import numpy as np
import pandas as pd
import pytest

from monoreg.data.io import delimited
from monoreg.data.io.files import FileOptions
from monoreg.data.io.own import read_table
from monoreg.data.io.reading import Reader, read_rows
from monoreg.errors import InputError

FRAME = pd.DataFrame(
    {"debt": np.arange(1, 41) * 100, "city": ["Bonn", "Ulm"] * 20, "rate": 2.5, "bad": [0, 1] * 20}
)
LINES = FRAME.to_csv(index=False).splitlines()
KINDS = {"debt": "number", "city": "text", "rate": "number", "bad": "number"}


def saved(tmp_path, place, line):
    (tmp_path / "a.csv").write_text("\n".join([*LINES[:place], line, *LINES[place:]]))
    return tmp_path / "a.csv"


@pytest.mark.parametrize(
    ("place", "line", "kind"),
    [
        (41, "82000,,,20", "a total"),
        (41, "82000,Yhteensä,2.5,20", "a total"),
        (41, "Total,,,20", "a total"),
        (41, "5,Grand Total,1,1", "a total"),
        (41, "Average,,2.5,0.5", "a total"),
        (1, "82000,,100,20", "a total"),
        (11, "5500,Bonn Total,25,5", "a total"),
        (41, "(40 rows affected)", "a note"),
        (41, "Source: the ledger,,,", "a note"),
        (20, "# page 2, continued", "a note"),
        (20, "debt,city,rate,bad", "the header again"),
        (1, "----,----,---,-", "a ruled line"),
        (1, ":---,---:,:---:,---", "a ruled line"),
        (41, "Exported by,Ann", "a footer"),
        (41, "Rows:,40,,", "a footer"),
        (1, "EUR,,%,0/1 flag", None),
        (1, "EUR,name,% a year,", "a row of units"),
    ],
)
def test_a_row_that_is_no_data_is_named(tmp_path, monkeypatch, place, line, kind):
    path = saved(tmp_path, place, line)
    if kind is None:
        with pytest.raises(InputError, match="in row 2"):
            read_rows(path)
        return
    with pytest.warns(UserWarning, match=f"Row {place + 1} .* is {kind}"):
        rows = read_rows(path)
    assert rows.astype(object).to_numpy().tolist() == FRAME.to_numpy().tolist()
    if place > 1:
        monkeypatch.setattr(delimited, "_BLOCK", 230)
        with pytest.warns(UserWarning, match=f"Row {place + 1} .* is {kind}"):
            chunks = list(Reader(path, list(KINDS), FileOptions()).chunks(KINDS))
        assert sum(len(chunk) for chunk, _ in chunks) == 40


@pytest.mark.parametrize(
    "line", ["9000,Average,2.5,1", "82000,Ulm,3.5,1", "7,,,", ",Ulm,,", "NA,,NA,1", "NA,Ulm,,"]
)
@pytest.mark.parametrize("place", [1, 41])
def test_an_unusual_row_of_data_stays(tmp_path, place, line):
    with warnings.catch_warnings(action="error"):
        assert len(read_rows(saved(tmp_path, place, line))) == 41


def test_the_rule_of_a_markdown_table_is_no_row(tmp_path):
    lines = [LINES[0], "---,---,---,---", *LINES[1:]]
    (tmp_path / "a.md").write_text("\n".join(f"| {line.replace(',', ' | ')} |" for line in lines))
    with pytest.warns(UserWarning, match="Row 2 .* is a ruled line"):
        assert read_rows(tmp_path / "a.md", list(KINDS)).debt.tolist() == FRAME.debt.tolist()


def test_a_level_named_total_stays(tmp_path):
    FRAME.assign(city=["Partial", "Total"] * 20).to_csv(tmp_path / "a.csv", index=False)
    assert len(read_rows(tmp_path / "a.csv")) == 40
    (tmp_path / "a.csv").write_text("debt,city\n1,Total\n")
    assert len(read_rows(tmp_path / "a.csv", levels={"city": ["Total"]})) == 1


def test_one_stray_row_does_not_make_a_regression(tmp_path):
    path = saved(tmp_path, 41, "7,Ulm,1,127")
    with pytest.raises(InputError, match="127.0 in row 42.*data.task=regression"):
        read_table(path, "bad")
    assert read_table(path, "bad", task="regression").task == "regression"
