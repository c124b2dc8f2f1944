"""Rows that are not data are named and left out, and rows that are stay."""

import warnings

import numpy as np
import pandas as pd
import pytest

from monoreg.data.io.formats import delimited
from monoreg.data.io.options import FileOptions
from monoreg.data.io.own import read_table
from monoreg.data.io.reading import Reader, read_rows
from monoreg.errors import InputError
from monoreg.schema.inference import infer_schema

FRAME = pd.DataFrame(
    {"debt": np.arange(1, 41) * 100, "city": ["Bonn", "Ulm"] * 20, "rate": 2.5, "bad": [0, 1] * 20}
)
LINES = FRAME.to_csv(index=False).splitlines()
SCHEMA = infer_schema(FRAME)[0]


def saved(tmp_path, place, line):
    (tmp_path / "a.csv").write_text("\n".join([*LINES[:place], line, *LINES[place:]]))
    return tmp_path / "a.csv"


def scored_rows(path, **options):
    """The numbers of the rows that `predict` would write, and of those that it would score."""
    chunks = list(Reader.for_model(path, SCHEMA, FileOptions(**options)).chunks())
    written = [number for chunk in chunks for number in chunk.cells.index]
    return written, [number for chunk in chunks for number in chunk.features.index]


@pytest.mark.parametrize(
    ("place", "line", "kind"),
    [
        (41, "Total,,,20", "a total"),
        (41, "82000,Grand Total,2.5,20", "a total"),
        (1, "82000,Sum,100,20", "a total"),
        (11, "5500,Bonn Total,25,5", "a total"),
        (41, "(40 rows affected)", "a note"),
        (41, "```", "a note"),
        (41, "Source: the ledger,,,", "a note"),
        (20, "# page 2, continued", "a note"),
        (20, "debt,city,rate,bad", "the header again"),
        (1, "----,----,---,-", "a ruled line"),
        (1, ":---,---:,:---:,---", "a ruled line"),
    ],
)
def test_a_row_that_is_proved_to_be_no_data_is_named(tmp_path, monkeypatch, place, line, kind):
    path, named = saved(tmp_path, place, line), f"Row {place + 1} .* is {kind}"
    with pytest.warns(UserWarning, match=named):
        rows = read_rows(path)
    assert rows.astype(object).to_numpy().tolist() == FRAME.to_numpy().tolist()
    if place > 1:
        monkeypatch.setattr(delimited, "_BLOCK", 230)
    with pytest.warns(UserWarning, match=named):
        written, scored = scored_rows(path)
    assert (written, {*written} - {*scored}) == (list(range(2, 43)), {place + 1})


@pytest.mark.parametrize(
    ("place", "line"),
    [
        (41, "82000,,,20"),
        (41, "82000,Yhteensä,2.5,20"),
        (1, "82000,,100,20"),
        (41, "5,Grand Total,1,1"),
        (41, "2050,Average,2.5,0.5"),
        (20, "99000,Ulm Total,1,1"),
    ],
)
def test_training_asks_about_a_row_that_may_be_a_total(tmp_path, place, line):
    path, row = saved(tmp_path, place, line), place + 1
    with pytest.raises(InputError, match=rf"may be a total.*skip_rows=\[{row}\].*keep_rows"):
        read_rows(path)
    assert len(read_rows(path, skip_rows=[row])) == 40
    assert len(read_rows(path, keep_rows=[row])) == len(scored_rows(path)[1]) == 41


@pytest.mark.parametrize(
    ("place", "line"), [(41, "Exported by,Ann"), (41, "Rows:,40,,"), (1, "EUR,name,% a year,")]
)
def test_any_other_row_that_does_not_fit_is_refused_with_the_key(tmp_path, place, line):
    path = saved(tmp_path, place, line)
    with pytest.raises(InputError, match=rf"(?i)row {place + 1}\b.*skip_rows"):
        read_rows(path)
    written, scored = scored_rows(path, skip_rows=[place + 1])
    assert (len(written), len(scored)) == (41, 40)


def test_a_row_of_empty_cells_is_written_but_a_blank_line_is_no_row(tmp_path):
    written, scored = scored_rows(saved(tmp_path, 5, ",,,\n\n \nNA,,NA,NA"))
    assert (len(written), {*written} - {*scored}) == (42, {6})


def test_subtotals_and_their_total_are_all_left_out(tmp_path):
    lines = [LINES[0]]
    for start in range(0, 40, 4):
        part = FRAME[start : start + 4]
        lines += [*LINES[start + 1 : start + 5], f"{part.debt.sum()},Subtotal,10,2"]
    (tmp_path / "a.csv").write_text("\n".join([*lines, "82000,Total,100,20"]))
    with pytest.warns(UserWarning, match="is a total|are not named"):
        assert read_rows(tmp_path / "a.csv").debt.tolist() == FRAME.debt.tolist()


@pytest.mark.parametrize("line", ["82000,Ulm,3.5,1", "7,,,", ",Ulm,,", "NA,,NA,1", "NA,Ulm,,"])
@pytest.mark.parametrize("place", [1, 41])
def test_an_unusual_row_of_data_stays(tmp_path, place, line):
    with warnings.catch_warnings(action="error"):
        assert len(read_rows(saved(tmp_path, place, line))) == 41


def test_the_rule_of_a_markdown_table_is_no_row(tmp_path):
    lines = [LINES[0], "---,---,---,---", *LINES[1:]]
    (tmp_path / "a.md").write_text("\n".join(f"| {line.replace(',', ' | ')} |" for line in lines))
    with pytest.warns(UserWarning, match="Row 2 .* is a ruled line"):
        assert read_rows(tmp_path / "a.md", list(FRAME)).debt.tolist() == FRAME.debt.tolist()


@pytest.mark.parametrize("level", ["Total", "Max", "Average", "All"])
def test_a_level_that_is_named_like_a_total_stays(tmp_path, level):
    rows = FRAME.assign(city=["Basic", "Pro", level, level] * 10, extra=["tv", "tv", "", ""] * 10)
    rows.assign(debt=[1, 2, 3, *range(37)]).to_csv(tmp_path / "a.csv", index=False)
    assert len(read_rows(tmp_path / "a.csv")) == 40
    (tmp_path / "a.csv").write_text("debt,city\n1,Total\n")
    assert len(read_rows(tmp_path / "a.csv", levels={"city": ["Total"]})) == 1


def test_one_stray_row_does_not_make_a_regression(tmp_path):
    path = saved(tmp_path, 41, "7,Ulm,1,127")
    with pytest.raises(InputError, match="127.0 in row 42.*data.task=regression"):
        read_table(path, "bad")
    assert read_table(path, "bad", task="regression").task == "regression"
