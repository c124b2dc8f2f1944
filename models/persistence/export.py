"""Export to ONNX, so that a model runs with neither Python nor monoreg."""

import os
from collections.abc import Hashable, Mapping

from torch import Tensor, nn

from monoreg.atomic import replacing
from monoreg.errors import InputError, require
from monoreg.models.estimators.base import MonotoneEstimator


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
