"""Hands an estimator or another library's model to the SQL backend. It needs the extra `sql`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from monoreg.backends.sql.foreign import calling_the_model, read_foreign
from monoreg.backends.sql.own import EncodedSource
from monoreg.backends.sql.query import Query
from monoreg.backends.sql.select import Reasons, select_predictions
from monoreg.backends.sql.source import no_sql_form
from monoreg.checks.tables.scorer import Scorer
from monoreg.errors import InputError
from monoreg.frontends.own import handed_over
from monoreg.frontends.registry import Model
from monoreg.ir.links import scaled, selected
from monoreg.ir.model import TableModel
from monoreg.ir.parts import AdditivePart
from monoreg.ir.terms import Affine, Stack, Term
from monoreg.models.estimators.base import MonotoneEstimator
from monoreg.models.persistence.contribution_terms import exact_contribution_term

_NO_REASONS = (
    "Reasons in SQL need exact contributions: an AdditiveModel with one output, or an explainable "
    "boosting machine. Leave out reasons, or use export_onnx with contributions=True."
)


def estimator_query(
    estimator: MonotoneEstimator, table: Sequence[str], dialect: str, reasons: int, sign: int
) -> str:
    """`sign` is 1 if a higher prediction is worse, and otherwise -1."""
    check_is_fitted(estimator)
    query, fitted, model = Query(dialect), estimator.fitted_, handed_over(estimator)
    if opaque := model.opaque_part:
        raise no_sql_form(opaque.reason)
    ranking = None
    if reasons:
        contributions = exact_contribution_term(fitted, model)
        if contributions is None:
            raise InputError(_NO_REASONS)
        positions = [k for k in range(len(model.schema)) if k != fitted.exposure]
        adverse = scaled(selected(contributions, positions), sign)
        ranking = Reasons(reasons, adverse, [model.schema.names[k] for k in positions])
    source = EncodedSource.read(query, fitted.encoding)
    return select_predictions(query, source, table, model.output, model.output_names, ranking)


def foreign_query(
    model: Model,
    data: pd.DataFrame | None,
    table: Sequence[str],
    dialect: str,
    reasons: int,
    sign: int,
) -> str:
    """The outputs are those that the audit checks: of two classes, the second's probability."""
    query, scorer = Query(dialect), Scorer.of(model)
    if scorer.method == "__call__":
        raise no_sql_form(f"it is a network or a function ({type(model).__name__})")
    inside = model.get_params().values() if hasattr(model, "get_params") else ()
    if any(isinstance(each, MonotoneEstimator) for each in inside):
        raise InputError(
            f"The {type(model).__name__} holds one of monoreg's estimators, which has a query only "
            "by itself. Export that, as in search.best_estimator_ or pipeline[-1]."
        )
    description, source = read_foreign(query, scorer, data)
    outputs = scorer.outputs(description.output.width)
    if outputs.usual is not None or len(outputs.names) == 1:
        description = replace(
            description, output=selected(description.output, [outputs.index(None)])
        )
        names = ["prediction"]
    elif scorer.method == "predict_proba":
        names = [f"P(class = {label})" for label in outputs.names]
    else:
        names = [f"prediction {label}" for label in outputs.names]
    ranking = None
    if reasons:
        ranking = Reasons(
            reasons, scaled(_table_shares(description), sign), description.schema.names
        )
    with calling_the_model():
        return select_predictions(query, source, table, description.output, names, ranking)


def _table_shares(model: TableModel) -> Term:
    """Each column's look-up tables, as they raise the prediction. A pair's is split evenly."""
    needs = model.requirements(0) if model.output.width == 1 else []
    part, weights = needs[0] if len(needs) == 1 else (None, np.zeros(0))
    if not isinstance(part, AdditivePart) or part.width != 1:
        raise InputError(_NO_REASONS)
    shares = np.zeros((len(part.tables), len(model.schema)))
    for row, table in zip(shares, part.tables, strict=True):
        columns = set().union(*(part.features[index].columns for index in table.features))
        row[list(columns)] = weights[0] / len(columns)
    each_table = [AdditivePart(part.features, (table,), np.zeros(1)) for table in part.tables]
    return Affine(Stack(each_table), shares)
