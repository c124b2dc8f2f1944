"""Repairs the boosters that go the wrong way in spite of their library's own constraints.

MONOREG_DATA=folder python scripts/benchmarks/bench_tree_repair.py [--tables ...] [--models ...]

They are those of bench_tree_audit.py, fitted to a random 75% of the rows and scored on the rest.
`--rows validation` leaves those unseen, and splits the 75% again. Each repaired model is pickled
and loaded, and its own library then sweeps it along each constrained column.
"""

import argparse
import pickle
import time
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from bench_tree_audit import adult, fit, loans
from sklearn.metrics import log_loss, mean_pinball_loss

from monoreg import Constraints, repair


def predict(model: Any, x: pd.DataFrame) -> np.ndarray:
    if isinstance(model, xgboost.Booster):
        return model.predict(xgboost.DMatrix(x, enable_categorical=True))
    return model.predict(x)


def largest_fall(model: Any, x: pd.DataFrame, signs: dict[str, int]) -> float:
    """The largest wrong-way move as 40 rows each take up to 200 values of a constrained column."""
    loaded, rows, largest = pickle.loads(pickle.dumps(model)), x.sample(40, random_state=0), 0.0
    for column, sign in signs.items():
        values = np.unique(np.quantile(x[column].dropna().unique(), np.linspace(0, 1, 200)))
        swept = rows.iloc[np.repeat(np.arange(40), len(values))]
        outputs = predict(loaded, swept.assign(**{column: np.tile(values, 40)}))
        largest = max(largest, -np.diff(sign * outputs.reshape(40, -1)).min())
    return largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=["adult", "loans"])
    models = ["lightgbm_advanced", "xgboost_quantile", "sklearn_quantile"]
    parser.add_argument("--models", nargs="+", default=models)
    parser.add_argument("--rows", choices=["test", "validation"], default="test")
    options = parser.parse_args()
    for table in options.tables:
        x, event, amount, signs = {"adult": adult, "loans": loans}[table]()
        x = x.astype({name: "category" for name in x if x[name].dtype.kind == "O"})
        train, test = np.split(np.random.default_rng(0).permutation(len(x)), [len(x) * 3 // 4])
        if options.rows == "validation":
            train, test = np.split(train, [len(train) * 3 // 4])
        rows, directions = x.iloc[train], [signs.get(column, 0) for column in x]
        constraints = Constraints(*([n for n in signs if signs[n] == s] for s in (1, -1)))
        for name in options.models:
            model = fit(name, rows, event.iloc[train], amount.iloc[train], directions)
            started = time.process_time()
            result = repair(model, constraints, data=rows)
            seconds = time.process_time() - started
            before, after = (
                mean_pinball_loss(amount.iloc[test], predict(each, x.iloc[test]), alpha=0.9)
                if name.endswith("quantile")
                else log_loss(event.iloc[test], predict(each, x.iloc[test]))
                for each in (model, result.model)
            )
            print(
                f"{table}, {name}: {result.method}, {result.audit.status} in {seconds:.1f} s of "
                f"CPU; change {result.change:.4f}; loss {after / before:.4f} of the original's; "
                f"largest fall on a sweep: {largest_fall(model, x, signs):.2g} before, "
                f"{largest_fall(result.model, x, signs):.2g} after",
                flush=True,
            )


if __name__ == "__main__":
    main()
