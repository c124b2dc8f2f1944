"""Random scikit-learn pipelines, which are audited in Python."""

import lightgbm
import numpy as np
import xgboost
from generated.case import Case, estimator_score
from generated.steps import matrix_steps, random_steps
from generated.tables import NUMBER_KINDS, happens, pick, random_table
from scipy import sparse
from sklearn import ensemble, linear_model, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC


def pipeline_case(random, folder):
    """Steps for each column of a frame, and then any estimator."""
    table = random_table(random)
    return _fitted(random, table, random_steps(random, table), as_array=False)


def matrix_case(random, folder):
    """Steps that take all columns at once, from a frame or an array of one dtype."""
    table = random_table(random, NUMBER_KINDS)
    as_array = happens(random, 0.5)
    if as_array:
        table.rows = table.rows.astype(table.rows.to_numpy().dtype)
    steps = [*matrix_steps(random, table), *matrix_steps(random, table)]
    return _fitted(random, table, steps, as_array)


def _fitted(random, table, steps, as_array):
    def inputs(rows):
        return rows.to_numpy() if as_array else rows

    task = pick(random, ["regression"] * 5 + ["two classes"] * 3 + ["three classes", "two outputs"])
    targets = {
        "regression": table.positive_target(),
        "two classes": table.classes(2),
        "three classes": table.classes(3),
        "two outputs": np.c_[table.target, table.positive_target()],
    }
    preparing = clone(make_pipeline(*steps, "passthrough")).fit(inputs(table.rows), table.target)
    signs = input_signs(table, lambda rows: preparing.transform(inputs(rows)))
    if "classes" in task:
        final = classifier(random, signs if task == "two classes" else None)
    else:
        final = regressor(random, signs)
    if task == "two outputs":
        final = MultiOutputRegressor(final)
    model = make_pipeline(*steps, final).fit(inputs(table.rows), targets[task])
    output = pick(random, [0, 1]) if task in ("three classes", "two outputs") else None
    score = estimator_score(model, output)
    return Case(
        table,
        lambda rows: score(inputs(rows)),
        model,
        model=model,
        output=output,
        as_array=as_array,
        in_float32=any(map(_rounds_to_float32, model.get_params().values())),
    )


def _rounds_to_float32(part):
    return part is np.float32 or isinstance(part, xgboost.XGBModel)


def input_signs(table, transform):
    """For each input of the final estimator, the direction in which it should move the target."""
    signs = 0
    for name, sign in table.signs.items():
        ordered = table.rows[name].dropna().sort_values()
        ends = table.rows.iloc[[0, 0]].reset_index(drop=True)
        ends[name] = ordered.iloc[[0, -1]].reset_index(drop=True)
        inputs = transform(ends)
        low, high = np.asarray(inputs.toarray() if sparse.issparse(inputs) else inputs, dtype=float)
        signs = signs + sign * np.sign(np.nan_to_num(high - low))
    return np.sign(signs).astype(int).tolist()


def regressor(random, signs):
    one = _plain_regressor(random, signs)
    if happens(random, 0.8):
        return one
    both = [("first", one), ("second", _plain_regressor(random, signs))]
    return pick(
        random,
        [
            ensemble.VotingRegressor(both, weights=pick(random, [None, [1, 3], [2, -1]])),
            ensemble.StackingRegressor(both, linear_model.Ridge(), cv=2),
            ensemble.BaggingRegressor(one, 2, max_features=pick(random, [1.0, 0.7])),
            TransformedTargetRegressor(one, func=np.log, inverse_func=np.exp),
            TransformedTargetRegressor(one, func=np.negative, inverse_func=np.negative),
            TransformedTargetRegressor(one, transformer=StandardScaler()),
            GridSearchCV(one, {}, cv=2),
        ],
    )


