"""Random LightGBM, XGBoost and CatBoost models with their own categories, as objects and files."""

import json

import lightgbm
import numpy as np
import xgboost
from generated.case import Case, estimator_score
from generated.pipelines import lightgbm_settings, xgboost_settings
from generated.tables import happens, pick, random_table

KINDS = ("real", "real", "integer", "boolean", "ordered", "category")


def lightgbm_case(random, folder):
    table = random_table(random, KINDS)
    # LightGBM splits an ordered column by its codes, and an unordered one by sets of them.
    as_sets = table.names("category")
    if happens(random, 0.3):
        counts = [name for name in table.names("integer") if table.rows[name].between(0, 9).all()]
        table.encoded |= set(counts[:1])
        as_sets = [*counts[:1], *as_sets[: random.integers(3)]]
    signs = [0 if name in as_sets else table.signs.get(name, 0) for name in table.rows]
    settings = lightgbm_settings(random, signs if happens(random, 0.7) else None)
    settings |= {"min_data_per_group": 3, "cat_smooth": 1}
    settings["objective"] = pick(random, ["l2", "poisson", "binary", "huber", "multiclass"])
    targets = {"binary": table.classes(2), "multiclass": table.classes(3)}
    output = None
    if settings["objective"] == "multiclass":
        settings["num_class"], output = 3, pick(random, [0, 2])
    target = targets.get(settings["objective"], table.positive_target())
    data = lightgbm.Dataset(table.rows, target, categorical_feature=as_sets)
    booster = lightgbm.train(settings, data)
    sizes = [tree["num_leaves"] for tree in booster.dump_model()["tree_info"]]
    for move in _leaf_moves(random):
        tree = int(random.integers(len(sizes)))
        leaf = int(random.integers(sizes[tree]))
        booster.set_leaf_output(tree, leaf, booster.get_leaf_output(tree, leaf) + move)
    booster.save_model(folder / "model.txt")
    booster = lightgbm.Booster(model_file=folder / "model.txt")
    recipe = f"LightGBM {settings}, with categorical_feature={as_sets}"
    case = Case(table, estimator_score(booster, output), recipe, output=output)
    return _as_object_or_file(random, case, booster, folder / "model.txt")


def xgboost_case(random, folder):
    table = random_table(random, KINDS)
    signs = [
        table.signs[name] if name in table.names("real", "integer", "boolean") else 0
        for name in table.rows
    ]
    settings = xgboost_settings(random, signs if happens(random, 0.8) else None)
    settings |= {"enable_categorical": True, "max_cat_to_onehot": pick(random, [1, 9])}
    objective = pick(random, ["reg:squarederror", "count:poisson", "reg:quantileerror", "classes"])
    if objective == "classes":
        model = xgboost.XGBClassifier(**settings).fit(table.rows, table.classes(2))
    else:
        if objective == "reg:quantileerror":
            settings["quantile_alpha"] = 0.8
        model = xgboost.XGBRegressor(objective=objective, **settings)
        model.fit(table.rows, table.positive_target())
    if settings["booster"] == "gbtree" and not table.names("ordered", "category"):
        _move_xgboost_leaves(random, model.get_booster())
    path = folder / pick(random, ["model.json", "model.ubj"])
    model.save_model(path)
    # A file holds none of the Python class's settings, such as `missing`.
    loaded = type(model)(enable_categorical=True)
    loaded.load_model(path)
    model = pick(random, [model, loaded, loaded])
    case = Case(table, estimator_score(model), f"XGBoost {objective} {settings}", in_float32=True)
    if model is not loaded:
        case.model = model
        return case
    return _as_object_or_file(random, case, model, path)


def catboost_case(random, folder):
    import catboost

    with_text = happens(random, 0.3)
    table = random_table(random, ("real", "real", "integer", "text" if with_text else "boolean"))
    for name in table.names("text"):
        table.rows[name] = table.rows[name].fillna("none")  # CatBoost refuses a missing level.
    settings = {
        "iterations": int(random.integers(1, 6)),
        "depth": int(random.integers(1, 4)),
        "learning_rate": 0.5,
        "nan_mode": pick(random, ["Min", "Max"]),
        "one_hot_max_size": pick(random, [1, 9]),
        "cat_features": table.names("text"),
        "grow_policy": pick(random, ["SymmetricTree"] * 3 + ["Depthwise", "Lossguide"]),
    }
    if settings["grow_policy"] == "SymmetricTree" and happens(random, 0.7):
        settings["monotone_constraints"] = [table.signs.get(name, 0) for name in table.rows]
    quiet = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
    if happens(random, 0.4):
        model = catboost.CatBoostClassifier(**settings, **quiet).fit(table.rows, table.classes(2))
    else:
        model = catboost.CatBoostRegressor(**settings, **quiet).fit(table.rows, table.target)
    if happens(random, 0.15):
        model.set_scale_and_bias(pick(random, [-1.0, 2.0]), 0.5)
    file_format = pick(random, ["cbm", "cbm"] if with_text else ["cbm", "json"])
    path = folder / f"model.{file_format}"
    model.save_model(str(path), format=file_format)
    recipe = f"{type(model).__name__} {settings}, scaled by {model.get_scale_and_bias()}"
    return _as_object_or_file(random, Case(table, estimator_score(model), recipe), model, path)


def _as_object_or_file(random, case, model, path):
    if happens(random, 0.3):
        case.model = model
    else:
        case.file = path
    return case


def _leaf_moves(random):
    """Changes to a few leaves, which can make a constrained model fall in one small cell."""
    return random.normal(0, pick(random, [0.01, 0.4]), pick(random, [0, 0, 1, 3]))


def _move_xgboost_leaves(random, booster):
    saved = json.loads(booster.save_raw("json"))
    for move in _leaf_moves(random):
        tree = pick(random, saved["learner"]["gradient_booster"]["model"]["trees"])
        leaves = np.flatnonzero(np.array(tree["left_children"]) < 0)
        tree["split_conditions"][pick(random, leaves)] += move
    booster.load_model(bytearray(json.dumps(saved), "utf8"))
