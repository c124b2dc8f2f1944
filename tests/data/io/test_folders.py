"""Folders of Parquet files: read whole, streamed, and written."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from monoreg import InputError
from monoreg.data.io import writing
from monoreg.data.io.own import read_table
from monoreg.data.io.reading import read_rows

ROWS = 3000
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "id": np.arange(ROWS),
        "income": RANDOM.random(ROWS),
        "town": RANDOM.choice(["00501", "10001", "NA"], ROWS),
        "client": RANDOM.integers(400, size=ROWS),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(ROWS) // 10, "D"),
        "late": RANDOM.choice(["no", "yes"], ROWS),
        "weight": RANDOM.integers(3, size=ROWS).astype(float),
    }
)
LATE = {"target": "late", "positive_class": "yes"}


def folder_of(frame, path, files=3):
    path.mkdir(exist_ok=True)
    for number, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.iloc[rows].to_parquet(path / f"part-{number}.parquet", row_group_size=400)
    (path / "_SUCCESS").touch()
    (path / ".part-0.parquet.crc").write_text("no table")
    return path


def all_rows(table, split):
    return pd.concat([getattr(table, split), *(piece.whole() for piece in table.more_rows(split))])


def test_a_small_folder_is_the_table_that_one_file_is(tmp_path):
    FRAME.to_parquet(tmp_path / "one.parquet")
    folder = read_table(folder_of(FRAME, tmp_path / "rows"), **LATE)
    assert folder.more_rows("train") == []
    assert folder.fingerprint() == read_table(tmp_path / "one.parquet", **LATE).fingerprint()


def test_subfolders_give_columns_and_their_codes_stay_text(tmp_path):
    frame = FRAME.assign(year=2020 + FRAME["id"] % 2)[["id", "town", "year"]]
    frame.to_parquet(tmp_path / "rows", partition_cols=["town", "year"])
    read = read_rows(tmp_path / "rows", text=["town"]).sort_values("id")
    assert read["town"].tolist() == frame["town"].tolist()
    assert read["year"].tolist() == frame["year"].tolist()


def test_no_data_file_is_passed_over_for_its_name_or_for_a_link(tmp_path):
    folder = folder_of(FRAME[:1000], tmp_path / "rows")
    FRAME[1000:2000].to_parquet(folder / "licences.parquet")
    (folder / "later").symlink_to(folder_of(FRAME[2000:], tmp_path / "elsewhere"))
    (folder / "README.md").write_text("Loans")
    assert sorted(read_rows(folder)["id"]) == list(range(ROWS))


def test_files_may_store_a_column_as_integers_or_as_floats(tmp_path):
    pd.DataFrame({"debt": [1, 2]}).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame({"debt": [2.5, None]}).to_parquet(tmp_path / "b.parquet")
    np.testing.assert_array_equal(read_rows(tmp_path)["debt"], [1, 2, 2.5, np.nan])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("more.csv", FRAME.to_csv, "Parquet files alone, but it has more.csv"),
        ("z.parquet", FRAME.drop(columns="town").to_parquet, "has the column 'town'"),
        ("z.parquet", FRAME.assign(income="high").to_parquet, "differ in a column's type"),
        ("z.parquet", lambda path: path.write_text("PAR1 cut"), "z.parquet is cut short"),
        ("_delta_log", Path.mkdir, "rows that were deleted"),
    ],
)
def test_a_file_that_does_not_belong_is_named(tmp_path, name, write, message):
    write(folder_of(FRAME, tmp_path) / name)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, **LATE)


def test_a_streamed_row_is_in_exactly_one_split(tmp_path):
    table = read_table(folder_of(FRAME, tmp_path), **LATE, sample_rows=500)
    assert len(table.train) + len(table.validation) + len(table.test) == 500
    rows = pd.concat(all_rows(table, split) for split in ("train", "validation", "test"))
    rows = rows.sort_index().reset_index(drop=True)
    for name in ("id", "income", "town", "late"):
        assert rows[name].tolist() == FRAME[name].tolist()
    assert table.count("test") == len(all_rows(table, "test")) == pytest.approx(600, abs=60)
    assert "a sample of 500 of the 3,000 rows" in table.describe()


def test_streamed_groups_stay_together(tmp_path):
    table = read_table(folder_of(FRAME, tmp_path), **LATE, groups="client", sample_rows=200)
    train, validation, test = (
        set(all_rows(table, split)["client"].astype(int))
        for split in ("train", "validation", "test")
    )
    assert not (train & validation or train & test or validation & test)
    assert len(train | validation | test) == FRAME["client"].nunique()


def test_streamed_test_rows_are_the_latest(tmp_path):
    keys = {"time": "day", "drop": ["day"], "sample_rows": 500}
    table = read_table(folder_of(FRAME, tmp_path), **LATE, **keys)
    train, validation, test = (
        FRAME["day"][all_rows(table, split)["id"].astype(int)]
        for split in ("train", "validation", "test")
    )
    assert train.max() < validation.min()
    assert validation.max() < test.min()
    assert len(test) == (FRAME["day"] >= test.min()).sum()
    with pytest.raises(InputError, match="but not by both"):
        read_table(tmp_path, **LATE, **keys, groups="client")


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("late", None, "missing in row 1235"),
        ("late", "maybe", "'maybe' in row 1235"),
        ("weight", -1.0, "in row 1235, but each must be 0 or more"),
    ],
)
def test_a_wrong_cell_outside_the_sample_is_named_before_training(tmp_path, column, cell, message):
    frame = FRAME.copy()
    frame.loc[1234, column] = cell
    with pytest.raises(InputError, match=message):
        read_table(folder_of(frame, tmp_path), **LATE, weight="weight", sample_rows=100)


def test_a_change_outside_the_sample_makes_other_data(tmp_path):
    before = read_table(folder_of(FRAME, tmp_path), **LATE, sample_rows=100)
    fingerprint, frame = before.fingerprint(), FRAME.copy()
    frame.loc[1234, "income"] = 0.5
    after = read_table(folder_of(frame, tmp_path), **LATE, sample_rows=100)
    pd.testing.assert_frame_equal(before.train, after.train)
    assert after.fingerprint() != fingerprint


def test_a_written_folder_keeps_the_order_and_appears_only_when_it_is_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_ROWS_PER_FILE", 250)
    chunks = [FRAME[["id"]][start : start + 100] for start in range(0, ROWS, 100)]
    assert writing.write_folder(chunks, tmp_path / "out") == ROWS
    assert len(list((tmp_path / "out").iterdir())) == 10
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == list(range(ROWS))

    def failing():
        yield from chunks[:5]
        raise InputError("a wrong cell")

    with pytest.raises(InputError):
        writing.write_folder(failing(), tmp_path / "other")
    assert list(map(Path, tmp_path.iterdir())) == [tmp_path / "out"]
