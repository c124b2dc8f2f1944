"""An estimator's contributions as terms, which is the form that the exports take."""

import numpy as np
import torch

from monoreg.ir.model import TableModel
from monoreg.ir.terms import Affine, Link, Stack, Sum, Term
from monoreg.models.explain.exact import exact_contributions
from monoreg.models.fitting.fitted import FittedModel


def exact_contribution_term(fitted: FittedModel, model: TableModel) -> Term | None:
    """What `explain` gives, with the base last. None if the model is not explained exactly."""
    exact = exact_contributions(fitted)
    if exact is None:
        return None
    summands: list[tuple[Term, int, float]] = [
        (part, column, exact.slope) for column, parts in exact.parts.items() for part in parts
    ]
    if fitted.exposure is not None:
        summands.append((_rate_and_log_exposure(model)[1], fitted.exposure, 1.0))
    if not summands:  # The model is a constant.
        summands.append((model.output, 0, 0.0))
    width = len(model.schema) + 1
    matrix = np.array([weight * np.eye(1, width, column)[0] for _, column, weight in summands])
    base = exact.base * np.eye(1, width, width - 1)[0]
    return Affine(Stack([term for term, _, _ in summands]), matrix, base)


def link_scale_term(fitted: FittedModel, model: TableModel) -> Term:
    """`fitted.linear`, made of the same parts as the model's prediction."""
    if fitted.exposure is None:
        return _before_link(fitted, model.output)
    rate, log_exposure = _rate_and_log_exposure(model)
    return Sum([_before_link(fitted, rate), log_exposure], [1, 1])


def _before_link(fitted: FittedModel, linked: Term) -> Term:
    assert isinstance(linked, Link)
    return Link(linked.term, "linear", fitted.objective.linear, "joint", linked.width)


def _rate_and_log_exposure(model: TableModel) -> tuple[Term, Term]:
    (factors,) = model.output.children
    rate, exposure = factors.children
    return rate, Link(exposure, "log", torch.log)
