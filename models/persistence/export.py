"""Export to ONNX and SQL, so that a model runs with neither Python nor monoreg."""

import os
from collections.abc import Hashable, Mapping, Sequence

import pandas as pd
from torch import Tensor, nn

from monoreg.arguments import check_choice, check_integer
from monoreg.atomic import replacing
from monoreg.errors import InputError, require
from monoreg.models.estimators.base import MonotoneEstimator

_ADVERSE_SIGNS = {"high": 1, "low": -1}
_MOST_REASONS = 20  # Each reason adds two steps to the query, and no notice lists more than a few.


def export_onnx(
    model: MonotoneEstimator | nn.Module,
    path: str | os.PathLike[str],
    example: Tensor | Mapping[str, Tensor] | None = None,
    *,
    contributions: bool = False,
    output: Hashable = None,
) -> None:
    """Write an ONNX file that takes batches of any size.

    An estimator's graph holds its encoding. It has one input (rows,) for each raw column, under
    that column's name: float64 for numbers (NaN if missing) and dates (days since 1970), strings
    for text ("" if missing). Its output "prediction" is `estimator.response`. A level that is not
    in an ordered column's list gives NaN, as does an exposure that is not above 0.

    A module's graph maps "input" to "output". The tensors of a dict are named by their keys.

    Args:
        example: A batch of inputs, for a module that has no domain.
        contributions: Whether an estimator's graph has a second output, "contributions", which
            is `estimator.explain`: a column for each input, and then the base.
        output: Which of several outputs the contributions explain, as in `explain`.

    >>> import torch
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as folder:
    ...     export_onnx(nn.Linear(2, 1), f"{folder}/model.onnx", example=torch.zeros(1, 2))
    ...     os.listdir(folder)
    ['model.onnx']
    """
    for package in ("onnx", "onnxscript", "onnxruntime"):
        require(package, extra="onnx")
    from monoreg.models.persistence.graphs import estimator_graph, network_graph

    if output is not None and not contributions:
        raise InputError("output says what the contributions explain. Add contributions=True.")
    if isinstance(model, MonotoneEstimator):
        graph = estimator_graph(model, contributions, output)
    elif contributions:
        raise InputError(
            f"Contributions are those of an estimator's columns, and a {type(model).__name__} has "
            "none. Export a MonotoneClassifier or a MonotoneRegressor, or leave them out."
        )
    else:
        graph = network_graph(model, example)
    try:
        with replacing(path) as scratch:
            scratch.write_bytes(graph.SerializeToString())
    except OSError as error:
        raise InputError(f"Cannot write the ONNX file {path}: {error.strerror}.") from error


def export_sql(
    model: object,
    table: str | Sequence[str] = "input",
    dialect: str = "duckdb",
    *,
    reasons: int = 0,
    adverse: str = "high",
    data: pd.DataFrame | None = None,
) -> str:
    """A SELECT of the table's columns and `prediction`, for an additive model or for trees.

    NULL and unknown levels score as they do in Python. A level or an exposure that Python would
    refuse gives NULL.

    Args:
        model: An estimator of ours, or another library's model or pipeline.
        table: Its name, which dots divide as in "risk.loans", or a list of those parts.
        dialect: "duckdb", "sqlite", "postgres", or another of SQLGlot's.
        reasons: How many columns `reason_1`, `reason_2`, ... to add. They name the columns that
            worsen each row's prediction most.
        adverse: Whether a "high" or a "low" prediction is worse.
        data: Some rows, for another library's model that does not say what its columns are.

    >>> import sqlite3
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> rows = pd.DataFrame({"debt": [1.0, 3.0]})
    >>> tree = DecisionTreeRegressor().fit(rows, [10, 20])
    >>> database = sqlite3.connect(":memory:")
    >>> _ = rows.to_sql("loans", database, index=False)
    >>> database.execute(export_sql(tree, table="loans", dialect="sqlite")).fetchall()
    [(1.0, 10.0), (3.0, 20.0)]
    """
    require("sqlglot", extra="sql")
    from monoreg.models.persistence.queries import estimator_query, foreign_query

    parts = table.split(".") if isinstance(table, str) else table
    if not (isinstance(parts, Sequence) and 1 <= len(parts) <= 3 and all(map(_is_name, parts))):
        raise InputError(f"table is {table!r}. Give a name such as 'loans' or 'risk.loans'.")
    if check_integer("reasons", reasons, least=0) > _MOST_REASONS:
        raise InputError(f"reasons is {reasons}. Give at most {_MOST_REASONS}.")
    sign = _ADVERSE_SIGNS[check_choice("adverse", adverse, _ADVERSE_SIGNS)]
    dialect = str(dialect).lower().replace("postgresql", "postgres")
    if isinstance(model, MonotoneEstimator):
        return estimator_query(model, parts, dialect, reasons, sign)
    return foreign_query(model, data, parts, dialect, reasons, sign)


def _is_name(part: object) -> bool:
    return isinstance(part, str) and part != ""
