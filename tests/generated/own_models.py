"""Random estimators of monoreg's own: as objects, as model files and as ONNX exports."""

from functools import partial

import numpy as np
import onnx
from generated.case import Case
from generated.onnx_files import open_session
from generated.tables import happens, pick, random_table

from monoreg import models
from monoreg.training import Trainer

STEERED = partial(models.SteeredEnsemble, members=2, width=4, head=4)
TREES = partial(models.BoostedTrees, trials=1, learning_rate=0.5)
NETWORKS = {
    "SteeredEnsemble": STEERED,
    "MLP": partial(models.MLP, hidden=[4]),
    "MonotoneMLP": partial(models.MonotoneMLP, hidden=[4]),
    "ConstrainedMLP": partial(models.ConstrainedMLP, hidden=[4], head=4, keypoints=4),
    "BoostedTrees": TREES,
    "Blend": partial(models.Blend, members=[STEERED, TREES]),
}


def own_case(random, folder):
    case = _fitted(random, pick(random, NETWORKS))
    if happens(random, 0.5):
        case.file = folder / "model.safetensors"
        models.save(case.model, case.file)
        case.model = None
    return case


def own_export_case(random, folder):
    """An export, in which some weights may be changed. Its metadata then claims too much."""
    case = _fitted(random, pick(random, ["BoostedTrees", *NETWORKS]))
    case.file = folder / "model.onnx"
    models.export_onnx(case.model, case.file)
    if happens(random, 0.5):
        graph = onnx.load(case.file)
        case.recipe += f", with a changed sign in {_change_a_sign(random, graph)}"
        onnx.save(graph, case.file)
    session = open_session(case.file)

    def score(rows):
        feeds = {}
        for each in session.get_inputs():
            cells = rows[each.name]
            if each.type == "tensor(string)":
                feeds[each.name] = cells.astype(object).fillna("").astype(str).to_numpy(object)
            else:
                feeds[each.name] = cells.to_numpy(float)
        return session.run(["prediction"], feeds)[0]

    case.model, case.score = None, score
    return case


def _fitted(random, network):
    table = random_table(random, ("real", "real", "integer", "ordered", "text"))
    table.is_ours = True
    declared = [name for name in table.signs if happens(random, 0.8)]
    for name in table.names("ordered"):
        table.orders[name] = list(table.rows[name].dtype.categories)
    told = dict(table.orders)
    for name in table.names("integer"):
        if table.rows[name].dtype.kind == "i" and happens(random, 0.3):
            # An order of numbers that is not their own: a claim is still about the numbers.
            order = sorted(set(table.rows[name].tolist()))
            place = int(random.integers(len(order) - 1))
            order[place], order[place + 1] = order[place + 1], order[place]
            told[name] = order
            table.encoded.add(name)
    table.special = {name: [mark] for name, mark in table.marks.items() if happens(random, 0.6)}
    settings = {
        "increasing": [name for name in declared if table.signs[name] > 0],
        "decreasing": [name for name in declared if table.signs[name] < 0],
        "ordered": told,
        "special": table.special,
    }
    training = {"model": NETWORKS[network], "trainer": Trainer(max_steps=3), "random_state": 0}
    loss = pick(random, ["logistic", "squared", "poisson"])
    if loss == "logistic":
        model = models.MonotoneClassifier(**settings, **training).fit(table.rows, table.classes(2))
    else:
        model = models.MonotoneRegressor(loss=loss, **settings, **training)
        model.fit(table.rows, table.positive_target())
    return Case(table, model.response, f"{network} {loss} {settings}", model=model)


def _change_a_sign(random, graph):
    """Negate one number of one tensor of the graph, and return that tensor's name."""
    tensors = list(graph.graph.initializer)
    for node in graph.graph.node:
        tensors += [each.t for each in node.attribute if each.name == "leaf_weights"] * 3
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
    tensor = pick(random, [each for each in tensors if each.data_type in floats])
    values = onnx.numpy_helper.to_array(tensor).copy()
    values.flat[pick(random, np.flatnonzero(np.nan_to_num(values)))] *= -1
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return tensor.name or "the leaves"
