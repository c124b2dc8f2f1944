"""The verdict on small random ensembles, against their own predictions in every cell."""

import json
import os

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor

from monoreg import Constraints, audit
from monoreg.checks.tables.provers.base import DirectionTask as Task

# Numbers are whole in training, so each threshold is at one or halfway: quarters meet every cell.
AXES = {
    "a": [*np.arange(0, 4.1, 0.25), np.nan],
    "b": [*np.arange(-1, 2.1, 0.25), np.nan],
    "count": range(3),
    "kind": [*"pqrs", np.nan],
}
KINDS = pd.CategoricalDtype([*"pqrs"])
CELLS = pd.MultiIndex.from_product(AXES.values(), names=AXES).to_frame(index=False)
CELLS = CELLS.astype({"kind": KINDS})
WHOLE = CELLS[(CELLS[["a", "b"]].fillna(0) % 1 == 0).all(axis=1)]
SIGNS = [1, -1, 0, 0]


def light(x, y, trees, random, moves):
    settings = {"monotone_constraints": SIGNS, "num_leaves": 7, "learning_rate": 0.4, "verbose": -1}
    settings |= {"min_data_in_leaf": 3, "min_data_per_group": 3, "cat_smooth": 1, "num_threads": 1}
    settings["monotone_constraints_method"] = random.choice(["basic", "intermediate", "advanced"])
    booster = lightgbm.train(settings, lightgbm.Dataset(x, y), trees)
    sizes = [tree["num_leaves"] for tree in booster.dump_model()["tree_info"]]
    for move in moves:
        leaf = int(random.integers(sizes[tree := int(random.integers(len(sizes)))]))
        booster.set_leaf_output(tree, leaf, booster.get_leaf_output(tree, leaf) + move)
    return booster


def xgb(x, y, trees, random, moves):
    settings = {"max_depth": 3, "max_cat_to_onehot": random.choice([1, 9]), "n_jobs": 1}
    settings |= {"monotone_constraints": tuple(SIGNS), "enable_categorical": True}
    model = xgboost.XGBRegressor(n_estimators=trees, **settings).fit(x, y)
    saved = json.loads(model.get_booster().save_raw("json"))
    for move in moves:
        tree = random.choice(saved["learner"]["gradient_booster"]["model"]["trees"])
        leaves = np.flatnonzero(np.array(tree["left_children"]) < 0)
        tree["split_conditions"][random.choice(leaves)] += move
    model.get_booster().load_model(bytearray(json.dumps(saved), "utf8"))
    return model


def hist(x, y, trees, random, moves):
    settings = {"max_leaf_nodes": 7, "min_samples_leaf": 3, "learning_rate": 0.4}
    model = HistGradientBoostingRegressor(max_iter=trees, monotonic_cst=SIGNS, **settings).fit(x, y)
    for move in moves:
        nodes = model._predictors[random.integers(trees)][0].nodes
        nodes["value"][random.choice(np.flatnonzero(nodes["is_leaf"]))] += move
    return model


def forest(x, y, trees, random, moves):
    model = RandomForestRegressor(trees, max_leaf_nodes=6, random_state=random.integers(99))
    return model.fit(x.drop(columns="kind"), y)


@pytest.mark.parametrize("seed", range(int(os.environ.get("MONOREG_ENSEMBLES", 16))))
def test_the_verdict_is_that_of_enumerating_all_cells(seed, monkeypatch):
    random = np.random.default_rng(seed)
    x = WHOLE.sample(150, random_state=seed)
    a, b = x["a"].fillna(random.uniform(0, 4)), x["b"].fillna(random.uniform(-1, 2))
    y = a * (1 + x["count"]) / 2 - b + random.normal(0, 2, 5)[x["kind"].cat.codes]
    y += random.normal(0, random.uniform(0.2, 2), len(x))
    moves = random.normal(0, 0.4, random.integers(4))
    model = (light, xgb, hist, forest)[seed % 4](x, y, int(random.integers(1, 9)), random, moves)
    scores = model.predict(CELLS[list(getattr(model, "feature_names_in_", AXES))])
    scores = scores.reshape([len(axis) for axis in AXES.values()])
    steps = {"a": np.diff(scores[:-1], axis=0), "b": -np.diff(scores[:, :-1], axis=1)}
    expected = {name: "refuted" if each.min() < 0 else "proved" for name, each in steps.items()}

    sweep = Task.refutes  # With no sweeps, only the prover's own regions can refute.
    monkeypatch.setattr(Task, "refutes", lambda *a, exact=False: exact and sweep(*a, exact=True))
    verdict = audit(model, Constraints(["a"], ["b"]), data=CELLS)
    assert verdict.by_feature == expected
    assert verdict.tried == ("the leaves of the trees",)
    print(f"[{' '.join(expected.values())}]")
