"""Hands an estimator or a bare network to the ONNX backend. It needs the extra `onnx`."""

import warnings
from collections.abc import Hashable

import numpy as np
import torch
from onnx import ModelProto
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from monoreg.backends.onnx.contributions import Explanation
from monoreg.backends.onnx.modules import Batch, module_to_onnx
from monoreg.backends.onnx.table import run_on_codes, table_model_to_onnx
from monoreg.backends.onnx.terms import trace_terms
from monoreg.errors import InputError
from monoreg.frontends.own import HasTerm, describe_predictor, handed_over
from monoreg.ir.features import Features
from monoreg.ir.links import selected
from monoreg.ir.model import TableModel
from monoreg.ir.terms import Term
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.explain.contributions import paths_of
from monoreg.models.explain.outputs import choose_output
from monoreg.models.fitting.fitted import FittedModel
from monoreg.models.persistence.contribution_terms import exact_contribution_term, link_scale_term
from monoreg.spec.domain import Domain

# Explaining one row expands all the points of its paths at once. This many take 128 MiB a tensor.
_MOST_CELLS_FOR_A_ROW = 2**24
# How far the graph may be from Python, as a share of the largest value. Float64 comes within
# 1e-12, but a user's network, or an operator that has no float64 kernel, runs in float32.
_MOST_ERROR = 1e-4


def estimator_graph(
    estimator: MonotoneEstimator, contributions: bool, output: Hashable
) -> ModelProto:
    """The estimator's graph, which has been run on its reference rows and compared with Python."""
    check_is_fitted(estimator)
    fitted, model = estimator.fitted_, handed_over(estimator)
    if opaque := model.opaque_part:
        raise InputError(f"The model cannot be exported, because {opaque.reason}.")
    explanation = _explanation(fitted, model, output) if contributions else None
    codes = np.asarray(fitted.reference)
    expected = [fitted.response(codes)]
    graph = table_model_to_onnx(model, expected[0].ndim == 1, explanation)
    if contributions:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # These rows are not the user's, to be warned about.
            explained = estimator.explain(model.schema.write(codes), output)
        expected.append(explained.to_numpy())
    for found, wanted in zip(run_on_codes(graph, model.schema, codes), expected, strict=True):
        if not np.allclose(found, wanted, rtol=0, atol=_MOST_ERROR * np.abs(wanted).max()):
            raise InputError(
                f"The ONNX graph would differ from Python by {np.abs(found - wanted).max():.3g}, "
                "so it was not written. Does the network branch on its inputs or on the batch?"
            )
    return graph


def network_graph(network: object, example: Batch | None) -> ModelProto:
    """The graph of a module, or of a predictor that describes itself, as boosted trees do."""
    if not isinstance(network, nn.Module | HasTerm):
        raise InputError(f"A {type(network).__name__} is no torch module, so it cannot export.")
    if example is None:
        example = _example_from_domain(network)
    if isinstance(network, HasTerm) and isinstance(example, Tensor) and callable(network):
        inputs = Features([], lambda rows: rows)
        width = torch.as_tensor(network(example[:1])).numel()
        return trace_terms([describe_predictor(network, inputs, width)], example, given=inputs)
    assert isinstance(network, nn.Module)
    return module_to_onnx(network, example)


def _example_from_domain(network: object) -> Batch:
    domain = getattr(network, "domain", None) or getattr(network, "architecture", {}).get("domain")
    if not isinstance(domain, Domain):
        raise InputError(
            f"To export a {type(network).__name__}, pass a batch of inputs as example."
        )
    weights = network.parameters() if isinstance(network, nn.Module) else ()
    dtype = next((each.dtype for each in weights if each.is_floating_point()), torch.float32)
    return domain.unflatten(domain.low.expand(2, -1), dtype)


def _explanation(fitted: FittedModel, model: TableModel, output: Hashable) -> Explanation | Term:
    position = choose_output(fitted, output)
    if (exact := exact_contribution_term(fitted, model)) is not None:
        return exact
    paths = paths_of(fitted)
    columns = len(model.schema)
    if len(paths.starts) * columns * len(fitted.encoding.inputs) > _MOST_CELLS_FOR_A_ROW:
        raise InputError(
            f"With {columns:,} columns, a graph would need gigabytes to explain one row. Export "
            "without contributions, and call explain in Python."
        )
    score = selected(link_scale_term(fitted, model), [position])
    return Explanation(score, paths.starts, paths.ranks)
