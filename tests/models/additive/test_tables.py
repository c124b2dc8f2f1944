from functools import partial

import numpy as np
import pandas as pd
import pytest
from messy_table import CONSTRAINTS, loans, quick

from monoreg import InputError
from monoreg.models import MonotoneClassifier, MonotoneRegressor
from monoreg.models.additive.model import AdditiveModel

pytestmark = pytest.mark.filterwarnings("ignore:(Most of c|C)olumn")
PAIRS = [("purpose", "debt"), ("grade", "income"), ("town", "age")]
OPTIONS = CONSTRAINTS | {"valley": ["age"], "special": {"age": [99]}}


def table(seed):
    frame, risk = loans(seed=seed)
    random = np.random.default_rng(seed)
    frame["age"] = np.where(random.random(400) < 0.05, 99, random.integers(18, 80, 400))
    frame["years"], frame["stamp"] = random.uniform(0.5, 2, 400), 1e9 + random.random(400)
    return frame, risk + abs(frame.age - 40) / 20 + frame.stamp % 1


def holds(rows, cell, suffix=""):
    """Which of a table's rows are for this cell, by the rules that the manual gives."""
    band = rows["band" + suffix]
    if pd.isna(cell):
        return band == ("(missing)" if (band == "(missing)").any() else "(other)")
    if (is_named := band == str(cell)).any():
        return is_named
    if "from" + suffix not in rows:
        return band == "(other)"
    low, high = rows["from" + suffix], rows["to" + suffix]
    return ~band.isin(["(missing)", "99"]) & ~(low > cell) & ~(high <= cell)


def scores_by_hand(tables, row):
    for name, rows in tables.items():
        if " & " in name:
            first, second = name.split(" & ")
            rows = rows[holds(rows, row[first], "_1") & holds(rows, row[second], "_2")]
        elif name != "base":
            rows = rows[holds(rows, row[name])]
        yield rows.iloc[:, -1].item()


@pytest.mark.parametrize("score", ["value", "log_odds", "factor"])
def test_rows_are_scored_from_the_tables_alone(score):
    (frame, y), new = table(0), table(1)[0].head(12)
    new = new.assign(town=["elsewhere", None, *new.town[2:]], age=[99, 5, 120, *new.age[3:]])
    new.loc[new.index[3:6], "debt"] = np.nan, -5, 20
    options = OPTIONS | {"model": partial(AdditiveModel, pairs=PAIRS)}
    model, target, combine = {
        "value": (MonotoneRegressor(**options), 100 * y, np.sum),
        "log_odds": (MonotoneClassifier(**options), y > 1, lambda s: 1 / (1 + np.exp(-sum(s)))),
        "factor": (MonotoneRegressor(loss="gamma", exposure="years", **options), 2**y, np.prod),
    }[score]
    tables = model.fit(frame, target).tables()
    assert {rows.columns[-1] for rows in tables.values()} == {score}
    assert max(len(tables[name]) for name in ("debt", "income", "age", "opened")) < 25
    by_hand = [combine(list(scores_by_hand(tables, row))) for _, row in new.iterrows()]
    expected = model.response(new.assign(years=1) if score == "factor" else new)
    np.testing.assert_allclose(by_hand, expected, rtol=1e-9)


def test_a_curved_column_is_interpolated():
    frame, _ = loans()
    model = MonotoneRegressor(model=AdditiveModel, concave=["debt"])
    tables = model.fit(frame[["debt"]], np.sqrt(frame.debt)).tables()
    points, debt = tables["debt"].dropna(), np.linspace(-5, 50, 23)
    by_hand = tables["base"].value.item() + np.interp(debt, points["at"], points.value)
    np.testing.assert_allclose(by_hand, model.predict(debt[:, None]), atol=1e-5)


def test_another_model_has_no_tables():
    with pytest.raises(InputError, match="SteeredEnsemble has no tables.*AdditiveModel"):
        MonotoneRegressor(trainer=quick(1)).fit(*loans(30)).tables()
