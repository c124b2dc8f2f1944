import numpy as np
import onnx
import pandas as pd
import pytest
from messy_table import CONSTRAINTS, loans, quick
from onnx import TensorProto, helper, numpy_helper

from monoreg import Constraints, audit
from monoreg.frontends.onnx.model import load_onnx
from monoreg.models import Blend, MonotoneRegressor, export_onnx

ROWS = pd.DataFrame({"a": np.linspace(-2, 2, 30), "b": np.linspace(5, 1, 30) % 2}, dtype="float32")
ML = {"domain": "ai.onnx.ml"}


def saved(path, nodes, inputs=(("x", 2),), output=None, **constants):
    """The graph from float32 inputs to "y", as it comes back from a file."""
    given = [helper.make_tensor_value_info(n, TensorProto.FLOAT, [None, k]) for n, k in inputs]
    output = output or helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, None])
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, "graph", given, [output], tensors)
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, opset_imports=versions, ir_version=9), path / "model.onnx")
    return load_onnx(path / "model.onnx")


@pytest.mark.parametrize("labels", [["good", "bad"], [7, 3]])
def test_classes_are_matched_by_label_though_the_runtime_sorts_them(tmp_path, labels):
    is_text = isinstance(labels[0], str)
    kind = TensorProto.STRING if is_text else TensorProto.INT64
    weights = {
        "coefficients": [-4.0, 0, 4, 0],
        "intercepts": [0.0, 0],
        "post_transform": "LOGISTIC",
    }
    first = {"classlabels_strings" if is_text else "classlabels_ints": labels}
    second = {"classlabels_strings" if is_text else "classlabels_int64s": labels}
    nodes = [
        helper.make_node("LinearClassifier", ["x"], ["label", "p"], **ML, **first, **weights),
        helper.make_node("ZipMap", ["p"], ["y"], **ML, **second),
    ]
    maps = helper.make_map_type_proto(kind, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model = saved(
        tmp_path, nodes, output=helper.make_value_info("y", helper.make_sequence_type_proto(maps))
    )
    assert audit(model, {labels[1]: Constraints(["a"])}, data=ROWS).status == "proved"
    assert audit(model, {labels[0]: Constraints(["a"])}, data=ROWS).status == "refuted"


def test_inputs_that_a_converter_has_renamed_are_found(monoreg_cli, tmp_path):
    inputs = ("total_debt", 1), ("_2nd_income____", 1)
    saved(tmp_path, [helper.make_node("Sub", [name for name, _ in inputs], ["y"])], inputs)
    ROWS.set_axis(["total.debt", "2nd income (%)"], axis=1).to_csv("rows.csv", index=False)
    words = "audit", f"model_file={tmp_path}/model.onnx", "input=rows.csv"
    assert monoreg_cli(*words, "increasing=[total.debt]", "decreasing=['2nd income (%)']")[0] == 0


def test_one_number_that_the_graph_treats_apart_is_found(tmp_path):
    nodes = [
        helper.make_node("Equal", ["x", "mark"], ["is_mark"]),
        helper.make_node("Where", ["is_mark", "fill", "x"], ["filled"]),
        helper.make_node("MatMul", ["filled", "weights"], ["y"]),
    ]
    constants = {"mark": np.float32(0.3), "fill": np.float32(-1), "weights": np.ones((2, 1), "f")}
    verdict = audit(saved(tmp_path, nodes, **constants), Constraints(["a"]), data=ROWS)
    assert verdict.counterexamples[0].values[1] == np.float32(0.3)


def test_a_graph_that_mixes_the_rows_of_a_batch_is_not_proved(tmp_path):
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["score"]),
        helper.make_node("CumSum", ["score", "axis"], ["y"]),
    ]
    model = saved(tmp_path, nodes, weights=np.ones((2, 1), "f"), axis=np.int64(0))
    assert audit(model, Constraints(["a"]), data=ROWS, budget=0.05).status != "proved"


@pytest.mark.parametrize(
    ("test", "true", "false", "status"),
    [
        ("BRANCH_GTE", 1.0, 0.0, "proved"),
        ("BRANCH_GT", 0.0, 1.0, "refuted"),
        ("BRANCH_LT", 0.0, 1.0, "proved"),
        ("BRANCH_EQ", 1.0, 0.0, "refuted"),
    ],
)
def test_each_test_of_a_tree(tmp_path, test, true, false, status):
    tree = {"nodes_modes": [test, "LEAF", "LEAF"], "nodes_values": [1.0, 0, 0], "n_targets": 1}
    tree |= {"nodes_nodeids": [0, 1, 2], "nodes_treeids": [0] * 3, "nodes_featureids": [0] * 3}
    tree |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "target_ids": [0, 0]}
    tree |= {"target_nodeids": [1, 2], "target_treeids": [0, 0], "target_weights": [true, false]}
    model = saved(tmp_path, [helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], **ML, **tree)])
    verdict = audit(model, Constraints(["a"]), data=ROWS)
    assert (verdict.status, verdict.tried) == (status, ("the leaves of the trees",))


@pytest.mark.slow
def test_our_own_export_is_proved_from_its_graph_and_not_from_its_notes(monoreg_cli):
    rows, risk = loans()
    rows.loc[rows.index[:20], "debt"] = 99.9
    settings = {"special": {"debt": [99.9]}, "trainer": quick(20), "random_state": 0}
    export_onnx(MonotoneRegressor(model=Blend, **CONSTRAINTS, **settings).fit(rows, risk), "m.onnx")
    rows.to_csv("rows.csv", index=False)
    words = "audit", "model_file=m.onnx", "input=rows.csv", "budget=300"
    status, out, error = monoreg_cli(*words)
    assert (status, "'debt' is 99.9" in out) == (0, True), out + error

    proto = onnx.load("m.onnx")
    trees = next(node for node in proto.graph.node if node.op_type == "TreeEnsemble")
    leaves = next(each.t for each in trees.attribute if each.name == "leaf_weights")
    leaves.CopyFrom(numpy_helper.from_array(-99 * numpy_helper.to_array(leaves)))
    onnx.save(proto, "m.onnx")
    assert monoreg_cli(*words)[0] == 1
