"""Times the audit of 500 trees on real tables with categories and missing values.

MONOREG_DATA=folder python scripts/benchmarks/bench_tree_audit.py [--tables ...] [--models ...]

Each model that is proved then has one leaf lowered, just enough to make a fall in a small region.
"""

import argparse
import json
import time
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.ensemble import HistGradientBoostingRegressor

from monoreg import Constraints, audit
from monoreg.data.datasets.sources import Source

_TREES = 500
_TINY = {lightgbm.Booster: 1e-9, xgboost.Booster: 1e-5}  # XGBoost adds in float32.


def adult() -> tuple[pd.DataFrame, pd.Series, pd.Series, dict[str, int]]:
    """Features, a 0/1 target, a numerical target, and the directions."""
    names = "age work weight school years married job role race sex gain loss hours country pay"
    options = {"names": names.split(), "skipinitialspace": True, "na_values": "?"}
    frame = pd.read_csv(Source("adult/adult.data").find(), **options)
    x, rich = frame.drop(columns=["pay", "weight"]), frame["pay"] == ">50K"
    return x.drop(columns="age"), rich, x["age"], {"years": 1, "gain": 1, "hours": 1}


def loans() -> tuple[pd.DataFrame, pd.Series, pd.Series, dict[str, int]]:
    """The same for Lending Club's loans of 2007 to 2011."""
    frame = pd.read_csv(Source("loan/lending_club_2007_2011.csv").find(), low_memory=False)
    signs = {"dti": 1, "annual_inc": -1, "revol_util": 1, "inq_last_6mths": 1}
    signs |= {"pub_rec_bankruptcies": 1}
    free = "loan_amnt term emp_length home_ownership verification_status purpose addr_state "
    free += "delinq_2yrs mths_since_last_delinq open_acc revol_bal total_acc"
    failed = frame["loan_status"].str.contains("Charged Off")
    return frame[[*signs, *free.split()]], failed, 100 * frame["int_rate"], signs


def fit(name: str, x: pd.DataFrame, event: pd.Series, amount: pd.Series, signs: list[int]) -> Any:
    """A model with the library's own monotone constraints, and otherwise its defaults."""
    library, _, variant = name.partition("_")
    if library == "sklearn":
        options = {"loss": "quantile", "quantile": 0.9, "early_stopping": False}
        model = HistGradientBoostingRegressor(max_iter=_TREES, monotonic_cst=signs, **options)
        return model.fit(x, amount)
    if library == "lightgbm":
        settings = {"objective": "binary", "monotone_constraints": signs, "verbose": -1}
        settings["monotone_constraints_method"] = variant or "basic"
        return lightgbm.train(settings, lightgbm.Dataset(x, event), _TREES)
    settings = {"objective": "binary:logistic", "monotone_constraints": tuple(signs), "eta": 0.1}
    if variant:
        settings |= {"objective": "reg:quantileerror", "quantile_alpha": 0.9}
    rows = xgboost.DMatrix(x, amount if variant else event, enable_categorical=True)
    return xgboost.train(settings, rows, _TREES)


def leaves_and_scores(booster: Any, x: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The leaf that each row reaches in each tree, and its raw score."""
    if isinstance(booster, lightgbm.Booster):
        return booster.predict(x, pred_leaf=True), booster.predict(x, raw_score=True)
    rows = xgboost.DMatrix(x, enable_categorical=True)
    leaves = booster.predict(rows, pred_leaf=True).astype(int)
    return leaves, booster.predict(rows, output_margin=True)


def with_one_leaf_lowered(booster: Any, x: pd.DataFrame, column: str, seed: int) -> Any:
    """A copy in which some row's score falls by a tiny amount between two values of `column`."""
    random, values = np.random.default_rng(seed), np.unique(x[column].dropna())
    rows, changes = x.sample(500, random_state=seed), np.zeros((1, 1), bool)
    while not changes.any():
        pair = values[random.integers(len(values) - 1) + np.arange(2)]
        sides = [leaves_and_scores(booster, rows.assign(**{column: value})) for value in pair]
        changes = sides[0][0] != sides[1][0]
    rises = np.where(changes.any(1), sides[1][1] - sides[0][1], np.inf)
    row, reached = int(rises.argmin()), sides[1][0]
    sizes = np.where(changes[row], (reached == reached[row]).sum(0), np.inf)
    tree, less = int(sizes.argmin()), float(rises[row]) + _TINY[type(booster)]
    leaf = int(reached[row, tree])
    if isinstance(booster, lightgbm.Booster):
        edited = lightgbm.Booster(model_str=booster.model_to_string())
        return edited.set_leaf_output(tree, leaf, booster.get_leaf_output(tree, leaf) - less)
    saved = json.loads(booster.save_raw("json"))
    saved["learner"]["gradient_booster"]["model"]["trees"][tree]["split_conditions"][leaf] -= less
    return xgboost.Booster(model_file=bytearray(json.dumps(saved), "utf8"))


def report(label: str, model: Any, constraints: Constraints, x: pd.DataFrame) -> str:
    """Prints one audit with the default budget, and returns its status."""
    started = time.process_time()
    verdict = audit(model, constraints, data=x)
    statuses = list(verdict.by_feature.values())
    counts = ", ".join(f"{statuses.count(each)} {each}" for each in dict.fromkeys(statuses))
    fall = max((each.drop for each in verdict.counterexamples), default=0)
    print(
        f"{label:42} {verdict.status:8} {time.process_time() - started:4.1f} s of CPU, "
        f"{verdict.seconds:4.1f} s in all; features: {counts}; largest fall {fall:.2g}; "
        f"everywhere: {verdict.everywhere}",
        *verdict.obstacles,
        flush=True,
    )
    return verdict.status


def main() -> None:
    models = (
        "lightgbm lightgbm_intermediate lightgbm_advanced xgboost xgboost_quantile sklearn_quantile"
    )
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=["adult", "loans"])
    parser.add_argument("--models", nargs="+", default=models.split())
    parser.add_argument("--edits", type=int, default=3)
    options = parser.parse_args()
    for table in options.tables:
        x, event, amount, signs = {"adult": adult, "loans": loans}[table]()
        x = x.astype({name: "category" for name in x if x[name].dtype.kind == "O"})
        constraints = Constraints(*([n for n in signs if signs[n] == s] for s in (1, -1)))
        for name in options.models:
            model = fit(name, x, event, amount, [signs.get(column, 0) for column in x])
            if report(f"{table}, {name}", model, constraints, x) != "proved":
                continue
            for seed in range(options.edits if type(model) in _TINY else 0):
                column = str(constraints.increasing[seed % len(constraints.increasing)])
                edited = with_one_leaf_lowered(model, x, column, seed)
                report(f"  one leaf lowered, {column}", edited, constraints, x)


if __name__ == "__main__":
    main()
