"""A Polars or an Arrow frame gives what the same rows give in pandas."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from monoreg import InputError, audit
from monoreg.models import AdditiveModel, MonotoneClassifier, write_report

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "debt": np.where(RANDOM.random(200) < 0.1, np.nan, RANDOM.random(200)),
        "loans": RANDOM.integers(5, size=200),
        "home": RANDOM.choice(["own", "rent", None], 200),
        "grade": pd.Categorical(RANDOM.choice(list("ABC"), 200)),
        "owner": RANDOM.random(200) < 0.5,
        "opened": pd.Timestamp("2021-01-01") + pd.to_timedelta(RANDOM.integers(0, 900, 200), "D"),
    }
)
FRAME["late"] = np.where(FRAME["debt"].fillna(0) + RANDOM.random(200) > 1, "yes", "no")
FRAME["weight"] = RANDOM.uniform(1, 2, 200)
FEATURES = list(FRAME)[:6]


def fit(x, y, weight):
    rules = {"increasing": ["debt"], "ordered": {"grade": list("ABC")}, "positive_class": "yes"}
    return MonotoneClassifier(**rules, model=AdditiveModel).fit(x, y, weight)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_the_model_its_reasons_and_its_verdict_are_the_same(convert):
    other = convert(FRAME)
    x = other.select(FEATURES)
    expected = fit(FRAME[FEATURES], FRAME["late"], FRAME["weight"])
    model = fit(x, other["late"], other["weight"])
    assert list(model.feature_names_in_) == FEATURES
    backwards = other.select(FEATURES[::-1])  # Columns are found by name.
    np.testing.assert_array_equal(model.response(backwards), expected.response(FRAME[FEATURES]))
    pd.testing.assert_frame_equal(model.explain(x), expected.explain(FRAME[FEATURES]))
    assert audit(model, data=backwards).status == "proved"


@pytest.mark.slow
@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_the_report_takes_them(convert, tmp_path):
    model, other = fit(FRAME[FEATURES], FRAME["late"], None), convert(FRAME)
    write_report(model, other.select(FEATURES), other["late"], tmp_path / "report.html")
    assert 'class="proved">proved' in (tmp_path / "report.html").read_text()


def test_a_lazy_frame_is_refused_with_the_fix():
    with pytest.raises(InputError, match="collect"):
        fit(pl.from_pandas(FRAME[FEATURES]).lazy(), FRAME["late"], None)
