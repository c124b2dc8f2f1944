"""A small raw table with every kind of column, and quick estimators for it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from monoreg.models import SteeredEnsemble

GRADES = ["A", "B", "C", "D"]
CONSTRAINTS = {"increasing": ["debt"], "decreasing": ["income"], "ordered": {"grade": GRADES}}


def quick(steps=40):
    return replace(SteeredEnsemble.trainer, min_steps=steps, max_steps=steps)


def loans(rows=400, seed=0):
    """The table and a risk score that obeys CONSTRAINTS."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "debt": random.uniform(0, 40, rows),
            "income": random.lognormal(11, 1, rows),
            "grade": random.choice(GRADES, rows),
            "purpose": pd.Categorical(random.choice(["car", "house", "trip"], rows)),
            "town": random.choice([f"town {number}" for number in range(30)], rows),
            "owner": random.random(rows) < 0.4,
            "opened": pd.to_datetime(random.integers(15_000, 19_000, rows), unit="D"),
            "policy": 1,
        },
        index=np.arange(rows) + 1000,
    )
    risk = (
        frame.debt / 15
        - np.log(frame.income / 6e4)
        + frame.grade.map(GRADES.index) / 2
        + (frame.purpose == "trip")
        + random.normal(-2.4, 0.3, rows)
    )
    frame.loc[frame.index[::9], "income"] = np.nan
    frame.loc[frame.index[::11], "purpose"] = np.nan
    return frame, risk.rename("risk")


def worst_step(response, frame):
    """The largest wrong-way step along any constrained column, swept beyond its range."""
    sweeps = {
        "debt": np.linspace(-50, 100, 31),
        "income": np.geomspace(1e9, 1, 31),
        "grade": GRADES,
    }
    worst = 0.0
    for name, values in sweeps.items():
        swept = pd.concat([frame.head(20).assign(**{name: value}) for value in values])
        worst = max(worst, -np.diff(response(swept).reshape(len(values), -1), axis=0).min())
    return worst
