import sqlite3
from contextlib import closing
from pathlib import Path

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest

from monoreg.models import AdditiveModel, MonotoneRegressor, save

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame({"net debt": RANDOM.random(200), "home": RANDOM.choice(["own", "é"], 200)})
TARGET = ROWS["net debt"] + (ROWS.home == "é") + RANDOM.normal(0, 0.1, 200)


@pytest.fixture(scope="module")
def model():
    return MonotoneRegressor(increasing=["net debt"], model=AdditiveModel).fit(ROWS, TARGET)


def scored_in_sqlite(path):
    with closing(sqlite3.connect(":memory:")) as connection:
        ROWS.to_sql("loans", connection, index=False)
        return pd.read_sql(Path(path).read_text(encoding="utf-8"), connection)


def test_our_model_is_written_as_sql_with_reasons(model, monoreg_cli):
    save(model, "m")
    words = "model_file=m", "output=score.SQL", "table=main.loans", "dialect=sqlite", "reasons=1"
    assert monoreg_cli("export", *words) == (0, "Wrote score.SQL.\n", "")
    scored = scored_in_sqlite("score.SQL")
    np.testing.assert_allclose(scored.prediction, model.predict(ROWS), rtol=0, atol=1e-9)
    assert (scored.reason_1[ROWS.home == "é"] == "home").mean() > 0.9


def test_a_lightgbm_file_takes_the_names_of_the_table_from_rows(monoreg_cli):
    typed = ROWS.astype({"home": "category"})
    booster = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(typed, TARGET).booster_
    booster.save_model("m.txt")
    ROWS.to_csv("rows.csv", index=False)
    words = "model_file=m.txt", "input=rows.csv", "output=s.sql", "table=loans", "dialect=sqlite"
    assert monoreg_cli("export", *words)[0] == 0
    np.testing.assert_allclose(scored_in_sqlite("s.sql").prediction, booster.predict(typed))


@pytest.mark.slow
def test_our_model_is_written_as_onnx(model, monoreg_cli):
    save(model, "m")
    assert monoreg_cli("export", "model_file=m", "output=m.onnx", "contributions=true")[0] == 0
    outputs = onnxruntime.InferenceSession("m.onnx").get_outputs()
    assert [each.name for each in outputs] == ["prediction", "contributions"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["output=score.txt"], "ends in .sql or .onnx"),
        (["output=m.onnx", "reasons=4"], "reasons does not apply to a .onnx file"),
        (["output=m.sql"], "would replace model_file"),
    ],
)
def test_bad_settings_are_named_and_nothing_is_written(words, message, model, monoreg_cli):
    save(model, "m.sql")
    before = Path("m.sql").read_bytes()
    status, _, errors = monoreg_cli("export", "model_file=m.sql", *words)
    assert status == 2 and message in errors
    assert [path.read_bytes() for path in Path().iterdir()] == [before]
