"""Random pipelines that skl2onnx has converted, with their labels and weights changed by hand."""

import numpy as np
import onnx
import onnxruntime
from generated.case import Case
from generated.pipelines import input_signs
from generated.steps import scaler
from generated.tables import happens, pick, random_table
from onnxruntime.capi.onnxruntime_pybind11_state import Fail
from sklearn import ensemble, linear_model, preprocessing, tree
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline


def onnx_case(random, folder):
    from skl2onnx import to_onnx

    as_matrix = happens(random, 0.4)
    table = random_table(
        random, ("real",) if as_matrix else ("real", "real", "text"), precision="float32"
    )
    for name in table.names("text"):
        table.rows[name] = table.rows[name].fillna("none")
    if as_matrix:
        preparing = make_pipeline(*_number_steps(random, table, list(table.rows)))
    else:
        preparing = make_column_transformer(
            *[(_column_steps(random, table, name), [name]) for name in table.rows],
            sparse_threshold=0,
        )
    signs = input_signs(table, clone(preparing).fit(table.rows).transform)
    is_classifier = happens(random, 0.5)
    final = _classifier(random, signs) if is_classifier else _regressor(random, signs)
    target = np.array(["no", "yes"])[table.classes(2)] if is_classifier else table.target
    model = make_pipeline(preparing, final).fit(table.rows, target)
    example = table.rows.head(1).to_numpy() if as_matrix else table.rows.head(1)
    options = {id(final): {"zipmap": happens(random, 0.6)}} if is_classifier else None
    graph = to_onnx(model, example, options=options)
    labels, label = ["no", "yes"], None
    if is_classifier:
        # Other tools write labels in any order, and ONNX Runtime sorts the keys of a ZipMap.
        labels = pick(random, [labels, ["good", "bad"]])
        label = pick(random, [labels[1], labels[1], labels[0]])
        _rename_classes(graph, labels)
    onnx.save(graph, folder / "model.onnx")
    session = open_session(folder / "model.onnx")

    def score(rows):
        if as_matrix:
            feeds = {session.get_inputs()[0].name: rows.to_numpy(np.float32)}
        else:
            feeds = {name: rows[[name]].to_numpy(table.rows[name].dtype) for name in rows}
        try:
            scores = session.run(None, feeds)[-1]
        except Fail as error:  # as its Binarizer raises on NaN
            raise ValueError(error) from None
        if isinstance(scores, list):
            return np.array([each[label] for each in scores])
        return scores[:, labels.index(label) if is_classifier else 0]

    recipe = model, labels, options
    return Case(table, score, recipe, file=folder / "model.onnx", output=label)


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _column_steps(random, table, name):
    if table.kinds[name] == "text":
        one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        return pick(random, [one_hot, preprocessing.OrdinalEncoder()])
    return make_pipeline(*_number_steps(random, table, [name]))


def _number_steps(random, table, names):
    marks = [table.marks[name] for name in names if name in table.marks]
    steps = [SimpleImputer()] if table.rows[names].isna().any(axis=None) else []
    if marks and happens(random, 0.7):
        steps.append(SimpleImputer(missing_values=marks[0]))
    binning = preprocessing.KBinsDiscretizer(3, encode=pick(random, ["ordinal", "onehot-dense"]))
    others = [binning, preprocessing.Binarizer(threshold=0.5), preprocessing.PolynomialFeatures()]
    return [*steps, scaler(random) if happens(random, 0.8) else pick(random, others)]


def _regressor(random, signs):
    return pick(
        random,
        [
            linear_model.Ridge(),
            tree.DecisionTreeRegressor(max_leaf_nodes=8, monotonic_cst=signs),
            ensemble.RandomForestRegressor(3, max_leaf_nodes=6, monotonic_cst=signs),
            ensemble.GradientBoostingRegressor(n_estimators=4, max_depth=2),
            MLPRegressor(hidden_layer_sizes=[3], solver="lbfgs", max_iter=15),
        ],
    )


def _classifier(random, signs):
    return pick(
        random,
        [
            linear_model.LogisticRegression(max_iter=30),
            ensemble.RandomForestClassifier(3, max_leaf_nodes=6, monotonic_cst=signs),
            ensemble.GradientBoostingClassifier(n_estimators=3, max_depth=2),
        ],
    )


def _rename_classes(graph, labels):
    for node in graph.graph.node:
        for attribute in node.attribute:
            if attribute.name == "classlabels_strings":
                attribute.strings[:] = [label.encode() for label in labels]
