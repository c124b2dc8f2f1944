import functools
import gzip
import hashlib
import http.server
import threading

import numpy as np
import pandas as pd
import pooch
import pytest

from monoreg.data.datasets import benchmarks
from monoreg.data.datasets.shift import shifted
from monoreg.data.datasets.sources import Source
from monoreg.data.table import split
from monoreg.errors import InputError

CONTENT = b"a,b\n1,2\n"
SHA256 = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MONOREG_DATA", str(tmp_path))
    return tmp_path


def test_the_checksum_is_of_the_uncompressed_content(folder):
    (folder / "t.csv.gz").write_bytes(gzip.compress(CONTENT))
    assert Source("t.csv", None, SHA256).find() == folder / "t.csv.gz"


@pytest.mark.parametrize(
    "stored", [gzip.compress(b"other"), gzip.compress(CONTENT)[:-9]], ids=["other", "cut"]
)
def test_a_wrong_checksum_is_refused(folder, stored):
    (folder / "t.csv.gz").write_bytes(stored)
    with pytest.raises(InputError, match="t.csv.gz has the wrong checksum"):
        Source("t.csv", None, SHA256).find()


def test_a_missing_file_is_named(folder):
    with pytest.raises(InputError, match="t.csv is missing.*MONOREG_DATA"):
        Source("t.csv").find()


def test_a_download_is_checked_and_cached(tmp_path, monkeypatch):
    monkeypatch.delenv("MONOREG_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    (tmp_path / "t.csv").write_bytes(CONTENT)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        source = Source("set/t.csv", f"{url}/t.csv", SHA256)
        assert source.find().read_bytes() == CONTENT
        with pytest.raises(InputError, match="wrong checksum"):
            Source("other/t.csv", f"{url}/t.csv", "0" * 64).find()
        with pytest.raises(InputError, match="Could not download.*MONOREG_DATA"):
            Source("set/u.csv", f"{url}/u.csv").find()
        server.shutdown()
    assert source.find() == tmp_path / "cache/set/t.csv"


def test_a_standard_split_validates_on_training_rows_only(folder):
    (folder / "toy").mkdir()
    for part, start in (("train", 0), ("test", 100)):
        rows = pd.DataFrame({"a": range(start, start + 50), "ground_truth": [0, 1] * 25})
        rows.to_csv(folder / f"toy/{part}_toy.csv", index=False)
    table = benchmarks.standard("toy", "classification", {"train": None, "test": None}, ["a"], [])
    assert sorted([*table.train.a, *table.validation.a]) == list(range(50))
    assert table.validation.ground_truth.value_counts().tolist() == [5, 5]
    assert table.test.a.min() == 100


def test_splits_are_disjoint_and_keep_a_rare_class():
    frame = pd.DataFrame({"y": [1] * 10 + [0] * 190})
    parts = split(frame, 0.2, 0.2, 0, "y")
    assert [len(part) for part in parts] == [120, 40, 40]
    assert [part.y.sum() for part in parts] == [6, 2, 2]
    assert sorted(pd.concat(parts).index) == list(range(200))


def test_shifted_test_rows_leave_the_training_subspace():
    table = shifted(features=20, rows=500)
    train, test = (table.xy(part)[0].to_numpy() for part in ("train", "test"))
    assert np.linalg.matrix_rank(train) == np.linalg.matrix_rank(test) == 6
    assert np.linalg.matrix_rank(np.vstack([train, test])) == 12
