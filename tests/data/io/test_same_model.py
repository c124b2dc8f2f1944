"""A file and a DataFrame of the same rows give the same model."""

import numpy as np
import pandas as pd
import pytest

from monoreg.data.io.own import read_table
from monoreg.data.table import Table, split
from monoreg.models import MonotoneRegressor

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "debt": RNG.integers(100, 30_000, 120),
        "rate": np.where(RNG.random(120) < 0.2, np.nan, RNG.uniform(2, 25, 120).round(2)),
        "zip": [f"{501 + 3301 * (row % 15):05d}" for row in range(120)],
        "home": RNG.choice(["own", "own", *["rent"] * 6, "RENT", "None", None], 120),
        "grade": RNG.choice(["A", "B", "C"], 120),
        "owner": RNG.random(120) < 0.5,
        "opened": pd.Timestamp("2021-01-01") + pd.to_timedelta(RNG.integers(0, 900, 120), "D"),
        "loss": RNG.normal(100, 30, 120).round(1),
    }
)
CONSTRAINTS = {"increasing": ["debt"], "decreasing": ["opened"], "ordered": {"grade": [*"ABC"]}}
WRITERS = {"csv": ROWS.to_csv, "parquet": ROWS.to_parquet, "xlsx": ROWS.to_excel}

pytestmark = pytest.mark.filterwarnings("ignore:Column 'home' has other spellings")


def fit(table):
    model = MonotoneRegressor(**table.estimator_arguments(), random_state=0)
    return model.set_params(trainer__max_steps=5).fit(*table.xy("train"), **table.fit_arguments())


@pytest.fixture(scope="module")
def from_frame():
    return fit(Table(*split(ROWS, 0.16, 0.2, seed=0), "loss", "regression", **CONSTRAINTS))


@pytest.mark.parametrize("extension", WRITERS)
def test_a_file_gives_the_model_of_its_frame(tmp_path, from_frame, extension):
    WRITERS[extension](path := tmp_path / f"rows.{extension}", index=False)
    from_file = fit(read_table(path, "loss", **CONSTRAINTS))
    assert from_file.fitted_.encoding == from_frame.fitted_.encoding
    assert from_file.predict(ROWS).tolist() == from_frame.predict(ROWS).tolist()