def _plain_regressor(random, signs):
    signs = signs if happens(random, 0.8) else None
    return pick(
        random,
        [
            linear_model.Ridge(),
            linear_model.Ridge(),
            linear_model.LinearRegression(),
            linear_model.Lasso(0.01),
            linear_model.PoissonRegressor(alpha=0.01, max_iter=20),
            tree.DecisionTreeRegressor(max_leaf_nodes=8, monotonic_cst=signs),
            ensemble.RandomForestRegressor(3, max_leaf_nodes=6, monotonic_cst=signs),
            ensemble.ExtraTreesRegressor(3, max_leaf_nodes=6, monotonic_cst=signs),
            ensemble.GradientBoostingRegressor(n_estimators=4, max_depth=2),
            ensemble.AdaBoostRegressor(n_estimators=3),
            ensemble.HistGradientBoostingRegressor(**_histogram_settings(signs)),
            lightgbm.LGBMRegressor(**lightgbm_settings(random, signs)),
            xgboost.XGBRegressor(**xgboost_settings(random, signs)),
            MLPRegressor(**_network_settings(random)),
        ],
    )


def classifier(random, signs):
    signs = signs if happens(random, 0.8) else None
    one = pick(
        random,
        [
            linear_model.LogisticRegression(max_iter=30),
            linear_model.LogisticRegression(max_iter=30),
            LinearSVC(max_iter=50),
            LinearDiscriminantAnalysis(),
            tree.DecisionTreeClassifier(max_leaf_nodes=6, monotonic_cst=signs),
            ensemble.RandomForestClassifier(3, max_leaf_nodes=6, monotonic_cst=signs),
            ensemble.GradientBoostingClassifier(n_estimators=3, max_depth=2),
            ensemble.AdaBoostClassifier(n_estimators=3),
            ensemble.HistGradientBoostingClassifier(**_histogram_settings(signs)),
            lightgbm.LGBMClassifier(**lightgbm_settings(random, signs)),
            xgboost.XGBClassifier(**xgboost_settings(random, signs)),
            MLPClassifier(**_network_settings(random)),
        ],
    )
    if happens(random, 0.8):
        return one
    both = [("first", one), ("second", linear_model.LogisticRegression(max_iter=30))]
    return pick(
        random,
        [
            CalibratedClassifierCV(one, method=pick(random, ["sigmoid", "isotonic"]), cv=2),
            ensemble.VotingClassifier(both, voting="soft"),
            ensemble.StackingClassifier(both, cv=2),
            ensemble.BaggingClassifier(one, 2),
        ],
    )


def lightgbm_settings(random, signs):
    zero_as_missing = happens(random, 0.15)
    # With no constraints, LightGBM 4.7 can crash as it trains by any method but "basic".
    method = pick(random, ["basic", "intermediate", "advanced"])
    return {
        "n_estimators": int(random.integers(1, 7)),
        "num_leaves": 6,
        "learning_rate": 0.4,
        "min_child_samples": 3,
        "monotone_constraints": signs,
        "monotone_constraints_method": method if signs else "basic",
        "zero_as_missing": zero_as_missing,
        "linear_tree": happens(random, 0.05) and not zero_as_missing,
        "n_jobs": 1,
        "verbose": -1,
    }


def xgboost_settings(random, signs):
    return {
        "n_estimators": int(random.integers(1, 7)),
        "max_depth": 3,
        "monotone_constraints": signs and tuple(signs),
        "missing": pick(random, [np.nan] * 5 + [0.0, -999.0]),
        "booster": pick(random, ["gbtree"] * 5 + ["dart"]),
        "num_parallel_tree": pick(random, [1, 1, 1, 2]),
        "n_jobs": 1,
    }


def _histogram_settings(signs):
    return {"max_iter": 4, "max_leaf_nodes": 6, "min_samples_leaf": 3, "monotonic_cst": signs}


def _network_settings(random):
    activation = pick(random, ["relu", "tanh", "logistic", "identity"])
    return {"hidden_layer_sizes": [3], "activation": activation, "solver": "lbfgs", "max_iter": 15}
