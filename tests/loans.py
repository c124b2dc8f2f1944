"""A small table with numbers, counts, text and missing values, and checks of verdicts on it."""

import numpy as np
import pandas as pd

from monoreg import Constraints

RULES = Constraints(increasing=["debt"], decreasing=["net income"])
SIGNS = [1, -1, 0, 0, 0]
NUMBERS = ["debt", "net income", "age"]


def loans(rows=400, seed=0, text="category", missing=True):
    """The features, and a noisy target that follows RULES."""
    random = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "debt": random.uniform(0, 1, rows),
            "net income": random.lognormal(10, 0.5, rows),
            "age": random.integers(18, 80, rows),
            "region": random.choice(["north", "south", "east", "west"], rows),
            "owner": random.random(rows) < 0.4,
        }
    )
    y = 3 * x["debt"] - 2 * np.log(x["net income"] / 22_000) + np.sin(x["age"] / 9)
    y += x["region"].isin(["north", "west"]) + random.normal(0, 0.7, rows)
    if missing:
        for name in ("debt", "region"):
            x[name] = x[name].mask(random.random(rows) < 0.08)
    return x.astype({"region": text}), y.to_numpy()


def assert_confirmed(verdict, predict, x):
    """Each counterexample is two rows that differ in one cell, and `predict` agrees with it."""
    assert verdict.status == "refuted", str(verdict)
    directions = {claim.feature: claim.direction for claim in verdict.claims}
    for each in verdict.counterexamples:
        pair = pd.DataFrame([each.before, each.after]).astype(x.dtypes)
        assert [name for name in x if pair[name].nunique(dropna=False) > 1] == [each.feature]
        assert pair[each.feature].iloc[0] < pair[each.feature].iloc[1]
        before, after = predict(pair)
        assert directions[each.feature] * (before - after) > 0
        np.testing.assert_allclose([before, after], each.outputs, rtol=1e-6)
