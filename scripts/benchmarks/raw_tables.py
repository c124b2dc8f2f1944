"""The estimators' defaults against tuned monotone LightGBM, on raw tables; and the time of a fit.

    python scripts/benchmarks/raw_tables.py accuracy [--tables adult auto] [--seeds 3]
    python scripts/benchmarks/raw_tables.py speed

MONOREG_DATA must hold the files. Both models get the same rows, columns and validation split.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_squared_error

from monoreg.data.datasets.sources import Source
from monoreg.data.table import hold_out
from monoreg.models import BoostedTrees, MonotoneClassifier, MonotoneRegressor

# Training rows, test rows (the target is "y"), and the estimator that states the constraints.
Problem = tuple[pd.DataFrame, pd.DataFrame, Callable[..., Any]]


def lending_club(seed: int) -> Problem:
    """Default, from every column but those recorded after the loan was issued."""
    frame = pd.read_csv(Source("loan/lending_club_2007_2011.csv").find(), low_memory=False)
    frame["y"] = frame.pop("loan_status").str.contains("Charged Off")
    later = frame.filter(
        regex="^(total_pymnt|total_rec|recov|collection_rec|last_|out_)|settlement"
    )
    estimator = partial(
        MonotoneClassifier,
        increasing=["pub_rec_bankruptcies", "dti"],
        decreasing=["annual_inc"],
        ordered={"grade": list("ABCDEFG")},
    )
    return *hold_out(frame.drop(columns=later.columns), 0.2, 0), estimator


def loans_full_schema(seed: int) -> Problem:
    """The amount lent, from every column but the instalment, the balance and the payments."""
    frame = pd.read_csv(Source("loan/loans_full_schema.csv").find())
    later = frame.filter(regex="^(installment|balance|paid_|loan_status)")
    frame = frame.drop(columns=later.columns).rename(columns={"loan_amount": "y"})
    falling = """debt_to_income current_accounts_delinq num_historical_failed_to_pay
        num_collections_last_12m total_collection_amount_ever num_accounts_120d_past_due
        num_accounts_30d_past_due public_record_bankrupt"""
    rising = ["emp_length", "annual_income", "account_never_delinq_percent"]
    estimator = partial(MonotoneRegressor, increasing=rising, decreasing=falling.split())
    return *hold_out(frame, 0.2, 0), estimator


def adult(seed: int) -> Problem:
    """All 14 columns, on the standard split."""
    names = """age workclass fnlwgt education education-num marital-status occupation
        relationship race sex capital-gain capital-loss hours-per-week native-country y"""
    read = partial(
        pd.read_csv, names=names.split(), skipinitialspace=True, comment="|", na_values="?"
    )
    train, test = (read(Source(f"adult/adult.{part}").find()) for part in ("data", "test"))
    for frame in (train, test):
        frame["y"] = frame.y.str.startswith(">")
    rising = ["capital-gain", "hours-per-week", "education-num"]
    return (
        train,
        test,
        partial(MonotoneClassifier, increasing=rising, ordered={"sex": ["Female", "Male"]}),
    )


def auto(seed: int) -> Problem:
    """All 8 columns, the car's name too. The table is small, so each seed splits it afresh."""
    names = [
        "y",
        "cylinders",
        "displacement",
        "horsepower",
        "weight",
        "acceleration",
        "year",
        "origin",
        "name",
    ]
    frame = pd.read_csv(Source("auto/auto-mpg.data").find(), sep=r"\s+", names=names, na_values="?")
    falling = ["displacement", "horsepower", "weight"]
    return *hold_out(frame, 0.2, seed), partial(MonotoneRegressor, decreasing=falling)


def generated(seed: int) -> Problem:
    """100,000 training rows of 20 columns: 16 numbers, one with gaps, and 4 of text."""
    random = np.random.default_rng(seed)
    x, levels = random.normal(size=(125_000, 16)), random.integers(0, [3, 8, 20, 200], (125_000, 4))
    y = (
        np.tanh(x[:, 0])
        + x[:, 1].clip(0) * (x[:, 2] > 0)
        + np.sin(2 * x[:, 3])
        + x[:, 4] * x[:, 5] / 2
    )
    y += np.cos(levels).sum(1) / 3 - x[:, 6] / 2 + random.normal(0, 0.5, len(x))
    x[:, 6], x[::10, 3] = np.exp(x[:, 6]), np.nan
    text = pd.DataFrame(levels).astype(str).radd("level ").add_prefix("text")
    frame = pd.DataFrame(x).add_prefix("x").join(text).assign(y=y)
    estimator = partial(MonotoneRegressor, increasing=["x0", "x1"], decreasing=["x6"])
    return frame[:100_000], frame[100_000:], estimator


def measure(problem: Problem, seed: int, model: Any) -> tuple[float, float]:
    """The test loss, and the seconds of the fit."""
    train, test, make = problem
    start = time.perf_counter()
    estimator = make(model=model, random_state=seed).fit(train.drop(columns="y"), train.y)
    seconds = time.perf_counter() - start
    loss = log_loss if isinstance(estimator, MonotoneClassifier) else mean_squared_error
    return loss(test.y, estimator.response(test)), seconds


def report(table: Callable[[int], Problem], seeds: int, peer: Any = BoostedTrees) -> None:
    runs = [[measure(table(seed), seed, model) for model in (None, peer)] for seed in range(seeds)]
    (ours, our_time), (theirs, their_time) = np.mean(runs, 0)
    print(
        f"| {table.__name__} | {ours:.4g} | {theirs:.4g} | {ours / theirs - 1:+.1%} "
        f"| {our_time:.1f} / {their_time:.1f} |",
        flush=True,
    )


def main() -> None:
    tables = {each.__name__: each for each in (lending_club, loans_full_schema, adult, auto)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed"])
    parser.add_argument("--tables", nargs="+", choices=list(tables), default=list(tables))
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "Column")  # levels and gaps that only the test rows have
    print("| Table | Default | LightGBM | Difference | Seconds |", "|---" * 5 + "|", sep="\n")
    if given.what == "speed":
        report(generated, 1, partial(BoostedTrees, trials=1))
        return
    for name in given.tables:
        report(tables[name], given.seeds)


if __name__ == "__main__":
    main()
