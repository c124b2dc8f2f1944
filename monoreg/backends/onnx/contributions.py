"""Each column's contribution to a prediction, as nodes of the graph."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto

from monoreg.backends.onnx.graph import GraphBuilder
from monoreg.ir.terms import Term


@dataclass(frozen=True, eq=False)
class Explanation:
    """How contributions are measured: along paths that change one column at a time.

    Each path leads from a reference row to the row that is explained. A column's contribution is
    the mean step in `score` that its change causes.

    Attributes:
        score: The one output that is explained, on the link's scale.
        starts: The codes (paths, columns) of the row that each path starts from.
        ranks: For each path and column, how many columns change before it.
    """

    score: Term
    starts: np.ndarray
    ranks: np.ndarray


def add_contributions(
    graph: GraphBuilder, explanation: Explanation, traced: ModelProto, codes: str
) -> str:
    """The contributions (rows, columns + 1) of the rows of `codes`. The last column is the base.

    The last output of `traced` is the explanation's score. Each row takes hundreds of calls of it,
    so rows go through one at a time, and a large batch needs no more memory than a small one.
    """

    def of_row(body: GraphBuilder, index: str) -> str:
        return _of_one_row(body, explanation, traced, body.add("Gather", codes, index))

    row_count = graph.add("Gather", graph.add("Shape", codes), graph.integers(0))
    stacked = graph.add_map(row_count, of_row)
    # A loop of no steps does not know its width.
    return graph.add("Reshape", stacked, graph.integers([-1, explanation.ranks.shape[1] + 1]))


def _of_one_row(graph: GraphBuilder, explanation: Explanation, traced: ModelProto, row: str) -> str:
    paths, columns = explanation.ranks.shape
    steps = np.arange(columns + 1)
    has_changed = graph.add(
        "Less", graph.integers(explanation.ranks[:, None]), graph.integers(steps[:, None])
    )
    points = graph.add("Where", has_changed, row, graph.constant(explanation.starts[:, None]))
    points = graph.add("Reshape", points, graph.integers([-1, columns]))
    scores = graph.add("Reshape", graph.include(traced, points)[-1], graph.integers([-1]))

    # The scores hold one path after another, each with its start and then a score for each step.
    start_of_path = np.arange(paths)[:, None] * len(steps)
    before = graph.add("Gather", scores, graph.integers(start_of_path + explanation.ranks))
    after = graph.add("Gather", scores, graph.integers(start_of_path + explanation.ranks + 1))
    base = graph.add("Gather", scores, graph.integers(start_of_path))
    on_each_path = graph.add("Concat", graph.add("Sub", after, before), base, axis=1)
    return graph.add("ReduceMean", on_each_path, graph.integers([0]), keepdims=0)
